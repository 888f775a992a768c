"""torchvision has no configs, so a short Python file builds the model. Its constants are the settings."""

from dataclasses import replace
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import Delivery
from weightport.configs.frameworks.builders import builder_framework, render_builder
from weightport.configs.frameworks.limits import one_width, rcnn_of, require
from weightport.configs.frameworks.torchvision_dense import DENSE
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.rcnn_branches import Keypoint, Mask

_STOCK_POOLS = (("MASK_POOL", 14), ("KEYPOINT_POOL", 14))  # the template has them in place


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    if (head := rcnn_of(checkpoint)) is None:
        return {}
    convs, linears = list(head.box_convs), list(head.box_fcs)
    require(
        len(convs) == 4 or (not convs and len(linears) == 2),
        "its box head has two linear layers, or starts with four convolutions",
    )
    values: dict[str, Any] = {
        "NUM_CLASSES": head.classes + 1,
        "FPN_WIDTH": one_width("fpn and rpn.conv", head.neck.width, *head.rpn_convs),
        "FPN_NORM": checkpoint.norm_of("fpn"),
        "RPN_CONVS": len(head.rpn_convs),
        "BOX_POOL": head.pooled_side,
        "BOX_CONVS": convs,
        "BOX_LINEARS": linears if convs else [one_width("box.fc", *linears)] * 2,
        "BOX_NORM": checkpoint.norm_of("box"),
    }
    if mask := head.branch(Mask):
        norm = checkpoint.norm_of("mask")
        values |= {"MASK_CONVS": list(mask.convs), "MASK_DECONV": mask.upsampled, "MASK_NORM": norm}
    if keypoint := head.branch(Keypoint):
        values |= {"KEYPOINT_CONVS": list(keypoint.convs), "NUM_KEYPOINTS": keypoint.keypoints}
    return values


def _render(delivery: Delivery) -> list[str]:
    checkpoint = delivery.checkpoint
    values = {key: value for key, value in delivery.values.items() if (key, value) not in _STOCK_POOLS}
    if "MOBILENET" in values:  # whose FPN has three levels, and not five
        sizes = checkpoint.conventions.anchor_sizes
        values["ANCHOR_SIZES"] = [
            list(sizes[n * len(sizes) // 3 : (n + 1) * len(sizes) // 3]) for n in range(3)
        ]
    if checkpoint.class_names:
        values["CLASS_NAMES"] = ["__background__", *checkpoint.class_names]
    advice = "build_model() returns it, ready for RGB images with values from 0 to 1"
    advice += "." if checkpoint.architecture.neck else ", once `normalize` has been applied."
    template = "torchvision_classifier.py.template" if "MODEL" in values else "torchvision.py.template"
    template = "torchvision_twin.py.template" if "WITHOUT" in values else template
    return render_builder(template, replace(delivery, values=values), advice)


def _facts(config: Config) -> dict[str, Any]:
    return {"norm": "group" if config.get("NORM") == "group" else "batch"}


FRAMEWORK = replace(
    builder_framework("torchvision", _render, stock_model="torchvision.models"),
    facts=_facts,
    structure=_structure,
).with_head(DENSE)
