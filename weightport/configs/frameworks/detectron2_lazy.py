"""The YAML that a Detectron2 LazyConfig run saves: its R-CNN's arguments, copied to the usual keys."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config, Line
from weightport.configs.frameworks.detectron2_dense import LAZY_ARGUMENTS
from weightport.configs.stages import as_one_head
from weightport.model.convention_values import same_value

_RPN, _HEADS = "model.proposal_generator", "model.roi_heads"
_PREDICTOR, _RESIZE = f"{_HEADS}.box_predictor", "dataloader.test.mapper.augmentations"
_BACKBONES = {
    **dict.fromkeys(("FPN", "SimpleFeaturePyramid"), "build_resnet_fpn_backbone"),
    "ResNet": "build_resnet_backbone",
}
_NO_LIMIT = 100_000  # pixels; stands for the default max_size, which is sys.maxsize
_MOST_REFERENCES = 20  # in one chain, so that a circle ends


def is_lazy(config: Config) -> bool:
    targets = (line.value for key, line in config.lines.items() if key.endswith("._target_"))
    return "model._target_" in config.lines and any(str(t).startswith("detectron2.") for t in targets)


def translated(config: Config) -> Config:
    lines = {key: replace(line, value=_resolved(config.lines, key)) for key, line in config.lines.items()}
    _join_stages(lines, config)
    copies = _Copies(lines, config)
    _body(copies)
    _resizing(copies)
    if copies.has("model.head"):
        _dense(copies)
    else:
        _rpn(copies)
        _heads(copies)
    return replace(config, lines=lines)


def _join_stages(lines: dict[str, Line], config: Config) -> None:
    resolved = replace(config, lines=dict(lines))
    lines |= as_one_head(resolved, f"{_HEADS}.box_heads", f"{_HEADS}.box_head", {})
    lines |= as_one_head(resolved, f"{_PREDICTOR}s", _PREDICTOR, {"box2box_transform.weights": UNKNOWN})


def _resolved(lines: Mapping[str, Line], key: str) -> Any:
    """Follows references such as ${..num_classes}, and names Detectron2's classes without their modules."""
    for _ in range(_MOST_REFERENCES):
        value = lines[key].value if key in lines else UNKNOWN
        if not isinstance(value, str):
            return value
        if "${" not in value:
            return re.sub(r"^detectron2\.([a-z_0-9]+\.)*", "", value)
        if not (reference := re.fullmatch(r"\$\{(\.*)([\w.]+)\}", value)):
            break
        key = ".".join([*key.split(".")[: -len(reference[1])], reference[2]])
    return UNKNOWN


class _Copies:
    def __init__(self, lines: dict[str, Line], written: Config) -> None:
        self.lines, self._written = lines, written

    def has(self, key: str) -> bool:
        return f"{key}._target_" in self.lines

    def copy(self, usual: str, *own: str, default: Any = UNKNOWN) -> Any:
        """From the first of `own` that is set. The rest go where they agree, and else stay to be reported.

        `default` is that of the class's argument. With None, an argument that is absent is not copied.
        """
        present = [key for key in own if key in self.lines]
        if not present:
            if default is not None:
                self.lines[usual] = Line(default, self._written.origin, own[0])
            return default
        value = self.lines[present[0]].value
        alike = [key for key in present if same_value(self.lines[key].value, value)] or present[:1]
        # The line to name is the one that holds the value, and not one that refers to it.
        first, *rest = sorted(alike, key=lambda key: "${" in str(self._written.get(key)))
        staged = self.lines[first].spelling  # where it stands in a cascade's list
        self.lines[usual] = replace(self.lines[first], spelling=staged or first)
        for key in (first, *rest) if staged else rest:
            del self.lines[key]
        return value

    def derive(self, usual: str, source: str, value: Any) -> None:
        """A value that follows from one that has been copied to `source`."""
        self.lines[usual] = replace(self.lines[source], value=value)

    def layers(self, count: str, width: str, own: str, *, further: int = 0) -> None:
        """A list of widths as their number, less `further`, and their one width."""
        widths = self.copy(count, own)
        is_list = isinstance(widths, list)
        if is_list and widths:
            self.derive(width, count, widths[0] if widths == widths[:1] * len(widths) else widths)
        self.derive(count, count, len(widths) - further if is_list else widths)


