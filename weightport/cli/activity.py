"""The cells of a table of stages."""

from weightport.model.activity import Activity
from weightport.model.words import number


def size_and_dependence(stage: Activity) -> tuple[str, str]:
    return number(stage.rms), number(stage.dependence, ".0%")
