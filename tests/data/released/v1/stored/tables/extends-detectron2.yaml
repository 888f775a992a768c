version: 1
extends: detectron2
