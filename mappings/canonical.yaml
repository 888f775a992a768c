version: 1
title: weightport's own layout, which holds every network and all its conventions
format: safetensors
container: {format: safetensors}
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .weight, bias: .bias, mean: .running_mean, var: .running_var}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gamma, bias: .beta}
modules:
  stem: stem
  stem.norm: stem.norm
  res{s}.{b}.conv{i}: res{s}.{b}.conv{i}
  res{s}.{b}.conv{i}.norm: res{s}.{b}.conv{i}.norm
  res{s}.{b}.conv{i}.prenorm: res{s}.{b}.conv{i}.prenorm
  res{s}.{b}.shortcut: res{s}.{b}.shortcut
  res{s}.{b}.shortcut.norm: res{s}.{b}.shortcut.norm
  vgg{s}.{b}: vgg{s}.{b}
  vgg{s}.{b}.norm: vgg{s}.{b}.norm
  top.fc{i}: top.fc{i}
  classifier: classifier
  fpn.lateral{s}: fpn.lateral{s}
  fpn.lateral{s}.norm: fpn.lateral{s}.norm
  fpn.output{s}: fpn.output{s}
  fpn.output{s}.norm: fpn.output{s}.norm
  rpn.conv{i}: rpn.conv{i}
  rpn.conv{i}.norm: rpn.conv{i}.norm
  rpn.objectness: rpn.objectness
  rpn.deltas: rpn.deltas
  box.conv{i}: box.conv{i}
  box.conv{i}.norm: box.conv{i}.norm
  box.fc{i}: box.fc{i}
  box.scores: box.scores
  box.deltas: box.deltas
  mask.conv{i}: mask.conv{i}
  mask.conv{i}.norm: mask.conv{i}.norm
  mask.deconv: mask.deconv
  mask.logits: mask.logits
  keypoint.conv{i}: keypoint.conv{i}
  keypoint.conv{i}.norm: keypoint.conv{i}.norm
  keypoint.logits: keypoint.logits
  depth.fc{i}: depth.fc{i}
  depth.output: depth.output
  voxel.conv{i}: voxel.conv{i}
  voxel.conv{i}.norm: voxel.conv{i}.norm
  voxel.deconv: voxel.deconv
  voxel.logits: voxel.logits
  mesh.{b}.bottleneck: mesh.{b}.bottleneck
  mesh.{b}.graph{i}.own: mesh.{b}.graph{i}.own
  mesh.{b}.graph{i}.neighbours: mesh.{b}.graph{i}.neighbours
  mesh.{b}.offset: mesh.{b}.offset
  final.norm: final.norm
