"""tensorpack's Faster R-CNN takes its config on the command line, so the file holds one KEY=VALUE a line."""

import math
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks.limits import one_width, rcnn_of, require
from weightport.configs.settings import PYRAMID_STRIDES, read_settings
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.cascade import Cascade
from weightport.model.families.rcnn_branches import Mask
from weightport.model.settings import Setting

_SECTIONS = (
    "MODE_",
    "BACKBONE.",
    "PREPROC.",
    "FRCNN.",
    "RPN.ANCHOR_",
    "RPN.TEST_",
    "TEST.RESULT",
    "TEST.FRCNN_",
)
_CHECKED = {
    "MODE_FPN": True,
    "MODE_MASK": True,
    "RPN.HEAD_DIM": 1024,
    "MRCNN.HEAD_DIM": 256,
    "FPN.CASCADE": False,
    "FPN.NUM_CHANNEL": 256,
    "FPN.NORM": "None",
    "FPN.FRCNN_HEAD_FUNC": "fastrcnn_2fc_head",
    "FPN.FRCNN_CONV_HEAD_DIM": 256,
    "FPN.FRCNN_FC_HEAD_DIM": 1024,
    "FPN.MRCNN_HEAD_FUNC": "maskrcnn_up4conv_head",
}
# Its anchor functions are memoised, so their arguments must be hashable.
_TUPLES = ("RPN.ANCHOR_SIZES", "RPN.ANCHOR_RATIOS", "FPN.ANCHOR_STRIDES")
# Each of these settles more than its table's setting says.
_FURTHER = {
    "max_size": Setting(("PREPROC.MAX_SIZE",), default=1333),
    "proposals_after_nms": Setting(("RPN.TEST_PER_LEVEL_NMS_TOPK",), default=1000),
    "proposal_min_size": Setting(("RPN.MIN_SIZE",), default=0),
}


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    has_pyramid, head = checkpoint.architecture.has_pyramid, rcnn_of(checkpoint, Cascade)
    values: dict[str, Any] = {"MODE_FPN": has_pyramid, "MODE_MASK": "mask" in checkpoint.architecture.heads}
    if head is None:
        return values
    norms = {component: checkpoint.norm_of(component) for component in ("fpn", "box", "mask")}
    require("batch" not in norms.values(), "its FPN and heads have no batch norms")
    require(len(head.rpn_convs) == 1, "its RPN has one convolution")
    values["DATA.NUM_CATEGORY"] = head.classes
    mask = head.branch(Mask)
    if isinstance(head, Cascade):
        require(has_pyramid and head.stages == 3, "its cascade has three stages, on an FPN")
        require(head.shared_deltas, "its cascade moves a box alike for all classes")
        require(not (mask and mask.shared), "its cascade has a mask for each class")
        values["FPN.CASCADE"] = True
    if mask:
        convs = 4 if has_pyramid else 0
        require(len(mask.convs) == convs, f"its mask head has {convs} convs")
        values["MRCNN.HEAD_DIM"] = one_width("mask", *mask.convs, mask.upsampled)
    if not has_pyramid:
        # finalize_configs wants a stride for each size, and reads the fourth, even without an FPN.
        sizes = len(checkpoint.conventions.anchor_sizes)
        require(sizes >= 4, f"its config takes four anchor sizes or more, not {sizes}")
        if sizes != len(PYRAMID_STRIDES):
            values["FPN.ANCHOR_STRIDES"] = [4 << level for level in range(sizes)]
        return values | {"RPN.HEAD_DIM": head.rpn_convs[0]}
    layers = len(head.box_convs), len(head.box_fcs)
    require(layers in ((0, 2), (4, 1)), "its box head has two linear layers, or four convolutions and one")
    require(head.pooled_side == 7, "its box head pools 7x7")
    require(len(checkpoint.conventions.anchor_sizes) == 5, "its FPN has one anchor size a level")
    box_head = "2fc" if layers == (0, 2) else "4conv1fc_gn" if norms["box"] else "4conv1fc"
    return values | {
        "FPN.NUM_CHANNEL": one_width("fpn and rpn.conv", head.neck.width, *head.rpn_convs),
        "FPN.NORM": "GN" if norms["fpn"] else "None",
        "FPN.FRCNN_HEAD_FUNC": f"fastrcnn_{box_head}_head",
        "FPN.FRCNN_CONV_HEAD_DIM": one_width("box.conv", *head.box_convs),
        "FPN.FRCNN_FC_HEAD_DIM": one_width("box.fc", *head.box_fcs),
        "FPN.MRCNN_HEAD_FUNC": f"maskrcnn_up4conv{'_gn' if norms['mask'] else ''}_head",
    }


