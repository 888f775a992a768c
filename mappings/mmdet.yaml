version: 2
title: MMDetection 2 and 3
format: mmdet-pth
extends: pytorch
config: mmdet
container: {format: torch, root: state_dict}
signs: [meta.*, "config:mmdet"]
embedded:
  classes: [meta.dataset_meta.classes, meta.dataset_meta.CLASSES, meta.CLASSES]
  config: [meta.cfg, meta.config]
accepts: {body: [resnet, deformable], heads: [box, mask]}
drops: [classifier]
include: {mmdet-resnet: backbone.}
modules:
  res{s}.{b}.conv2.offsets: backbone.layer{s-1}.{b}.conv2.conv_offset | backbone.layer{s-1}.{b}.conv2_offset
  fpn.lateral{s}: neck.lateral_convs.{s-2}.conv
  fpn.lateral{s}.norm: neck.lateral_convs.{s-2}.bn
  fpn.output{s}: neck.fpn_convs.{s-2}.conv
  fpn.output{s}.norm: neck.fpn_convs.{s-2}.bn
  fpn.down{s}: neck.downsample_convs.{s-3}.conv
  fpn.down{s}.norm: neck.downsample_convs.{s-3}.bn
  fpn.smooth{s}: neck.pafpn_convs.{s-3}.conv
  fpn.smooth{s}.norm: neck.pafpn_convs.{s-3}.bn
  dense.class_conv{i}: bbox_head.cls_convs.{i-1}.conv
  dense.class_conv{i}.norm: bbox_head.cls_convs.{i-1}.bn
  dense.box_conv{i}: bbox_head.reg_convs.{i-1}.conv
  dense.box_conv{i}.norm: bbox_head.reg_convs.{i-1}.bn
  dense.scores: bbox_head.retina_cls
  dense.deltas: bbox_head.retina_reg
  dense.distances: bbox_head.conv_reg
  dense.centerness: bbox_head.conv_centerness
  rpn.conv1: rpn_head.rpn_conv
  rpn.objectness: rpn_head.rpn_cls
  rpn.deltas: rpn_head.rpn_reg
  box.conv{i}: roi_head.bbox_head.shared_convs.{i-1}.conv
  box.conv{i}.norm: roi_head.bbox_head.shared_convs.{i-1}.bn
  box.fc{i}: roi_head.bbox_head.shared_fcs.{i-1}
  box.scores: roi_head.bbox_head.fc_cls
  box.deltas: roi_head.bbox_head.fc_reg
  mask.conv{i}: roi_head.mask_head.convs.{i-1}.conv
  mask.conv{i}.norm: roi_head.mask_head.convs.{i-1}.bn
  mask.deconv: roi_head.mask_head.upsample
  mask.logits: roi_head.mask_head.conv_logits
  box.stage{s}.conv{i}: roi_head.bbox_head.{s-1}.shared_convs.{i-1}.conv
  box.stage{s}.conv{i}.norm: roi_head.bbox_head.{s-1}.shared_convs.{i-1}.bn
  box.stage{s}.fc{i}: roi_head.bbox_head.{s-1}.shared_fcs.{i-1}
  box.stage{s}.scores: roi_head.bbox_head.{s-1}.fc_cls
  box.stage{s}.deltas: roi_head.bbox_head.{s-1}.fc_reg
  mask.stage{s}.conv{i}: roi_head.mask_head.{s-1}.convs.{i-1}.conv
  mask.stage{s}.conv{i}.norm: roi_head.mask_head.{s-1}.convs.{i-1}.bn
  mask.stage{s}.deconv: roi_head.mask_head.{s-1}.upsample
  mask.stage{s}.logits: roi_head.mask_head.{s-1}.conv_logits
