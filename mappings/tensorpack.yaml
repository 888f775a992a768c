version: 2
title: tensorpack's Faster R-CNN and ResNets
format: tensorpack-npz
config: tensorpack
container: {format: npz, dtype: float32}
suffix: ":0"
accepts:
  {body: [resnet], neck: [none, fpn, c4], block: [bottleneck], groups: [1], width_per_group: [64], heads: [box, mask],
   bands: [3]}
drops: [classifier]
leaves:
  conv: {weight: /W, bias: /b}
  batchnorm: {weight: /bn/gamma, bias: /bn/beta, mean: /bn/mean/EMA, var: /bn/variance/EMA}
  groupnorm: {weight: /gamma, bias: /beta}
modules:
  stem: conv0
  res{s}.{b}.conv{i}: group{s-2}/block{b}/conv{i}
  res{s}.{b}.shortcut: group{s-2}/block{b}/convshortcut
  classifier: linear
  fpn.lateral{s}: fpn/lateral_1x1_c{s}
  fpn.output{s}: fpn/posthoc_3x3_p{s}
  rpn.conv1: rpn/conv0
  rpn.objectness: rpn/class
  rpn.deltas: rpn/box
  box.conv{i}: fastrcnn/conv{i-1}
  box.fc{i}: fastrcnn/fc{i+5}
  box.scores: fastrcnn/outputs/class
  box.deltas: fastrcnn/outputs/box
  box.stage{s}.conv{i}: cascade_rcnn_stage{s}/head/conv{i-1}
  box.stage{s}.fc{i}: cascade_rcnn_stage{s}/head/fc{i+5}
  box.stage{s}.scores: cascade_rcnn_stage{s}/outputs/class
  box.stage{s}.deltas: cascade_rcnn_stage{s}/outputs/box
  mask.conv{i}: maskrcnn/fcn{i-1}
  mask.deconv: maskrcnn/deconv
  mask.logits: maskrcnn/conv
when:
  group:
    stem.norm: conv0/gn
    res{s}.{b}.conv{i}.norm: group{s-2}/block{b}/conv{i}/gn
    res{s}.{b}.shortcut.norm: group{s-2}/block{b}/convshortcut/gn
    fpn.lateral{s}.norm: fpn/gn_c{s}
    fpn.output{s}.norm: fpn/gn_p{s}
    box.conv{i}.norm: fastrcnn/gn{i-1}
    box.stage{s}.conv{i}.norm: cascade_rcnn_stage{s}/head/gn{i-1}
    mask.conv{i}.norm: maskrcnn/gn{i-1}
  conv-head:
    box.fc1: fastrcnn/fc
    box.stage{s}.fc1: cascade_rcnn_stage{s}/head/fc
  cascade:
    storage: {background: {"box.stage{s}.scores": first}, agnostic: shared}
    conventions: {box_weights: [10, 10, 5, 5, 20, 20, 10, 10, 30, 30, 15, 15]}
    settings:
      box_weights: {key: CASCADE.BBOX_REG_WEIGHTS, spelling: fours}
  c4:
    box.scores: fastrcnn/class
    box.deltas: fastrcnn/box
    conventions: {proposals_before_nms: 6000, max_size: 1333, delta_cap: 83.3125}
    settings:
      proposals_before_nms: RPN.TEST_PRE_NMS_TOPK
      proposals_after_nms: RPN.TEST_POST_NMS_TOPK
  backbone:
    cautions:
      padding: >-
        Only tensorpack's files named AlignPadding pad as assumed here. For its other ResNets, add
        --set padding=same.
  resnet:
    builds_only: {widths: [stock]}
    build:
      MODE_FPN: $has_pyramid
      MODE_MASK: false
      BACKBONE.RESNET_NUM_BLOCKS: {is: $body.blocks, default: [3, 4, 6, 3]}
      BACKBONE.NORM: {is: $norm, values: {batch: FreezeBN, group: GN}, default: FreezeBN}
ignore:
  training state:
    - "*/Momentum"
    - "*/Adam"
    - "*/Adam_1"
    - "*/RMSProp"
    - "*/RMSProp_1"
    - "*/Adagrad"
    - "*/Adadelta"
    - "*/Adadelta_1"
    - "*/AccumGrad"
    - EMA/*
    - "*/EMA/*"
    - apply_gradients*
    - global_step
    - learning_rate
other_bodies:
  squeeze-and-excitation blocks: ["group?/block*/fc[12]/*"]
  pre-activation blocks: ["*/preact/*", bnlast/*]
storage:
  kernels: HWIO
  linear: IO
  background: {box.scores: first, box.deltas: first}
  agnostic: repeated
  biased: [fpn.*, box.*, mask.*]
conventions:
  input: {order: BGR, range: 255, mean: [103.53, 116.28, 123.675], std: [57.375, 57.12, 58.395]}
  stride_in: 3x3
  padding: leading
  resize: bilinear
  max_size: 1344
  delta_cap: 84
  proposal_min_size: 0
  pooling_samples: 2
  head_order: relu-norm
settings:
  mean: {key: PREPROC.PIXEL_MEAN, spelling: reversed}
  std: {key: PREPROC.PIXEL_STD, spelling: reversed}
  stride_in: {key: BACKBONE.STRIDE_1X1, values: {1x1: true, 3x3: false}}
  padding: {key: BACKBONE.TF_PAD_MODE, values: {leading: false, same: true}}
  min_size: PREPROC.TEST_SHORT_EDGE_SIZE
  max_size: {key: PREPROC.MAX_SIZE, default: 1333}
  box_weights: FRCNN.BBOX_REG_WEIGHTS
  anchor_sizes: RPN.ANCHOR_SIZES
  anchor_ratios: RPN.ANCHOR_RATIOS
  proposals_before_nms: RPN.TEST_PER_LEVEL_NMS_TOPK
  proposal_nms: RPN.PROPOSAL_NMS_THRESH
  detection_nms: TEST.FRCNN_NMS_THRESH
  max_detections: {key: TEST.RESULTS_PER_IM, takes_zero: false}
  min_score: TEST.RESULT_SCORE_THRESH
