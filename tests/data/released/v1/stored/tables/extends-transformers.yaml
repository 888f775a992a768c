version: 1
extends: transformers
