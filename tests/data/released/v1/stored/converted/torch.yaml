# Keypoint R-CNN, ResNet-50 FPN, 3 classes, written by weightport.
# To train, add DATASETS, and scale SOLVER to your batch size.
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  WEIGHTS: /stored/converted/torch.pth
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
    STRIDE_IN_1X1: false
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
    OUT_CHANNELS: 8
    NORM: ''
  ANCHOR_GENERATOR:
    SIZES: [[16], [24], [40], [64], [96]]
    ASPECT_RATIOS: [[0.4, 1, 2.5]]
    OFFSET: 0.5
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 200
    POST_NMS_TOPK_TRAIN: 1000
    CONV_DIMS: [8]
    POST_NMS_TOPK_TEST: 20
    NMS_THRESH: 0.6
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    NUM_CLASSES: 3
    NMS_THRESH_TEST: 0.4
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
    CLS_AGNOSTIC_BBOX_REG: false
    FC_DIM: 8
    NUM_CONV: 0
    CONV_DIM: 256
    NORM: ''
    BBOX_REG_WEIGHTS: [8.0, 8.0, 4.0, 4.0]
    POOLER_TYPE: ROIAlign
    POOLER_SAMPLING_RATIO: 2
  ROI_MASK_HEAD:
    NUM_CONV: 4
    POOLER_TYPE: ROIAlign
    POOLER_SAMPLING_RATIO: 2
  MASK_ON: false
  KEYPOINT_ON: true
  ROI_KEYPOINT_HEAD:
    CONV_DIMS: [8, 8, 8, 8, 8, 8, 8, 8]
    NUM_KEYPOINTS: 5
    POOLER_RESOLUTION: 14
    POOLER_TYPE: ROIAlign
    POOLER_SAMPLING_RATIO: 2
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
INPUT:
  FORMAT: RGB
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

# weightport: {"version": 1, "layout": "detectron2", "conventions": {"order": "RGB", "range": 1, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "antialiased", "size_rounding": "nearest", "boxes": "continuous", "box_weights": [8, 8, 4, 4], "delta_cap": 62.5, "anchor_sizes": [16, 24, 40, 64, 96], "anchor_ratios": [0.4, 1, 2.5], "anchor_rounding": "none", "anchor_offset": 0.5, "anchor_stride": "nominal", "proposals_before_nms": 200, "proposals_after_nms": 20, "proposal_nms": 0.6, "proposal_min_size": 0.001, "pooling": "unaligned", "pooling_samples": 2, "head_order": "norm-relu", "detection_nms": 0.4, "max_detections": 4, "mask_pasting": "integer", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["order", "range", "mean", "std", "stride_in", "norm_groups", "head_order"], "blocks": [3, 4, 6, 3], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "keypoint_names": ["nose", "left_eye", "right_eye", "left_ear", "right_ear"], "sha256": "3382d057f5fed45fa2f34b3d05148c8204ad9fd440b05e281a385f2959777c4b"}
