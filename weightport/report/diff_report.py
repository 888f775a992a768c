"""The page of `diff --report`: the change by depth, the folded summary and every pair."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from weightport.diffs.pairs import Pair
from weightport.diffs.summary import branches, is_small
from weightport.model.results import Result
from weightport.model.tensors import Tensor
from weightport.model.words import number
from weightport.report.page import render_page

_WIDTH, _LEFT, _TOP, _FLOOR, _ZERO = 1000, 80, 14, 230, 256
_LONGEST_LABEL, _LABEL_ROOM = 26, 14


def diff_page(
    result: Result, a: str, b: str, notes: Sequence[str], pairs: Sequence[Pair], tensors: Mapping[str, Tensor]
) -> str:
    """`tensors` are B's."""
    drawn = [pair for pair in pairs if pair.size > 1]  # a counter of batches moves by any amount
    return render_page(
        "diff.html",
        result=result,
        title=f"{a} → {b}",
        notes=notes,
        pairs=pairs,
        tensors=tensors,
        chart=_chart(drawn, tensors) if drawn else None,
        number=number,
    )


def _chart(pairs: Sequence[Pair], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    exponents = [math.log10(pair.distance) for pair in pairs if 0 < pair.distance < math.inf]
    high = math.ceil(max(exponents, default=0))
    low = max(math.floor(min([high - 2, *exponents])), high - 10)

    def x(place: float) -> float:
        return round(_LEFT + place / len(pairs) * (_WIDTH - _LEFT - 4), 1)

    def y(distance: float) -> float:
        level = math.log10(distance) if 0 < distance < math.inf else high
        return round(float(np.interp(level, (low, high), (_FLOOR, _TOP))), 1) if distance else _ZERO

    def is_matrix(pair: Pair) -> bool:
        return sum(length > 1 for length in tensors[pair.b[0]].shape) > 1

    keys = [pair.a[0] for pair in pairs]
    labels = {at: label for label, members in branches(keys, partial(is_small, keys)) for at in members}
    groups, taken = [], -math.inf
    for label, members in groupby(range(len(pairs)), labels.__getitem__):
        places, text = list(members), label.rstrip("*./")
        if (middle := x((places[0] + places[-1] + 1) / 2)) >= taken + _LABEL_ROOM:
            shown = text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
            groups.append((x(places[0]), taken := middle, shown))
    return {
        "width": _WIDTH,
        "height": _ZERO + 30 + 4.6 * max(len(text) for _, _, text in groups),
        "left": _LEFT,
        "zero": _ZERO,
        "ticks": [(y(10.0**e), f"{10.0**e:g}" if abs(e) < 4 else f"1e{e}") for e in range(low, high + 1)],
        "groups": groups,
        "points": [(x(at + 0.5), y(p.distance), _tone(p), is_matrix(p), p) for at, p in enumerate(pairs)],
    }


def _tone(pair: Pair) -> str:
    if pair.unrelated or not math.isfinite(pair.distance):
        return "error"
    return "ok" if pair.keeps_values else "note" if pair.relation == "changed" else "warning"
