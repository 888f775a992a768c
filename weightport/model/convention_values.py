"""Conventions as they are written in flags, tables and files: checked, and turned into the field's type."""

import math
from typing import Any, Literal, get_args, get_origin

from weightport.model.conventions import ALL_FIELDS, MOST_BANDS, MOST_OVERLAP, TILE_SIDES, Conventions
from weightport.model.errors import WeightportError
from weightport.model.words import did_you_mean

_POSITIVE = {
    "range",
    "std",
    "norm_groups",
    "mask_side",
    "keypoint_side",
    "max_size",
    "pad_to",
    "res5_dilation",
    "box_weights",
    "anchor_sizes",
    "anchor_ratios",
    "proposals_before_nms",
    "proposals_after_nms",
}
_MOST = {
    "tile": TILE_SIDES[-1],
    "tile_overlap": MOST_OVERLAP,
    "min_score": 1,
    "proposal_min_score": 1,
    "mask_side": 256,
    "keypoint_side": 256,
    "pad_to": 1024,
    "res5_dilation": 2,
}


def convention_value(name: str, value: Any) -> Any:
    """Raises ValueError with a sentence that says what would be right."""
    if name not in ALL_FIELDS:
        raise ValueError(f"There is no convention named {name}. {did_you_mean(name, ALL_FIELDS)}")
    kind: Any = Conventions.__dataclass_fields__[name].type
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if str(choice).lower() == str(value).strip().lower():
                return choice
        raise ValueError(f"{name} must be one of {', '.join(map(str, get_args(kind)))}, not {value}.")
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise ValueError(f"{name} must be true or false, not {value}.")
        return str(value).lower() == "true"
    if get_origin(kind) is not tuple:
        return _number(name, value, kind)
    parts = value.strip("[]() ").replace(",", " ").split() if isinstance(value, str) else value
    count = None if Ellipsis in get_args(kind) else len(get_args(kind))
    if not hasattr(parts, "__len__") or not len(parts) or count not in (None, len(parts)):
        raise ValueError(f"{name} must be a list of {count or 'one or more'} numbers, not {value}.")
    if name == "box_weights" and len(parts) % 4:
        raise ValueError(
            f"{name} must be a list of 4 numbers, or of 4 for each stage of a cascade, not {value}."
        )
    numbers = tuple(_number(name, part, get_args(kind)[0]) for part in parts)
    if name == "intensity_range" and any(numbers) and numbers[0] >= numbers[1]:
        raise ValueError(f"{name} must be the value of black and then the greater one of white, not {value}.")
    return numbers


def _number(name: str, value: Any, kind: type) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(f"{name} takes {'whole' if kind is int else 'finite'} numbers, not {value}.")
    if number > _MOST.get(name, math.inf):
        raise ValueError(f"{name} must be at most {_MOST[name]}, not {value}.")
    if (name in _POSITIVE and number <= 0) or (name not in ("mean", "intensity_range") and number < 0):
        raise ValueError(f"{name} must be {'above 0' if name in _POSITIVE else '0 or more'}, not {value}.")
    if name == "tile" and 0 < number < TILE_SIDES[0]:
        raise ValueError(f"{name} must be 0, or at least {TILE_SIDES[0]}, not {value}.")
    return int(number) if number.is_integer() and abs(number) < 1e9 else number


def check_in_channels(bands: object) -> None:
    if bands is not None and not (isinstance(bands, int) and 1 <= bands <= MOST_BANDS):
        raise WeightportError(
            f"--in-channels cannot be {bands!r}.", f"Give a whole number from 1 to {MOST_BANDS}."
        )


def same_value(first: Any, second: Any) -> bool:
    """Equal, but for the rounding of numbers that were written as text or float32."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-12)
    return bool(first == second)


def as_text(value: Any) -> str:
    """The form that `--set` takes."""
    if isinstance(value, tuple | list):
        return ",".join(map(as_text, value))
    return f"{value:.8g}" if isinstance(value, float) else str(value)
