"""The cells of a table of stages."""

import math

from weightport.model.activity import Activity


def number(value: float | None, style: str = ".3g") -> str:
    if value is None:
        return "-"
    return format(value, style) if math.isfinite(value) else "not finite"


def size_and_dependence(stage: Activity) -> tuple[str, str]:
    return number(stage.rms), number(stage.dependence, ".0%")
