version: 1
extends: torchvision
