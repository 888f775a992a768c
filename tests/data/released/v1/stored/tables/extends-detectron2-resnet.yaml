version: 1
extends: detectron2-resnet
leaves:
  conv: {weight: .w, bias: .b}
  batchnorm: {weight: .gamma, bias: .beta, mean: .mean, var: .var}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gn_gamma, bias: .gn_beta}
modules: {classifier: top}