def _line(key: str, value: Any) -> str:
    value = tuple(value) if key in _TUPLES else value
    return f"{key}={value}" if isinstance(value, str) else f"{key}={value}".replace(" ", "")


def _render(delivery: Delivery) -> list[str]:
    sides = delivery.training_size("PREPROC.TRAIN_SHORT_EDGE_SIZE")
    values = {**delivery.values, **{key: side * 2 for key, side in sides.items()}}  # the least and the most
    command = "predict.py --load WEIGHTS --predict IMAGE"
    advice = [
        "tensorpack counts the classes of the first dataset in DATA.TRAIN, which is COCO unless you say so,",
        "and overwrites DATA.NUM_CATEGORY. For other classes, register a dataset whose class_names are BG",
        "and then yours, as dataset/balloon.py does, and add DATA.TRAIN=NAME and DATA.VAL=NAME here, each",
        "NAME in quotes. --predict keeps scores above TEST.RESULT_SCORE_THRESH_VIS, which is 0.5 unless set.",
    ]
    if delivery.checkpoint.architecture.neck is None:
        values["BACKBONE.WEIGHTS"], command = str(delivery.weights.absolute()).replace("\n", "?"), "train.py"
        advice = ["Add DATA.BASEDIR=FOLDER here, and for other data than COCO, DATA.TRAIN and DATA.VAL."]
    header = delivery.header(
        "Use, in tensorpack's examples/FasterRCNN:",
        f"  grep '^[A-Z]' THIS_FILE | xargs -d '\\n' python {command} --config",
        *advice,
    )
    body = "".join(f"{_line(key, value)}\n" for key, value in values.items())
    return [header + body + delivery.footer]


def _tidy(config: Config) -> Config:
    """The name of no norm is the text None."""
    keys = [key for key in ("BACKBONE.NORM", "FPN.NORM") if config.get(key, "") is None]
    return replace(
        config, lines={**config.lines, **{k: replace(config.lines[k], value="None") for k in keys}}
    )


def _facts(config: Config) -> dict[str, Any]:
    read = read_settings(config, _FURTHER, pyramid=True)
    facts: dict[str, Any] = {"norm": "group" if config.get("BACKBONE.NORM") == "GN" else "batch"}
    if UNKNOWN in read.values():
        return facts
    if least := read["proposal_min_size"]:
        facts["proposal_min_size"] = least + 0.001  # sides must be above it
    if config.stamp:  # it records the rest
        return facts
    if config.get("MODE_FPN", True):
        facts["max_size"] = math.ceil(read["max_size"] / 32) * 32
        facts["proposals_after_nms"] = read["proposals_after_nms"]
    return facts | {"delta_cap": facts.get("max_size", read["max_size"]) / 16}


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    """A bare backbone fits any detector, and layers that are not built need no settings."""
    head = rcnn_of(checkpoint, Cascade)
    idle = [] if head else ["MODE_FPN", "MODE_MASK"]
    idle += [] if head and head.box_convs else ["FPN.FRCNN_CONV_HEAD_DIM"]
    idle += [] if head and head.branch(Mask) else ["FPN.MRCNN_HEAD_FUNC"]
    needed = {"FPN.CASCADE": False} | needed if needed.get("FPN.NUM_CHANNEL") else needed
    return {key: value for key, value in needed.items() if key not in idle}


FRAMEWORK = Framework(
    "tensorpack",
    ".cfg",
    _render,
    _structure,
    recognises=lambda config: config.has_section(*_SECTIONS),
    checked=_CHECKED,
    tidy=_tidy,
    facts=_facts,
    restate=_restate,
    line=_line,
)
