version: 1
extends: mxrcnn
