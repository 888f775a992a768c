# Defaults are those of detectron/core/config.py.
harmless:
  training: [TRAIN.*, SOLVER.*, DATA_LOADER.*, FPN.ZERO_INIT_LATERAL, "?RCNN.CONV_INIT"]
  losses:
    - MRCNN.WEIGHT_LOSS_MASK
    - KRCNN.LOSS_WEIGHT
    - KRCNN.NORMALIZE_BY_VISIBLE_KEYPOINTS
    - KRCNN.MIN_KEYPOINT_COUNT_FOR_VALID_MINIBATCH
  running and logging:
    [NUM_GPUS, USE_NCCL, RNG_SEED, EPS, ROOT_DIR, OUTPUT_DIR, MATLAB, MEMONGER*, VIS, VIS_TH, DOWNLOAD_CACHE, CLUSTER.*,
     MODEL.EXECUTION_TYPE, TEST.WEIGHTS, TEST.GENERATE_PROPOSALS_ON_GPU]
  test data and scoring:
    [TEST.DATASET, TEST.DATASETS, TEST.COMPETITION_MODE, TEST.FORCE_JSON_DATASET_EVAL, TEST.CLASS_SPECIFIC_AR,
     EXPECTED_RESULTS*]
  settled by MODEL.FASTER_RCNN: [RPN.RPN_ON, TEST.PRECOMPUTED_PROPOSALS, TEST.PROPOSAL_*, DEDUP_BOXES]
  read only under an option that is reported itself:
    [TEST.*_AUG.*, TEST.SOFT_NMS.*, TEST.BBOX_VOTE.*, RFCN.*, MODEL.PS_GRID_SIZE, KRCNN.DECONV_DIM,
     KRCNN.DILATION]
  deprecated, and ignored by Detectron:
    [FINAL_MSG, MODEL.DILATION, ROOT_GPU_ID, RPN.ON, USE_GPU_NMS, TEST.NUM_TEST_IMAGES]
followed:
  BBOX_XFORM_CLIP: 4.135166556742356   # ln(1000 / 16)
fixed:
  RESNETS.RES5_DILATION: {is: 1, means: a dilated res5, refuses: dilation}
  GROUP_NORM.DIM_PER_GP: {is: -1, means: groups of a fixed size, refuses: body}
  MODEL.TYPE:
    is: generalized_rcnn
    or: [fast_rcnn, mask_rcnn, keypoint_rcnn, mask_and_keypoint_rcnn]   # its older names
    default: ""
    for: [retinanet, rfcn, rpn, fpn_rpn]
    means: another kind of model than a Faster R-CNN on these weights
    refuses: heads
  RETINANET.RETINANET_ON: {is: false, means: a RetinaNet on these weights, refuses: heads}
  MODEL.RPN_ONLY: {is: false, means: an RPN alone, refuses: heads}
  MODEL.FASTER_RCNN: {is: true, default: false, means: an RPN or a box head that runs without the other, refuses: heads}
  RPN.STRIDE: 16
  TEST.SCALES: {means: several scales or one that TEST.SCALE overrules}
  TEST.RPN_MIN_SIZE: {is: 0, or: [1], means: dropping small proposals}
  TEST.BBOX_REG: {is: true, means: boxes that are not refined}
  TEST.SOFT_NMS.ENABLED: {is: false, means: soft-NMS}
  TEST.BBOX_VOTE.ENABLED: {is: false, means: box voting}
  TEST.BBOX_AUG.ENABLED: &augmentation {is: false, means: test-time augmentation}
  TEST.MASK_AUG.ENABLED: *augmentation
  TEST.KPS_AUG.ENABLED: *augmentation
  FPN.COARSEST_STRIDE: {is: 32, means: images padded to another multiple}
  FPN.EXTRA_CONV_LEVELS: {is: false, means: convolutions above P5, refuses: heads}
  FPN.RPN_MIN_LEVEL: {is: 2, means: an RPN on other levels, refuses: heads}
  FPN.RPN_MAX_LEVEL: {is: 6, means: an RPN on other levels, refuses: heads}
  FPN.ROI_MIN_LEVEL: {is: 2, means: pooling from other levels, refuses: heads}
  FPN.ROI_MAX_LEVEL: {is: 5, means: pooling from other levels, refuses: heads}
  FPN.ROI_CANONICAL_SCALE: {is: 224, means: another choice of level for each box, refuses: heads}
  FPN.ROI_CANONICAL_LEVEL: {is: 4, means: another choice of level for each box, refuses: heads}
  MRCNN.UPSAMPLE_RATIO: {is: 1, means: upsampled mask logits, refuses: heads}
  MRCNN.USE_FC_OUTPUT: {is: false, means: masks from a linear layer, refuses: heads}
  MRCNN.THRESH_BINARIZE: {is: 0.5, means: another threshold for masks}
  KRCNN.USE_DECONV: {is: false, means: a further transposed convolution, refuses: heads}
  KRCNN.DECONV_KERNEL: {is: 4, means: another kernel size, refuses: heads}
  KRCNN.CONV_HEAD_KERNEL: {is: 3, means: another kernel size, refuses: heads}
  KRCNN.NMS_OKS: {is: false, means: NMS by keypoint similarity}
  KRCNN.KEYPOINT_CONFIDENCE: {is: bbox, means: detections scored by their keypoints}
  KRCNN.INFERENCE_MIN_SIZE: {is: 0, means: a least size for heatmaps}
