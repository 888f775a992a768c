# Mask R-CNN, ResNet-50 FPN, 3 classes, written by weightport.
# To train, add DATASETS, and scale SOLVER to your batch size.
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  WEIGHTS: /stored/converted/detectron2.pkl
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
    DEPTH: 50
    NUM_GROUPS: 1
    WIDTH_PER_GROUP: 2
    STEM_OUT_CHANNELS: 8
    RES2_OUT_CHANNELS: 8
    NORM: FrozenBN
    STRIDE_IN_1X1: true
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
    OUT_CHANNELS: 8
    NORM: ''
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
    ASPECT_RATIOS: [[0.5, 1, 2]]
    OFFSET: 0.0
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
    CONV_DIMS: [8]
    POST_NMS_TOPK_TEST: 20
    NMS_THRESH: 0.7
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    NUM_CLASSES: 3
    NMS_THRESH_TEST: 0.5
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
    CLS_AGNOSTIC_BBOX_REG: false
    FC_DIM: 8
    NUM_CONV: 0
    CONV_DIM: 256
    NORM: ''
    BBOX_REG_WEIGHTS: [10.0, 10.0, 5.0, 5.0]
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
  ROI_MASK_HEAD:
    NUM_CONV: 4
    CONV_DIM: 8
    NORM: ''
    POOLER_RESOLUTION: 14
    CLS_AGNOSTIC_MASK: false
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
  MASK_ON: true
  KEYPOINT_ON: false
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  PIXEL_STD: [57.0, 58.0, 59.0]
  ROI_KEYPOINT_HEAD:
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
INPUT:
  FORMAT: BGR
  MIN_SIZE_TEST: 64
  MAX_SIZE_TEST: 128
TEST:
  DETECTIONS_PER_IMAGE: 4
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  STEPS: [60000, 80000]
  MAX_ITER: 90000
VERSION: 2

# weightport: {"version": 1, "layout": "detectron2", "conventions": {"order": "BGR", "range": 255, "mean": [102.9801, 115.9465, 122.7717], "std": [57, 58, 59], "stride_in": "1x1", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "antialiased", "size_rounding": "nearest", "boxes": "continuous", "box_weights": [10, 10, 5, 5], "delta_cap": 62.5, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "none", "anchor_offset": 0, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 20, "proposal_nms": 0.7, "proposal_min_size": 0.001, "pooling": "aligned", "pooling_samples": 0, "head_order": "norm-relu", "detection_nms": 0.5, "max_detections": 4, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["padding", "norm_eps", "norm_groups", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling", "pooling_samples", "head_order", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [3, 4, 6, 3], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "sha256": "44974becda6536753668bb44d3426eae3e1a664e647bba768fb81850580eb323"}
