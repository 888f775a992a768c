version: 2
title: torchvision's ResNet as nn.Sequential(*resnet.children()), which numbers its layers
extends: pytorch
accepts: {body: [resnet], neck: [none]}
modules:
  stem: "0"
  stem.norm: "1"
  res{s}.{b}.conv{i}: "{s+2}.{b}.conv{i}"
  res{s}.{b}.conv{i}.norm: "{s+2}.{b}.bn{i}"
  res{s}.{b}.shortcut: "{s+2}.{b}.downsample.0"
  res{s}.{b}.shortcut.norm: "{s+2}.{b}.downsample.1"
  classifier: "9"
other_bodies:
  squeeze-and-excitation or ECA blocks: ["[4-7].*.se.*", "[4-7].*.se_module.*"]
  a deep stem (ResNet-C or -D): ["0.[036].weight"]
  average-pool shortcuts (ResNet-D): ["[4-7].0.downsample.2.*"]
