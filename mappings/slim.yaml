version: 2
title: TF-slim's ResNet v1
suffix: ":0"
leaves:
  conv: {weight: /weights, bias: /biases}
  batchnorm:
    weight: /BatchNorm/gamma
    bias: /BatchNorm/beta
    mean: /BatchNorm/moving_mean
    var: /BatchNorm/moving_variance
modules:
  stem: conv1
  res{s}.{b}.conv{i}: block{s-1}/unit_{b+1}/bottleneck_v1/conv{i}
  res{s}.{b}.shortcut: block{s-1}/unit_{b+1}/bottleneck_v1/shortcut
  classifier: logits
ignore:
  training state: ["*/Momentum", "*/Adam", "*/Adam_1", "*/RMSProp", "*/RMSProp_1", "*/ExponentialMovingAverage"]
  unused constants: [mean_rgb]
other_bodies:
  slim's ResNet v2, which strides in the last unit of a block: ["*/bottleneck_v2/*"]
storage:
  kernels: HWIO
  linear: 11IO
conventions:
  input: {order: RGB, range: 255, mean: [123.68, 116.78, 103.94], std: [1, 1, 1]}
  # slim strides in the last unit of a block. That computes just the cells that the next block reads when
  # it strides in its 1x1, so the two networks are the same.
  stride_in: 1x1
  padding: same-pool
