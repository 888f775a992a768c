version: 1
extends: keras-old
