# Its deep stem sets it apart from torchvision's. The table mmdet includes it under a prefix.
version: 2
title: MMDetection's ResNetV1c and ResNetV1d, saved without a detector
extends: pytorch
signs: [meta.*]
accepts: {body: [resnet], neck: [none]}
include: {torchvision-resnet: "", pooled-shortcuts: ""}
when:
  deep-stem:
    stem: stem.0
    stem.norm: stem.1
    stem{i}: stem.{3*i-3}
    stem{i}.norm: stem.{3*i-2}
