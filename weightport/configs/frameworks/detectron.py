"""Detectron's YAML configs."""

import math
import re
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config, Line
from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks.detectron_dense import RETINANET, octave_lines, respell
from weightport.configs.frameworks.limits import one_width, rcnn_of, require
from weightport.configs.settings import read_settings
from weightport.configs.yaml_text import dump_yaml
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.rcnn import Rcnn
from weightport.model.families.rcnn_branches import Keypoint, Mask
from weightport.model.settings import Setting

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
_USUAL_BOX_HEAD = "fast_rcnn_heads.add_roi_2mlp_head"
_SINGLE_LEVEL_HEADS = {"resnet": "ResNet.add_ResNet_roi_conv5_head", "vgg": "VGG16.add_VGG16_roi_fc_head"}
_CHECKED = {
    "MODEL.NUM_CLASSES": -1,
    "MODEL.CLS_AGNOSTIC_BBOX_REG": False,
    "MODEL.MASK_ON": False,
    "MODEL.KEYPOINTS_ON": False,
    "FPN.FPN_ON": False,
    "FPN.DIM": 256,
    "FPN.USE_GN": False,
    "FAST_RCNN.ROI_BOX_HEAD": "",
    "FAST_RCNN.ROI_XFORM_RESOLUTION": 14,
    "FAST_RCNN.MLP_HEAD_DIM": 1024,
    "FAST_RCNN.CONV_HEAD_DIM": 256,
    "FAST_RCNN.NUM_STACKED_CONVS": 4,
    "MRCNN.ROI_MASK_HEAD": "",
    "MRCNN.RESOLUTION": 14,
    "MRCNN.ROI_XFORM_RESOLUTION": 7,
    "MRCNN.DIM_REDUCED": 256,
    "MRCNN.CLS_SPECIFIC_MASK": True,
    "KRCNN.ROI_KEYPOINTS_HEAD": "",
    "KRCNN.NUM_STACKED_CONVS": 8,
    "KRCNN.CONV_HEAD_DIM": 256,
    "KRCNN.NUM_KEYPOINTS": -1,
    "KRCNN.HEATMAP_SIZE": -1,
}
# The configs inside the 2017 models have older keys, and older names for the heads' functions.
_OLD_KEYS = {"MODEL.ROI_HEAD": "FAST_RCNN.ROI_BOX_HEAD", "MRCNN.MASK_HEAD_NAME": "MRCNN.ROI_MASK_HEAD"}
_OLD_NAMES = {
    "FAST_RCNN.ROI_BOX_HEAD": ("head_builder.", "fast_rcnn_heads."),
    "MRCNN.ROI_MASK_HEAD": (".ResNet_", "."),
}
_LOG_DELTA_CAP = {"delta_cap": Setting(("BBOX_XFORM_CLIP",))}
# The config system refuses a value whose type differs from its default's.
_FLOATS = ("TEST.NMS", "TEST.RPN_NMS_THRESH", "TEST.SCORE_THRESH", "GROUP_NORM.EPSILON")
_POOLERS = {
    "box": {"FAST_RCNN.ROI_XFORM_METHOD": "RoIPoolF", "FAST_RCNN.ROI_XFORM_SAMPLING_RATIO": 0},
    "mask": {"MRCNN.ROI_XFORM_METHOD": "RoIAlign", "MRCNN.ROI_XFORM_SAMPLING_RATIO": 0},
    "keypoint": {"KRCNN.ROI_XFORM_METHOD": "RoIAlign", "KRCNN.ROI_XFORM_SAMPLING_RATIO": 0},
}


def structure(checkpoint: Checkpoint) -> dict[str, Any]:
    if (head := rcnn_of(checkpoint)) is None:
        return {}
    norms = {component: checkpoint.norm_of(component) for component in ("fpn", "box", "mask")}
    require("batch" not in norms.values(), "its FPN and heads have no batch norms")
    require(head.rpn_convs == (head.neck.width,), "its RPN has one convolution, as wide as its input")
    values: dict[str, Any] = {
        "MODEL.NUM_CLASSES": head.classes + 1,
        "MODEL.CLS_AGNOSTIC_BBOX_REG": head.shared_deltas,
        "MODEL.MASK_ON": "mask" in head.outputs,
        "MODEL.KEYPOINTS_ON": "keypoint" in head.outputs,
        "FAST_RCNN.ROI_BOX_HEAD": _box_head(checkpoint, head),
        "FAST_RCNN.ROI_XFORM_RESOLUTION": head.pooled_side,
    }
    has_pyramid = checkpoint.architecture.has_pyramid
    if has_pyramid:
        values |= {
            "FPN.DIM": head.neck.width,
            "FPN.USE_GN": norms["fpn"] == "group",
            "FAST_RCNN.MLP_HEAD_DIM": one_width("box.fc", *head.box_fcs),
        }
    if head.box_convs:
        values["FAST_RCNN.NUM_STACKED_CONVS"] = len(head.box_convs)
        values["FAST_RCNN.CONV_HEAD_DIM"] = one_width("box.conv", *head.box_convs)
    if mask := head.branch(Mask):
        values |= _mask_head(mask, has_pyramid, norms["mask"], checkpoint.conventions.mask_side)
    if keypoint := head.branch(Keypoint):
        require(has_pyramid, "its keypoint head needs an FPN")
        values |= {
            "KRCNN.ROI_KEYPOINTS_HEAD": "keypoint_rcnn_heads.add_roi_pose_head_v1convX",
            "KRCNN.NUM_STACKED_CONVS": len(keypoint.convs),
            "KRCNN.CONV_HEAD_DIM": one_width("keypoint.conv", *keypoint.convs),
            "KRCNN.NUM_KEYPOINTS": keypoint.keypoints,
            "KRCNN.USE_DECONV_OUTPUT": True,
            "KRCNN.CONV_INIT": "MSRAFill",
            "KRCNN.UP_SCALE": 2,
            "KRCNN.HEATMAP_SIZE": 4 * checkpoint.conventions.keypoint_side,
            "KRCNN.ROI_XFORM_RESOLUTION": checkpoint.conventions.keypoint_side,
        }
    return values


