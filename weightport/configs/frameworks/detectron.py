"""Detectron's YAML configs."""

from collections.abc import Iterator
from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import Delivery, Framework, Obstacle
from weightport.configs.frameworks import anatomy
from weightport.configs.yaml_text import dump_yaml
from weightport.model.checkpoint import Checkpoint

_DETECTOR = {"MODEL.TYPE": "generalized_rcnn", "MODEL.FASTER_RCNN": True}
_PYRAMID = {
    "FPN.FPN_ON": True,
    "FPN.MULTILEVEL_ROIS": True,
    "FPN.MULTILEVEL_RPN": True,
    "TRAIN.RPN_PRE_NMS_TOP_N": 2000,
}
# Test settings for the heads that a bare backbone is yet to get, and the 1x schedule.
_NEW_HEADS = {
    "MODEL.NUM_CLASSES": 81,
    "FAST_RCNN.ROI_XFORM_METHOD": "RoIAlign",
    "FAST_RCNN.ROI_XFORM_RESOLUTION": 7,
    "FAST_RCNN.ROI_XFORM_SAMPLING_RATIO": 2,
    "TEST.SCALE": 800,
    "TEST.MAX_SIZE": 1333,
    "TEST.NMS": 0.5,
    "TEST.RPN_PRE_NMS_TOP_N": 1000,
    "TEST.RPN_POST_NMS_TOP_N": 1000,
}
_SOLVER = {
    "NUM_GPUS": 8,
    "SOLVER.LR_POLICY": "steps_with_decay",
    "SOLVER.WEIGHT_DECAY": 0.0001,
    "SOLVER.BASE_LR": 0.02,
    "SOLVER.STEPS": [0, 60000, 80000],
    "SOLVER.MAX_ITER": 90000,
    "TRAIN.SCALES": [800],
    "TRAIN.MAX_SIZE": 1333,
    "TRAIN.BATCH_SIZE_PER_IM": 512,
}
_CHECKED = {
    "MODEL.CONV_BODY": "",
    "RESNETS.NUM_GROUPS": 1,
    "RESNETS.WIDTH_PER_GROUP": 64,
    "RESNETS.TRANS_FUNC": "bottleneck_transformation",
    "RESNETS.STEM_FUNC": "basic_bn_stem",
    "RESNETS.SHORTCUT_FUNC": "basic_bn_shortcut",
    "MODEL.NUM_CLASSES": -1,
    "MODEL.CLS_AGNOSTIC_BBOX_REG": False,
    "MODEL.MASK_ON": False,
    "MODEL.KEYPOINTS_ON": False,
    "FPN.USE_GN": False,
    "FAST_RCNN.ROI_BOX_HEAD": "",
    "FAST_RCNN.ROI_XFORM_RESOLUTION": 14,
    "MRCNN.ROI_MASK_HEAD": "",
    "MRCNN.ROI_XFORM_RESOLUTION": 7,
    "KRCNN.NUM_KEYPOINTS": -1,
}
_POOLERS = {
    "box": {"FAST_RCNN.ROI_XFORM_METHOD": "RoIPoolF", "FAST_RCNN.ROI_XFORM_SAMPLING_RATIO": 0},
    "mask": {"MRCNN.ROI_XFORM_METHOD": "RoIAlign", "MRCNN.ROI_XFORM_SAMPLING_RATIO": 0},
    "keypoint": {"KRCNN.ROI_XFORM_METHOD": "RoIAlign", "KRCNN.ROI_XFORM_SAMPLING_RATIO": 0},
}


def structure(checkpoint: Checkpoint) -> dict[str, Any]:
    values = _vgg(checkpoint) if checkpoint.architecture.body == "vgg" else _resnet(checkpoint)
    return values | _heads(checkpoint) if checkpoint.architecture.neck else values


def _vgg(checkpoint: Checkpoint) -> dict[str, Any]:
    anatomy.require(checkpoint.architecture.depth == 16, "its only VGG is VGG16")
    return {"MODEL.CONV_BODY": "VGG16.add_VGG16_conv5_body"}


