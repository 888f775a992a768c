# The arguments in a LazyConfig's YAML that detectron2_lazy.py does not copy to Detectron2's usual keys.
harmless:
  training: [train.*, optimizer.*, lr_multiplier.*, dataloader.train.*, model.backbone*.freeze_at, model.vis_period]
  read only through references: [constants.*]
  test data and scoring:
    - dataloader.evaluator*
    - dataloader.test._target_
    - dataloader.test.dataset.*
    - dataloader.test.num_workers
    - dataloader.test.batch_size
    - dataloader.test.mapper.is_train
    - dataloader.test.mapper.use_*
    - dataloader.test.mapper.instance_mask_format
    - dataloader.test.mapper.recompute_boxes
    - dataloader.test.mapper.augmentations.0.sample_style
  sampling and losses:
    - model.*_matcher.*
    - model.*_matchers.*
    - model.*.batch_size_per_image
    - model.*.positive_fraction
    - model.*.smooth_l1_beta
    - model.*.box_reg_loss_type
    - model.*.loss_weight*
    - model.*.loss_normalizer
    - model.*.vis_period
    - model.proposal_generator.anchor_boundary_thresh
    - model.roi_heads.proposal_append_gt
    - model.roi_heads.train_on_pred_boxes
    - model.roi_heads.box_predictor.*fed_loss*
  widths that follow from the layers before:
    - model.*.input_shape*
    - model.proposal_generator.head.in_channels
    - model.proposal_generator.head.num_anchors
    - model.roi_heads.res5.*_channels
fixed:
  dataloader.test.mapper._target_: DatasetMapper
  dataloader.test.mapper.augmentations.0._target_: ResizeShortestEdge
  dataloader.test.mapper.augmentations.0.interp: 2   # Pillow's bilinear
  # These stay in the config only where they differ from the first place that says the same.
  dataloader.train.mapper.image_format: &order {means: another channel order than the test loader's}
  model.input_format: *order
  model.backbone*.stem.norm: &norm {means: another norm than the stages'}
  model.roi_heads.res5.norm: *norm
  model.roi_heads.res5.stride_in_1x1: {means: another stride placement than the stages'}
  model.roi_heads.*.num_classes: {means: another number of classes than the box predictor's}
  model.roi_heads.num_classes: {means: another number of classes than the box predictor's}

  uneven_stages.*: {means: a stage that differs from the first}

  model.backbone.bottom_up._target_: ResNet
  model.backbone*.stem._target_: BasicStem
  model.backbone*.stem.in_channels: 3
  model.backbone*.stages._target_: ResNet.make_default_stages
  model.*.block_class: {is: BottleneckBlock, or: [BasicBlock, null]}
  model.*.dilation: {is: 1, means: dilated stages, refuses: dilation}
  model.*.dilation_per_block: {is: [1, 1, 1], means: dilated stages, refuses: dilation}
  model.backbone.top_block._target_: {is: LastLevelMaxPool, means: other levels above P5, refuses: heads}
  model.backbone.square_pad: 0
  model.proposal_generator.head.box_dim: {is: 4, means: rotated boxes, refuses: heads}
  model.*.box2box_transform._target_: {is: Box2BoxTransform, means: another coding of boxes, refuses: heads}
  model.*pooler._target_: ROIPooler
  model.*pooler.canonical_box_size: {is: 224, means: another choice of level for each box, refuses: heads}
  model.*pooler.canonical_level: {is: 4, means: another choice of level for each box, refuses: heads}
  model.roi_heads.box_predictor._target_: FastRCNNOutputLayers
  model.roi_heads.res5._target_: ResNet.make_stage
  model.roi_heads.res5.num_blocks: 3
  model.roi_heads.res5.stride_per_block: {is: [2, 1, 1], means: a res5 head with other strides, refuses: heads}
when:
  detector:
    # configs/stages.py has copied a cascade's stages to the keys of a single head.
    unused: [model.roi_heads.box_heads.*, model.roi_heads.box_predictors.*, uneven_stages.*loss*, uneven_stages.*beta]
  backbone:
    unused:
      - model.proposal_generator*
      - model.roi_heads.*
      - model.backbone.top_block*
      - model.backbone.square_pad
      - dataloader.test.mapper.augmentations*
      # Those of RetinaNet, FCOS and Panoptic FPN.
      - model.head*
      - model.anchor_generator.*
      - model.box2box_transform.*
      - model.num_classes
      - model.focal_loss_*
      - model.test_*
      - model.max_detections_per_image
      - model.sem_seg_head.*
      - model.combine_*
  fpn:
    fixed:
      model.proposal_generator.anchor_generator.strides:
        {is: [4, 8, 16, 32, 64], or: [[16]], means: anchors at other strides than their levels', refuses: heads}
      model.*_in_features: {is: [p2, p3, p4, p5], means: pooling from other levels, refuses: heads}
      model.*_pooler.scales:
        {is: [0.25, 0.125, 0.0625, 0.03125], means: pooling at other scales than the levels', refuses: heads}
  c4:
    fixed:
      model.proposal_generator.anchor_generator.strides:
        {is: [16], means: anchors at another stride than res4's, refuses: heads}
      model.roi_heads.pooler.scales: {is: [0.0625], means: pooling at another scale than res4's, refuses: heads}
  dense:
    unused: [model.proposal_generator*]
    harmless:
      training: [model.focal_loss_*, model.smooth_l1_beta, model.box_reg_loss_type, model.anchor_matcher.*, model.head.prior_prob]
      the weights show them: [model.head.num_anchors, model.backbone.top_block.*_channels]
    fixed:
      model.head.num_classes: {means: another number of classes than the model's}
      model.backbone.top_block._target_: {is: LastLevelP6P7, means: other levels above P5, refuses: heads}
      model.box2box_transform._target_: {is: Box2BoxTransform, means: another coding of boxes, refuses: heads}
      model.anchor_generator.strides:
        {is: [8, 16, 32, 64, 128], means: anchors at other strides than their levels', refuses: heads}
  retinanet:
    fixed:
      model.head._target_: {is: RetinaNetHead, means: "the head {}", refuses: heads}
  fcos:
    harmless:
      FCOS's training: [model.center_sampling_radius]
    fixed:
      model.head._target_: {is: FCOSHead, means: "the head {}", refuses: heads}
      model.box2box_transform._target_: {is: Box2BoxTransformLinear, means: another coding of boxes, refuses: heads}
      model.box2box_transform.normalize_by_size: {is: true, means: distances in pixels, refuses: heads}
