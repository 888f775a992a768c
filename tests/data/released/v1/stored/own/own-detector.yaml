# Faster R-CNN, ResNet-14 GroupNorm FPN, 3 classes, written by weightport.
MEAN: [0.406, 0.456, 0.485]
CAFFE_STRIDE: false
SHORT_SIDE: 64
GROUPS: 2
HEAD_ORDER: relu-norm

# weightport: {"version": 1, "layout": "own-detector", "conventions": {"order": "BGR", "range": 255, "mean": [103.53, 116.28, 123.675], "std": [50.0, 55.0, 60.0], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 2, "min_size": 64, "max_size": 1333, "resize": "antialiased", "size_rounding": "nearest", "boxes": "continuous", "box_weights": [8, 8, 4, 4], "delta_cap": 62.5, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "none", "anchor_offset": 0, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 1000, "proposal_nms": 0.7, "proposal_min_size": 0.001, "pooling": "aligned", "pooling_samples": 0, "head_order": "relu-norm", "detection_nms": 0.5, "max_detections": 100, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "group"}, "assumed": ["order", "range", "mean", "std", "stride_in", "padding", "norm_eps", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling", "pooling_samples", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [1, 1, 1, 1], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "sha256": "c4af44d7a7945d402f4f516111265cad7b556164609b350a50c75e3742464101"}
