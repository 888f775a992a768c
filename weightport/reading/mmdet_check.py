"""Faults that only an MMDetection config can have."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weightport.configs.config import Config, is_known
from weightport.configs.frameworks.mmdet_anchors import anchor_storage, anchors_of
from weightport.configs.frameworks.mmdet_pipelines import Step, normalisers, pipelines, tested_pipelines
from weightport.configs.frameworks.mmpretrain import is_mmdetections_swin
from weightport.model.convention_values import same_value
from weightport.model.findings import Finding, rule
from weightport.reading.advice import config_line
from weightport.reading.opening import Opened
from weightport.tables.loading import builtin_table
from weightport.tables.spelling import Speller

# For each part that can be initialised from a file, a key that it has under its own name.
_OWN_KEYS = {
    "model.neck": "lateral_convs.0.conv.weight",
    "model.rpn_head": "rpn_cls.weight",
    "model.roi_head": "bbox_head.fc_cls.weight",
    "model.roi_head.shared_head": "layer4.0.conv1.weight",
    "model.roi_head.bbox_head": "fc_cls.weight",
    "model.roi_head.mask_head": "conv_logits.weight",
}
_TORCH_CONTAINERS = ("torch", "torch-legacy")  # all that MMDetection reads
_NAMES_WEIGHTS = re.compile(r"(model[\w.]*?)\.(?:(init_cfg(?:\.\d+)?)\.checkpoint|pretrained)|load_from")


def check_mmdet(opened: Opened, config: Config) -> Iterator[Finding]:
    yield from _pipeline_mismatch(config)
    yield from _optional_augmentation(opened, config)
    if config is not opened.evidence.inside:  # which names the weights that these were trained from
        yield from _loads_nothing(opened, config)
        yield from _anchor_order(opened, config)


@rule("pipeline-mismatch")
def _pipeline_mismatch(config: Config) -> Iterator[Finding]:
    """An MMDetection config normalises images differently for training and for testing.

    Version 2 has a Normalize step in each pipeline, and a config that changes one often misses the other.
    The model then scores badly without any error. weightport follows the test pipeline, as MMDetection does.
    """
    trained, tested = pipelines(config, "train"), tested_pipelines(config)
    if not trained or not tested or not all(step.kind for steps in (*trained, *tested) for step in steps):
        return
    test = next(iter(normalisers(tested)), None)
    steps: list[Step | None] = [*normalisers(trained)]
    for train in steps or [None]:
        both = _normalising(train), _normalising(test)
        if is_known(both) and not same_value(*both) and (step := train or test):
            yield Finding.error(
                "pipeline-mismatch",
                where=config.where(f"{step.key}.mean"),
                message=f"The training and test pipelines of {config.origin} normalise images differently.",
                evidence=(_described(config, train, "training"), _described(config, test, "test")),
                remedy="Give every pipeline the Normalize step that the weights were trained with.",
            )
            return


def _normalising(step: Step | None) -> list[Any]:
    return (
        [step.get("mean"), step.get("std"), step.get("to_rgb", True)] if step else [[0] * 3, [1] * 3, False]
    )


def _described(config: Config, step: Step | None, use: str) -> str:
    if step is None:
        return f"{use}: no Normalize step"
    mean, std, to_rgb = _normalising(step)
    return (
        f"{use}: {step.key} has mean {mean}, std {std}, to_rgb {to_rgb} ({config.where(f'{step.key}.mean')})"
    )


def _optional_augmentation(opened: Opened, config: Config) -> Iterator[Finding]:
    keys = [key for key in config.lines if key.startswith(("tta_model.", "tta_pipeline"))]
    if keys and opened.checkpoint.architecture.neck and not config.has_section("model.tta_cfg."):
        yield Finding(
            "unread-options",
            "note",
            where=config.where(keys[0]),
            message=f"{config.origin} describes test-time augmentation in {keys[0].partition('.')[0]}. "
            "MMDetection uses it only with --tta, and weightport never does.",
        )


@rule("loads-nothing")
def _loads_nothing(opened: Opened, config: Config) -> Iterator[Finding]:
    """An MMDetection config names this file in `init_cfg`, `pretrained` or `load_from`, and no key would fit.

    MMDetection logs the keys that it missed and trains on from random weights. Most often the file's keys
    start with `backbone.`, and the backbone's `init_cfg` lacks `prefix='backbone.'`.
    """
    paths = opened.file.tensors
    root = "state_dict." if any(path.startswith("state_dict.") for path in paths) else ""
    # MMDetection looks into no other dictionary than state_dict.
    keys = [t.key for path, t in paths.items() if path == root + t.key]
    keys = keys if opened.file.container in _TORCH_CONTAINERS else []
    body = _first_block_key(opened, "mmdet")
    own_keys = _OWN_KEYS | ({"model": body, "model.backbone": body.removeprefix("backbone.")} if body else {})
    for found in filter(None, map(_NAMES_WEIGHTS.fullmatch, config.lines)):
        key, part = found[0], found[1] or "model"
        part = "model.backbone" if key == "model.pretrained" else part
        is_staged = part.startswith("model.roi_head") and "cascade" in opened.checkpoint.architecture.traits
        if part not in own_keys or is_staged or not _is_this_file(opened, config, config.get(key)):
            continue
        if part == "model.backbone" and is_mmdetections_swin(config):
            yield from _swin_loads_nothing(opened, config, key)
            continue
        prefix_key = f"{part}.{found[2]}.prefix"
        prefix, own = config.get(prefix_key) if found[2] else None, own_keys[part]
        loaded = {f"{str(prefix).removesuffix('.')}.{own}"} if prefix else {own, f"module.{own}"}
        if not is_known(prefix) or loaded & set(keys):
            continue
        fitting = next((one.removesuffix(own) for one in keys if f".{one}".endswith(f".{own}")), None)
        if fitting is None:
            remedy = f"Convert it first: weightport convert {opened.checkpoint.arguments} --to mmdet-pth"
        elif found[2]:
            line = config_line(config, "mmdet", prefix_key, fitting or None)
            remedy = f"In {config.origin}, set:\n  {line}"
        else:
            init = {"type": "Pretrained", "checkpoint": config.get(key), "prefix": fitting}
            line = config_line(None, "mmdet", f"{part}.init_cfg", init)
            remedy = f"In {config.origin}, remove {key} and set:\n  {line}"
        example = next(iter(paths)).removeprefix(root) if fitting is None else fitting + own
        yield Finding.error(
            "loads-nothing",
            where=config.where(key),
            message=f"{key} names {opened.file.source}, but MMDetection would load none of its tensors "
            f"into {part}.",
            evidence=(f"It looks for keys such as {min(loaded, key=len)}; the file has {example}.",),
            remedy=remedy,
        )


def _first_block_key(opened: Opened, layout: str) -> str:
    """The body's first key inside a block, as that layout spells it; empty if it has no such body."""
    architecture = opened.checkpoint.architecture
    speller = Speller(
        builtin_table(layout).for_traits(architecture.traits), architecture.traits, architecture.body
    )
    first = next((slot for slot in architecture.slots.values() if slot.block), None)
    return next(iter(speller.keys(first.name, first.kind, "weight")[0]), "") if first else ""


