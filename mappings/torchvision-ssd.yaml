version: 2
title: the VGG16 of torchvision's SSD300
extends: pytorch
accepts: {body: [vgg], neck: [none]}
include: {torchvision-vgg: backbone.}
modules:
  vgg5.0: backbone.extra.0.1
  vgg5.1: backbone.extra.0.3
  vgg5.2: backbone.extra.0.5
other_heads:
  SSD: [head.classification_head.module_list.*]
conventions:
  input: {order: RGB, range: 255, mean: [122.99925, 116.9991, 103.9992], std: [1, 1, 1]}  # ssd300_vgg16's
