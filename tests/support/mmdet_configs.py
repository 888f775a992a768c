"""What MMDetection's stock Mask R-CNN R50-FPN configs set, as dotted options, and configs made of them."""

from functools import cache

from tests.support.listings import hollow, listing, open_arrays
from weightport.reading.config_check import check_config

RGB = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "to_rgb": True}
CAFFE = {"mean": [103.53, 116.28, 123.675], "std": [1.0, 1.0, 1.0], "to_rgb": False}
ANCHORS, BOX = "model.rpn_head.anchor_generator", "model.roi_head.bbox_head"


def under(prefix, /, **values):
    return {f"{prefix}.{key}": value for key, value in values.items()}


def steps(prefix, *listed):
    """Each step is a class name, or one with its options."""
    pairs = (step if isinstance(step, tuple) else (step, {}) for step in listed)
    parts = (under(f"{prefix}.{place}", type=kind, **options) for place, (kind, options) in enumerate(pairs))
    return {key: value for part in parts for key, value in part.items()}


def _pooler(name, side):
    key = f"model.roi_head.{name}_roi_extractor"
    layer = under(f"{key}.roi_layer", type="RoIAlign", output_size=side, sampling_ratio=0)
    return under(key, type="SingleRoIExtractor", out_channels=256, featmap_strides=[4, 8, 16, 32]) | layer


def _boxes(head, stds, sigmoid):
    return {
        **under(f"{head}.bbox_coder", type="DeltaXYWHBBoxCoder", target_means=[0.0] * 4, target_stds=stds),
        **under(f"{head}.loss_cls", type="CrossEntropyLoss", use_sigmoid=sigmoid, loss_weight=1.0),
        **under(f"{head}.loss_bbox", type="L1Loss", loss_weight=1.0),
    }


_MODEL = {
    "model.type": "MaskRCNN",
    **under("model.backbone", type="ResNet", depth=50, num_stages=4, out_indices=[0, 1, 2, 3]),
    **under("model.backbone", frozen_stages=1, norm_eval=True, style="pytorch"),
    **under("model.backbone.norm_cfg", type="BN", requires_grad=True),
    **under("model.backbone.init_cfg", type="Pretrained", checkpoint="torchvision://resnet50"),
    **under("model.neck", type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    **under("model.rpn_head", type="RPNHead", in_channels=256, feat_channels=256),
    **under(ANCHORS, type="AnchorGenerator", scales=[8], ratios=[0.5, 1.0, 2.0], strides=[4, 8, 16, 32, 64]),
    **_boxes("model.rpn_head", [1.0] * 4, True),
    "model.roi_head.type": "StandardRoIHead",
    **_pooler("bbox", 7),
    **under(BOX, type="Shared2FCBBoxHead", in_channels=256, fc_out_channels=1024, roi_feat_size=7),
    **under(BOX, num_classes=80, reg_class_agnostic=False),
    **_boxes(BOX, [0.1, 0.1, 0.2, 0.2], False),
    **_pooler("mask", 14),
    **under("model.roi_head.mask_head", type="FCNMaskHead", num_convs=4, num_classes=80),
    **under("model.roi_head.mask_head", in_channels=256, conv_out_channels=256),
    **under("model.roi_head.mask_head.loss_mask", type="CrossEntropyLoss", use_mask=True, loss_weight=1.0),
    **under("model.train_cfg.rpn.assigner", type="MaxIoUAssigner", pos_iou_thr=0.7),
    **under("model.train_cfg.rcnn", mask_size=28, pos_weight=-1),
    **under("model.test_cfg.rpn", nms_pre=1000, max_per_img=1000, min_bbox_size=0),
    **under("model.test_cfg.rpn.nms", type="nms", iou_threshold=0.7),
    **under("model.test_cfg.rcnn", score_thr=0.05, max_per_img=100, mask_thr_binary=0.5),
    **under("model.test_cfg.rcnn.nms", type="nms", iou_threshold=0.5),
}
TEST_2, TEST_3 = "data.test.pipeline", "test_dataloader.dataset.pipeline"
_RESIZE, _PAD = ("Resize", {"scale": [1333, 800], "keep_ratio": True}), ("Pad", {"size_divisor": 32})
STOCK = {
    2: {
        **_MODEL,
        **under("img_norm_cfg", **RGB),
        **under("data", samples_per_gpu=2),
        **under("data.train", type="CocoDataset", ann_file="train.json"),
        **steps("data.train.pipeline", "LoadImageFromFile", ("Normalize", RGB), _PAD, "DefaultFormatBundle"),
        **steps(
            TEST_2, "LoadImageFromFile", ("MultiScaleFlipAug", {"img_scale": [1333, 800], "flip": False})
        ),
        **steps(
            f"{TEST_2}.1.transforms",
            *(("Resize", {"keep_ratio": True}), "RandomFlip", ("Normalize", RGB), _PAD),
            *(("ImageToTensor", {"keys": ["img"]}), ("Collect", {"keys": ["img"]})),
        ),
        **under("optimizer", type="SGD", lr=0.02),
    },
    3: {
        **_MODEL,
        **under("model.data_preprocessor", type="DetDataPreprocessor", mean=RGB["mean"], std=RGB["std"]),
        **under("model.data_preprocessor", bgr_to_rgb=True, pad_mask=True, pad_size_divisor=32),
        **steps("train_dataloader.dataset.pipeline", "LoadImageFromFile", _RESIZE, "PackDetInputs"),
        **under("test_dataloader", batch_size=1),
        **steps(
            TEST_3, "LoadImageFromFile", _RESIZE, ("LoadAnnotations", {"with_bbox": True}), "PackDetInputs"
        ),
        **under("optim_wrapper.optimizer", type="SGD", lr=0.02),
        "test_cfg.type": "TestLoop",
    },
}


def without(options, *prefixes):
    return {key: value for key, value in options.items() if not key.startswith(prefixes)}


def config_text(options):
    tree = {}
    for key, value in options.items():
        *parents, last = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = value
    return "".join(f"{name} = {_source(value)}\n" for name, value in tree.items())


def _source(value):
    """One option to a line, so that a finding's line tells which it means."""
    if not isinstance(value, dict):
        return repr(value)
    if all(key.isdecimal() for key in value):
        return "[" + ", ".join(map(_source, value.values())) + "]"
    return "dict(" + "".join(f"\n{key}={_source(item)}," for key, item in value.items()) + ")"


@cache
def mask_rcnn():
    return hollow(listing("mmdet-mask_rcnn_r50_fpn"))


def open_with(folder, options, arrays=None, *, tail="", **reading):
    """The opened checkpoint, and every finding on it and its config."""
    (path := folder / "config.py").write_text(config_text(options) + tail)
    opened = open_arrays(arrays or mask_rcnn(), config=path, layout="mmdet", **reading)
    return opened, [*opened.findings, *check_config(opened)]