when:
  backbone:
    unused:
      [MODEL.TYPE, MODEL.*_ON, MODEL.RPN_ONLY, MODEL.FASTER_RCNN, MODEL.NUM_CLASSES, MODEL.*BBOX_REG*, BBOX_XFORM_CLIP,
       TEST.*, FPN.*, FAST_RCNN.*, RETINANET.*]
  vgg:
    unused: [RESNETS.*]
  fpn FPN.FPN_ON=True:
    fixed:
      FPN.MULTILEVEL_RPN: {is: true, default: false, means: an RPN on one level of the FPN, refuses: heads}
      FPN.MULTILEVEL_ROIS: {is: true, default: false, means: pooling from one level of the FPN, refuses: heads}
  c4:
    unused: [FPN.DIM, FPN.USE_GN, FPN.COARSEST_STRIDE, FPN.EXTRA_CONV_LEVELS, FPN.R*, FAST_RCNN.MLP_HEAD_DIM]
  c4 resnet not-FPN.FPN_ON=True:
    fixed:
      FAST_RCNN.ROI_XFORM_RESOLUTION: {is: 14, means: a res5 head on another size than 14x14, refuses: heads}
  # A config without such a head is held against the weights, and is not refused for its defaults.
  MODEL.MASK_ON=True:
    fixed:
      MRCNN.DILATION: {is: 1, default: 2, means: a dilated mask head, refuses: heads}
  MODEL.KEYPOINTS_ON=True:
    fixed:
      KRCNN.USE_DECONV_OUTPUT: {is: true, default: false, means: heatmaps from a 1x1 convolution, refuses: heads}
      KRCNN.UP_SCALE: {is: 2, default: -1, means: heatmaps that are not upsampled twofold, refuses: heads}
  not-c4:
    unused: [RPN.SIZES, RPN.ASPECT_RATIOS, RPN.STRIDE]
  not-conv-head:
    unused: [FAST_RCNN.CONV_HEAD_DIM, FAST_RCNN.NUM_STACKED_CONVS]
  not-mask:
    unused: [MRCNN.*, TEST.MASK_AUG.*]
  not-keypoint:
    unused: [KRCNN.*, TEST.KPS_AUG.*]
  not-retinanet:
    unused: ["RETINANET.[!R]*"]
  retinanet:
    unused:
      [MODEL.MASK_ON, MODEL.KEYPOINTS_ON, MODEL.RPN_ONLY, MODEL.FASTER_RCNN, MODEL.*BBOX_REG*, FAST_RCNN.*, TEST.RPN_*,
       TEST.SCORE_THRESH, TEST.SOFT_NMS.*, TEST.BBOX_VOTE.*, TEST.BBOX_AUG.*, FPN.MULTILEVEL_ROIS, FPN.ROI_*,
       FPN.RPN_A*, FPN.RPN_COLLECT*]
    followed: {RETINANET.ANCHOR_SCALE: 4, RETINANET.SCALES_PER_OCTAVE: 3}
    harmless:
      training: [RETINANET.BBOX_REG_*, RETINANET.*_OVERLAP, RETINANET.LOSS_*, RETINANET.PRIOR_PROB]
    fixed:
      MODEL.TYPE:
        {is: retinanet, default: "", means: another kind of model than a RetinaNet on these weights, refuses: heads}
      RETINANET.RETINANET_ON: {is: true, default: false, means: another head on these weights, refuses: heads}
      RETINANET.SHARE_CLS_BBOX_TOWER: {is: false, means: one tower for classes and boxes, refuses: heads}
      RETINANET.CLASS_SPECIFIC_BBOX: {is: false, means: a box for each class, refuses: heads}
      RETINANET.SOFTMAX: {is: false, means: class scores from a softmax, refuses: heads}
      FPN.COARSEST_STRIDE: {is: 32, or: [64, 128], means: images padded to another multiple}
      FPN.EXTRA_CONV_LEVELS: {is: true, default: false, means: no convolutions above P5, refuses: heads}
      FPN.RPN_MIN_LEVEL: {is: 3, default: 2, means: a head on other levels, refuses: heads}
      FPN.RPN_MAX_LEVEL: {is: 7, default: 6, means: a head on other levels, refuses: heads}
