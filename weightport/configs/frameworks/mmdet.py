"""MMDetection's Python configs: reading those of versions 2 and 3."""

from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import Framework
from weightport.configs.frameworks.limits import rcnn_of
from weightport.configs.frameworks.mmdet_anchors import anchor_conventions, anchor_storage
from weightport.configs.frameworks.mmdet_dense import DENSE
from weightport.configs.frameworks.mmdet_pipelines import INPUT
from weightport.configs.frameworks.mmdet_spelling import (
    BOX_HEAD,
    BOX_POOLER,
    MASK_HEAD,
    MASK_POOLER,
    respell,
    tidy,
)
from weightport.configs.frameworks.mmdet_writing import render, structure, under
from weightport.configs.frameworks.mmpretrain import backbone_facts
from weightport.configs.python_text import python_literal
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.cascade import Cascade

_TAIL = "model.roi_head.shared_head"
_COLOUR = "test_step.LoadImageFromFile.color_type"
_NORMED = {"fpn": "model.neck", "box": BOX_HEAD, "mask": MASK_HEAD}
# With the constructors' defaults; None where there is none.
_ALWAYS_CHECKED = {
    "model.neck.out_channels": None,
    **under(BOX_HEAD, num_classes=80, reg_class_agnostic=False),
    f"{BOX_POOLER}.roi_layer.output_size": None,
    f"{MASK_HEAD}.num_classes": None,
}
_CHECKED = {
    **_ALWAYS_CHECKED,
    **under("model.backbone", in_channels=3, base_channels=64, num_stages=4, out_indices=[0, 1, 2, 3]),
    **under("model.neck", type=None, in_channels=None),
    **under("model.rpn_head", in_channels=None, feat_channels=256, num_convs=1),
    **under(BOX_HEAD, type=None, with_avg_pool=False, in_channels=256, roi_feat_size=7),
    **under(BOX_HEAD, num_shared_convs=0, num_shared_fcs=0, conv_out_channels=256, fc_out_channels=1024),
    **under(MASK_HEAD, num_convs=4, in_channels=256, conv_out_channels=256, class_agnostic=False),
    **{f"{part}.out_channels": None for part in (BOX_POOLER, MASK_POOLER)},
    **{f"{part}.norm_cfg.type": None for part in _NORMED.values()},
    f"{_TAIL}.depth": None,
    "model.roi_head.num_stages": None,
}
_POOLERS = {
    head: under(f"{pooler}.roi_layer", type="RoIAlign", aligned=True, sampling_ratio=0)
    for head, pooler in (("box", BOX_POOLER), ("mask", MASK_POOLER))
}
# Classes that set options of their parent themselves, and refuse to be given them.
_IMPLIED = {
    "ResNetV1c": under("model.backbone", type="ResNet", deep_stem=True, avg_down=False),
    "ResNetV1d": under("model.backbone", type="ResNet", deep_stem=True, avg_down=True),
    **{
        name: under(BOX_HEAD, type="ConvFCBBoxHead", num_shared_convs=convs, num_shared_fcs=fcs)
        for name, convs, fcs in (("Shared2FCBBoxHead", 0, 2), ("Shared4Conv1FCBBoxHead", 4, 1))
    },
}
# The depths that have the same res5.
_SAME_TAIL = (50, 101, 152)


def _tidy(config: Config) -> Config:
    """A model for other bands has to load its images otherwise, and the result is what weightport reads."""
    config, bands = tidy(config), config.get("model.backbone.in_channels", 3)
    if bands == 3 or config.get(_COLOUR) not in ("grayscale", "unchanged"):
        return config
    return replace(config, lines={**config.lines, _COLOUR: replace(config.lines[_COLOUR], value="color")})


