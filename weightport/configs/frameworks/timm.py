"""timm's config.json."""

import re
from collections.abc import Iterator
from typing import Any

from weightport.configs.config import Config, nested
from weightport.configs.framework import STAMP_KEY, Delivery, Framework, Obstacle
from weightport.configs.frameworks import anatomy
from weightport.configs.frameworks.hub_json import dump_json, json_paths
from weightport.model.checkpoint import Checkpoint

# Variants with a plain ResNet's names and shapes, which only their config tells apart.
_LOOK_ALIKES = {
    r"blur|resnetaa": "blur or average pooling at each stride",
    r"^nf_|^dla|^resnest": "another body",
}


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    anatomy.require_regular_body(checkpoint, stock_widths=True)
    depth = anatomy.DEPTHS.get((architecture.block, architecture.blocks))
    arguments = {
        "layers": None if depth else architecture.blocks,
        "cardinality": architecture.groups if architecture.groups != 1 else None,
        "base_width": architecture.width_per_group if architecture.width_per_group != 64 else None,
        "norm_layer": "groupnorm" if anatomy.norm_of(checkpoint, "backbone") == "group" else None,
    }
    classes = anatomy.classifier_width(checkpoint)
    return {
        "architecture": f"resnet{depth or (18 if architecture.block == 'basic' else 50)}",
        "num_classes": classes,
        **{f"model_args.{name}": value for name, value in arguments.items() if value},
        "pretrained_cfg.num_classes": classes,
        "pretrained_cfg.input_size": [3, 224, 224],
        "pretrained_cfg.first_conv": "conv1",
        "pretrained_cfg.classifier": "fc",
    }


def _render(delivery: Delivery) -> list[str]:
    return [dump_json(nested(delivery.values) | {STAMP_KEY: delivery.stamp})]


def _facts(config: Config) -> dict[str, Any]:
    names = f"{config.get('architecture')} {config.get('model_args.norm_layer')}"
    return {"norm": "group" if re.search(r"_gn\b|groupnorm", names) else "batch"}


def _obstacles(config: Config) -> Iterator[Obstacle]:
    for pattern, reason in _LOOK_ALIKES.items():
        if re.search(pattern, str(config.get("architecture"))):
            yield "architecture", reason, "body"
    for key, usual in (
        ("model_args.output_stride", 32),
        ("model_args.act_layer", "relu"),
        ("model_args.aa_layer", None),
    ):
        if config.get(key, usual) != usual:
            yield key, "another computation than a plain ResNet's", "body"


FRAMEWORK = Framework(
    "timm",
    ".json",
    _render,
    _structure,
    files=lambda weights: json_paths(weights, "config.json"),
    recognises=lambda config: "architecture" in config.lines,
    facts=_facts,
    obstacles=_obstacles,
    blocks=lambda config: config.get("model_args.layers"),
    model_folder=True,
)
