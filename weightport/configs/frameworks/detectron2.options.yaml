# Defaults are those of detectron2/config/defaults.py in 0.6, with the few keys that came after it.
includes: [detectron2_lazy]
then: [detectron2_transformers]
harmless:
  running and logging:
    [VERSION, OUTPUT_DIR, SEED, CUDNN_BENCHMARK, FLOAT32_PRECISION, VIS_PERIOD, GLOBAL.HACK, MODEL.DEVICE, MODEL.WEIGHTS]
  data: [DATASETS.*, DATALOADER.*, MODEL.LOAD_PROPOSALS, INPUT.MASK_FORMAT]
  augmentation in training: [INPUT.M??_SIZE_TRAIN, INPUT.MIN_SIZE_TRAIN_SAMPLING, INPUT.RANDOM_FLIP, INPUT.CROP.*]
  the solver: [SOLVER.*, MODEL.BACKBONE.FREEZE_AT, TEST.PRECISE_BN.*]
  scoring: [TEST.EXPECTED_RESULTS, TEST.EVAL_PERIOD, TEST.KEYPOINT_OKS_SIGMAS]
  sampling in training:
    - MODEL.*.IOU_THRESHOLDS
    - MODEL.*.IOU_LABELS
    - MODEL.*.BATCH_SIZE_PER_IMAGE
    - MODEL.*.POSITIVE_FRACTION
    - MODEL.RPN.BOUNDARY_THRESH
    - MODEL.RPN.*_NMS_TOPK_TRAIN
    - MODEL.ROI_HEADS.PROPOSAL_APPEND_GT
    - MODEL.ROI_BOX_CASCADE_HEAD.IOUS
    - MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES
    - MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE
  losses:
    - MODEL.*LOSS_WEIGHT
    - MODEL.*.BBOX_REG_LOSS_TYPE
    - MODEL.*.SMOOTH_L1_BETA
    - MODEL.ROI_BOX_HEAD.*FED_LOSS*
    - MODEL.ROI_KEYPOINT_HEAD.NORMALIZE_LOSS_BY_VISIBLE_KEYPOINTS
  read only under an option that is reported itself:
    - TEST.AUG.M??_SIZE*
    - TEST.AUG.FLIP
    - MODEL.ANCHOR_GENERATOR.ANGLES
    - MODEL.SEM_SEG_HEAD.*
    - MODEL.PANOPTIC_FPN.*
  offers maps, among which each IN_FEATURES chooses: [MODEL.RESNETS.OUT_FEATURES]
followed:
  MODEL.PROPOSAL_GENERATOR.MIN_SIZE: 0
fixed:
  MODEL.META_ARCHITECTURE:
    is: GeneralizedRCNN
    for: [ProposalNetwork, RetinaNet, FCOS, PanopticFPN, SemanticSegmentor]
    means: another kind of model than a Faster R-CNN on these weights
    refuses: heads
  MODEL.PROPOSAL_GENERATOR.NAME:
    {is: RPN, for: [RRPN, PrecomputedProposals], means: rotated or precomputed proposals, refuses: heads}
  MODEL.ANCHOR_GENERATOR.NAME: {is: DefaultAnchorGenerator, means: another kind of anchors, refuses: heads}
  MODEL.RPN.HEAD_NAME: StandardRPNHead
  MODEL.RPN.BBOX_REG_WEIGHTS: {is: [1, 1, 1, 1], means: scaled RPN deltas, refuses: heads}
  MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE: {is: false, means: class scores from a sigmoid, refuses: heads}
  MODEL.ROI_MASK_HEAD.NAME: MaskRCNNConvUpsampleHead
  MODEL.ROI_KEYPOINT_HEAD.NAME: KRCNNConvDeconvUpsampleHead
  TEST.AUG.ENABLED: {is: false, means: test-time augmentation}
