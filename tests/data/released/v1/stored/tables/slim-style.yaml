# Every kind of pattern, and TensorFlow's storage.
version: 1
container: {format: npz}
suffix: ":0"
leaves:
  conv: {weight: /kernel, bias: /bias}
  batchnorm: {weight: /gamma, bias: /beta, mean: /mean, var: /var, counter: /updates}
modules:
  stem: root | first
  stem.norm: root_bn
  res{s}.{b}.conv{i}: stage{s-1}/unit{b+1:02}/conv_{i-1:a}
  res{s}.{b}.conv{i}.norm: stage{s-1}/unit{b+1:02}/bn_{2*i-1}
  res{s}.{b}.shortcut: res{s}{b:caffe}/skip
  res{s}.{b}.shortcut.norm: res{s}{b:caffe}/skip_bn
when:
  classifier:
    classifier: logits
  basic:
    stem: thin_root
  bottleneck resnet:
    storage: {biased: [stem]}
  backbone:
    cautions:
      padding: Exports from before March pad as TensorFlow does.
ignore:
  optimizer slots: ["*/Slot"]
other_bodies:
  gated blocks: ["*/gate/*"]
accepts: {body: [resnet], neck: [none], groups: [1], blocks: [[2, 1, 1, 1]]}
storage: {kernels: HWIO, linear: 11IO}
conventions:
  input: minus-one-to-one
  stride_in: 1x1
  norm_eps: 1e-3
