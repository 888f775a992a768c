# Exporters rename and fold, so reading/graph_names.py first names each tensor by its place in the graph.
version: 2
title: a ResNet in an ONNX graph
leaves:
  conv: {weight: "onnx:*.weight", bias: "onnx:*.bias"}
  batchnorm: {weight: "onnx:*.weight", bias: "onnx:*.bias", mean: "onnx:*.mean", var: "onnx:*.var"}
  affine: {weight: "onnx:*.scale", bias: "onnx:*.shift"}
modules:
  stem: stem
  stem.norm: stem.norm
  stem{i}: stem{i}
  stem{i}.norm: stem{i}.norm
  res{s}.{b}.conv{i}: res{s}.{b}.conv{i}
  res{s}.{b}.conv{i}.norm: res{s}.{b}.conv{i}.norm
  res{s}.{b}.shortcut: res{s}.{b}.shortcut
  res{s}.{b}.shortcut.norm: res{s}.{b}.shortcut.norm
  res{s}.{b}.pooled_shortcut: res{s}.{b}.pooled_shortcut
  res{s}.{b}.pooled_shortcut.norm: res{s}.{b}.pooled_shortcut.norm
  classifier: classifier
ignore:
  constants of the graph: ["onnx:constant.*"]
conventions:
  input: imagenet
