# Defaults are those of examples/FasterRCNN/config.py.
harmless:
  training: [TRAINER, TRAIN.*, BACKBONE.WEIGHTS, BACKBONE.FREEZE_*, PREPROC.TRAIN_SHORT_EDGE_SIZE]
  data, from which tensorpack also takes the classes: [DATA.*]
  sampling in training:
    [RPN.*_ANCHOR_THRESH, RPN.FG_RATIO, RPN.BATCH_PER_IM, RPN.CROWD_OVERLAP_THRESH, RPN.TRAIN_*, FRCNN.BATCH_PER_IM, FRCNN.FG_*,
     CASCADE.IOUS]
  drawing: [TEST.RESULT_SCORE_THRESH_VIS]
  computed from other options: [RPN.NUM_ANCHOR, FPN.RESOLUTION_REQUIREMENT]
followed:
  RPN.MIN_SIZE: 0
fixed:
  FPN.ANCHOR_STRIDES: {is: [4, 8, 16, 32, 64], means: anchors at other strides than their levels', refuses: heads}
  FPN.PROPOSAL_MODE: {is: Level, means: proposals chosen from all levels at once}
  RPN.ANCHOR_STRIDE: {is: 16, means: anchors at another stride than res4's, refuses: heads}
  MRCNN.ACCURATE_PASTE: {is: true, means: masks pasted at whole pixels}
when:
  backbone:
    unused: [MODE_*, RPN.*, FRCNN.*, TEST.*, PREPROC.TEST_SHORT_EDGE_SIZE, PREPROC.MAX_SIZE]
  fpn:
    unused: [RPN.ANCHOR_STRIDE, RPN.HEAD_DIM, RPN.TEST_PRE_NMS_TOPK, RPN.TEST_POST_NMS_TOPK]
  not-fpn:
    unused: [FPN.*, RPN.TEST_PER_LEVEL_NMS_TOPK]
  cascade:
    unused: [FRCNN.BBOX_REG_WEIGHTS]
  not-cascade:
    unused: [CASCADE.*]
  not-conv-head:
    unused: [FPN.FRCNN_CONV_HEAD_DIM]
  not-mask:
    unused: [MRCNN.*, FPN.MRCNN_HEAD_FUNC]
