version: 2
title: mx-rcnn's Faster R-CNN, and the VGG16 and pre-activation ResNets that it starts from
format: mxrcnn-params
config: mxrcnn
container: {format: mxnet, dtype: float32}
accepts: {body: [preact, vgg], block: [bottleneck, plain], groups: [1], neck: [none, c4], heads: [box], bands: [3]}
passes: [input-norm, two-way-objectness, folded-deltas]
leaves:
  conv: {weight: "arg:*_weight", bias: "arg:*_bias"}
  batchnorm: {weight: "arg:*_gamma", bias: "arg:*_beta", mean: "aux:*_moving_mean", var: "aux:*_moving_var"}
modules:
  extra.input.norm: bn_data
  stem: conv0
  stem.norm: bn0
  res{s}.{b}.conv{i}: stage{s-1}_unit{b+1}_conv{i}
  res{s}.{b}.conv{i}.prenorm: stage{s-1}_unit{b+1}_bn{i}
  res{s}.{b}.shortcut: stage{s-1}_unit{b+1}_sc
  final.norm: bn1
  vgg{s}.{b}: conv{s}_{b+1}
  top.fc1: fc6
  top.fc2: fc7
  rpn.conv1: rpn_conv_3x3
  rpn.objectness: rpn_cls_score
  rpn.deltas: rpn_bbox_pred
  box.scores: cls_score
  box.deltas: bbox_pred
  extra.box.folded_deltas: bbox_pred_test # in the file: bbox_pred_weight_test and bbox_pred_bias_test
when:
  preact:
    classifier: fc1
    conventions: {input: raw, norm_eps: 2e-5}
    # Both are written into bn_data.
    settings: {mean: bn_data.mean, std: bn_data.std}
    build: {network: "resnet${body.depth}"}
  vgg:
    classifier: fc8
    conventions:
      input: {order: RGB, range: 255, mean: [123.68, 116.779, 103.939], std: [1, 1, 1]}
    # No setting for the mean: mx-rcnn's scripts take an option for it and then overwrite it.
    build: {network: "vgg${body.depth}"}
  detector:
    cautions:
      box_weights: >-
        mx-rcnn releases up to v3 (July 2016) saved bbox_pred already rescaled, under the same names. For
        such a file, add --set box_weights=1,1,1,1.
other_bodies:
  post-activation blocks (MXNet's ResNeXt): ["arg:*_sc_bn_gamma"]
storage:
  background: {box.scores: first, box.deltas: first}
  anchors: ratio-major
  agnostic: repeated
conventions:
  stride_in: 3x3
  min_size: 600
  max_size: 1000
  resize: bilinear
  boxes: inclusive
  delta_cap: 0
  anchor_sizes: [128, 256, 512]
  anchor_rounding: cell
  anchor_offset: 0.5
  proposals_before_nms: 6000
  proposals_after_nms: 300
  proposal_min_size: 16
  pooling: max
  detection_nms: 0.3
  max_detections: 0
# The options of mx-rcnn's demo.py and test.py.
settings:
  min_size: img-short-side
  max_size: img-long-side
  anchor_sizes: {key: rpn-anchor-scales, spelling: scales}
  anchor_ratios: rpn-anchor-ratios
  proposals_before_nms: rpn-pre-nms-topk
  proposals_after_nms: rpn-post-nms-topk
  proposal_nms: rpn-nms-thresh
  detection_nms: rcnn-nms-thresh
