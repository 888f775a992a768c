"""torchvision has no configs, so a short Python file builds the model. Its constants are the settings."""

from pathlib import Path
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks import anatomy
from weightport.configs.python_text import assignments
from weightport.model.checkpoint import Checkpoint


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    outputs = anatomy.width(checkpoint, "classifier") if "classifier" in checkpoint.modules else 0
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
    import jinja2

    checkpoint = delivery.checkpoint
    constants = {"WEIGHTS": delivery.weights.name, **delivery.values}
    if checkpoint.class_names:
        constants["CLASS_NAMES"] = ["__background__", *checkpoint.class_names]
    source = Path(__file__).with_name("torchvision.py.template").read_text(encoding="utf-8")
    template = jinja2.Template(source, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    body = template.render(
        constants=assignments(constants),
        architecture=checkpoint.architecture,
        is_folded=checkpoint.has_folded_norms,
        values=constants,
        is_safetensors=delivery.weights.suffix == ".safetensors",
    )
    advice = "build_model() returns it, ready for RGB images with values from 0 to 1"
    advice += "." if checkpoint.architecture.neck else ", once `normalize` has been applied."
    return [delivery.header(advice) + body + delivery.footer]


def _facts(config: Config) -> dict[str, Any]:
    return {"norm": "group" if config.get("NORM") == "group" else "batch"}


FRAMEWORK = Framework(
    "torchvision",
    ".py",
    _render,
    _structure,
    recognises=lambda config: config.stamp is not None and "WEIGHTS" in config.lines,
    facts=_facts,
    blocks=lambda config: config.get("LAYERS"),
    line=lambda key, value: f"{key} = {value!r}",
)
