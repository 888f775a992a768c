version: 2
title: Keras's ResNet50 until 2019, with Caffe's layer names
leaves:
  conv: {weight: /kernel, bias: /bias}
  batchnorm: {weight: /gamma, bias: /beta, mean: /moving_mean, var: /moving_variance}
modules:
  stem: conv1
  stem.norm: bn_conv1
  res{s}.{b}.conv{i}: res{s}{b:caffe}_branch2{i-1:a}
  res{s}.{b}.conv{i}.norm: bn{s}{b:caffe}_branch2{i-1:a}
  res{s}.{b}.shortcut: res{s}{b:caffe}_branch1
  res{s}.{b}.shortcut.norm: bn{s}{b:caffe}_branch1
  classifier: fc1000
other_heads:
  Matterport's Mask R-CNN: [mrcnn_*, fpn_*, rpn_model/*]
storage:
  kernels: HWIO
  linear: IO
conventions:
  input: {order: BGR, range: 255, mean: [103.939, 116.779, 123.68], std: [1, 1, 1]}
  stride_in: 1x1
  norm_eps: 1e-3
cautions:
  order: >-
    The body of Matterport's Mask R-CNN has the same names and other conventions. For it, add --order RGB
    --range 255 --mean 123.7,116.8,103.9 --std 1,1,1 --set padding=same-pool.
