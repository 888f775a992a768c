"""The attributes of a torchvision or timm model that was pickled whole, read as a torchvision config."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from weightport.configs.config import Config, Line
from weightport.model import names
from weightport.model.architecture import Architecture, from_names
from weightport.model.families.timm_body import TimmBody
from weightport.model.tensors import TensorFile
from weightport.named_tensors.wrappers import unwrapped
from weightport.reading.matching import Match
from weightport.reading.twin_bodies import twin_by_shapes
from weightport.tables.twins import Twin

_LAYOUTS = ("torchvision", "timm", "sequential")  # whose classes are known
# The constant of torchvision's config that each attribute of a detector sets.
_CONSTANTS = {
    "transform.image_mean": "MEAN",
    "transform.image_std": "STD",
    "transform.max_size": "MAX_SIZE",
    "rpn.anchor_generator.sizes": "ANCHOR_SIZES",
    "rpn._pre_nms_top_n.testing": "PROPOSALS_BEFORE_NMS",
    "rpn._post_nms_top_n.testing": "PROPOSALS_AFTER_NMS",
    "rpn.score_thresh": "PROPOSAL_MIN_SCORE",
    "rpn.nms_thresh": "PROPOSAL_NMS",
    "roi_heads.box_coder.weights": "BOX_WEIGHTS",
    "roi_heads.box_roi_pool.sampling_ratio": "POOLING_SAMPLES",
    "roi_heads.score_thresh": "MIN_SCORE",
    "roi_heads.nms_thresh": "DETECTION_NMS",
    "roi_heads.detections_per_img": "MAX_DETECTIONS",
    "anchor_generator.sizes": "ANCHOR_SIZES",
    "box_coder.weights": "BOX_WEIGHTS",
    "topk_candidates": "PROPOSALS_BEFORE_NMS",
    "score_thresh": "MIN_SCORE",
    "nms_thresh": "DETECTION_NMS",
    "detections_per_img": "MAX_DETECTIONS",
}
# Lists whose items must be equal, and are then one constant.
_REPEATED = {
    "anchor_generator.aspect_ratios": "ANCHOR_RATIOS",
    "rpn.anchor_generator.aspect_ratios": "ANCHOR_RATIOS",
    "roi_heads.box_roi_pool.output_size": "BOX_POOL",
    "roi_heads.mask_roi_pool.output_size": "MASK_POOL",
    "roi_heads.keypoint_roi_pool.output_size": "KEYPOINT_POOL",
}
# Those that torchvision's and timm's ViT, Swin and ConvNeXt have, besides the ones of a ResNet.
_MODERN_CLASSES = (
    *(
        "GELU",
        "LayerNorm",
        "LayerNorm2d",
        "MLP",
        "Mlp",
        "Permute",
        "Softmax",
        "StochasticDepth",
        "PatchEmbed",
    ),
    *("VisionTransformer", "Encoder", "EncoderBlock", "MLPBlock", "Block", "Attention", "LayerScale"),
    *("MultiheadAttention", "NonDynamicallyQuantizableLinear", "ClassifierHead", "FastAdaptiveAvgPool"),
    *("SwinTransformer", "SwinTransformerStage", "SwinTransformerBlock", "PatchMerging"),
    *("WindowAttention", "ShiftedWindowAttention", "ConvNeXt", "ConvNeXtStage", "ConvNeXtBlock", "CNBlock"),
    *("GlobalResponseNorm", "GlobalResponseNormMlp", "NormMlpClassifierHead"),
)
_Attributes = Mapping[str, Any]


def config_of_module(file: TensorFile, match: Match) -> Config | None:
    """Each attribute that matters stands under a key that `torchvision.options.yaml` knows."""
    paths = ((unwrapped(path), value) for path, value in file.module_attributes.items())
    own = {path[len(match.prefix) :]: value for path, value in paths if path.startswith(match.prefix)}
    is_timms = match.table.timm_keys is not None and TimmBody.NAME in match.traits  # it builds its own models
    if not own or match.table.name not in _LAYOUTS or is_timms:
        return None
    origin = f"{file.source}[module]"
    twin = twin_by_shapes(file) if match.table.twins and TimmBody.NAME in match.traits else None
    expected = twin.classes if twin else _MODERN_CLASSES * _has_layer_norms(match)
    lines = {k: Line(v, origin) for k, v in own.items() if not (k.endswith("__class__") and v in expected)}
    for key, value, spelling in (*_detector(own), *_layers(own, match, twin), *_pools(own)):
        lines[key] = Line(value, origin, spelling)
    return Config(origin, lines, "torchvision")


def _has_layer_norms(match: Match) -> bool:
    return any(names.kind_of(name) == "layernorm" for name in match.modules())


def _cuts_patches(own: _Attributes, module: str) -> bool:
    size = own.get(f"{module}.kernel_size")
    return size != [1, 1] and (own.get(f"{module}.stride"), own.get(f"{module}.padding")) == (size, [0, 0])


def _detector(own: _Attributes) -> Iterator[tuple[str, Any, str]]:
    for key, value in own.items():
        is_list = isinstance(value, list) and bool(value)
        if key.endswith("_roi_pool.sampling_ratio") and isinstance(value, int):
            value = max(value, 0)  # any value up to 0 means as many as the bin is wide
            if key not in _CONSTANTS and value != max(own.get("roi_heads.box_roi_pool.sampling_ratio", 0), 0):
                yield f"unlike-others.{key}", value, key
        if key in _CONSTANTS:
            yield _CONSTANTS[key], value, key
        elif key in _REPEATED and is_list:
            is_one = all(item == value[0] for item in value)
            yield (_REPEATED[key], value[0], key) if is_one else (f"uneven.{key}", value, key)
        elif key == "transform.min_size":  # the others are for training
            yield "MIN_SIZE", value[-1] if is_list else value, key


def _layers(own: _Attributes, match: Match, twin: Twin | None) -> Iterator[tuple[str, Any, str]]:
    """A convolution's keys start with the stride and the padding that its slot has."""
    weights = ((path, place) for path, place in match.placed() if place.field == "weight")
    theirs = {place.module: match.relative[path].rpartition(".")[0] for path, place in weights}
    architecture = Architecture(TimmBody.named(twin.name)) if twin else from_names(theirs)
    early = architecture.slot_with(may_stride=True)
    strides_early = bool(early and own.get(f"{theirs.get(early.name)}.stride") == [2, 2])
    is_modern = _has_layer_norms(match)
    moved = {slot.block for slot in architecture.slots.values() if slot.may_stride}
    if early and strides_early:
        yield "STRIDE_IN", "1x1", f"{theirs[early.name]}.stride"
    for name, slot in architecture.slots.items():
        if slot.kind == "conv" and name in theirs and not (is_modern and _cuts_patches(own, theirs[name])):
            is_strided = slot.stride > 1
            if strides_early and slot.block in moved and not slot.adds_to:
                is_strided = slot.may_stride
            part = "body" if names.component_of(name) == "backbone" else "head"
            roles = {"stride": 1 + is_strided, "padding": slot.shape[2] // 2, "dilation": part}
            keys = {attribute: f"{theirs[name]}.{attribute}" for attribute in roles}
            yield from ((f"{a}-{roles[a]}.{key}", own[key], key) for a, key in keys.items() if key in own)
    for attribute, constant in (("eps", "LAYER_" * is_modern + "NORM_EPS"), ("num_groups", "NORM_GROUPS")):
        found = {key: own[key] for module in theirs.values() if (key := f"{module}.{attribute}") in own}
        for usual, _ in Counter(map(str, found.values())).most_common(1):
            for key, value in reversed(found.items()):
                yield constant if str(value) == usual else f"unlike-others.{key}", value, key
    first_norm = next(filter(names.is_norm, architecture.slots), "")
    if own.get(f"{theirs.get(first_norm)}.__class__") == "GroupNorm":
        yield "NORM", "group", ""


def _pools(own: _Attributes) -> Iterator[tuple[str, Any, str]]:
    for key, value in own.items():
        module, _, attribute = key.rpartition(".")
        if (kind := own.get(f"{module}.__class__")) in ("MaxPool2d", "AvgPool2d"):
            yield f"{kind}.{module}.{attribute}", value, key
