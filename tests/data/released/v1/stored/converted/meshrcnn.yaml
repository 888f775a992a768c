# Mesh R-CNN, ResNet-50 FPN, 3 classes, written by weightport.
# To train, add DATASETS, and scale SOLVER to your batch size.
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  WEIGHTS: /stored/converted/meshrcnn.pth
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
    NAME: MeshRCNNROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
    NUM_CLASSES: 3
    NMS_THRESH_TEST: 0.5
    BATCH_SIZE_PER_IMAGE: 64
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
  ZPRED_ON: true
  VOXEL_ON: true
  MESH_ON: true
  ROI_Z_HEAD:
    NUM_FC: 1
    FC_DIM: 8
    POOLER_RESOLUTION: 7
    CLS_AGNOSTIC_Z_REG: false
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
    Z_REG_WEIGHT: 1.0
    SMOOTH_L1_BETA: 1.0
  ROI_VOXEL_HEAD:
    NUM_CONV: 1
    CONV_DIM: 8
    NORM: ''
    NUM_DEPTH: 8
    POOLER_RESOLUTION: 4
    CLS_AGNOSTIC_VOXEL: true
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
    CUBIFY_THRESH: 0.2
    LOSS_WEIGHT: 3.0
  ROI_MESH_HEAD:
    NUM_STAGES: 2
    NUM_GRAPH_CONVS: 2
    GRAPH_CONV_DIM: 8
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 0
    NAME: MeshRCNNGraphConvHead
    POOLER_RESOLUTION: 14
    NORMALS_LOSS_WEIGHT: 0.1
    GT_COORD_THRESH: 5.0
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 64
  MAX_SIZE_TEST: 128
TEST:
  DETECTIONS_PER_IMAGE: 2
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  STEPS: [60000, 80000]
  MAX_ITER: 90000
VERSION: 2

# weightport: {"version": 1, "layout": "meshrcnn", "conventions": {"order": "RGB", "range": 1, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "antialiased", "size_rounding": "nearest", "boxes": "continuous", "box_weights": [10, 10, 5, 5], "delta_cap": 62.5, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "none", "anchor_offset": 0, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 20, "proposal_nms": 0.7, "proposal_min_size": 0.001, "pooling": "aligned", "pooling_samples": 0, "head_order": "norm-relu", "detection_nms": 0.5, "max_detections": 2, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["order", "range", "mean", "std", "stride_in", "padding", "norm_eps", "norm_groups", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling", "pooling_samples", "head_order", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [3, 4, 6, 3], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "sha256": "d59bd577da00f674631358477b7a2c2a1b02b08f36544bee7828482ace207a9c"}
