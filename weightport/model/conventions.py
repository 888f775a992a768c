"""Conventions: the settings that weights depend on and no tensor shows, such as the pixel mean."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from weightport.model.words import counted

PerBand = tuple[float, ...]
MOST_BANDS = 512
UNSTATED_RANGE = (0, 0)
TILE_SIDES, MOST_OVERLAP = range(32, 4097), 0.9
Order = Literal["RGB", "BGR"]
# Strongest first. "assumed" is a layout's default, and it stays assumed after a conversion.
Origin = Literal["flag", "config", "embedded", "beside", "assumed"]


@dataclass(frozen=True)
class InputConvention:
    """The network sees (pixel * range / 255 - mean) / std, with channels, mean and std all in `order`.

    Only three bands can be in the order BGR. Any other number is taken as the file has them, which is "RGB".
    """

    order: Order
    range: float
    mean: PerBand
    std: PerBand

    @property
    def bands(self) -> int:
        return len(self.mean)

    @property
    def pixel_mean(self) -> PerBand:
        """The mean on the 0-255 scale."""
        return _scaled(self.mean, 255 / self.range)

    @property
    def pixel_std(self) -> PerBand:
        return _scaled(self.std, 255 / self.range)

    def flipped(self) -> "InputConvention":
        """The other channel order. Each mean and std stays with its colour."""
        return InputConvention(
            "BGR" if self.order == "RGB" else "RGB", self.range, self.mean[::-1], self.std[::-1]
        )

    def on_range(self, white: float) -> "InputConvention":
        factor = white / self.range
        return InputConvention(self.order, white, _scaled(self.mean, factor), _scaled(self.std, factor))

    def for_bands(self, bands: int) -> "InputConvention":
        """Red, green and blue keep their values if they stay, and other bands get the average."""

        def fitted(values: PerBand) -> PerBand:
            if len(values) == bands:
                return values
            ordered = values[::-1] if self.order == "BGR" and len(values) == 3 else values
            kept = ordered[:bands] if bands >= 3 else ()
            return (*kept, *[_average(values)] * (bands - len(kept)))

        return InputConvention(
            self.order if bands == 3 else "RGB", self.range, fitted(self.mean), fitted(self.std)
        )

    def averaged(self) -> "InputConvention":
        """With one mean and one std for all bands."""
        mean, std = ((_average(values),) * len(values) for values in (self.mean, self.std))
        return replace(self, mean=mean, std=std)

    def __str__(self) -> str:
        order = self.order if self.bands == 3 else counted(self.bands, "band")
        shown = (v[:1] if self.bands != 3 and len(set(v)) == 1 else v for v in (self.mean, self.std))
        mean, std = (", ".join(f"{v:.6g}" for v in values) for values in shown)
        return f"{order}, 0-{self.range:g}, mean ({mean}), std ({std})"


def _scaled(values: PerBand, factor: float) -> PerBand:
    return tuple(round(value * factor, 10) for value in values)


def _average(values: PerBand) -> float:
    return round(sum(values) / len(values), 10)


INPUT_PRESETS = {
    "imagenet": InputConvention("RGB", 1, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "caffe": InputConvention("BGR", 255, (102.9801, 115.9465, 122.7717), (1, 1, 1)),
    "minus-one-to-one": InputConvention("RGB", 1, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "zero-to-one": InputConvention("RGB", 1, (0, 0, 0), (1, 1, 1)),
    "raw": InputConvention("RGB", 255, (0, 0, 0), (1, 1, 1)),
}
INPUT_FIELDS = ("order", "range", "mean", "std")


_DENSE, _ESSENTIAL = {"dense": True}, {"essential": True}


@dataclass(frozen=True)
class BodyConventions:
    """Those that a bare backbone has too."""

    order: Order = "RGB"
    range: float = 1
    mean: PerBand = INPUT_PRESETS["imagenet"].mean
    std: PerBand = INPUT_PRESETS["imagenet"].std
    # The values of a 16-bit or float image that become 0 and 255, before all of the above.
    intensity_range: tuple[float, float] = UNSTATED_RANGE
    # Which convolution of a bottleneck carries the stride.
    stride_in: Literal["3x3", "1x1"] = "3x3"
    # Of strided layers. "leading": one cell less after than before. "same": one less before than after.
    # "same-pool": that for the max-pool alone.
    padding: Literal["symmetric", "leading", "same", "same-pool"] = "symmetric"
    # What a norm is when the file holds only its weight and bias, under names that could be any of these.
    norm: Literal["batch", "group", "folded", "layer"] = "batch"
    norm_eps: float = 1e-5
    norm_groups: int = 32

    # Transformers and ConvNeXt. A 0 leaves it to the shapes.
    layer_norm_eps: float = 1e-6
    activation: Literal["gelu", "gelu-tanh", "quick-gelu"] = "gelu"
    attention_heads: int = 0
    attention_windows: tuple[int, ...] = (0,)  # of each block of a ViT: a side, or 0 for the whole map
    # For other sizes than the stored one. "offset" is DINO's, and "none" runs one size only.
    position_resampling: Literal["plain", "antialiased", "offset", "none"] = "plain"
    partial_patches: Literal["padded", "dropped"] = "padded"
    # Whether Swin shifts its windows on a map that one window covers. "as-built" asks that of `built_size`.
    window_shift: Literal["always", "unless-small", "per-axis", "as-built"] = "always"
    window_padding: Literal["before-shift", "after-shift"] = "before-shift"
    built_size: int = 0


@dataclass(frozen=True)
class Conventions(BodyConventions):
    """Every option of the computation. The defaults are those that new heads get."""

    # Resizing: short side (0 for no resizing at all), cap on the long side, interpolation.
    min_size: int = 800
    max_size: int = 1333
    resize: Literal["antialiased", "bilinear"] = "antialiased"
    size_rounding: Literal["nearest", "down"] = "nearest"
    pad_to: int = 1  # the resized image is padded to a multiple of this, and of what the neck needs

    res5_dilation: int = 2  # where the head reads res5 alone (DC5). With 1 the stage strides instead
    # The side of the tiles in which an image is run (0 for none), and the share that the next repeats.
    tile: int = 0
    tile_overlap: float = 0.2

    # Boxes. Inclusive ones have width x2 - x1 + 1.
    boxes: Literal["continuous", "inclusive"] = "continuous"
    box_weights: tuple[float, ...] = (10, 10, 5, 5)  # a cascade has four for each stage
    delta_cap: float = 62.5  # the most that a delta may stretch a side; 0 for no cap

    # Anchors. Each FPN level takes one size; a single level takes them all. A ratio is height / width.
    anchor_sizes: tuple[float, ...] = (32, 64, 128, 256, 512)
    anchor_ratios: tuple[float, ...] = (0.5, 1, 2)
    anchor_rounding: Literal["none", "half-sides", "cell"] = "none"
    anchor_offset: float = 0  # of the centre within its cell, in strides
    anchor_stride: Literal["nominal", "measured"] = "nominal"

    # Proposals at test time: kept per level before NMS, and per image after it.
    proposals_before_nms: int = 1000
    proposals_after_nms: int = 1000
    proposal_nms: float = 0.7
    proposal_min_score: float = 0
    proposal_min_size: float = 0.001  # in resized pixels; 0 keeps those that clipping has emptied

    # RoI pooling. 0 samples per bin means as many as the bin is wide.
    pooling: Literal["aligned", "unaligned", "max"] = "aligned"
    pooling_samples: int = 0

    # Heads.
    head_order: Literal["norm-relu", "relu-norm"] = "norm-relu"
    score_fusion: Literal["probabilities", "logits"] = "probabilities"  # what a cascade's stages average
    min_score: float = 0.05  # detections must score above it
    detection_nms: float = 0.5
    max_detections: int = 100  # 0 for no limit
    mask_side: int = 14  # of the features that are pooled for the mask head
    keypoint_side: int = 14
    stage_masks: Literal["mean", "last"] = "mean"  # "last" reads only the last of a cascade's mask heads
    mask_pasting: Literal["continuous", "integer"] = "continuous"
    keypoint_upsampling: Literal["bilinear", "zero-padded"] = "bilinear"

    # One-stage heads. Their candidates per level are `proposals_before_nms`.
    clipping: Literal["before-nms", "after-nms"] = field(default="before-nms", metadata=_DENSE)
    p7_reads: Literal["relu-p6", "p6"] = field(default="relu-p6", metadata=_DENSE | _ESSENTIAL)
    # FCOS. "exp" gives pixels, and "relu" anchor sizes. With "product", `min_score` tests the class alone.
    distances: Literal["relu", "exp"] = field(default="relu", metadata=_DENSE | _ESSENTIAL)
    centerness_reads: Literal["box", "class"] = field(default="box", metadata=_DENSE | _ESSENTIAL)
    centerness_score: Literal["root", "product"] = field(default="root", metadata=_DENSE)
    # What row 0 of the scores is in torchvision's files. A background's row is dropped on reading.
    first_class: Literal["object", "background"] = field(default="object", metadata=_DENSE)

    sources: Mapping[str, Origin] = field(default_factory=dict, compare=False)

    @property
    def input(self) -> InputConvention:
        return InputConvention(self.order, self.range, self.mean, self.std)

    @property
    def bands(self) -> int:
        return len(self.mean)

    @property
    def is_for_photos(self) -> bool:
        """Only then does it tell anything to hold the weights against the statistics of natural photos."""
        return self.bands == 3 and self.intensity_range == UNSTATED_RANGE

    def for_bands(self, bands: int) -> "Conventions":
        """One mean or std serves any number of bands. Those for another number are no more than a default."""
        if len(self.mean) == len(self.std) == bands and (bands == 3 or self.order == "RGB"):
            return self
        given = self.input
        unfit = [n for n in ("mean", "std") if len(v := getattr(self, n)) != bands and len(set(v)) > 1]
        fitted = (given.averaged() if unfit else given).for_bands(bands)
        own = {name: getattr(given.for_bands(bands), name) for name in INPUT_FIELDS if name not in unfit}
        return self.updated(own).updated({name: getattr(fitted, name) for name in unfit}, "assumed")

    def source_of(self, name: str) -> Origin:
        return self.sources.get(name, "assumed")

    def described(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        return {name: {"value": getattr(self, name), "source": self.source_of(name)} for name in names}

    def updated(self, values: Mapping[str, Any], source: Origin | None = None) -> "Conventions":
        """A copy with these values. Without `source`, each keeps the source that it had."""
        sources = dict(self.sources) | (dict.fromkeys(values, source) if source else {})
        return replace(self, **values, sources=sources)

    def with_input(self, convention: InputConvention, source: Origin | None = None) -> "Conventions":
        return self.updated(vars(convention), source)


BODY_FIELDS = tuple(item.name for item in fields(BodyConventions))
ALL_FIELDS = tuple(item.name for item in fields(Conventions) if item.name != "sources")
DENSE_FIELDS = tuple(item.name for item in fields(Conventions) if "dense" in item.metadata)
# With another value of one of these, the weights compute another network and not a slightly different result.
ESSENTIAL_FIELDS = tuple(item.name for item in fields(Conventions) if "essential" in item.metadata)
