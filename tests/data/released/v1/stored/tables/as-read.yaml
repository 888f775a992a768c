version: 1
include: {canonical: ""}
container: {format: npz}
leaves:
  conv: {weight: .w, bias: .b}
  batchnorm: {weight: .gamma, bias: .beta, mean: .mean, var: .var}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gn_gamma, bias: .gn_beta}
settings:
  order: ORDER
  mean: MEAN
  std: STD
  stride_in: STRIDE_IN
  padding: PADDING
  norm_eps: NORM_EPS
  norm_groups: NORM_GROUPS
  min_size: MIN_SIZE
  max_size: MAX_SIZE
  resize: RESIZE
  size_rounding: SIZE_ROUNDING
  boxes: BOXES
  box_weights: BOX_WEIGHTS
  delta_cap: DELTA_CAP
  anchor_sizes: ANCHOR_SIZES
  anchor_ratios: ANCHOR_RATIOS
  anchor_rounding: ANCHOR_ROUNDING
  anchor_offset: ANCHOR_OFFSET
  anchor_stride: ANCHOR_STRIDE
  proposals_before_nms: PROPOSALS_BEFORE_NMS
  proposals_after_nms: PROPOSALS_AFTER_NMS
  proposal_nms: PROPOSAL_NMS
  proposal_min_size: PROPOSAL_MIN_SIZE
  pooling: POOLING
  pooling_samples: POOLING_SAMPLES
  head_order: HEAD_ORDER
  detection_nms: DETECTION_NMS
  max_detections: MAX_DETECTIONS
  mask_pasting: MASK_PASTING
  keypoint_upsampling: KEYPOINT_UPSAMPLING
