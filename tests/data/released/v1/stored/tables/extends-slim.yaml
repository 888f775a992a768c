version: 1
extends: slim
