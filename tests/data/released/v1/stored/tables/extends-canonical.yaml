version: 1
extends: canonical
