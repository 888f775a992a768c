version: 2
title: Detectron (Caffe2)
format: detectron-pkl
config: detectron
container: {format: pickle, root: blobs, dtype: float32}
embedded: {config: cfg}
accepts: {body: [resnet, vgg], block: [bottleneck, plain], heads: [box, mask, keypoint], bands: [3]}
drops: [classifier]
passes: [keypoint-upsampler]
leaves:
  conv: {weight: _w, bias: _b}
  affine: {weight: _bn_s, bias: _bn_b}
  batchnorm: {weight: _bn_s, bias: _bn_b, mean: _bn_rm, var: _bn_riv}  # in raw Caffe2 classifiers
  groupnorm: {weight: _gn_s, bias: _gn_b}
modules:
  stem: conv1
  stem.norm: res_conv1
  res{s}.{b}.conv{i}: res{s}_{b}_branch2{i-1:a}
  res{s}.{b}.shortcut: res{s}_{b}_branch1
  vgg{s}.{b}: conv{s}_{b+1}
  classifier: pred | fc1000 | fc8
  fpn.lateral5: fpn_inner_res5_{last_block}_sum
  fpn.lateral{s}: fpn_inner_res{s}_{last_block}_sum_lateral
  fpn.output{s}: fpn_res{s}_{last_block}_sum
  fpn.p6: fpn_6
  fpn.p7: fpn_7
  dense.class_conv{i}: retnet_cls_conv_n{i-1}_fpn3
  dense.box_conv{i}: retnet_bbox_conv_n{i-1}_fpn3
  dense.scores: retnet_cls_pred_fpn3
  dense.deltas: retnet_bbox_pred_fpn3
  rpn.conv1: conv_rpn_fpn2
  rpn.objectness: rpn_cls_logits_fpn2
  rpn.deltas: rpn_bbox_pred_fpn2
  box.conv{i}: head_conv{i}
  box.fc{i}: fc{i+5}
  box.scores: cls_score
  box.deltas: bbox_pred
  mask.conv{i}: _[mask]_fcn{i}
  mask.deconv: conv5_mask
  mask.logits: mask_fcn_logits
  keypoint.conv{i}: conv_fcn{i}
  keypoint.logits: kps_score_lowres
  extra.keypoint.upsampler: kps_score
when:
  c4:
    rpn.conv1: conv_rpn
    rpn.objectness: rpn_cls_logits
    rpn.deltas: rpn_bbox_pred
    conventions: {proposals_before_nms: 6000, pooling_samples: 0}
    settings:
      anchor_sizes: {key: RPN.SIZES, default: [64, 128, 256, 512]}
      anchor_ratios: RPN.ASPECT_RATIOS
  retinanet:
    storage: {anchors: size-major}
    conventions:
      pad_to: 128
      box_weights: [1, 1, 1, 1]
      anchor_ratios: [1, 2, 0.5]
      anchor_sizes:  # three for each octave
        [32, 40.3174736, 50.79683366, 64, 80.63494719, 101.5936673, 128, 161.2698944, 203.1873347,
         256, 322.5397888, 406.3746693, 512, 645.0795775, 812.7493386]
    settings:
      pad_to: {key: FPN.COARSEST_STRIDE, default: 32}
      box_weights: none
      anchor_sizes: {key: RETINANET.OCTAVES, spelling: octaves}  # ANCHOR_SCALE and SCALES_PER_OCTAVE
      anchor_ratios: {key: RETINANET.ASPECT_RATIOS, default: [0.5, 1, 2]}
      proposals_before_nms: RETINANET.PRE_NMS_TOP_N
      min_score: RETINANET.INFERENCE_TH
      max_detections: {key: TEST.DETECTIONS_PER_IM, takes_zero: false}
    cautions:
      anchor_ratios: >-
        its anchors are taken in the order of Detectron's released configs. If it was trained with the default
        ASPECT_RATIOS, add --set anchor_ratios=0.5,1,2.
    build:
      RETINANET.NUM_CONVS: {is: $head.depth, default: 4}
  vgg:
    top.fc{i}: fc{i+5}
    builds_only: {depth: [16]}
    build:
      MODEL.CONV_BODY: {is: VGG16.add_VGG16_conv5_body, default: ""}
  group:
    stem.norm: conv1
    mask.conv{i}: _mask_fcn{i}
  resnet:
    builds_only: {widths: [stock]}
    build:
      MODEL.CONV_BODY: {is: "FPN.add_fpn_ResNet${body.usual_depth}_conv5_body", default: ""}
      RESNETS.NUM_GROUPS: {is: $body.groups, default: 1}
      RESNETS.WIDTH_PER_GROUP: {is: $body.width_per_group, default: 64}
      RESNETS.TRANS_FUNC:
        is: $norm
        values: {batch: bottleneck_transformation, group: bottleneck_gn_transformation}
        default: bottleneck_transformation
      RESNETS.STEM_FUNC: {is: $norm, values: {batch: basic_bn_stem, group: basic_gn_stem}, default: basic_bn_stem}
      RESNETS.SHORTCUT_FUNC:
        {is: $norm, values: {batch: basic_bn_shortcut, group: basic_gn_shortcut}, default: basic_bn_shortcut}
  resnet c4:
    builds_only: {depth: [50, 101]}
    build:
      MODEL.CONV_BODY: {is: "ResNet.add_ResNet${body.usual_depth}_conv4_body", default: ""}
