# It has no rows here: each module that a family declares is stored under its canonical name.
version: 2
title: weightport's own layout, which holds every network and all its conventions
format: safetensors
container: {format: safetensors}
passes: [last-stage-mask]
timm_keys: body.
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .weight, bias: .bias, mean: .running_mean, var: .running_var}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gamma, bias: .beta}
  channelnorm: {weight: .gain, bias: .offset}