def _facts(config: Config) -> dict[str, Any]:
    norm = config.get("model.backbone.norm_cfg.type", "BN")
    facts: dict[str, Any] = {} if norm is UNKNOWN else {"norm": "group" if norm == "GN" else "batch"}
    if config.get(f"{BOX_POOLER}.roi_layer.type") == "RoIPool":
        facts["pooling"] = "max"
    return facts | (anchor_conventions(config) or {}) | backbone_facts(config)


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    stem = under("model.backbone", in_channels=checkpoint.conventions.bands, base_channels=64)
    needed = stem | _repeated(checkpoint, needed) | needed
    for part in ("model.backbone", BOX_HEAD):
        implied = _IMPLIED.get(str(config.get(f"{part}.type")), {})
        if all(needed.get(key) == value for key, value in implied.items()):
            needed = {key: value for key, value in needed.items() if key not in implied}
    depths = config.get(f"{_TAIL}.depth"), needed.get(f"{_TAIL}.depth")
    head = rcnn_of(checkpoint, Cascade)
    idle = {
        f"{_TAIL}.depth": all(depth in _SAME_TAIL for depth in depths),
        f"{BOX_HEAD}.conv_out_channels": not (head and head.box_convs),
        f"{BOX_HEAD}.fc_out_channels": not (head and head.box_fcs),
        f"{BOX_HEAD}.reg_class_agnostic": checkpoint.architecture.classes == 1,
        f"{MASK_HEAD}.num_classes": _mask_count_fits(config, needed),
        f"{MASK_POOLER}.out_channels": not config.has_section(f"{MASK_POOLER}.out_channels"),
    }
    return {key: value for key, value in needed.items() if not idle.get(key) and _is_settled(config, key)}


def _mask_count_fits(config: Config, needed: dict[str, Any]) -> bool:
    """Whether the config has a mask head whose class count, 80 unless given, is right or is never read."""
    count = config.get(f"{MASK_HEAD}.num_classes", 80)
    is_shared = needed.get(f"{MASK_HEAD}.class_agnostic")
    return config.has_section(f"{MASK_HEAD}.") and (
        is_shared or count == needed.get(f"{MASK_HEAD}.num_classes")
    )


def _is_settled(config: Config, key: str) -> bool:
    """A part's defaults are those of its class, so a config that names none has settled only what it sets."""
    part = key.removesuffix(".norm_cfg.type") if key.endswith(".norm_cfg.type") else key.rpartition(".")[0]
    is_basic = key in _ALWAYS_CHECKED or key not in _CHECKED
    return is_basic or key in config.lines or f"{part}.type" in config.lines


def _repeated(checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    """What one part of a detector must repeat from another."""
    if (head := rcnn_of(checkpoint, Cascade)) is None:
        return {}
    values: dict[str, Any] = {f"{part}.out_channels": head.neck.width for part in (BOX_POOLER, MASK_POOLER)}
    for component, part in _NORMED.items():
        if any(key.startswith(part) for key in needed):
            values[f"{part}.norm_cfg.type"] = {"batch": "BN", "group": "GN"}.get(
                checkpoint.norm_of(component) or ""
            )
    if head.neck.tail:
        depth = needed.get("model.backbone.depth")
        return values | under("model.backbone", num_stages=3, out_indices=[2]) | {f"{_TAIL}.depth": depth}
    values |= under(BOX_HEAD, type="ConvFCBBoxHead", with_avg_pool=False)
    if not checkpoint.architecture.has_pyramid:
        return values | under("model.backbone", num_stages=4, out_indices=[3])
    values["model.neck.in_channels"] = [one.width for one in checkpoint.architecture.body.features()]
    return values | under("model.backbone", num_stages=4, out_indices=[0, 1, 2, 3])


def _recognises(config: Config) -> bool:
    if any(key.endswith("._target_") for key in config.lines):  # Detectron2's lazy configs have a model too
        return False
    has_sections = config.has_section("model.", "train_dataloader.", "img_norm_cfg.")
    return has_sections or bool(config.absent_bases and config.origin.endswith(".py"))


FRAMEWORK = Framework(
    "MMDetection",
    ".py",
    render,
    structure,
    recognises=_recognises,
    checked=_CHECKED,
    poolers=_POOLERS,
    tidy=_tidy,
    facts=_facts,
    restate=_restate,
    respell=respell,
    other_bands=lambda bands: {"model.backbone.in_channels": bands, f"{INPUT}.bgr_to_rgb": False},
    storage=anchor_storage,
    line=lambda key, value: f"{key} = {python_literal(value)}",
).with_head(DENSE)