def _swin_loads_nothing(opened: Opened, config: Config, key: str) -> Iterator[Finding]:
    """MMDetection's Swin has a loader of its own, which ignores `prefix` and can rename its authors' keys."""
    converts, flag = config.get(flag_key := "model.backbone.convert_weights", False), None
    wanted = {True: _first_block_key(opened, "swin"), False: _first_block_key(opened, "mmdet")}
    paths = opened.file.tensors if opened.file.container in _TORCH_CONTAINERS else {}
    held = {path.removeprefix("state_dict.").removeprefix("model.") for path in paths}
    if not is_known(converts) or wanted[bool(converts)] in held:
        return
    if wanted[not converts] in held and opened.evidence.match.table.name in ("swin", "mmdet"):
        flag = f"In {config.origin}, set:\n  {config_line(config, 'mmdet', flag_key, not converts)}"
    yield Finding.error(
        "loads-nothing",
        where=config.where(key),
        message=f"{key} names {opened.file.source}, but MMDetection would load none of its tensors "
        "into model.backbone.",
        evidence=(
            f"With convert_weights={bool(converts)} it looks for keys such as {wanted[bool(converts)]}.",
        ),
        remedy=flag or f"Convert it first: weightport convert {opened.checkpoint.arguments} --to mmdet-pth",
    )


def _is_this_file(opened: Opened, config: Config, name: Any) -> bool:
    """Where the path leads nowhere, a bare backbone goes by its name; detectors' names are too alike."""
    own = opened.file.path
    if not isinstance(name, str) or own is None:
        return False
    if found := [path for path in (name, Path(config.origin).parent / name) if os.path.isfile(path)]:
        return os.path.isfile(own) and os.path.samefile(found[0], own)
    is_tail = own.absolute().as_posix().endswith("/" + name.removeprefix("./"))
    return is_tail or (Path(name).name == own.name and not opened.checkpoint.architecture.neck)


def _anchor_order(opened: Opened, config: Config) -> Iterator[Finding]:
    evidence, architecture = opened.evidence, opened.checkpoint.architecture
    conventions, key = opened.checkpoint.conventions, f"{anchors_of(config)}.scale_major"
    if not architecture.neck or evidence.match.table.config != "mmdet":
        return
    has_grid = (
        len(conventions.anchor_sizes) > len(architecture.neck.levels()) and conventions.anchor_ratios[1:]
    )
    needed = evidence.storage().get("anchors") == "ratio-major"
    if has_grid and needed == bool(anchor_storage(config)):
        yield Finding.error(
            "config-mismatch",
            where=config.where(key),
            message=f"{config.origin} expects the anchors in another order than {opened.file.source} has.",
            remedy=f"In {config.origin}, set:\n  {config_line(config, 'mmdet', key, needed)}",
        )
