"""The presets that `--augment` names, and the random values that each draws."""

import math
from typing import NamedTuple

import numpy as np

PRESETS = ("scale", "colour", "overhead")
NONE = "none"
MOST_ZOOM = 1.5  # and its inverse
_MOST_FACTOR = 0.3  # of brightness, contrast and saturation, either way from 1
_MOST_HUE = 0.02  # of the colour circle; small, since colour may be what tells classes apart


class Colour(NamedTuple):
    """As torchvision's `ColorJitter` draws them."""

    brightness: float
    contrast: float
    saturation: float
    hue: float


def presets_in(text: str) -> tuple[str, ...] | None:
    """The presets of a text such as "scale,colour", in a fixed order; None if it names anything else."""
    words = {word.strip() for word in text.lower().replace("color", "colour").split(",")}
    if words == {NONE}:
        return ()
    return tuple(name for name in PRESETS if name in words) if words <= set(PRESETS) else None


def draw_zoom(rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(-1, 1) * math.log(MOST_ZOOM))


def draw_colour(rng: np.random.Generator) -> Colour:
    brightness, contrast, saturation = (1 + rng.uniform(-_MOST_FACTOR, _MOST_FACTOR, 3)).tolist()
    return Colour(brightness, contrast, saturation, rng.uniform(-_MOST_HUE, _MOST_HUE))
