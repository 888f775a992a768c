"""Rewrites the older and alternative keys of an MMDetection config as those that the table reads."""

import re
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config, Line
from weightport.configs.frameworks import mmdet_pipelines as data
from weightport.configs.frameworks.mmdet_anchors import (
    ANCHORS,
    RARE_OPTIONS,
    SIZE_OPTIONS,
    anchor_conventions,
    anchors_of,
)
from weightport.configs.frameworks.mmdet_cascade import for_each_stage, stage_lines
from weightport.configs.frameworks.mmdet_pipelines import INPUT, NORMALIZE
from weightport.configs.frameworks.mmpretrain import backbone_lines
from weightport.model.conventions import Conventions

BOX_HEAD, MASK_HEAD = "model.roi_head.bbox_head", "model.roi_head.mask_head"
BOX_POOLER, MASK_POOLER = "model.roi_head.bbox_roi_extractor", "model.roi_head.mask_roi_extractor"
# MMDetection keeps proposals that are larger than min_bbox_size, so its 0 is this proposal_min_size.
ABOVE_ZERO = Conventions.proposal_min_size
_RPN, _RCNN = "model.test_cfg.rpn", "model.test_cfg.rcnn"
_DEFORMED = "model.backbone.stage_with_dcn"
_ALL_CANDIDATES = 10**9
_CLASS_ALIASES = {"GroupNorm": "GN", "BN2d": "BN", "Conv2d": "Conv"}
# Earlier names. Where a config has the later name too, the earlier one is left to be reported.
_EARLIER = (
    (r"test_cfg\.(rpn|rcnn)\.(.+)", r"model.test_cfg.\1.\2"),
    (r"test_cfg\.(nms.+|min_bbox_size|score_thr|max_per_img)", r"model.test_cfg.\1"),
    (rf"{_RPN}\.nms_thr", f"{_RPN}.nms.iou_threshold"),
    (rf"{_RPN}\.(max_num|nms_post)", f"{_RPN}.max_per_img"),
    (r"(model\.test_cfg(?:\.\w+)?\.nms)\.iou_thr", r"\1.iou_threshold"),
    (r"(model\..+\.roi_layer)\.out_size", r"\1.output_size"),
    (r"(model\..+\.roi_layer)\.sample_num", r"\1.sampling_ratio"),
    (r"(model\.backbone\.dcn)\.deformable_groups", r"\1.deform_groups"),
    (rf"{INPUT}\.to_rgb", f"{INPUT}.bgr_to_rgb"),
)
_CLASS_LISTS = (
    *(rf"({split}_dataloader|data\.{split})\.(.+\.)?classes" for split in ("train", "test", "val")),
    r"(metainfo\.)?classes|class_names?",
)


class _Lines(dict[str, Line]):
    def move(self, old: str, new: str) -> None:
        """The config's own line stays, for its value is what a report shows."""
        line = self.pop(old) if self[old].spelling else self[old]
        self[new] = replace(line, spelling=line.spelling or old)

    def rename(self, pattern: str, template: str, *, overwrite: bool = False) -> None:
        for found in filter(None, map(re.compile(pattern).fullmatch, list(self))):
            if overwrite or found.expand(template) not in self:
                self.move(found[0], found.expand(template))


def tidy(config: Config) -> Config:
    lines = _Lines({key: replace(one, value=_plain(key, one.value)) for key, one in config.lines.items()})
    config = replace(config, lines=lines)  # each step sees what those before it did
    _unwrap(config, lines)
    lines |= backbone_lines(config)
    lines |= stage_lines(config)
    if not config.has_section(f"{INPUT}."):  # the runner hands it to a model that has none
        lines.rename(r"data_preprocessor\.(.+)", rf"{INPUT}.\1")
    if f"{_RPN}.max_per_img" in lines:  # releases that read max_per_img never read nms_post
        lines.pop(f"{_RPN}.nms_post", None)
    for pattern, template in _EARLIER:
        lines.rename(pattern, template)
    if config.get(f"{INPUT}.rgb_to_bgr") is True:  # the same swap of a BGR image
        lines.move(f"{INPUT}.rgb_to_bgr", f"{INPUT}.bgr_to_rgb")
    lines |= data.pipeline_lines(config)
    _add_defaults(config, lines)
    _add_least_proposal(config, lines)
    _add_class_names(config, lines)
    rare = [key for name in RARE_OPTIONS if (key := f"{anchors_of(config)}.{name}") in lines]
    for key in (key for key in rare if lines[key].value is not None):
        if config.get(key) is UNKNOWN or anchor_conventions(config) is None:
            lines[f"uneven_anchors.{key}"] = replace(lines[key], spelling=lines[key].spelling or key)
    return replace(config, lines=dict(lines))


def _unwrap(config: Config, lines: _Lines) -> None:
    """A detector inside another model. A tracker keeps its own type, for it computes more."""
    if config.get("model.type") == "DetTTAModel":
        lines.rename(r"model\.module\.(.+)", r"model.\1", overwrite=True)
    if config.get("model.type") == "SoftTeacher":
        lines.rename(r"model\.detector\.type", "model.type", overwrite=True)
        lines.rename(rf"{INPUT}\.data_preprocessor\.(.+)", rf"{INPUT}.\1", overwrite=True)
    lines.rename(r"model\.detector\.(?!data_preprocessor)(.+)", r"model.\1")