def _box_head(checkpoint: Checkpoint, head: Rcnn) -> str:
    layers = bool(head.box_convs), len(head.box_fcs)
    if not checkpoint.architecture.has_pyramid:
        require(layers == (False, 0), "its box head on a single level is the body's end")
        return _SINGLE_LEVEL_HEADS[checkpoint.architecture.body.NAME]
    require(layers in ((False, 2), (True, 1)), "its box head has two linear layers, or convolutions and one")
    if not head.box_convs:
        return _USUAL_BOX_HEAD
    return f"fast_rcnn_heads.add_roi_Xconv1fc{'_gn' * head.box_normed}_head"


def _mask_head(mask: Mask, has_pyramid: bool, norm: str, side: int) -> dict[str, Any]:
    heads = {
        (False, 0, ""): "v0upshare",
        (True, 2, ""): "v1up",
        (True, 4, ""): "v1up4convs",
        (True, 4, "group"): "v1up4convs_gn",
    }
    head = heads.get((has_pyramid, len(mask.convs), norm))
    require(head is not None, f"it has no mask head with {len(mask.convs)} such convolutions")
    return {
        "MRCNN.ROI_MASK_HEAD": f"mask_rcnn_heads.mask_rcnn_fcn_head_{head}",
        "MRCNN.RESOLUTION": 2 * side if has_pyramid else 14,
        "MRCNN.ROI_XFORM_RESOLUTION": side if has_pyramid else 14,
        "MRCNN.DIM_REDUCED": one_width("mask", *mask.convs, mask.upsampled),
        "MRCNN.CLS_SPECIFIC_MASK": not mask.shared,
        "MRCNN.DILATION": 1,
        "MRCNN.CONV_INIT": "MSRAFill",
    }


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    """A bare backbone fits a C4 model as well as an FPN."""
    if checkpoint.architecture.neck:
        return _for_detector(config, checkpoint, needed)
    if "conv4_body" not in str(config.get("MODEL.CONV_BODY")):
        return needed
    single_level = needed["MODEL.CONV_BODY"].replace("FPN.add_fpn_", "ResNet.add_")
    return needed | {"MODEL.CONV_BODY": re.sub(r"(ResNet\d+)_conv5", r"\1_conv4", single_level)}


def _for_detector(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    has_pyramid = checkpoint.architecture.has_pyramid
    idle = [
        key for key, names in _OLD_NAMES.items() if str(config.get(key)).replace(*names) == needed.get(key)
    ]
    idle += ["MRCNN.ROI_XFORM_RESOLUTION"] if has_pyramid else []  # a convention there
    return {key: value for key, value in needed.items() if key not in idle} | {"FPN.FPN_ON": has_pyramid}


def _render(delivery: Delivery) -> list[str]:
    architecture, weights = delivery.checkpoint.architecture, str(delivery.weights.absolute())
    values: dict[str, Any] = dict(_DETECTOR)
    if architecture.has_pyramid:
        values |= _PYRAMID
    advice = ["To train, add TRAIN.DATASETS, and scale SOLVER with NUM_GPUS."]
    if architecture.neck is None:
        head = _USUAL_BOX_HEAD if architecture.has_pyramid else _SINGLE_LEVEL_HEADS[architecture.body.NAME]
        values |= {**_NEW_HEADS, "FAST_RCNN.ROI_BOX_HEAD": head}
        advice.insert(
            0, "It builds a Faster R-CNN on this backbone. MODEL.NUM_CLASSES counts the background."
        )
    else:
        values["TEST.WEIGHTS"] = weights
    values |= {**delivery.values, "TRAIN.WEIGHTS": weights, **_SOLVER}
    values |= delivery.training_size("TRAIN.SCALES", "TRAIN.MAX_SIZE")
    values |= {key: float(values[key]) for key in _FLOATS if key in values}
    return [delivery.header(*advice) + dump_yaml(values) + delivery.footer]


def _tidy(config: Config) -> Config:
    lines = {
        new: replace(config.lines[old], spelling=old) for old, new in _OLD_KEYS.items() if old in config.lines
    }
    scales = config.get("TEST.SCALES")
    if isinstance(scales, list | tuple) and len(scales) == 1:
        lines["TEST.SCALE"] = Line(scales[0], config.where("TEST.SCALES"), "TEST.SCALES")
    return replace(config, lines=lines | octave_lines(config) | dict(config.lines))


def _facts(config: Config) -> dict[str, Any]:
    log = read_settings(config, _LOG_DELTA_CAP, pyramid=True)["delta_cap"]
    return {} if log is None or log is UNKNOWN else {"delta_cap": round(math.exp(min(log, 80)), 6)}


FRAMEWORK = Framework(
    "Detectron",
    ".yaml",
    _render,
    structure,
    recognises=lambda config: "MODEL.TYPE" in config.lines or "MODEL.CONV_BODY" in config.lines,
    checked=_CHECKED,
    poolers=_POOLERS,
    pools_again=True,
    tidy=_tidy,
    facts=_facts,
    restate=_restate,
    respell=respell,
).with_head(RETINANET)
