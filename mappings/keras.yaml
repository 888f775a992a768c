version: 2
title: keras.applications' ResNet50, 101 and 152, and VGG16
format: keras-h5
config: keras
container: {format: keras-h5, dtype: float32}
accepts: {body: [resnet, vgg], block: [bottleneck, plain], groups: [1], width_per_group: [64], neck: [none]}
leaves:
  conv: {weight: /kernel, bias: /bias}
  batchnorm: {weight: /gamma, bias: /beta, mean: /moving_mean, var: /moving_variance}
modules:
  stem: conv1_conv
  stem.norm: conv1_bn
  res{s}.{b}.conv{i}: conv{s}_block{b+1}_{i}_conv
  res{s}.{b}.conv{i}.norm: conv{s}_block{b+1}_{i}_bn
  res{s}.{b}.shortcut: conv{s}_block{b+1}_0_conv
  res{s}.{b}.shortcut.norm: conv{s}_block{b+1}_0_bn
  vgg{s}.{b}: block{s}_conv{b+1}
  top.fc{i}: fc{i}
  classifier: predictions
other_bodies:
  Keras's ResNet V2, which strides in the last block of a stage: ["*_preact_bn/*", post_bn/*]
storage:
  kernels: HWIO
  linear: IO
  flatten: HWC
  order: by-depth
  biased: [stem, res*, vgg*]
conventions:
  input: {order: BGR, range: 255, mean: [103.939, 116.779, 123.68], std: [1, 1, 1]}
  stride_in: 1x1
  norm_eps: 1.001e-5
settings:
  mean: MEAN
  stride_in: STRIDE_IN
when:
  resnet:
    builds_only: {widths: [stock]}
    build: {BLOCKS: $body.blocks, NUM_CLASSES: $classifier_outputs}
  vgg:
    builds_only: {widths: [even], norm: [none]}
    build:
      BLOCKS: $body.blocks
      NUM_CLASSES: $classifier_outputs
      WIDTHS: $body.stage_widths
      HIDDEN_WIDTHS: $body.hidden
