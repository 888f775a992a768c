version: 2
title: torchvision's classifiers and detectors
format: torchvision-pth
extends: pytorch
config: torchvision
container: {format: torch}
accepts: {body: [resnet, vgg], neck: [none, fpn, fpn-p7], heads: [box, mask, keypoint]}
passes: [first-class]
twins: timm  # its MobileNets, EfficientNets, RegNets and DenseNets; see weightport/tables/twins.yaml
modules:
  # The second spellings are those of older releases.
  fpn.lateral{s}: backbone.fpn.inner_blocks.{s-2}.0 | backbone.fpn.inner_blocks.{s-2}
  fpn.lateral{s}.norm: backbone.fpn.inner_blocks.{s-2}.1
  fpn.output{s}: backbone.fpn.layer_blocks.{s-2}.0 | backbone.fpn.layer_blocks.{s-2}
  fpn.output{s}.norm: backbone.fpn.layer_blocks.{s-2}.1
  fpn.p6: backbone.fpn.extra_blocks.p6
  fpn.p7: backbone.fpn.extra_blocks.p7
  dense.class_conv{i}: head.classification_head.conv.{i-1}.0 | head.classification_head.conv.{2*i-2}
  dense.class_conv{i}.norm: head.classification_head.conv.{i-1}.1
  dense.box_conv{i}: head.regression_head.conv.{i-1}.0 | head.regression_head.conv.{2*i-2}
  dense.box_conv{i}.norm: head.regression_head.conv.{i-1}.1
  dense.scores: head.classification_head.cls_logits
  dense.deltas: head.regression_head.bbox_reg
  dense.centerness: head.regression_head.bbox_ctrness
  rpn.conv1: rpn.head.conv.0.0 | rpn.head.conv
  rpn.conv{i}: rpn.head.conv.{i-1}.0
  rpn.objectness: rpn.head.cls_logits
  rpn.deltas: rpn.head.bbox_pred
  box.conv{i}: roi_heads.box_head.{i-1}.0
  box.conv{i}.norm: roi_heads.box_head.{i-1}.1
  box.fc{i}: roi_heads.box_head.fc{i+5}
  box.scores: roi_heads.box_predictor.cls_score
  box.deltas: roi_heads.box_predictor.bbox_pred
  mask.conv{i}: roi_heads.mask_head.{i-1}.0 | roi_heads.mask_head.mask_fcn{i}
  mask.conv{i}.norm: roi_heads.mask_head.{i-1}.1
  mask.deconv: roi_heads.mask_predictor.conv5_mask
  mask.logits: roi_heads.mask_predictor.mask_fcn_logits
  keypoint.conv{i}: roi_heads.keypoint_head.{2*i-2}
  keypoint.logits: roi_heads.keypoint_predictor.kps_score_lowres