passes: [mmdet-fcos, mask-per-stage]
when:
  group:
    stem.norm: backbone.gn1
    res{s}.{b}.conv{i}.norm: backbone.layer{s-1}.{b}.gn{i}
    fpn.lateral{s}.norm: neck.lateral_convs.{s-2}.gn
    fpn.output{s}.norm: neck.fpn_convs.{s-2}.gn
    fpn.down{s}.norm: neck.downsample_convs.{s-3}.gn
    fpn.smooth{s}.norm: neck.pafpn_convs.{s-3}.gn
    box.conv{i}.norm: roi_head.bbox_head.shared_convs.{i-1}.gn
    mask.conv{i}.norm: roi_head.mask_head.convs.{i-1}.gn
    box.stage{s}.conv{i}.norm: roi_head.bbox_head.{s-1}.shared_convs.{i-1}.gn
    mask.stage{s}.conv{i}.norm: roi_head.mask_head.{s-1}.convs.{i-1}.gn
    dense.class_conv{i}.norm: bbox_head.cls_convs.{i-1}.gn
    dense.box_conv{i}.norm: bbox_head.reg_convs.{i-1}.gn
  fpn-p7:
    fpn.lateral{s}: neck.lateral_convs.{s-3}.conv
    fpn.lateral{s}.norm: neck.lateral_convs.{s-3}.bn
    fpn.output{s}: neck.fpn_convs.{s-3}.conv
    fpn.output{s}.norm: neck.fpn_convs.{s-3}.bn
    fpn.p6: neck.fpn_convs.3.conv
    fpn.p6.norm: neck.fpn_convs.3.bn
    fpn.p7: neck.fpn_convs.4.conv
    fpn.p7.norm: neck.fpn_convs.4.bn
    settings:
      p7_reads: {key: model.neck.relu_before_extra_convs, values: {relu-p6: true, p6: false}, default: false}
    build:
      model.neck.start_level: {is: null, default: 0}
      model.neck.add_extra_convs: {is: $neck.p6_reads, values: {body: on_input, p5: on_output}, default: false}
  fpn-p7 group:
    fpn.lateral{s}.norm: neck.lateral_convs.{s-3}.gn
    fpn.output{s}.norm: neck.fpn_convs.{s-3}.gn
    fpn.p6.norm: neck.fpn_convs.3.gn
    fpn.p7.norm: neck.fpn_convs.4.gn
  dense:
    settings:
      pad_to: model.data_preprocessor.pad_size_divisor
      proposals_before_nms: {key: model.test_cfg.nms_pre, default: 1000000000}
      min_score: {key: model.test_cfg.score_thr, default: 0}
      detection_nms: model.test_cfg.nms.iou_threshold
      max_detections: {key: model.test_cfg.max_per_img, takes_zero: false}
    build:
      model.bbox_head.num_classes: {is: $head.classes, default: absent}
      model.bbox_head.in_channels: {is: $neck.width, default: absent}
      model.bbox_head.feat_channels: {is: null, default: 256}
      model.bbox_head.stacked_convs: {is: $head.depth, default: 4}
      model.bbox_head.norm_cfg: {is: null, default: absent}
  retinanet:
    conventions:
      p7_reads: p6
      box_weights: [1, 1, 1, 1]
      anchor_sizes:  # three for each octave
        [32, 40.3174736, 50.79683366, 64, 80.63494719, 101.5936673, 128, 161.2698944, 203.1873347,
         256, 322.5397888, 406.3746693, 512, 645.0795775, 812.7493386]
    settings:
      box_weights: {key: model.bbox_head.bbox_coder.target_stds, spelling: inverse}
      anchor_sizes: {key: model.bbox_head.anchor_generator.scales, spelling: scales-from-p3}
      anchor_ratios: model.bbox_head.anchor_generator.ratios
      anchor_offset: model.bbox_head.anchor_generator.center_offset
    cautions:
      p7_reads: >-
        its P7 is taken to read P6 with no ReLU between, as in MMDetection's RetinaNet. If its config has
        relu_before_extra_convs=True, add --set p7_reads=relu-p6.
    build:
      model.type: RetinaNet
      model.bbox_head.type: RetinaHead
      model.bbox_head.norm_cfg.type: {is: null, default: none}
      model.bbox_head.anchor_generator.type: AnchorGenerator
      model.bbox_head.anchor_generator.strides: [8, 16, 32, 64, 128]
      model.bbox_head.bbox_coder.type: DeltaXYWHBBoxCoder
      model.bbox_head.loss_bbox.type: L1Loss
      model.train_cfg:
        is:
          assigner: {type: MaxIoUAssigner, pos_iou_thr: 0.5, neg_iou_thr: 0.4, min_pos_iou: 0}
          sampler: {type: PseudoSampler}
          allowed_border: -1
          pos_weight: -1
  fcos:
    dense.scores: bbox_head.conv_cls
    tensors:
      dense.scale{s}: {name: "bbox_head.scales.{s-1}.scale", shape: [], own_shape: [1]}
    storage: {biases_kept: [dense.*]}
    conventions:
      anchor_sizes: [8, 16, 32, 64, 128]
      anchor_offset: 0.5
      distances: exp
      centerness_reads: class
      centerness_score: product
    settings:
      anchor_sizes: none
      anchor_offset: none
      distances: {key: model.bbox_head.norm_on_bbox, values: {relu: true, exp: false}}
      centerness_reads: {key: model.bbox_head.centerness_on_reg, values: {box: true, class: false}}
    cautions:
      distances: >-
        no tensor shows norm_on_bbox, so distances={} is assumed, as in the stock configs with such towers. Give
        its --config, or --set distances=relu if norm_on_bbox was True and --set distances=exp if not.
      centerness_reads: >-
        no tensor shows centerness_on_reg, so the centerness is taken to read the {} tower. Give its --config,
        or --set centerness_reads=box if that was True and --set centerness_reads=class if not.
    build:
      model.type: FCOS
      model.bbox_head.type: FCOSHead
      model.bbox_head.strides: [8, 16, 32, 64, 128]
      model.bbox_head.norm_cfg.type: {is: null, default: GN}
      model.bbox_head.conv_bias: {is: null, default: auto}
  cascade:
    conventions:
      # The last stage's stds are 0.033 and 0.067.
      box_weights: [10, 10, 5, 5, 20, 20, 10, 10, 30.303030303, 30.303030303, 14.9253731343, 14.9253731343]
      score_fusion: logits
  deep-rpn:
    rpn.conv{i}: rpn_head.rpn_conv.{i-1}.conv
  c4:
    res5.{b}.conv{i}: roi_head.shared_head.layer4.{b}.conv{i}
    res5.{b}.conv{i}.norm: roi_head.shared_head.layer4.{b}.bn{i}
    res5.{b}.shortcut: roi_head.shared_head.layer4.{b}.downsample.0
    res5.{b}.shortcut.norm: roi_head.shared_head.layer4.{b}.downsample.1
  dc5:
    cautions:
      res5_dilation: >-
        Its head reads res5, which is assumed to be dilated by 2, as in every stock DC5 model. No tensor shows
        that. For a res5 that strides, add --set res5_dilation=1.
    conventions: {pad_to: 32}
  dc5 mask:
    settings:
      mask_side: model.roi_head.mask_roi_extractor.roi_layer.output_size
  single-level:
    conventions: {proposals_before_nms: 6000}
    settings:
      anchor_sizes: {key: model.rpn_head.anchor_generator.scales, spelling: scales}
      pad_to: {key: model.data_preprocessor.pad_size_divisor, default: 1}
  vgg:  # SSD's
    include: {torchvision-vgg: backbone.}
    vgg5.0: backbone.features.24
    vgg5.1: backbone.features.26
    vgg5.2: backbone.features.28
    conventions:
      input: {order: RGB, range: 255, mean: [123.675, 116.28, 103.53], std: [1, 1, 1]}
  fpn mask:
    settings:
      mask_side: model.roi_head.mask_roi_extractor.roi_layer.output_size
  group deep-stem:
    stem.norm: backbone.stem.1
  resnet:
    builds_only: {widths: [stock], stem: [7x7, deep]}
    build:
      model.backbone.type: {is: ResNet, default: absent}
      model.backbone.depth: {is: $body.usual_depth, default: absent}
      model.backbone.deep_stem: {is: $body.deep_stem, default: false, omit: false}
      model.backbone.stem_channels: {is: $body.stem_widths.-1, default: 64, omit: 64}
      model.backbone.avg_down: {is: $body.pooled_shortcuts, default: false, omit: false}
      model.backbone.norm_cfg.type: {is: $norm, values: {batch: BN, group: GN}, default: BN}
  resnet detector:  # a bare backbone also fits a deformable model, whose offsets start at zero
    build:
      model.backbone.stage_with_dcn: {is: &plain [false, false, false, false], default: *plain, omit: *plain}
  resnet deformable bottleneck:
    build:
      model.backbone.stage_with_dcn: {is: $body.deformed, default: *plain}
      model.backbone.dcn.type: {is: $body.operator, default: absent}
      model.backbone.dcn.deform_groups: {is: $body.offset_groups, default: 1}
  deformable basic:
    accepts: {block: [bottleneck]}
  deformable-res5 c4:
    accepts: {neck: [none, fpn, dc5]}
  resnet grouped c4:
    builds_only: {neck: [none, fpn, dc5]}
  resnet grouped:
    build:
      model.backbone.type: {is: ResNeXt, default: absent}
      model.backbone.groups: {is: $body.groups, default: 1}
      model.backbone.base_width: {is: $body.width_per_group, default: 4}
  resnet wide:
    builds_only: {width_per_group: [64]}
  resnet pooled-shortcuts c4:
    builds_only: {neck: [none, fpn, dc5]}
