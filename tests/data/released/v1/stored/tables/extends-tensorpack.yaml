version: 1
extends: tensorpack
