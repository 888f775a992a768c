"""The geometry of MMDetection's AnchorGenerator, as conventions."""

from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.settings import MOST_PER_OCTAVE
from weightport.model.convention_values import convention_value, same_value

ANCHORS, _OF_DENSE_HEAD = "model.rpn_head.anchor_generator", "model.bbox_head.anchor_generator"
# Options that change what `scales` and `center_offset` mean, or stand in for them.
SIZE_OPTIONS = ("base_sizes", "octave_base_scale", "scales_per_octave")
RARE_OPTIONS = (*SIZE_OPTIONS, "centers")


def anchors_of(config: Config) -> str:
    """The section of the RPN's anchors, or of a one-stage head's."""
    return _OF_DENSE_HEAD if config.has_section(f"{_OF_DENSE_HEAD}.") else ANCHORS


def anchor_conventions(config: Config) -> dict[str, Any] | None:
    """What the rarer options make of the sizes and the offset. None if no conventions give these anchors."""
    anchors = anchors_of(config)
    given = {name: config.get(f"{anchors}.{name}") for name in RARE_OPTIONS}
    if all(value in (None, UNKNOWN) for value in given.values()):
        return {}
    strides, scales = config.get(f"{anchors}.strides"), config.get(f"{anchors}.scales")
    try:
        bases = given["base_sizes"] or strides
        if scales is None and (steps := given["scales_per_octave"]) <= MOST_PER_OCTAVE:
            scales = [float(given["octave_base_scale"]) * 2 ** (step / steps) for step in range(steps)]
        # MMDetection measures the offset in base sizes, and weightport in strides.
        offset = float(config.get(f"{anchors}.center_offset", 0))
        centres = given["centers"] or [(offset * base,) * 2 for base in bases]
        offsets = [x / stride for centre, stride in zip(centres, strides, strict=True) for x in centre]
        values = {
            "anchor_sizes": [float(base) * float(scale) for base in bases for scale in scales],
            "anchor_offset": offsets[0],
        }
        is_even = all(same_value(one, offsets[0]) for one in offsets)
        return {name: convention_value(name, value) for name, value in values.items()} if is_even else None
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return None


def anchor_storage(config: Config) -> dict[str, Any]:
    """Despite its name, `scale_major` puts the scales in the inner loop."""
    return {"anchors": "size-major"} if config.get(f"{anchors_of(config)}.scale_major") in (False, 0) else {}
