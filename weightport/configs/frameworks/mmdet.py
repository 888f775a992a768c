"""MMDetection's Python configs: reading those of versions 2 and 3."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config, Line
from weightport.configs.framework import Framework, Obstacle
from weightport.configs.frameworks.mmdet_writing import render, structure
from weightport.configs.python_text import python_literal
from weightport.model.checkpoint import Checkpoint

_CHECKED = {
    "model.neck.out_channels": None,
    "model.roi_head.bbox_head.num_classes": 80,
    "model.roi_head.bbox_head.reg_class_agnostic": False,
    "model.roi_head.bbox_roi_extractor.roi_layer.output_size": None,
    "model.roi_head.mask_head.num_classes": None,
    "model.roi_head.mask_roi_extractor.roi_layer.output_size": 14,
}
_POOLERS = {
    head: {
        f"model.roi_head.{name}_roi_extractor.roi_layer.{key}": default
        for key, default in (("type", "RoIAlign"), ("aligned", True), ("sampling_ratio", 0))
    }
    for head, name in (("box", "bbox"), ("mask", "mask"))
}
_VERSION_2_INPUT = {"mean": "mean", "std": "std", "to_rgb": "bgr_to_rgb"}


def _tidy(config: Config) -> Config:
    lines = dict(config.lines)
    for old, new in _VERSION_2_INPUT.items():
        if f"img_norm_cfg.{old}" in lines:
            lines.setdefault(f"model.data_preprocessor.{new}", lines[f"img_norm_cfg.{old}"])
    if config.get("model.data_preprocessor.rgb_to_bgr") is True:  # the same swap of a BGR image
        lines["model.data_preprocessor.bgr_to_rgb"] = lines["model.data_preprocessor.rgb_to_bgr"]
    for key, line in config.lines.items():
        is_scale = key.startswith(("test_dataloader.", "data.test.")) and key.endswith(
            (".scale", ".img_scale")
        )
        if is_scale and isinstance(line.value, list) and [type(side) for side in line.value] == [int, int]:
            lines["test_scale.short"] = Line(min(line.value), line.where)
            lines["test_scale.long"] = Line(max(line.value), line.where)
    return replace(config, lines=lines)


def _facts(config: Config) -> dict[str, Any]:
    norm = config.get("model.backbone.norm_cfg.type", "BN")
    facts: dict[str, Any] = (
        {} if norm is UNKNOWN else {"norm": "group" if norm in ("GN", "GroupNorm") else "batch"}
    )
    if config.get("model.roi_head.bbox_roi_extractor.roi_layer.type") == "RoIPool":
        facts["pooling"] = "max"
    return facts


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    """The class ResNetV1d sets two options of ResNet itself, and refuses to be given them."""
    implied = {
        "model.backbone.type": "ResNet",
        "model.backbone.deep_stem": True,
        "model.backbone.avg_down": True,
    }
    if config.get("model.backbone.type") == "ResNetV1d" and implied.items() <= needed.items():
        return {key: value for key, value in needed.items() if key not in implied}
    return needed


def _obstacles(config: Config) -> Iterator[Obstacle]:
    dilations = config.get("model.backbone.dilations")
    if isinstance(dilations, list) and any(dilation != 1 for dilation in dilations):
        yield "model.backbone.dilations", "dilated stages", "dilation"
    for key, usual, reason in (
        ("model.backbone.conv_cfg.type", "Conv", "weight-standardised or other special convolutions"),
        ("model.rpn_head.bbox_coder.target_stds", [1, 1, 1, 1], "scaled RPN deltas"),
        ("model.roi_head.bbox_head.bbox_coder.target_means", [0, 0, 0, 0], "box deltas with a mean"),
    ):
        if config.get(key, usual) not in (usual, UNKNOWN):
            yield key, reason, "body" if "backbone" in key else "heads"


FRAMEWORK = Framework(
    "MMDetection",
    ".py",
    render,
    structure,
    recognises=lambda config: (
        config.has_section("model.", "train_dataloader.", "img_norm_cfg.")
        or bool(config.absent_bases and config.origin.endswith(".py"))
    ),
    checked=_CHECKED,
    poolers=_POOLERS,
    tidy=_tidy,
    facts=_facts,
    obstacles=_obstacles,
    restate=_restate,
    line=lambda key, value: f"{key} = {python_literal(value)}",
)