def _body(copies: _Copies) -> None:
    copy = copies.copy
    copy("MODEL.META_ARCHITECTURE", "model._target_")
    copy("MODEL.PIXEL_MEAN", "model.pixel_mean")
    copy("MODEL.PIXEL_STD", "model.pixel_std")
    # The loader orders the channels. The model's own input_format is for drawing.
    formats = (f"dataloader.{split}.mapper.image_format" for split in ("test", "train"))
    copy("INPUT.FORMAT", *formats, "model.input_format")
    kind = copy("MODEL.BACKBONE.NAME", "model.backbone._target_")
    copies.derive("MODEL.BACKBONE.NAME", "MODEL.BACKBONE.NAME", _BACKBONES.get(str(kind), kind))
    body = "model.backbone"
    if kind == "FPN" or copies.has(f"{body}.bottom_up"):
        copy("MODEL.FPN.IN_FEATURES", f"{body}.in_features", default=None)
        copy("MODEL.FPN.OUT_CHANNELS", f"{body}.out_channels")
        copy("MODEL.FPN.NORM", f"{body}.norm", default="")
        copy("MODEL.FPN.FUSE_TYPE", f"{body}.fuse_type", default=None)
        body += ".bottom_up"
    elif kind == "SimpleFeaturePyramid":
        copy("MODEL.FPN.OUT_CHANNELS", f"{body}.out_channels")
        copy("MODEL.FPN.NORM", f"{body}.norm", default="LN")
        return
    if (own := copies.lines.get(f"{body}._target_")) and own.value == "SwinTransformer":
        return
    stages, res5, resnets = f"{body}.stages", f"{_HEADS}.res5", "MODEL.RESNETS"
    copy(f"{resnets}.OUT_FEATURES", f"{body}.out_features", default=None)
    copy(f"{resnets}.STEM_OUT_CHANNELS", f"{body}.stem.out_channels", default=64)
    copy(f"{resnets}.NORM", f"{stages}.norm", f"{body}.stem.norm", f"{res5}.norm", default="BN")
    if copies.has(res5):  # each part has its own default, so one that is absent must be compared too
        for part in (stages, res5):
            copies.lines.setdefault(
                f"{part}.stride_in_1x1", Line(False, copies.lines[f"{res5}._target_"].where)
            )
    copy(f"{resnets}.STRIDE_IN_1X1", f"{stages}.stride_in_1x1", f"{res5}.stride_in_1x1", default=False)
    # make_default_stages fixes the widths.
    depth = copy(f"{resnets}.DEPTH", f"{stages}.depth")
    res2 = UNKNOWN if depth is UNKNOWN else 64 if depth in (18, 34) else 256
    copies.derive(f"{resnets}.RES2_OUT_CHANNELS", f"{resnets}.DEPTH", res2)
    groups = copy(f"{resnets}.NUM_GROUPS", f"{stages}.num_groups", f"{res5}.num_groups", default=1)
    width = 64 // groups if isinstance(groups, int) and groups else UNKNOWN
    copies.derive(f"{resnets}.WIDTH_PER_GROUP", f"{resnets}.NUM_GROUPS", width)


def _resizing(copies: _Copies) -> None:
    short = "INPUT.MIN_SIZE_TEST"
    if _RESIZE in copies.lines and copies.lines[_RESIZE].value == []:
        copies.lines[short] = Line(0, copies.lines[_RESIZE].where, _RESIZE)
        return
    side = copies.copy(short, f"{_RESIZE}.0.short_edge_length")
    if isinstance(side, list) and side and side == side[:1] * len(side):
        copies.derive(short, short, side[0])
    copies.copy(
        "INPUT.MAX_SIZE_TEST", f"{_RESIZE}.0.max_size", default=side if side is UNKNOWN else _NO_LIMIT
    )


def _dense(copies: _Copies) -> None:
    copy, head = copies.copy, "MODEL.RETINANET"
    copy(f"{head}.IN_FEATURES", "model.head_in_features", default=None)
    copy("MODEL.ANCHOR_GENERATOR.NAME", "model.anchor_generator._target_", default=None)
    copy("MODEL.FPN.P6_READS", "model.backbone.top_block.in_feature", default="res5")
    for own, usual in LAZY_ARGUMENTS.items():
        copy(
            usual,
            own,
            default=0.5 if own.endswith("offset") and copies.has("model.anchor_generator") else None,
        )
    copy(f"{head}.NUM_CLASSES", "model.num_classes", "model.head.num_classes")
    copies.layers(f"{head}.NUM_CONVS", f"{head}.CONV_DIM", "model.head.conv_dims")


