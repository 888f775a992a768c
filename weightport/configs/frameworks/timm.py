"""timm's config.json."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from weightport.configs.config import Config, Line, nested
from weightport.configs.framework import STAMP_KEY, Delivery, Framework, Obstacle
from weightport.configs.frameworks.hub_json import dump_json, json_paths

_WITH_LAYER_NORMS = re.compile("vit|deit|flexivit|swin|convnext")
# Variants with a plain ResNet's names and shapes, which only their config tells apart.
_LOOK_ALIKES = {
    r"blur|resnetaa": "blur or average pooling at each stride",
    r"^nf_|^dla|^resnest": "another body",
}


def _tidy(config: Config) -> Config:
    """What an architecture's name says beyond its shapes, as the arguments that would say it."""
    name, lines = str(config.get("architecture")), dict(config.lines)
    if not config.has_section("pretrained_cfg."):  # early configs have that section's keys at the top
        lines |= {f"pretrained_cfg.{key}": replace(line, spelling=key) for key, line in config.lines.items()}
    if "quickgelu" in name:
        lines.setdefault(
            "model_args.act_layer", Line("quick_gelu", config.where("architecture"), "architecture")
        )
    elif _WITH_LAYER_NORMS.match(name):
        lines.setdefault("model_args.act_layer", Line("gelu", config.where("architecture"), "architecture"))
    match config.get("model_args.img_size"):
        case [height, width] if height == width:
            lines["model_args.img_size"] = Line(height, config.where("model_args.img_size"))
    return replace(config, lines=lines)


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
        is_followed = key == "model_args.act_layer" and _WITH_LAYER_NORMS.match(
            str(config.get("architecture"))
        )
        if config.get(key, usual) != usual and not is_followed:
            yield key, "another computation than a plain ResNet's", "body"


FRAMEWORK = Framework(
    "timm",
    ".json",
    _render,
    files=lambda weights: json_paths(weights, "config.json"),
    recognises=lambda config: "architecture" in config.lines,
    tidy=_tidy,
    facts=_facts,
    obstacles=_obstacles,
    model_folder=True,
    other_bands=lambda bands: {"model_args.in_chans": bands},
)
