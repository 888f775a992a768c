version: 1
extends: pytorch
include: {torchvision-resnet: trunk.}
modules: {classifier: top}