ignore:
  the histograms of the GHM losses: [bbox_head.loss_*.edges, bbox_head.loss_*.acc_sum]
# The first that fits names the file.
other_heads:
  Sparse R-CNN or QueryInst: [rpn_head.init_proposal_bboxes.*]
  Hybrid Task Cascade or SCNet: [roi_head.mask_head*.conv_res.*, roi_head.semantic_head.*, roi_head.glbctx_head.*]
  AutoAssign: [bbox_head.center_prior.*]
  SSD: [neck.l2_norm.*, neck.extra_layers.*]
  CenterNet: [bbox_head.heatmap_head.*]
  DETR or a relative: [decoder.layers.*.cross_attn.*, bbox_head.transformer.*]
  a single-stage detector of another kind: [bbox_head.cls_convs.*, bbox_head.cls_branches.*, "bbox_head.[!f]*_cls.*", bbox_head.retina_*]
  MMDetection 1's R-CNNs: [bbox_head.fc_cls.*]
  a proposal network: [bbox_head.rpn_conv.*]
  MaskFormer or Mask2Former: ["*_head.pixel_decoder.*"]
  Mask Scoring R-CNN: [roi_head.mask_iou_head.*]
  PointRend: [roi_head.point_head.*]
  Grid R-CNN: [roi_head.grid_head.*]
  Double-Head R-CNN: [roi_head.bbox_head.conv_branch.*]
  Panoptic FPN: [semantic_head.*]
  a detector with GRoIE: [roi_head.*_roi_extractor.pre_module.*, roi_head.*_roi_extractor.post_module.*]
  a detector with dpool's deformable RoI pooling: [roi_head.*_roi_extractor.*.offset_fc.*]
  a detector trained with the Seesaw loss: [roi_head.bbox_head.loss_cls.cum_samples]
  a detector with CARAFE upsampling: ["*.content_encoder.*"]
  a detector of another kind: [bbox_head.*.weight, mask_head.*.weight, panoptic_head.*.weight]
