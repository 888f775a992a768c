version: 1
include: {detectron2: net.}
leaves:
  conv: {weight: .w, bias: .b}
  batchnorm: {weight: .gamma, bias: .beta, mean: .mean, var: .var}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gn_gamma, bias: .gn_beta}
settings: {norm_groups: GROUPS, head_order: HEAD_ORDER}
