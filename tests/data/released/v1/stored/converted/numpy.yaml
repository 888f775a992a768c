# Faster R-CNN, VGG16, 3 classes, written by weightport.
# To train, add TRAIN.DATASETS, and scale SOLVER with NUM_GPUS.
MODEL:
  TYPE: generalized_rcnn
  FASTER_RCNN: true
  CONV_BODY: VGG16.add_VGG16_conv5_body
  NUM_CLASSES: 4
  CLS_AGNOSTIC_BBOX_REG: false
  MASK_ON: false
  KEYPOINTS_ON: false
  BBOX_REG_WEIGHTS: [10, 10, 5, 5]
TEST:
  WEIGHTS: /stored/converted/numpy.npz
  SCALE: 64
  MAX_SIZE: 128
  RPN_PRE_NMS_TOP_N: 1000
  RPN_POST_NMS_TOP_N: 20
  RPN_NMS_THRESH: 0.7
  NMS: 0.5
  DETECTIONS_PER_IM: 4
FAST_RCNN:
  ROI_BOX_HEAD: VGG16.add_VGG16_roi_fc_head
  ROI_XFORM_RESOLUTION: 7
  ROI_XFORM_METHOD: RoIPoolF
  ROI_XFORM_SAMPLING_RATIO: 0
PIXEL_MEANS: [[[103.53, 116.28, 123.675]]]
RPN:
  SIZES: [32, 64, 128, 256, 512]
  ASPECT_RATIOS: [0.5, 1, 2]
MRCNN:
  ROI_XFORM_METHOD: RoIPoolF
  ROI_XFORM_SAMPLING_RATIO: 0
KRCNN:
  ROI_XFORM_METHOD: RoIPoolF
  ROI_XFORM_SAMPLING_RATIO: 0
TRAIN:
  WEIGHTS: /stored/converted/numpy.npz
  SCALES: [800]
  MAX_SIZE: 1333
  BATCH_SIZE_PER_IM: 512
NUM_GPUS: 8
SOLVER:
  LR_POLICY: steps_with_decay
  WEIGHT_DECAY: 0.0001
  BASE_LR: 0.02
  STEPS: [0, 60000, 80000]
  MAX_ITER: 90000

# weightport: {"version": 1, "layout": "detectron", "conventions": {"order": "BGR", "range": 255, "mean": [103.53, 116.28, 123.675], "std": [1.0, 1.0, 1.0], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "bilinear", "size_rounding": "nearest", "boxes": "inclusive", "box_weights": [10, 10, 5, 5], "delta_cap": 62.5, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "cell", "anchor_offset": 0.5, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 20, "proposal_nms": 0.7, "proposal_min_size": 1, "pooling": "max", "pooling_samples": 0, "head_order": "norm-relu", "detection_nms": 0.5, "max_detections": 4, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["order", "range", "mean", "std", "stride_in", "padding", "norm_eps", "norm_groups", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling_samples", "head_order", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [2, 2, 3, 3, 3], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "sha256": "f293fcd8d7fa13c097ca5ecf74ede8fc4b3f290ad1c4484e94c19dc9263c49f7"}
