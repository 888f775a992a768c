"""The confidence threshold: the lowest score at which a detection counts."""

from typing import Any

from weightport.model.errors import WeightportError

USUAL_THRESHOLD = 0.5  # for weights that store none


def threshold_in(stored: Any) -> float | None:
    """Raises ValueError or TypeError."""
    if stored is not None and not 0 < float(stored) <= 1:
        raise ValueError(f"a threshold of {stored} is not a score")
    return None if stored is None else float(stored)


def checked_threshold(given: float | None) -> float | None:
    try:
        return threshold_in(given)
    except (ValueError, TypeError):
        remedy = "Give a score above 0, and 1 at most."
        raise WeightportError(f"--threshold cannot be {given!r}.", remedy, "--threshold") from None