storage:
  anchors: ratio-major
conventions:
  input: {order: RGB, range: 255, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
  resize: bilinear
# The keys outside `model` stand for what a config says in other ways: see configs/frameworks/mmdet_spelling.py.
settings:
  order: {key: model.data_preprocessor.bgr_to_rgb, values: {RGB: true, BGR: false}, default: false}
  mean: {key: model.data_preprocessor.mean, spelling: one-or-three, default: [0, 0, 0]}
  std: {key: model.data_preprocessor.std, spelling: one-or-three, default: [1, 1, 1]}
  stride_in: {key: model.backbone.style, values: {1x1: caffe, 3x3: pytorch}}
  norm_eps: model.backbone.norm_cfg.eps
  norm_groups: model.backbone.norm_cfg.num_groups
  min_size: test_scale.short
  max_size: test_scale.long
  box_weights: {key: model.roi_head.bbox_head.bbox_coder.target_stds, spelling: inverse}
  anchor_sizes: {key: model.rpn_head.anchor_generator.scales, spelling: scales}
  anchor_ratios: model.rpn_head.anchor_generator.ratios
  anchor_offset: model.rpn_head.anchor_generator.center_offset
  proposals_before_nms: model.test_cfg.rpn.nms_pre
  proposals_after_nms: model.test_cfg.rpn.max_per_img
  proposal_nms: model.test_cfg.rpn.nms.iou_threshold
  proposal_min_size: test_proposals.min_size
  pooling:
    key: model.roi_head.bbox_roi_extractor.roi_layer.aligned
    values: {aligned: true, unaligned: false}
  pooling_samples: model.roi_head.bbox_roi_extractor.roi_layer.sampling_ratio
  min_score: model.test_cfg.rcnn.score_thr
  detection_nms: model.test_cfg.rcnn.nms.iou_threshold
  max_detections: model.test_cfg.rcnn.max_per_img
