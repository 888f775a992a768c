version: 1
extends: meshrcnn
