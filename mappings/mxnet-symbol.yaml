# Gluon's exports number their layers, so reading/graph_names.py first names each tensor by its place in the graph.
version: 2
title: a post-activation ResNet in MXNet, with its symbol file
extends: onnx
leaves:
  conv: {weight: "symbol:*.weight", bias: "symbol:*.bias"}
  batchnorm: {weight: "symbol:*.weight", bias: "symbol:*.bias", mean: "symbol:*.mean", var: "symbol:*.var"}
  affine: {weight: "symbol:*.scale", bias: "symbol:*.shift"}