when:
  backbone resnet:
    include: {torchvision-resnet: ""}
    classifier: fc
  detector:
    include: {torchvision-resnet: backbone.body.}
    cautions:
      norm_eps: torchvision's COCO_V1 detectors were trained with eps 0. For those, add --set norm_eps=0.
  fpn-p7:
    fpn.lateral{s}: backbone.fpn.inner_blocks.{s-3}.0 | backbone.fpn.inner_blocks.{s-3}
    fpn.lateral{s}.norm: backbone.fpn.inner_blocks.{s-3}.1
    fpn.output{s}: backbone.fpn.layer_blocks.{s-3}.0 | backbone.fpn.layer_blocks.{s-3}
    fpn.output{s}.norm: backbone.fpn.layer_blocks.{s-3}.1
  dense:
    settings: {pad_to: PAD_TO}
    cautions:
      first_class: >-
        torchvision scores label 0 like any other, so it is read as a class. If the labels started at 1, as
        COCO's do, add --set first_class=background.
  retinanet:
    storage: {biases_kept: [dense.*]}
    conventions:
      box_weights: [1, 1, 1, 1]
      anchor_sizes: [32, 40, 50, 64, 80, 101, 128, 161, 203, 256, 322, 406, 512, 645, 812]
      max_detections: 300
  fcos:
    dense.class_conv{i}: head.classification_head.conv.{3*i-3}
    dense.class_conv{i}.norm: head.classification_head.conv.{3*i-2}
    dense.box_conv{i}: head.regression_head.conv.{3*i-3}
    dense.box_conv{i}.norm: head.regression_head.conv.{3*i-2}
    dense.distances: head.regression_head.bbox_reg
    storage: {biased: [dense.*]}
    conventions: {anchor_sizes: [8, 16, 32, 64, 128], min_score: 0.2, detection_nms: 0.6}
    cautions: {norm_eps: none}
  mobile-fpn:
    accepts: {body: [timm], neck: [mobile-fpn]}
    build: {MOBILENET: mobilenet_v3_large}
    conventions:
      anchor_sizes: [32, 64, 128, 256, 512, 32, 64, 128, 256, 512, 32, 64, 128, 256, 512]
      proposal_min_score: 0.05
    cautions:
      norm_eps: none
      min_size: >-
        fasterrcnn_mobilenet_v3_large_320_fpn has the same tensors. For that one, add --set min_size=320
        --set max_size=640 --set proposals_before_nms=150 --set proposals_after_nms=150.
  conv-head:
    box.fc{i}: roi_heads.box_head.{2*i+3}  # after four convolutions and a flatten
  backbone timm:
    accepts: {body: [timm]}
    build: {NUM_CLASSES: $body.classes}
  vgg:
    include: {torchvision-vgg: ""}
    vgg5.0: features.24
    vgg5.1: features.26
    vgg5.2: features.28
    top.fc{i}: classifier.{3*i-3}
    classifier: classifier.6
    builds_only: {depth: [16], norm: [none]}
    build: {NUM_CLASSES: $classifier_outputs, HIDDEN_LAYERS: $body.has_hidden_layers}
  resnet:
    builds_only: {widths: [stock]}
    build:
      BLOCK: {is: $body.block, values: {basic: BasicBlock, bottleneck: Bottleneck}}
      LAYERS: $body.blocks
      GROUPS: $body.groups
      WIDTH_PER_GROUP: $body.width_per_group
      NORM: $norm
      NUM_CLASSES: $classifier_outputs
other_bodies:
  maskrcnn-benchmark's names: ["*stem.conv1.weight"]
  VGG with batch norms: [features.41.running_mean, features.26.running_mean, features.32.running_mean]
  VGG19: [features.34.weight]
  VGG11 or VGG13: [features.18.weight, features.22.weight]
storage:
  background: {box.scores: first, box.deltas: first, mask.logits: first}
  anchors: ratio-major
  agnostic: repeated
conventions:
  resize: bilinear
  size_rounding: down
  anchor_rounding: half-sides
  anchor_stride: measured
  pooling: unaligned
  pooling_samples: 2
  mask_pasting: integer
# The constants of the Python file that is written beside the weights.
settings:
  mean: {key: MEAN, spelling: unit}
  std: {key: STD, spelling: unit}
  stride_in: STRIDE_IN
  norm_eps: NORM_EPS
  norm_groups: NORM_GROUPS
  min_size: MIN_SIZE
  max_size: MAX_SIZE
  box_weights: BOX_WEIGHTS
  anchor_sizes: {key: ANCHOR_SIZES, spelling: per-level}
  anchor_ratios: ANCHOR_RATIOS
  anchor_rounding: {key: ROUND_ANCHORS, values: {half-sides: true, none: false}}
  anchor_offset: ANCHOR_OFFSET
  anchor_stride: {key: NOMINAL_STRIDES, values: {measured: false, nominal: true}}
  proposals_before_nms: PROPOSALS_BEFORE_NMS
  proposals_after_nms: PROPOSALS_AFTER_NMS
  proposal_nms: PROPOSAL_NMS
  proposal_min_score: PROPOSAL_MIN_SCORE
  pooling: {key: ALIGNED_POOLING, values: {unaligned: false, aligned: true}}
  pooling_samples: POOLING_SAMPLES
  min_score: MIN_SCORE
  mask_side: MASK_POOL
  keypoint_side: KEYPOINT_POOL
  detection_nms: DETECTION_NMS
  max_detections: MAX_DETECTIONS
