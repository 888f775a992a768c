version: 2
title: MXNet Gluon's ResNet v1
format: mxnet-params
config: gluon
container: {format: mxnet, dtype: float32}
accepts: {body: [resnet], groups: [1], width_per_group: [64], neck: [none]}
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .gamma, bias: .beta, mean: .running_mean, var: .running_var}
modules:
  stem: features.0
  stem.norm: features.1
  res{s}.{b}.conv{i}: features.{s+2}.{b}.body.{3*i-3}
  res{s}.{b}.conv{i}.norm: features.{s+2}.{b}.body.{3*i-2}
  res{s}.{b}.shortcut: features.{s+2}.{b}.downsample.0
  res{s}.{b}.shortcut.norm: features.{s+2}.{b}.downsample.1
  classifier: output
when:
  bottleneck:
    storage: {biased: ["res*.conv[13]"]}
  resnet:
    builds_only: {widths: [stock]}
    build:
      BOTTLENECK: {is: $body.block, values: {bottleneck: true, basic: false}}
      BLOCKS: $body.blocks
      NUM_CLASSES: $classifier_outputs
conventions:
  input: imagenet
  stride_in: 1x1
settings:
  mean: {key: MEAN, spelling: unit}
  std: {key: STD, spelling: unit}
  stride_in: STRIDE_IN