def _rpn(copies: _Copies) -> None:
    for usual, own, default in (
        ("PROPOSAL_GENERATOR.NAME", "_target_", None),
        ("PROPOSAL_GENERATOR.MIN_SIZE", "min_box_size", None),
        ("ANCHOR_GENERATOR.NAME", "anchor_generator._target_", None),
        ("ANCHOR_GENERATOR.SIZES", "anchor_generator.sizes", UNKNOWN),
        ("ANCHOR_GENERATOR.ASPECT_RATIOS", "anchor_generator.aspect_ratios", UNKNOWN),
        ("ANCHOR_GENERATOR.OFFSET", "anchor_generator.offset", 0.5 if copies.has(_RPN) else UNKNOWN),
        ("RPN.IN_FEATURES", "in_features", None),
        ("RPN.HEAD_NAME", "head._target_", None),
        ("RPN.CONV_DIMS", "head.conv_dims", [-1]),
        ("RPN.BBOX_REG_WEIGHTS", "box2box_transform.weights", None),
        ("RPN.NMS_THRESH", "nms_thresh", 0.7),
    ):
        copies.copy(f"MODEL.{usual}", f"{_RPN}.{own}", default=default)
    for when in ("pre", "post"):
        usual = f"MODEL.RPN.{when.upper()}_NMS_TOPK_TEST"
        pair = copies.copy(usual, f"{_RPN}.{when}_nms_topk")  # in training, and at test time
        if isinstance(pair, list) and len(pair) == 2:
            copies.derive(usual, usual, pair[1])


def _heads(copies: _Copies) -> None:
    copy, box = copies.copy, "MODEL.ROI_BOX_HEAD"
    is_c4 = copies.has(f"{_HEADS}.res5")
    copy("MODEL.ROI_HEADS.NAME", f"{_HEADS}._target_")
    copy("MODEL.ROI_HEADS.IN_FEATURES", f"{_HEADS}.box_in_features", f"{_HEADS}.in_features", default=None)
    least = 0.0 if copies.has(_PREDICTOR) else UNKNOWN
    copy("MODEL.ROI_HEADS.SCORE_THRESH_TEST", f"{_PREDICTOR}.test_score_thresh", default=least)
    copy("MODEL.ROI_HEADS.NMS_THRESH_TEST", f"{_PREDICTOR}.test_nms_thresh", default=0.5)
    copy("TEST.DETECTIONS_PER_IMAGE", f"{_PREDICTOR}.test_topk_per_image", default=100)
    if copies.has(f"{_PREDICTOR}s.0"):
        usual = "MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS"
        if (weights := copy(usual, f"{_PREDICTOR}.box2box_transform.weights")) is not UNKNOWN:
            copies.derive(usual, usual, [weights[start : start + 4] for start in range(0, len(weights), 4)])
    else:
        copy(f"{box}.BBOX_REG_WEIGHTS", f"{_PREDICTOR}.box2box_transform.weights")
    copy(f"{box}.CLS_AGNOSTIC_BBOX_REG", f"{_PREDICTOR}.cls_agnostic_bbox_reg", default=False)
    copy(f"{box}.USE_SIGMOID_CE", f"{_PREDICTOR}.use_sigmoid_ce", default=None)
    classes = copy("MODEL.ROI_HEADS.NUM_CLASSES", f"{_PREDICTOR}.num_classes", f"{_HEADS}.num_classes")
    for head, usual, own in _present_heads(copies):
        pooler = f"{_HEADS}.pooler" if is_c4 else f"{_HEADS}.{head}_pooler"
        if head == "box" or not is_c4:
            copy(f"{usual}.POOLER_RESOLUTION", f"{pooler}.output_size")
            copy(f"{usual}.POOLER_SAMPLING_RATIO", f"{pooler}.sampling_ratio")
            copy(f"{usual}.POOLER_TYPE", f"{pooler}.pooler_type")
        if head == "box" and is_c4:
            continue
        copy(f"{usual}.NAME", f"{own}._target_", default="FastRCNNConvFCHead" if head == "box" else None)
        if head == "keypoint":
            copy(f"{usual}.CONV_DIMS", f"{own}.conv_dims")
            copy(f"{usual}.NUM_KEYPOINTS", f"{own}.num_keypoints")
            continue
        copy(f"{usual}.NORM", f"{own}.conv_norm", default="")
        # The mask head's last width is that of its transposed convolution.
        copies.layers(f"{usual}.NUM_CONV", f"{usual}.CONV_DIM", f"{own}.conv_dims", further=head == "mask")
        if head == "box":
            copies.layers(f"{usual}.NUM_FC", f"{usual}.FC_DIM", f"{own}.fc_dims")
        elif (masks := copies.lines.get(f"{own}.num_classes")) and masks.value in (1, classes):
            is_shared = masks.value == 1 and classes != 1
            copies.lines[f"{usual}.CLS_AGNOSTIC_MASK"] = Line(is_shared, masks.where, f"{own}.num_classes")


def _present_heads(copies: _Copies) -> Iterator[tuple[str, str, str]]:
    """Each head's name, usual section and own section. Sets MASK_ON and KEYPOINT_ON on the way."""
    for head in ("box", "mask", "keypoint"):
        own = f"{_HEADS}.{head}_head"
        if head != "box":
            where = copies.lines.get(f"{own}._target_", copies.lines["model._target_"]).where
            copies.lines[f"MODEL.{head.upper()}_ON"] = Line(copies.has(own), where, own)
        if head == "box" or copies.has(own):
            yield head, f"MODEL.ROI_{head.upper()}_HEAD", own
