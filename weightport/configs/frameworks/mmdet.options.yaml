# The options of MMDetection 2 and 3, with the defaults of their constructors. docs/configs.md has the format.
# mmdet_spelling.py puts the test pipeline under test_step.CLASS.OPTION. Nothing else outside `model` reaches
# the network: it is data, schedule and logging, or a variable that counts where it is used.
counts: [model, model.backbone*, model.*.backbone.*, model.data_preprocessor*, test_step.*]
then: [mmpretrain]
followed:
  model.data_preprocessor.rgb_to_bgr: false
  "*pipeline.*.to_rgb": true
  img_norm_cfg.to_rgb: true
fixed:
  "*._scope_": {is: mmdet, or: [mmcls, mmpretrain, mmseg, mmengine]}
  model.backbone.type:
    {is: ResNet, or: [ResNeXt, ResNetV1c, ResNetV1d], means: "the backbone {}", refuses: body}
  model.backbone.strides:
    {is: [1, 2, 2, 2], or: [[1, 2, 2]], means: stages with other strides, refuses: dilation}
  model.backbone.dilations: {is: [1, 1, 1, 1], or: [[1, 1, 1]], means: dilated stages, refuses: dilation}
  model.backbone.conv_cfg: null
  model.backbone.conv_cfg.type:
    {is: Conv, means: "weight-standardised or other special convolutions ({})", refuses: body}
  model.backbone.dcn: null
  model.backbone.dcn.type: {is: DCN, or: [DCNv2], means: "deformable convolutions of the kind {}", refuses: body}
  model.backbone.dcn.fallback_on_stride: {is: false, means: plain convolutions among deformable ones, refuses: body}
  model.backbone.plugins: {is: null, or: [[]]}
  model.backbone.plugins.*.cfg.type: {is: null, means: "the plugin {}", refuses: body}
  model.backbone.norm_cfg.type: &norm
    is: BN
    or: [GN, SyncBN, MMSyncBN, BatchNorm2d, SyncBatchNorm]
    means: "the norm {}"
    refuses: body
  model.backbone.norm_cfg.affine: true
  model.backbone.norm_cfg.track_running_stats: true
  test_step.LoadImageFromFile.color_type: color
  test_step.LoadImageFromFile.channel_order: bgr
harmless:
  the weights that training starts from: [model*.init_cfg, model*.init_cfg.*, model*.pretrained]
  training:
    - model.backbone.frozen_stages
    - model.backbone.zero_init_residual
    - model*.norm_eval
    - model*.with_cp
    - model*.norm_cfg.requires_grad
    - model*.norm_cfg.momentum
    - model.data_preprocessor.batch_augments*
  overruled by the outer model's: [model.detector.data_preprocessor.*]
  how many images share a buffer: [model.backbone.dcn.im2col_step]
  labels:
    - model.data_preprocessor.pad_mask
    - model.data_preprocessor.pad_seg
    - model.data_preprocessor.mask_pad_value
    - model.data_preprocessor.seg_pad_val*
    - model.data_preprocessor.boxtype2tensor
    - test_step.LoadAnnotations.*
  reading and packing the image:
    - model.data_preprocessor.non_blocking
    - test_step.LoadImageFromFile.type
    - test_step.LoadImageFrom[NW]*.type
    - test_step.LoadImageFrom*.to_float32
    - test_step.LoadImageFrom*.backend_args*
    - test_step.LoadImageFrom*.file_client_args*
    - test_step.LoadImageFrom*.imdecode_backend
    - test_step.LoadImageFrom*.ignore_empty
    - test_step.PackDetInputs.*
    - test_step.ImageToTensor.*
    - test_step.DefaultFormatBundle.type
    - test_step.Collect.*
