"""torchvision has no configs, so a short Python file builds the model. Its constants are the settings."""

from dataclasses import replace
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import Delivery
from weightport.configs.frameworks import anatomy
from weightport.configs.frameworks.builders import builder_framework, render_builder
from weightport.model.checkpoint import Checkpoint


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    outputs = anatomy.classifier_width(checkpoint)
    if architecture.body == "vgg":
        anatomy.require(
            architecture.depth == 16 and architecture.norm == "none", "its table holds plain VGG16 only"
        )
        return {"NUM_CLASSES": outputs, "HIDDEN_LAYERS": "top.fc1" in checkpoint.modules}
    anatomy.require_regular_body(checkpoint, stock_widths=True)
    values: dict[str, Any] = {
        "BLOCK": "BasicBlock" if architecture.block == "basic" else "Bottleneck",
        "LAYERS": list(architecture.blocks),
        "GROUPS": architecture.groups,
        "WIDTH_PER_GROUP": architecture.width_per_group,
        "NORM": anatomy.norm_of(checkpoint, "backbone"),
    }
    return values | (_heads(checkpoint) if architecture.neck else {"NUM_CLASSES": outputs})


def _heads(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    convs, linears = anatomy.widths(checkpoint, "box.conv"), anatomy.widths(checkpoint, "box.fc")
    anatomy.require(
        len(convs) == 4 or (not convs and len(linears) == 2),
        "its box head has two linear layers, or starts with four convolutions",
    )
    values: dict[str, Any] = {
        "NUM_CLASSES": (architecture.classes or 0) + 1,
        "FPN_WIDTH": anatomy.one_width(checkpoint, "fpn.output", "rpn.conv", default=256),
        "FPN_NORM": anatomy.norm_of(checkpoint, "fpn"),
        "RPN_CONVS": len(anatomy.widths(checkpoint, "rpn.conv")),
        "BOX_POOL": anatomy.box_resolution(checkpoint),
        "BOX_CONVS": convs,
        "BOX_LINEARS": linears if convs else [anatomy.one_width(checkpoint, "box.fc", default=1024)] * 2,
        "BOX_NORM": anatomy.norm_of(checkpoint, "box"),
    }
    if "mask" in architecture.heads:
        values |= {
            "MASK_CONVS": anatomy.widths(checkpoint, "mask.conv"),
            "MASK_DECONV": anatomy.width(checkpoint, "mask.deconv"),
            "MASK_NORM": anatomy.norm_of(checkpoint, "mask"),
        }
    if "keypoint" in architecture.heads:
        values |= {
            "KEYPOINT_CONVS": anatomy.widths(checkpoint, "keypoint.conv"),
            "NUM_KEYPOINTS": architecture.keypoints,
        }
    return values


def _render(delivery: Delivery) -> list[str]:
    checkpoint = delivery.checkpoint
    if checkpoint.class_names:
        names = ["__background__", *checkpoint.class_names]
        delivery = replace(delivery, values={**delivery.values, "CLASS_NAMES": names})
    advice = "build_model() returns it, ready for RGB images with values from 0 to 1"
    advice += "." if checkpoint.architecture.neck else ", once `normalize` has been applied."
    return render_builder("torchvision.py.template", delivery, advice)


def _facts(config: Config) -> dict[str, Any]:
    return {"norm": "group" if config.get("NORM") == "group" else "batch"}


FRAMEWORK = replace(
    builder_framework("torchvision", _render, _structure, stock_model="torchvision.models"),
    facts=_facts,
    blocks=lambda config: config.get("LAYERS"),
)
