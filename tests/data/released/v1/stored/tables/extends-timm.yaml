version: 1
extends: timm