def _plain(key: str, value: Any) -> Any:
    """The usual form of a value that MMDetection takes in several."""
    match key.rpartition(".")[2], value:
        case "type", str():
            name = value.removeprefix("mmdet.").removeprefix("mmcv.")
            return _CLASS_ALIASES.get(name, name)
        case "output_size" | "out_size", [height, width] if height == width:
            return height
        case "strides", [[_, _], *_] if all(isinstance(p, list) and p[1:] == p[:1] != [] for p in value):
            return [pair[0] for pair in value]
        case "sampling_ratio" | "sample_num", int():
            return max(value, 0)
        case "nms_pre", int() if value < 0 and key.endswith("test_cfg.nms_pre"):
            return _ALL_CANDIDATES
        case "max_per_img", int() if ".rcnn." in key:
            return max(value, 0)
    return value


def _add_defaults(config: Config, lines: _Lines) -> None:
    """Those that hold only once another option is given, or left out."""
    if config.get(f"{BOX_HEAD}.bbox_coder.target_stds") is None and f"{BOX_HEAD}.bbox_coder.type" in lines:
        lines[f"{BOX_HEAD}.bbox_coder.target_stds"] = Line(
            [1] * 4, config.where(f"{BOX_HEAD}.bbox_coder.type")
        )
    if config.get(f"{ANCHORS}.type") is None and "model.rpn_head.type" in lines:
        lines.setdefault(f"{ANCHORS}.scales", Line([8, 16, 32], config.where("model.rpn_head.type")))
    if config.get(top := "model.neck.add_extra_convs") is True:  # version 2 then has a second switch
        is_on_output = config.get("model.neck.extra_convs_on_inputs") is False
        lines[top] = replace(lines[top], value="on_output" if is_on_output else "on_input")
    if config.get("model.backbone.stem_channels") is None:
        lines.pop("model.backbone.stem_channels", None)
    if line := lines.get(_DEFORMED):  # read only together with dcn, and shorter where res5 is the box head
        stages = line.value if config.get("model.backbone.dcn.type") else []
        if isinstance(stages, list):
            lines[_DEFORMED] = replace(
                line, value=[bool(one) for one in stages] + [False] * (4 - len(stages))
            )
    groups = [key for key in lines if re.fullmatch(r"model\..+\.norm_cfg\.num_groups", key)]
    if groups and config.get("model.backbone.norm_cfg.num_groups") is None:
        lines.move(groups[0], "model.backbone.norm_cfg.num_groups")
    shares = not config.has_section(f"{MASK_POOLER}.") and config.get(MASK_POOLER) is None
    if shares and config.has_section(f"{MASK_HEAD}."):
        lines.setdefault(MASK_POOLER, Line(None, config.origin))
        for name in ("type", "output_size", "sampling_ratio", "aligned"):
            if line := lines.get(f"{BOX_POOLER}.roi_layer.{name}"):
                lines[f"{MASK_POOLER}.roi_layer.{name}"] = replace(line, spelling=MASK_POOLER)


def _add_least_proposal(config: Config, lines: _Lines) -> None:
    key = f"{_RPN}.min_bbox_size"
    if config.has_section(f"{_RPN}."):
        least = config.get(key, -1)
        lines.setdefault(key, Line(least, config.origin))
        least = max(least or ABOVE_ZERO, 0) if isinstance(least, int | float) else least
        lines["test_proposals.min_size"] = Line(least, config.where(key), key)


def _add_class_names(config: Config, lines: _Lines) -> None:
    """A dataset's own list comes before a variable, and one of the head's length before any other."""
    found = [
        line
        for pattern in map(re.compile, _CLASS_LISTS)
        for key, line in lines.items()
        if isinstance(line.value, list) and pattern.fullmatch(key.lower())
        if all(isinstance(name, str) for name in line.value)
    ]
    if found:
        count = config.get(f"{BOX_HEAD}.num_classes") or config.get("model.bbox_head.num_classes")
        lines["metainfo.classes"] = min(found, key=lambda line: len(line.value) != count)


def respell(config: Config, key: str, value: Any) -> dict[str, Any]:
    """Version 2 normalises in each pipeline, and all of them must change together."""
    if option := next((name for name, later in NORMALIZE.items() if later == key), None):
        found = [steps for split in ("train", "val") for steps in data.pipelines(config, split)]
        tested = data.normalisers(data.tested_pipelines(config))
        if tested and config.lines.get(key, Line(None, "")).spelling.startswith(tested[0].key):
            return {f"{step.key}.{option}": value for step in (*data.normalisers(found), *tested)}
        if key not in config.lines and data.is_version_2(config):
            return {f"Normalize.{option}": value}
    if staged := for_each_stage(config, key, value):
        return staged
    anchors = anchors_of(config)
    overruling = {f"{anchors}.scales": SIZE_OPTIONS, f"{anchors}.center_offset": ("centers",)}.get(key, ())
    cleared = {own: None for name in overruling if config.lines.get(own := f"{anchors}.{name}")}
    spelling = config.lines[key].spelling if key in config.lines else ""
    is_renamed = spelling and spelling != MASK_POOLER and key.startswith("model.")
    return {spelling if is_renamed else key: value} | cleared
