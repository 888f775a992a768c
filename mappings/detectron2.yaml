version: 2
title: Detectron2
format: detectron2-pkl
config: detectron2
# Without an author, Detectron2 takes a pickle for one of Detectron's.
container: {format: pickle-py3, root: model, dtype: float32, metadata: {__author__: weightport}}
embedded: {mean: pixel_mean, std: pixel_std}
accepts: {body: [resnet, deformable], heads: [box, mask, keypoint]}
drops: [classifier]
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .norm.weight, bias: .norm.bias, mean: .norm.running_mean, var: .norm.running_var}
  groupnorm: {weight: .norm.weight, bias: .norm.bias}
  channelnorm: {weight: .norm.weight, bias: .norm.bias}
group_norm_signs: [backbone.fpn_*, roi_heads.*_head.*]
bare_group_norms: [head.*_subnet.*]
modules:
  classifier: linear | stem.fc
  fpn.lateral{s}: backbone.fpn_lateral{s}
  fpn.output{s}: backbone.fpn_output{s}
  fpn.p6: backbone.top_block.p6
  fpn.p7: backbone.top_block.p7
  dense.class_conv{i}: head.cls_subnet.{2*i-2}
  dense.box_conv{i}: head.bbox_subnet.{2*i-2}
  dense.scores: head.cls_score
  dense.deltas: head.bbox_pred
  dense.centerness: head.ctrness
  rpn.conv1: proposal_generator.rpn_head.conv
  rpn.objectness: proposal_generator.rpn_head.objectness_logits
  rpn.deltas: proposal_generator.rpn_head.anchor_deltas
  box.conv{i}: roi_heads.box_head.conv{i}
  box.fc{i}: roi_heads.box_head.fc{i}
  box.scores: roi_heads.box_predictor.cls_score
  box.deltas: roi_heads.box_predictor.bbox_pred
  box.stage{s}.conv{i}: roi_heads.box_head.{s-1}.conv{i}
  box.stage{s}.fc{i}: roi_heads.box_head.{s-1}.fc{i}
  box.stage{s}.scores: roi_heads.box_predictor.{s-1}.cls_score
  box.stage{s}.deltas: roi_heads.box_predictor.{s-1}.bbox_pred
  mask.conv{i}: roi_heads.mask_head.mask_fcn{i}
  mask.deconv: roi_heads.mask_head.deconv
  mask.logits: roi_heads.mask_head.predictor
  keypoint.conv{i}: roi_heads.keypoint_head.conv_fcn{i}
  keypoint.logits: roi_heads.keypoint_head.score_lowres
when:
  backbone:
    # Bare names, matched by their endings, fit both an FPN and a C4 model.
    include: {detectron2-resnet: ""}
    container: {metadata: {__author__: weightport, matching_heuristics: true}}
  fpn:
    include: {detectron2-resnet: backbone.bottom_up.}
  c4:
    include: {detectron2-resnet: backbone.}
    res5.{b}.conv{i}: roi_heads.res5.{b}.conv{i}
    res5.{b}.shortcut: roi_heads.res5.{b}.shortcut
  dc5:
    include: {detectron2-resnet: backbone.}
    cautions:
      res5_dilation: >-
        Its head reads res5, which is assumed to be dilated by 2, as in every stock DC5 model. No tensor shows
        that. For a res5 that strides, add --set res5_dilation=1.
    settings:
      res5_dilation: {key: MODEL.RESNETS.RES5_DILATION, default: 1}
  single-level:
    conventions: {proposals_before_nms: 6000}
    settings:
      anchor_sizes: {key: MODEL.ANCHOR_GENERATOR.SIZES, spelling: wrapped}
  cascade:
    conventions: {box_weights: [10, 10, 5, 5, 20, 20, 10, 10, 30, 30, 15, 15]}
    settings:
      box_weights: {key: MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS, spelling: fours}
  dense:
    storage: {biased: [dense.*]}
    conventions: {clipping: after-nms}
    settings:
      proposals_before_nms: MODEL.RETINANET.TOPK_CANDIDATES_TEST
      min_score: MODEL.RETINANET.SCORE_THRESH_TEST
      detection_nms: MODEL.RETINANET.NMS_THRESH_TEST
      max_detections: {key: TEST.DETECTIONS_PER_IMAGE, takes_zero: false}
    build:
      MODEL.RETINANET.NUM_CLASSES: {is: $head.classes, default: 80}
      MODEL.RETINANET.NUM_CONVS: {is: $head.depth, default: 4}
      MODEL.RETINANET.NORM: {is: null, default: ""}
      MODEL.FPN.P6_READS: {is: null, default: res5}  # a LazyConfig's alone
  normed-towers:
    dense.class_conv{i}: head.cls_subnet.{3*i-3}
    dense.class_conv{i}.norm: head.cls_subnet.{3*i-2}
    dense.box_conv{i}: head.bbox_subnet.{3*i-3}
    dense.box_conv{i}.norm: head.bbox_subnet.{3*i-2}
  retinanet:
    conventions:
      box_weights: [1, 1, 1, 1]
      anchor_sizes:  # three for each octave
        [32, 40.3174736, 50.79683366, 64, 80.63494719, 101.5936673, 128, 161.2698944, 203.1873347,
         256, 322.5397888, 406.3746693, 512, 645.0795775, 812.7493386]
    settings:
      box_weights: MODEL.RETINANET.BBOX_REG_WEIGHTS
    build:
      MODEL.META_ARCHITECTURE: RetinaNet
  fcos:
    dense.distances: head.bbox_pred
    conventions: {anchor_sizes: [8, 16, 32, 64, 128], anchor_offset: 0.5, min_score: 0.2, detection_nms: 0.6}
    settings: {anchor_sizes: none, anchor_offset: none}
    build:
      MODEL.META_ARCHITECTURE: FCOS
  deep-rpn:
    rpn.conv{i}: proposal_generator.rpn_head.conv.conv{i-1}
  resnet:
    builds_only: {widths: [stock, doubling]}
    build:
      MODEL.RESNETS.DEPTH: {is: $body.usual_depth, default: 50}
      MODEL.RESNETS.NUM_GROUPS: {is: $body.groups, default: 1}
      MODEL.RESNETS.WIDTH_PER_GROUP: {is: $body.width_per_group, default: 64}
      MODEL.RESNETS.STEM_OUT_CHANNELS: {is: $body.stem_widths.-1, default: 64}
      MODEL.RESNETS.RES2_OUT_CHANNELS: {is: $body.stage_widths.0, default: 256}
      MODEL.RESNETS.NORM: {is: $norm, values: {batch: FrozenBN, group: GN}, default: FrozenBN}
  resnet detector:  # a bare backbone also fits a deformable model, whose offsets start at zero
    build:
      MODEL.RESNETS.DEFORM_ON_PER_STAGE: {is: &plain [false, false, false, false], default: *plain, omit: *plain}
  resnet deformable bottleneck:
    build:
      MODEL.RESNETS.DEFORM_ON_PER_STAGE: {is: $body.deformed, default: *plain}
      MODEL.RESNETS.DEFORM_MODULATED: {is: $body.modulated, default: false}
      MODEL.RESNETS.DEFORM_NUM_GROUPS: {is: $body.offset_groups, default: 1}
  deformable basic:
    accepts: {block: [bottleneck]}
  deformable-res5 c4:
    accepts: {neck: [none, fpn, dc5]}
  resnet basic:
    builds_only: {widths: [stock], neck: [none, fpn, fpn-p7]}
