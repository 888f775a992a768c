version: 1
extends: mmdet
