# Keypoint R-CNN, ResNet-18 FPN, 3 classes, written by weightport.
# build_model() returns it, ready for RGB images with values from 0 to 1.
from pathlib import Path

import torch
import torchvision
from torchvision.models.detection import anchor_utils, backbone_utils, faster_rcnn, rpn
from torchvision.models.detection import keypoint_rcnn

WEIGHTS = 'torchvision.pth'
BLOCK = 'BasicBlock'
LAYERS = [2, 2, 2, 2]
GROUPS = 1
WIDTH_PER_GROUP = 64
NORM = 'batch'
NUM_CLASSES = 4
FPN_WIDTH = 8
FPN_NORM = ''
RPN_CONVS = 1
BOX_POOL = 7
BOX_CONVS = []
BOX_LINEARS = [8, 8]
BOX_NORM = ''
KEYPOINT_CONVS = [8, 8, 8, 8, 8, 8, 8, 8]
NUM_KEYPOINTS = 5
MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]
NORM_EPS = 1e-05
MIN_SIZE = 64
MAX_SIZE = 128
BOX_WEIGHTS = [10, 10, 5, 5]
ANCHOR_SIZES = [[32], [64], [128], [256], [512]]
ANCHOR_RATIOS = [0.5, 1, 2]
ROUND_ANCHORS = False
ANCHOR_OFFSET = 0
NOMINAL_STRIDES = True
PROPOSALS_BEFORE_NMS = 1000
PROPOSALS_AFTER_NMS = 20
PROPOSAL_NMS = 0.7
ALIGNED_POOLING = True
POOLING_SAMPLES = 0
DETECTION_NMS = 0.5
MAX_DETECTIONS = 4
CLASS_NAMES = ['__background__', 'cat', 'dog', 'oiseau \xe0 t\xeate noire']


def norm_layer(kind):
    return (lambda channels: torchvision.ops.FrozenBatchNorm2d(channels, eps=NORM_EPS)) if kind else None


def build_body():
    body = torchvision.models.ResNet(
        getattr(torchvision.models.resnet, BLOCK),
        LAYERS,
        num_classes=max(NUM_CLASSES, 1),
        groups=GROUPS,
        width_per_group=WIDTH_PER_GROUP,
        norm_layer=norm_layer(NORM),
    )
    return body


class Anchors(anchor_utils.AnchorGenerator):
    def generate_anchors(self, scales, aspect_ratios, *args, **kwargs):
        if ROUND_ANCHORS:
            return super().generate_anchors(scales, aspect_ratios, *args, **kwargs)
        halves = [(size / ratio**0.5 / 2, size * ratio**0.5 / 2) for ratio in aspect_ratios for size in scales]
        return torch.tensor([(-x, -y, x, y) for x, y in halves])

    def grid_anchors(self, grid_sizes, strides):
        if NOMINAL_STRIDES:
            strides = [[torch.full_like(side, 4 << level) for side in both] for level, both in enumerate(strides)]
        grids = super().grid_anchors(grid_sizes, strides)
        return [grid + ANCHOR_OFFSET * (4 << level) for level, grid in enumerate(grids)]


class Pooler(torchvision.ops.MultiScaleRoIAlign):
    def __init__(self, size):
        super().__init__(["0", "1", "2", "3"], size, POOLING_SAMPLES)

    def forward(self, features, boxes, image_shapes):
        if not ALIGNED_POOLING:
            return super().forward(features, boxes, image_shapes)
        rois = torch.cat([torch.nn.functional.pad(some, (1, 0), value=at) for at, some in enumerate(boxes)])
        levels = torchvision.ops.poolers.LevelMapper(2, 5)(boxes)
        pooled = features["0"].new_zeros(len(rois), FPN_WIDTH, *self.output_size)
        for level in range(4):
            chosen = levels == level
            pooled[chosen] = torchvision.ops.roi_align(
                features[str(level)], rois[chosen], self.output_size, 1 / (4 << level), POOLING_SAMPLES, True
            )
        return pooled


def build_untrained():
    backbone = backbone_utils._resnet_fpn_extractor(build_body(), 3, norm_layer=norm_layer(FPN_NORM))
    if FPN_WIDTH != backbone.out_channels:
        inputs = [block[0].in_channels for block in backbone.fpn.inner_blocks]
        backbone.fpn = type(backbone.fpn)(inputs, FPN_WIDTH, backbone.fpn.extra_blocks, norm_layer(FPN_NORM))
        backbone.out_channels = FPN_WIDTH
    anchors = Anchors(tuple(map(tuple, ANCHOR_SIZES)), (tuple(ANCHOR_RATIOS),) * 5)
    model = faster_rcnn.FasterRCNN(
        backbone,
        min_size=MIN_SIZE,
        max_size=MAX_SIZE,
        image_mean=MEAN,
        image_std=STD,
        rpn_anchor_generator=anchors,
        rpn_head=rpn.RPNHead(FPN_WIDTH, anchors.num_anchors_per_location()[0], RPN_CONVS),
        rpn_pre_nms_top_n_test=PROPOSALS_BEFORE_NMS,
        rpn_post_nms_top_n_test=PROPOSALS_AFTER_NMS,
        rpn_nms_thresh=PROPOSAL_NMS,
        box_roi_pool=Pooler(BOX_POOL),
        box_head=faster_rcnn.TwoMLPHead(FPN_WIDTH * BOX_POOL**2, BOX_LINEARS[0]),
        box_predictor=faster_rcnn.FastRCNNPredictor(BOX_LINEARS[-1], NUM_CLASSES),
        bbox_reg_weights=tuple(BOX_WEIGHTS),
        box_nms_thresh=DETECTION_NMS,
        box_detections_per_img=MAX_DETECTIONS or 1_000_000,
    )
    model.roi_heads.keypoint_roi_pool = Pooler(14)
    model.roi_heads.keypoint_head = keypoint_rcnn.KeypointRCNNHeads(FPN_WIDTH, KEYPOINT_CONVS)
    model.roi_heads.keypoint_predictor = keypoint_rcnn.KeypointRCNNPredictor(KEYPOINT_CONVS[-1], NUM_KEYPOINTS)
    return model


def build_model():
    model = build_untrained()
    model.load_state_dict(torch.load(Path(__file__).with_name(WEIGHTS), weights_only=True))
    return model.eval()

# weightport: {"version": 1, "layout": "torchvision", "conventions": {"order": "RGB", "range": 1, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "bilinear", "size_rounding": "down", "boxes": "continuous", "box_weights": [10, 10, 5, 5], "delta_cap": 62.5, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "none", "anchor_offset": 0, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 20, "proposal_nms": 0.7, "proposal_min_size": 0.001, "pooling": "aligned", "pooling_samples": 0, "head_order": "norm-relu", "detection_nms": 0.5, "max_detections": 4, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["order", "range", "mean", "std", "stride_in", "padding", "norm_eps", "norm_groups", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling", "pooling_samples", "head_order", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [2, 2, 2, 2], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "keypoint_names": ["nose", "left_eye", "right_eye", "left_ear", "right_ear"], "sha256": "b60c7c493fb97bbb693c0cc68f4a05abdada9384af50f73511403783cba550c0"}