ignore:
  batch counters: ["*.num_batches_tracked"]
  stored constants: [pixel_mean, pixel_std, "*anchor_generator.cell_anchors.*"]
other_bodies:
  a deep stem: ["*stem.conv[23].*", "*stem.conv1_[123].*"]
other_heads:
  a detector with batch norms in its towers: [head.*_subnet.*.running_mean]
  MaskFormer or Mask2Former: [sem_seg_head.pixel_decoder.*]
  CenterNet: [proposal_generator.centernet_head.*]
  Panoptic FPN or another semantic segmenter: [sem_seg_head.*]
  PointRend: ["roi_heads.*point_head.*"]
  DensePose: [roi_heads.densepose_*]
conventions:
  input: {order: BGR, range: 255, mean: [103.53, 116.28, 123.675], std: [1, 1, 1]}
  stride_in: 1x1
settings:
  order: INPUT.FORMAT
  mean: MODEL.PIXEL_MEAN
  std: MODEL.PIXEL_STD
  stride_in: {key: MODEL.RESNETS.STRIDE_IN_1X1, values: {1x1: true, 3x3: false}}
  min_size: {key: INPUT.MIN_SIZE_TEST, takes_zero: true}
  max_size: INPUT.MAX_SIZE_TEST
  box_weights: MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS
  anchor_sizes: {key: MODEL.ANCHOR_GENERATOR.SIZES, spelling: per-level}
  anchor_ratios: {key: MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS, spelling: wrapped}
  anchor_offset: MODEL.ANCHOR_GENERATOR.OFFSET
  proposals_before_nms: {key: MODEL.RPN.PRE_NMS_TOPK_TEST, default: 6000}
  proposals_after_nms: MODEL.RPN.POST_NMS_TOPK_TEST
  proposal_nms: MODEL.RPN.NMS_THRESH
  pooling:
    key: [MODEL.ROI_BOX_HEAD.POOLER_TYPE, MODEL.ROI_MASK_HEAD.POOLER_TYPE, MODEL.ROI_KEYPOINT_HEAD.POOLER_TYPE]
    values: {aligned: ROIAlignV2, unaligned: ROIAlign, max: ROIPool}
  pooling_samples:
    key:
      - MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO
      - MODEL.ROI_MASK_HEAD.POOLER_SAMPLING_RATIO
      - MODEL.ROI_KEYPOINT_HEAD.POOLER_SAMPLING_RATIO
  detection_nms: MODEL.ROI_HEADS.NMS_THRESH_TEST
  max_detections: TEST.DETECTIONS_PER_IMAGE
  min_score: MODEL.ROI_HEADS.SCORE_THRESH_TEST
  mask_side: MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION
  keypoint_side: MODEL.ROI_KEYPOINT_HEAD.POOLER_RESOLUTION
