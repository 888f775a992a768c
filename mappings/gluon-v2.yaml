version: 2
title: MXNet Gluon's pre-activation ResNet v2
accepts: {body: [preact], neck: [none]}
passes: [input-norm]
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .gamma, bias: .beta, mean: .running_mean, var: .running_var}
modules:
  extra.input.norm: features.0
  stem: features.1
  stem.norm: features.2
  res{s}.{b}.conv{i}: features.{s+3}.{b}.conv{i}
  res{s}.{b}.conv{i}.prenorm: features.{s+3}.{b}.bn{i}
  res{s}.{b}.shortcut: features.{s+3}.{b}.downsample
  final.norm: features.9
  classifier: output
conventions:
  input: imagenet
  stride_in: 3x3