def _resnet(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture, depth = checkpoint.architecture, anatomy.named_depth(checkpoint)
    anatomy.require_regular_body(checkpoint, stock_widths=True)
    anatomy.require(architecture.neck != "c4" or depth < 152, "its C4 models stop at depth 101")
    is_grouped = anatomy.norm_of(checkpoint, "backbone") == "group"
    body = (
        "ResNet.add_ResNet{}_conv4_body" if architecture.neck == "c4" else "FPN.add_fpn_ResNet{}_conv5_body"
    )
    return {
        "MODEL.CONV_BODY": body.format(depth),
        "RESNETS.NUM_GROUPS": architecture.groups,
        "RESNETS.WIDTH_PER_GROUP": architecture.width_per_group,
        "RESNETS.TRANS_FUNC": "bottleneck_gn_transformation" if is_grouped else "bottleneck_transformation",
        "RESNETS.STEM_FUNC": "basic_gn_stem" if is_grouped else "basic_bn_stem",
        "RESNETS.SHORTCUT_FUNC": "basic_gn_shortcut" if is_grouped else "basic_bn_shortcut",
    }


def _heads(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    for component in ("fpn", "box", "mask"):
        anatomy.require(
            anatomy.norm_of(checkpoint, component) != "batch", "its FPN and heads have no batch norms"
        )
    hidden, inputs = anatomy.widths(checkpoint, "rpn.conv"), checkpoint.modules["rpn.conv1"].weight.shape[1]
    anatomy.require(hidden == [inputs], "its RPN has one convolution, as wide as its input")
    values: dict[str, Any] = {
        "MODEL.NUM_CLASSES": (architecture.classes or 0) + 1,
        "MODEL.CLS_AGNOSTIC_BBOX_REG": anatomy.has_agnostic_boxes(checkpoint),
        "MODEL.MASK_ON": "mask" in architecture.heads,
        "MODEL.KEYPOINTS_ON": "keypoint" in architecture.heads,
        "FAST_RCNN.ROI_BOX_HEAD": _box_head(checkpoint),
        "FAST_RCNN.ROI_XFORM_RESOLUTION": anatomy.box_resolution(checkpoint),
    }
    if architecture.neck == "fpn":
        values |= {
            "FPN.DIM": anatomy.width(checkpoint, "fpn.output2"),
            "FPN.USE_GN": anatomy.norm_of(checkpoint, "fpn") == "group",
            "FAST_RCNN.MLP_HEAD_DIM": anatomy.one_width(checkpoint, "box.fc", default=1024),
        }
    if convs := anatomy.widths(checkpoint, "box.conv"):
        values["FAST_RCNN.NUM_STACKED_CONVS"] = len(convs)
        values["FAST_RCNN.CONV_HEAD_DIM"] = anatomy.one_width(checkpoint, "box.conv", default=256)
    if "mask" in architecture.heads:
        values |= _mask_head(checkpoint)
    if "keypoint" in architecture.heads:
        anatomy.require(architecture.neck == "fpn", "its keypoint head needs an FPN")
        values |= {
            "KRCNN.ROI_KEYPOINTS_HEAD": "keypoint_rcnn_heads.add_roi_pose_head_v1convX",
            "KRCNN.NUM_STACKED_CONVS": len(anatomy.widths(checkpoint, "keypoint.conv")),
            "KRCNN.CONV_HEAD_DIM": anatomy.one_width(checkpoint, "keypoint.conv", default=512),
            "KRCNN.NUM_KEYPOINTS": architecture.keypoints,
            "KRCNN.USE_DECONV_OUTPUT": True,
            "KRCNN.CONV_INIT": "MSRAFill",
            "KRCNN.UP_SCALE": 2,
            "KRCNN.HEATMAP_SIZE": 56,
            "KRCNN.ROI_XFORM_RESOLUTION": 14,
        }
    return values


def _box_head(checkpoint: Checkpoint) -> str:
    if checkpoint.architecture.neck == "c4":
        is_vgg = checkpoint.architecture.body == "vgg"
        return "VGG16.add_VGG16_roi_fc_head" if is_vgg else "ResNet.add_ResNet_roi_conv5_head"
    convs, linears = (len(anatomy.widths(checkpoint, run)) for run in ("box.conv", "box.fc"))
    anatomy.require(
        linears == (1 if convs else 2), "its box head has two linear layers, or convolutions and one"
    )
    if not convs:
        return "fast_rcnn_heads.add_roi_2mlp_head"
    return f"fast_rcnn_heads.add_roi_Xconv1fc{'_gn' if anatomy.norm_of(checkpoint, 'box') else ''}_head"


def _mask_head(checkpoint: Checkpoint) -> dict[str, Any]:
    neck, convs = str(checkpoint.architecture.neck), len(anatomy.widths(checkpoint, "mask.conv"))
    heads = {
        ("c4", 0, ""): "v0upshare",
        ("fpn", 2, ""): "v1up",
        ("fpn", 4, ""): "v1up4convs",
        ("fpn", 4, "group"): "v1up4convs_gn",
    }
    head = heads.get((neck, convs, anatomy.norm_of(checkpoint, "mask")))
    anatomy.require(head is not None, f"it has no mask head with {convs} such convolutions")
    return {
        "MRCNN.ROI_MASK_HEAD": f"mask_rcnn_heads.mask_rcnn_fcn_head_{head}",
        "MRCNN.RESOLUTION": 14 if neck == "c4" else 28,
        "MRCNN.ROI_XFORM_RESOLUTION": 14,
        "MRCNN.DIM_REDUCED": anatomy.one_width(checkpoint, "mask.conv", "mask.deconv", default=256),
        "MRCNN.CLS_SPECIFIC_MASK": not anatomy.has_agnostic_masks(checkpoint),
        "MRCNN.DILATION": 1,
        "MRCNN.CONV_INIT": "MSRAFill",
    }


def _render(delivery: Delivery) -> list[str]:
    architecture, weights = delivery.checkpoint.architecture, str(delivery.weights.absolute())
    values: dict[str, Any] = dict(_DETECTOR)
    if architecture.neck != "c4" and architecture.body != "vgg":
        values |= _PYRAMID
    advice = ["To train, add TRAIN.DATASETS, and scale SOLVER with NUM_GPUS."]
    if architecture.neck is None:
        head = (
            "VGG16.add_VGG16_roi_fc_head"
            if architecture.body == "vgg"
            else "fast_rcnn_heads.add_roi_2mlp_head"
        )
        values |= {**_NEW_HEADS, "FAST_RCNN.ROI_BOX_HEAD": head}
        advice.insert(
            0, "It builds a Faster R-CNN on this backbone. MODEL.NUM_CLASSES counts the background."
        )
    else:
        values["TEST.WEIGHTS"] = weights
    values |= {**delivery.values, "TRAIN.WEIGHTS": weights, **_SOLVER}
    # The config system refuses a value whose type differs from its default's.
    values |= {key: float(values[key]) for key in ("TEST.NMS", "TEST.RPN_NMS_THRESH") if key in values}
    return [delivery.header(*advice) + dump_yaml(values) + delivery.footer]


def _obstacles(config: Config) -> Iterator[Obstacle]:
    if config.get("RESNETS.RES5_DILATION", 1) not in (1, UNKNOWN):
        yield "RESNETS.RES5_DILATION", "a dilated res5", "dilation"
    has_mask_convs = "v1up" in str(config.get("MRCNN.ROI_MASK_HEAD"))
    if has_mask_convs and config.get("MRCNN.DILATION", 2) not in (1, UNKNOWN):
        yield "MRCNN.DILATION", "a dilated mask head", "heads"
    if config.get("GROUP_NORM.DIM_PER_GP", -1) not in (-1, UNKNOWN):
        yield "GROUP_NORM.DIM_PER_GP", "groups of a fixed size", "body"


FRAMEWORK = Framework(
    "Detectron",
    ".yaml",
    _render,
    structure,
    recognises=lambda config: "MODEL.TYPE" in config.lines or "MODEL.CONV_BODY" in config.lines,
    checked=_CHECKED,
    poolers=_POOLERS,
    obstacles=_obstacles,
)