when:
  backbone:
    unused:
      - MODEL.META_ARCHITECTURE
      - MODEL.*_ON
      - MODEL.PROPOSAL_GENERATOR.*
      - MODEL.ANCHOR_GENERATOR.*
      - MODEL.RPN.*
      - MODEL.ROI_*
      - INPUT.M??_SIZE_TEST
      - TEST.*
    fixed:
      MODEL.BACKBONE.NAME:
        {is: build_resnet_backbone, or: [build_resnet_fpn_backbone, build_retinanet_resnet_fpn_backbone]}
  fpn:
    # The default IN_FEATURES build no model with an FPN: such a config is a C4 model's, or an excerpt.
    fixed:
      MODEL.FPN.FUSE_TYPE: {is: sum, means: an FPN that averages, refuses: heads}
      MODEL.FPN.IN_FEATURES: {is: [res2, res3, res4, res5], or: [[]], means: an FPN on other stages, refuses: heads}
      MODEL.RPN.IN_FEATURES: {is: [p2, p3, p4, p5, p6], or: [[res4]], means: an RPN on other levels, refuses: heads}
      MODEL.ROI_HEADS.IN_FEATURES:
        {is: [p2, p3, p4, p5], or: [[res4]], means: pooling from other levels, refuses: heads}
      MODEL.ROI_HEADS.NAME: &heads
        is: StandardROIHeads
        default: Res5ROIHeads
        or: [CascadeROIHeads]
        for: [RROIHeads]
        means: rotated boxes
        refuses: heads
      MODEL.ROI_BOX_HEAD.NAME: &box {is: FastRCNNConvFCHead, default: ""}
  not-fpn:
    unused: [MODEL.FPN.*]
  c4:
    unused: [MODEL.ROI_BOX_HEAD.NAME, MODEL.ROI_BOX_HEAD.NUM_*, MODEL.ROI_BOX_HEAD.FC_DIM, MODEL.ROI_MASK_HEAD.POOLER_*]
    fixed:
      MODEL.RPN.IN_FEATURES: {is: [res4], means: an RPN on another stage than res4, refuses: heads}
      MODEL.ROI_HEADS.IN_FEATURES: {is: [res4], means: pooling from another stage than res4, refuses: heads}
      MODEL.ROI_HEADS.NAME: Res5ROIHeads
      MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION: {is: 14, means: a res5 head on another size than 14x14, refuses: heads}
  dc5:
    fixed:
      MODEL.RPN.IN_FEATURES: &res5 {is: [res5], default: [res4], means: a head on another stage than res5}
      MODEL.ROI_HEADS.IN_FEATURES: *res5
      MODEL.ROI_HEADS.NAME: *heads
      MODEL.ROI_BOX_HEAD.NAME: *box
  not-dc5:
    fixed:
      MODEL.RESNETS.RES5_DILATION: {is: 1, means: a dilated res5 outside a DC5 detector, refuses: dilation}
  not-deformable:
    unused: [MODEL.RESNETS.DEFORM_MODULATED, MODEL.RESNETS.DEFORM_NUM_GROUPS]
  c4 mask:
    unused: [MODEL.ROI_MASK_HEAD.NORM]
  cascade:
    unused: [MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS]
  not-cascade:
    unused: [MODEL.ROI_BOX_CASCADE_HEAD.*]
  not-conv-head:
    unused: [MODEL.ROI_BOX_HEAD.CONV_DIM, MODEL.ROI_BOX_HEAD.NORM]
  not-mask:
    unused: [MODEL.ROI_MASK_HEAD.*]
  not-keypoint:
    unused: [MODEL.ROI_KEYPOINT_HEAD.*]
  not-dense:
    unused: [MODEL.RETINANET.*, MODEL.FPN.P6_READS]
  dense:
    unused: [MODEL.*_ON, MODEL.PROPOSAL_GENERATOR.*, MODEL.RPN.*, MODEL.ROI_*]
    harmless:
      training: [MODEL.RETINANET.PRIOR_PROB, MODEL.RETINANET.*LOSS*]
      the weights show it: [MODEL.RETINANET.CONV_DIM]
    fixed:
      MODEL.FPN.IN_FEATURES: {is: [res3, res4, res5], means: an FPN on other stages, refuses: heads}
      MODEL.RETINANET.IN_FEATURES: {is: [p3, p4, p5, p6, p7], means: a head on other levels, refuses: heads}
      MODEL.BACKBONE.NAME: {is: build_retinanet_resnet_fpn_backbone, or: [build_resnet_fpn_backbone]}
  retinanet:
    fixed:
      MODEL.META_ARCHITECTURE:
        is: RetinaNet
        default: GeneralizedRCNN
        means: another kind of model than a RetinaNet on these weights
        refuses: heads
  fcos:
    fixed:
      MODEL.META_ARCHITECTURE:
        {is: FCOS, default: GeneralizedRCNN, means: another kind of model than FCOS on these weights, refuses: heads}
