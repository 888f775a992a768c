version: 1
title: timm's plain ResNets
format: timm-safetensors
extends: pytorch
config: timm
container: {format: safetensors, metadata: {format: pt}}
signs: ["config:timm"]
accepts: {body: [resnet], neck: [none]}
include: {torchvision-resnet: ""}
modules:
  classifier: fc
settings:
  mean: {key: pretrained_cfg.mean, spelling: unit}
  std: {key: pretrained_cfg.std, spelling: unit}