ignore:
  momentum: ["*_momentum"]
  body biases, which Detectron never applies: [conv1_b, "res?_*_branch2?_b", "res?_*_branch1_b"]
storage:
  statistics: folded
  background: {box.scores: first, box.deltas: first, mask.logits: first}
  anchors: ratio-major
conventions:
  input: caffe
  stride_in: 1x1
  resize: bilinear
  boxes: inclusive
  anchor_rounding: cell
  anchor_offset: 0.5
  proposal_min_size: 1
  pooling: unaligned
  pooling_samples: 2
  mask_pasting: integer
  keypoint_upsampling: zero-padded
settings:
  mean: {key: PIXEL_MEANS, spelling: nested}
  stride_in: {key: RESNETS.STRIDE_1X1, values: {1x1: true, 3x3: false}}
  norm_groups: GROUP_NORM.NUM_GROUPS
  min_size: {key: TEST.SCALE, default: 600}
  max_size: {key: TEST.MAX_SIZE, default: 1000}
  box_weights: MODEL.BBOX_REG_WEIGHTS
  anchor_sizes: {key: FPN.RPN_ANCHOR_START_SIZE, spelling: doubling}
  anchor_ratios: FPN.RPN_ASPECT_RATIOS
  proposals_before_nms: {key: TEST.RPN_PRE_NMS_TOP_N, default: 12000}
  proposals_after_nms: {key: TEST.RPN_POST_NMS_TOP_N, default: 2000}
  proposal_nms: TEST.RPN_NMS_THRESH
  pooling:
    key: [FAST_RCNN.ROI_XFORM_METHOD, MRCNN.ROI_XFORM_METHOD, KRCNN.ROI_XFORM_METHOD]
    values: {unaligned: RoIAlign, max: RoIPoolF}
    default: RoIPoolF
  pooling_samples:
    key: [FAST_RCNN.ROI_XFORM_SAMPLING_RATIO, MRCNN.ROI_XFORM_SAMPLING_RATIO, KRCNN.ROI_XFORM_SAMPLING_RATIO]
    default: 0
  detection_nms: {key: TEST.NMS, default: 0.3}
  max_detections: TEST.DETECTIONS_PER_IM
  min_score: TEST.SCORE_THRESH
  mask_side: {key: MRCNN.ROI_XFORM_RESOLUTION, default: 7}
  keypoint_side: {key: KRCNN.ROI_XFORM_RESOLUTION, default: 7}
  norm_eps: GROUP_NORM.EPSILON