when:
  not-detector:
    fixed:
      model.data_preprocessor.type:
        is: DetDataPreprocessor
        or:
          [ImgDataPreprocessor, TrackDataPreprocessor, ClsDataPreprocessor, SelfSupDataPreprocessor,
           SegDataPreProcessor]
    harmless:
      a backbone takes images of any size:
        - model.data_preprocessor.pad_*
        - model.data_preprocessor.size*
        - test_step.*Resize*
        - test_step.*Crop*
        - test_step.*Pad*
        - test_step.*Flip*
      labels:
        [model.data_preprocessor.num_classes, test_step.Load*Annotations.*, test_step.LoadProposals.*,
         test_step.Pack*]
      the steps within them count: [test_step.*Broadcaster.type]
  detector:
    counts: [model.*, test_scale.*, test_proposals.*, uneven_anchors.*, uneven_stages.*]
    # mmdet_cascade.py has copied a cascade's stages to the keys of a single head.
    unused:
      - model.roi_head.*_head.[0-9].*
      - model.roi_head.*_extractor.[0-9].*
      - uneven_stages.*.loss_bbox.*
      - uneven_stages.*.loss_mask.*
      - uneven_stages.*_weight
      - uneven_stages.*.init_cfg*
    followed:
      model.rpn_head.anchor_generator.base_sizes: null
      model.rpn_head.anchor_generator.octave_base_scale: null
      model.rpn_head.anchor_generator.scales_per_octave: null
      model.rpn_head.anchor_generator.centers: null
      model.rpn_head.anchor_generator.scale_major: true
    fixed:
      model.type:
        {is: FasterRCNN, or: [MaskRCNN, CascadeRCNN, TwoStageDetector], means: "the detector {} on these weights", refuses: heads}
      model.semi_test_cfg.predict_on: teacher
      model.tta_cfg.*: &tta {is: null, means: test-time augmentation}
      model.data_preprocessor.type: DetDataPreprocessor
      model.data_preprocessor.pad_value: 0

      model.rpn_head.type: {is: RPNHead, means: "the proposal head {}", refuses: heads}
      model.rpn_head.num_classes: 1
      model.rpn_head.anchor_generator.type: &anchors
        is: AnchorGenerator
        near: {LegacyAnchorGenerator: "MMDetection 1's anchors, in whole pixels and a pixel smaller"}
        means: "the anchors of {}"
        refuses: heads
      uneven_anchors.*: {is: null, means: anchor offsets that differ between levels or axes}
      model.rpn_head.bbox_coder.type: &coder
        is: DeltaXYWHBBoxCoder
        near: {LegacyDeltaXYWHBBoxCoder: "MMDetection 1's box arithmetic, which widens each box by a pixel"}
        means: "the box coder {}"
        refuses: heads
      model.rpn_head.bbox_coder.target_means: &means
        {is: [0, 0, 0, 0], means: box deltas with a mean, refuses: heads}
      model.rpn_head.bbox_coder.target_stds: {is: [1, 1, 1, 1], means: scaled RPN deltas, refuses: heads}
      model.rpn_head.bbox_coder.clip_border: &clip {is: true, means: boxes that are not clipped to the image}
      model.rpn_head.bbox_coder.add_ctr_clamp: &clamp {is: false, means: a limit on how far a box may move}
      model.rpn_head.*.use_box_type: false
      model.rpn_head.loss_cls.use_sigmoid:
        {is: true, default: false, with: model.rpn_head.loss_cls., means: an RPN with a softmax, refuses: heads}

      model.roi_head.type:  # the other two differ only in training
        is: StandardRoIHead
        or: [DynamicRoIHead, PISARoIHead]
        near: {CascadeRoIHead: a cascade}
        means: "the RoI head {}"
        refuses: heads
      model.roi_head.bbox_roi_extractor.type: &extractor
        {is: SingleRoIExtractor, means: "the RoI extractor {}", refuses: heads}
      model.roi_head.bbox_roi_extractor.roi_layer.type: &layer
        is: RoIAlign
        near: {RoIPool: "max pooling, whose bins MMCV rounds differently from weightport's `pooling: max`"}
        means: "pooling by {}"
        refuses: heads
      model.roi_head.*.roi_layer.pool_mode: {is: avg, means: RoIAlign that takes the largest sample}
      model.roi_head.*.roi_layer.use_torchvision: {is: false, or: [true]}
      model.roi_head.bbox_head.type:
        is: Shared2FCBBoxHead
        or: [Shared4Conv1FCBBoxHead, ConvFCBBoxHead, BBoxHead]
        means: "the box head {}"
        refuses: heads
      uneven_stages.*: {means: a stage that differs from the first}
      model.roi_head.bbox_head.with_cls: {is: true, means: a box head without scores, refuses: heads}
      model.roi_head.bbox_head.with_reg: {is: true, means: a box head without deltas, refuses: heads}
      model.roi_head.bbox_head.num_[cr][le][sg]_*:
        {is: 0, means: separate branches for scores and deltas, refuses: heads}
      model.roi_head.bbox_head.predict_box_type: {is: hbox, means: "boxes of the kind {}", refuses: heads}
      model.roi_head.bbox_head.*_predictor_cfg.type: {is: Linear, means: "the predictor {}", refuses: heads}
      model.roi_head.bbox_head.*_predictor_cfg.bias: true
      model.roi_head.bbox_head.loss_cls.type:
        {is: CrossEntropyLoss, means: "class scores as {} computes them", refuses: heads}
      model.roi_head.bbox_head.loss_cls.use_sigmoid: {is: false, means: a sigmoid classifier, refuses: heads}
      model.roi_head.bbox_head.bbox_coder.type: *coder
      model.roi_head.bbox_head.bbox_coder.target_means: *means
      model.roi_head.bbox_head.bbox_coder.clip_border: *clip
      model.roi_head.bbox_head.bbox_coder.add_ctr_clamp: *clamp
      model.roi_head.bbox_head.bbox_coder.use_box_type: false
      model.roi_head.bbox_head.norm_cfg.eps:
        {is: 1.0e-5, as: model.backbone.norm_cfg.eps, with: model.roi_head.bbox_head.norm_cfg.}

      model.[nr]*.conv_cfg: null
      model.[nr]*.conv_cfg.type:
        {is: Conv, means: "weight-standardised or other special convolutions ({})", refuses: heads}
      model.[nr]*.norm_cfg: null
      model.[nr]*.norm_cfg.type: {<<: *norm, refuses: heads}
      model.[nr]*.norm_cfg.num_groups: {is: 32, as: model.backbone.norm_cfg.num_groups}
      model.[nr]*.norm_cfg.affine: true

      model.test_cfg.rpn.nms_across_levels: false
      # Earlier names beside the later ones. As globs, they count only where they are set.
      model.test_cfg.rpn.nms_post*: {is: null, as: model.test_cfg.rpn.max_per_img}
      model.test_cfg.rpn.max_num*: {is: null, as: model.test_cfg.rpn.max_per_img}
      model.test_cfg.rpn.nms_thr*: {is: null, as: model.test_cfg.rpn.nms.iou_threshold}
      model.test_cfg.*.nms.type: {is: nms, near: {soft_nms: soft-NMS}}
      model.test_cfg.*.nms.class_agnostic: {is: false, means: suppression across classes}
      model.test_cfg.*.nms.offset: 0

      test_step.Resize.keep_ratio: {is: true, means: images that are stretched}
      test_step.Resize.backend: cv2
      test_step.Resize.interpolation: bilinear
      test_step.Resize.*scale*: null
      test_step.Resize.ratio_range: null
      test_step.MultiScaleFlipAug.flip: {is: false, means: test-time augmentation}
      test_step.MultiScaleFlipAug.allow_flip: {is: false, means: test-time augmentation}
      test_step.MultiScaleFlipAug.*scale*: *tta
      test_step.TestTimeAug.*: *tta
      test_step.Pad_normalised.pad_val: 0
      test_step.Pad_normalised.pad_val.img: 0
      test_step.Pad_normalised.size: null
      test_step.Pad_normalised.pad_to_square: false
    harmless:
      training:
        - model.train_cfg
        - model.semi_train_cfg.*
        - model.train_cfg.*
        - model.roi_head.stage_loss_weights
        - model.*.loss_bbox.*
        - model.*.reg_decoded_bbox
        - model.rpn_head.loss_cls.*
        - model.roi_head.bbox_head.loss_cls.*_weight
        - model.roi_head.bbox_head.loss_cls.reduction
      their options say what these steps do:
        [test_step.Resize.type, test_step.MultiScaleFlipAug.type, test_step.Pad_normalised.type]
      read only together with flip: [test_step.MultiScaleFlipAug.flip_direction]
      labels:
        - test_step.Resize.*clip*_border
        - test_step.Pad_normalised.pad_val.masks
        - test_step.Pad_normalised.pad_val.seg
  fpn:
    fixed:
      model.data_preprocessor.pad_size_divisor:
        {is: 32, default: 1, with: model.data_preprocessor.type, means: other padding around the image}
      model.neck.type: {is: FPN, or: [PAFPN], means: "the neck {}", refuses: heads}
      model.neck.[0-9].type*: {is: null, means: "a chain of necks, with {}", refuses: heads}
      model.neck.num_outs: {is: 5, means: "an FPN with {} levels", refuses: heads}
      model.neck.start_level: {is: 0, means: an FPN that leaves out res2, refuses: heads}
      model.neck.end_level: {is: -1, or: [3], means: an FPN that leaves out res5, refuses: heads}
      model.neck.add_extra_convs: {is: false, means: an FPN with convolutions for its top levels, refuses: heads}
      model.neck.no_norm_on_lateral: false
      model.neck.act_cfg: null
      model.neck.act_cfg.type: {is: null, means: "an FPN with the activation {}", refuses: heads}
      model.neck.upsample_cfg.mode: {is: nearest, means: "an FPN with {} upsampling", refuses: heads}
      model.neck.upsample_cfg.scale_factor: 2
      model.neck.norm_cfg.eps: {is: 1.0e-5, as: model.backbone.norm_cfg.eps, with: model.neck.norm_cfg.}
      model.rpn_head.anchor_generator.strides:
        is: [4, 8, 16, 32, 64]
        near: {"[16]": &c4 a C4 model}  # the config of another supported network is a mismatch, not a refusal
        means: &spacing anchors at other strides than their levels'
        refuses: heads
      model.roi_head.bbox_roi_extractor.featmap_strides: &levels
        is: [4, 8, 16, 32]
        near: {"[16]": *c4}
        means: pooling from other levels or at other scales
        refuses: heads
      model.roi_head.*_roi_extractor.finest_scale: {is: 56, means: another choice of the level to pool from}
      model.roi_head.shared_head: null
      model.roi_head.shared_head.type:
        {is: null, near: {ResLayer: *c4}, means: "the shared head {}", refuses: heads}
    harmless:
      read only together with add_extra_convs:
        [model.neck.relu_before_extra_convs, model.neck.extra_convs_on_inputs]
  cascade:
    fixed:
      model.roi_head.type:
        {is: CascadeRoIHead, near: {StandardRoIHead: one box head}, means: "the RoI head {}", refuses: heads}
  single-level:
    fixed:
      model.neck: null
      model.neck.type: {is: null, near: {FPN: &fpn an FPN model}, means: "the neck {}", refuses: heads}
      model.rpn_head.anchor_generator.strides:
        {is: [16], near: {"[4, 8, 16, 32, 64]": *fpn}, means: *spacing, refuses: heads}
      model.roi_head.*_roi_extractor.featmap_strides: {<<: *levels, is: [16], near: {"[4, 8, 16, 32]": *fpn}}
  c4:
    fixed:
      model.roi_head.shared_head.type: {is: ResLayer, means: "the shared head {}", refuses: heads}
      model.roi_head.shared_head.stage: {is: 3, means: another stage than res5 as the head, refuses: heads}
      model.roi_head.shared_head.stride: {is: 2, means: a res5 head with another stride, refuses: heads}
      model.roi_head.shared_head.dilation: {is: 1, means: a dilated res5 head, refuses: heads}
      model.roi_head.shared_head.dcn: null
      model.roi_head.shared_head.style:
        is: pytorch
        as: model.backbone.style
        with: model.roi_head.shared_head.
        means: a res5 head that strides in another convolution than the backbone
        refuses: heads
      model.roi_head.shared_head.norm_cfg.eps:
        {is: 1.0e-5, as: model.backbone.norm_cfg.eps, with: model.roi_head.shared_head.}
      model.roi_head.bbox_head.roi_feat_size: 7
  mask:
    followed:
      model.roi_head.mask_roi_extractor.roi_layer.aligned: true
      model.roi_head.mask_roi_extractor.roi_layer.sampling_ratio: 0
    fixed:
      model.roi_head.mask_roi_extractor.type: *extractor
      model.roi_head.mask_roi_extractor.roi_layer.type: *layer
      model.roi_head.mask_head.type: {is: FCNMaskHead, means: "the mask head {}", refuses: heads}
      model.roi_head.mask_head.conv_kernel_size: 3
      model.roi_head.mask_head.upsample_cfg.type: {is: deconv, means: "masks upsampled by {}", refuses: heads}
      model.roi_head.mask_head.upsample_cfg.scale_factor:
        {is: 2, means: "masks that are enlarged {} times", refuses: heads}
      model.roi_head.mask_head.predictor_cfg.type: {is: Conv, means: "the predictor {}", refuses: heads}
      model.roi_head.mask_head.norm_cfg.eps:
        {is: 1.0e-5, as: model.backbone.norm_cfg.eps, with: model.roi_head.mask_head.norm_cfg.}
      model.test_cfg.rcnn.mask_thr_binary: {is: 0.5, means: another threshold for a mask's pixels}
    harmless:
      training: [model.roi_head.mask_head.loss_mask.*]
      accepted and never read: [model.roi_head.mask_head.roi_feat_size]
  fpn mask:
    fixed:
      model.roi_head.mask_roi_extractor.featmap_strides: *levels
  dc5:
    fixed:
      model.backbone.strides:
        {is: [1, 2, 2, 1], default: [1, 2, 2, 2], means: other strides than a DC5 model's, refuses: dilation}
      model.backbone.dilations:
        {is: [1, 1, 1, 2], default: [1, 1, 1, 1], means: other dilations than a DC5 model's, refuses: dilation}
      model.roi_head.shared_head: null
  not-deformable:
    unused: [model.backbone.dcn.deform_groups]
  c4 mask:
    fixed:
      model.roi_head.mask_roi_extractor.roi_layer.output_size:
        is: 14
        as: model.roi_head.bbox_roi_extractor.roi_layer.output_size
        with: &own model.roi_head.mask_roi_extractor.
      model.roi_head.mask_roi_extractor.roi_layer.aligned:
        {is: true, as: model.roi_head.bbox_roi_extractor.roi_layer.aligned, with: *own}
      model.roi_head.mask_roi_extractor.roi_layer.sampling_ratio:
        {is: 0, as: model.roi_head.bbox_roi_extractor.roi_layer.sampling_ratio, with: *own}
  not-mask:
    harmless:
      the weights have no mask head: [model.roi_head.mask_*]
  dense:
    unused: [model.rpn_head.*, model.roi_head.*]
    harmless:
      training: [model.bbox_head.loss_cls.*, model.bbox_head.train_cfg*]
    fixed:
      model.data_preprocessor.pad_size_divisor:
        {is: 32, or: [64, 128], default: 1, with: model.data_preprocessor.type, means: other padding around the image}
      model.neck.start_level: {is: 1, or: [0], means: an FPN on other stages, refuses: heads}
      model.neck.end_level: {is: -1, or: [2, 3], means: an FPN that leaves out res5, refuses: heads}
      model.neck.add_extra_convs:
        {is: on_input, or: [on_output, false], means: a P6 that reads the lateral convolution, refuses: heads}
      model.bbox_head.conv_cfg: null
      model.bbox_head.conv_cfg.type:
        {is: Conv, means: "weight-standardised or other special convolutions ({})", refuses: heads}
      model.bbox_head.norm_cfg.type: {<<: *norm, refuses: heads}
      model.bbox_head.norm_cfg.num_groups: {is: 32, as: model.backbone.norm_cfg.num_groups, with: model.bbox_head.norm_cfg.}
      model.bbox_head.norm_cfg.eps: {is: 1.0e-5, as: model.backbone.norm_cfg.eps, with: model.bbox_head.norm_cfg.}
      model.bbox_head.norm_cfg.affine: true
      model.bbox_head.loss_cls.type:
        is: FocalLoss
        or: [CrossEntropyLoss, GHMC, QualityFocalLoss, VarifocalLoss]
        means: "class scores as {} computes them"
        refuses: heads
      model.bbox_head.loss_cls.use_sigmoid:
        {is: true, default: false, with: model.bbox_head.loss_cls., means: class scores from a softmax, refuses: heads}
      model.bbox_head.bbox_coder.clip_border: *clip
      model.bbox_head.bbox_coder.use_box_type: false
      model.test_cfg.min_bbox_size: {is: 0, or: [-1], means: dropping small detections}
      model.test_cfg.nms.type: {is: nms, near: {soft_nms: soft-NMS}}
      model.test_cfg.nms.class_agnostic: {is: false, means: suppression across classes}
      model.test_cfg.nms.offset: 0
  retinanet:
    followed:
      model.bbox_head.anchor_generator.base_sizes: null
      model.bbox_head.anchor_generator.octave_base_scale: null
      model.bbox_head.anchor_generator.scales_per_octave: null
      model.bbox_head.anchor_generator.centers: null
      model.bbox_head.anchor_generator.scale_major: true
    fixed:
      model.type: {is: RetinaNet, or: [SingleStageDetector], means: "the detector {} on these weights", refuses: heads}
      model.bbox_head.type:  # the other two differ only in training
        {is: RetinaHead, or: [FreeAnchorRetinaHead, PISARetinaHead], means: "the head {}", refuses: heads}
      model.bbox_head.anchor_generator.type: *anchors
      model.bbox_head.anchor_generator.strides: {is: [8, 16, 32, 64, 128], means: *spacing, refuses: heads}
      model.bbox_head.anchor_generator.use_box_type: false
      model.bbox_head.bbox_coder.type: *coder
      model.bbox_head.bbox_coder.target_means: *means
      model.bbox_head.bbox_coder.add_ctr_clamp: *clamp
    harmless:
      FreeAnchor's training: [model.bbox_head.pre_anchor_topk, model.bbox_head.bbox_thr, model.bbox_head.gamma, model.bbox_head.alpha]
  fcos:
    fixed:
      model.type: {is: FCOS, or: [SingleStageDetector], means: "the detector {} on these weights", refuses: heads}
      model.bbox_head.type: {is: FCOSHead, means: "the head {}", refuses: heads}
      model.bbox_head.strides:
        is: [8, 16, 32, 64, 128]
        default: [4, 8, 16, 32, 64]
        with: model.bbox_head.type
        means: points at other strides than their levels'
        refuses: heads
      model.bbox_head.bbox_coder.type: {is: DistancePointBBoxCoder, means: "the box coder {}", refuses: heads}
      model.bbox_head.dcn_on_last_conv: {is: false, means: deformable towers, refuses: heads}
      model.bbox_head.cls_predictor_cfg: null
      model.bbox_head.cls_predictor_cfg.type: {is: null, means: "the predictor {}", refuses: heads}
    harmless:
      FCOS's training: [model.bbox_head.regress_ranges, model.bbox_head.center_sampl*, model.bbox_head.loss_centerness.*]
