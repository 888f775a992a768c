"""The page that `verify --report` writes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from PIL import Image

from weightport.images import as_picture
from weightport.model.activity import PERCENTILES, Activity
from weightport.model.results import Result
from weightport.model.words import number
from weightport.report.drawing import draw_objects
from weightport.report.page import render_page

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 1000, 64, 16, 22, 26
_PROPOSALS_DRAWN = 8
_PICTURE_SIDE = 448


@dataclass(frozen=True)
class _Chart:
    """In the units of its SVG view box.

    Attributes:
        points: (x, y, layer).
        ticks: (y, label).
        groups: (left, right, label) of each stage.
        usual: the top and the bottom of the range that trained networks keep to.
    """

    height: int
    points: list[tuple[float, float, Activity]]
    ticks: list[tuple[float, str]]
    groups: list[tuple[float, float, str]]
    usual: tuple[float, float]
    width: int = _WIDTH
    left: int = _LEFT
    top: int = _TOP
    bottom: int = _BOTTOM


def verification_page(
    result: Result,
    layers: Sequence[Activity],
    errors: Mapping[str, float],
    stages: Mapping[str, str],
    first_bad_layer: str | None,
    pictures: Sequence[tuple[str, np.ndarray, np.ndarray]],
) -> str:
    """
    Args:
        result: what `verify` returns.
        errors: of the layers' outputs against a source's, by name.
        stages: of the layers that belong to one. Others are grouped by the first part of their names.
        first_bad_layer: a key.
        pictures: for each image its name, its (H, W, bands) pixels, and its (R, 4) proposals, best first.
    """
    body = [layer for layer in layers if layer.dependence is not None]
    compared = [layer for layer in layers if layer.name in errors]
    return render_page(
        "verification.html",
        result=result,
        first_bad=first_bad_layer,
        differences=_error_chart(compared, errors, stages) if compared else None,
        sizes=_size_chart(layers, stages) if layers else None,
        dependence=_dependence_chart(body, stages) if body else None,
        pictures=[(name, _drawn(pixels, boxes)) for name, pixels, boxes in pictures],
        percentiles=PERCENTILES,
        number=number,
    )


def _size_chart(layers: Sequence[Activity], stages: Mapping[str, str]) -> _Chart:
    exponents = [math.log10(layer.rms) for layer in layers if 0 < layer.rms < math.inf]
    low, high = math.floor(min([-2, *exponents])), math.ceil(max([2, *exponents]))
    step = math.ceil((high - low) / 6)
    ticks = {
        float(e): f"{10.0**e:g}" if abs(e) < 4 else f"1e{e}" for e in range(low, high + 1) if e % step == 0
    }
    levels = [min(math.log10(layer.rms), high) if layer.rms > 0 else low for layer in layers]
    return _chart(layers, stages, levels, (low, high), ticks, (-2, 1), 260)


def _error_chart(
    layers: Sequence[Activity], errors: Mapping[str, float], stages: Mapping[str, str]
) -> _Chart:
    ticks = {-7.0: "0", -5.0: "0.001%", -3.0: "0.1%", -1.0: "10%", 1.0: "≥ 1000%"}
    levels = np.log10(np.nan_to_num([errors[layer.name] for layer in layers], nan=10).clip(1e-7, 10))
    return _chart(layers, stages, levels.tolist(), (-7, 1), ticks, (-7, -3), 220)


def _dependence_chart(layers: Sequence[Activity], stages: Mapping[str, str]) -> _Chart:
    ticks = {share: f"{share:.0%}" for share in (0, 0.5, 1)}
    return _chart(layers, stages, [layer.dependence or 0 for layer in layers], (0, 1), ticks, (0.1, 1), 150)


def _chart(
    layers: Sequence[Activity],
    stages: Mapping[str, str],
    levels: Sequence[float],
    limits: tuple[float, float],
    ticks: dict[float, str],
    usual: tuple[float, float],
    height: int,
) -> _Chart:
    def x(index: float) -> float:
        return round(_LEFT + index / len(layers) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(level: float) -> float:
        return round(float(np.interp(level, limits, (height - _BOTTOM, _TOP))), 1)

    groups, labels = [], [stages.get(layer.name) or layer.name.partition(".")[0] for layer in layers]
    for stage, members in groupby(range(len(layers)), key=labels.__getitem__):
        indices = list(members)
        groups.append((x(indices[0]), x(indices[-1] + 1), stage))
    return _Chart(
        height,
        [(x(index + 0.5), y(levels[index]), layer) for index, layer in enumerate(layers)],
        [(y(level), label) for level, label in ticks.items()],
        groups,
        (y(usual[1]), y(usual[0])),
    )


def _drawn(pixels: np.ndarray, proposals: np.ndarray) -> Image.Image:
    boxes = proposals[:_PROPOSALS_DRAWN]
    return draw_objects(as_picture(pixels), boxes, labels=range(len(boxes)), longest_side=_PICTURE_SIDE)
