"""timm's config.json."""

import re
from collections.abc import Iterator
from typing import Any

from weightport.configs.config import Config, nested
from weightport.configs.framework import STAMP_KEY, Delivery, Framework, Obstacle
from weightport.configs.frameworks.hub_json import dump_json, json_paths

# Variants with a plain ResNet's names and shapes, which only their config tells apart.
_LOOK_ALIKES = {
    r"blur|resnetaa": "blur or average pooling at each stride",
    r"^nf_|^dla|^resnest": "another body",
}


def _render(delivery: Delivery) -> list[str]:
    values = dict(delivery.values)
    if size := values.get("pretrained_cfg.input_size"):
        values["pretrained_cfg.input_size"] = [delivery.checkpoint.conventions.bands, *size[1:]]
    return [dump_json(nested(values) | {STAMP_KEY: delivery.stamp})]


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
    files=lambda weights: json_paths(weights, "config.json"),
    recognises=lambda config: "architecture" in config.lines,
    facts=_facts,
    obstacles=_obstacles,
    model_folder=True,
    other_bands=lambda bands: {"model_args.in_chans": bands},
)
