# Faster R-CNN, VGG16, 3 classes, written by weightport.
# Give each line to mx-rcnn's demo.py or test.py as an option: --NAME VALUE.
# They count the classes of the dataset themselves, so its list must be this long.
network: vgg16
rcnn-num-classes: 4
img-short-side: 64
img-long-side: 128
rpn-anchor-scales: [2.0, 4.0, 8.0, 16.0, 32.0]
rpn-anchor-ratios: [0.5, 1, 2]
rpn-pre-nms-topk: 1000
rpn-post-nms-topk: 20
rpn-nms-thresh: 0.7
rcnn-nms-thresh: 0.5

# weightport: {"version": 1, "layout": "mxrcnn", "conventions": {"order": "RGB", "range": 255, "mean": [123.68, 116.779, 103.939], "std": [1.0, 1.0, 1.0], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "bilinear", "size_rounding": "nearest", "boxes": "inclusive", "box_weights": [10, 10, 5, 5], "delta_cap": 0, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "cell", "anchor_offset": 0.5, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 20, "proposal_nms": 0.7, "proposal_min_size": 16, "pooling": "max", "pooling_samples": 0, "head_order": "norm-relu", "detection_nms": 0.5, "max_detections": 0, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["order", "range", "mean", "std", "stride_in", "padding", "norm_eps", "norm_groups", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling_samples", "head_order", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [2, 2, 3, 3, 3], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "sha256": "4ae91893bd17f7f4def6e7ef56d34ca49313fe5604c5c328c405b101f8408cbf"}
