"""Precision, recall and F1 at a threshold, and the threshold at which they are best."""

from dataclasses import dataclass

import numpy as np

from weightport.evaluation.outcomes import Outcomes

THRESHOLDS = np.arange(5, 100) / 100  # detections under 0.05 are not kept


@dataclass(frozen=True)
class Counts:
    """One class at one threshold. The rates are from 0 to 100, and None stands for 0/0."""

    objects: int
    right: int
    wrong: int

    @property
    def missed(self) -> int:
        return self.objects - self.right

    @property
    def precision(self) -> float | None:
        return _percent(self.right, self.right + self.wrong)

    @property
    def recall(self) -> float | None:
        return _percent(self.right, self.objects)

    @property
    def f1(self) -> float | None:
        return _percent(2 * self.right, self.objects + self.right + self.wrong) if self.objects else None

    def to_json(self) -> dict[str, float | None]:
        names = ("objects", "right", "wrong", "missed", "precision", "recall", "f1")
        return {name: getattr(self, name) for name in names}


def counts_at(outcomes: Outcomes, threshold: float) -> list[Counts]:
    """For each class."""
    right, wrong = (column[:, 0].tolist() for column in _tallies(outcomes, np.array([threshold])))
    return list(map(Counts, outcomes.dataset.class_counts.tolist(), right, wrong))


def mean_rates(counts: list[Counts]) -> dict[str, float | None]:
    """Over the classes that have objects, so that a rare class weighs as much as a common one, as in AP."""
    means = {}
    for name in ("precision", "recall", "f1"):
        values = [value for one in counts if one.objects and (value := getattr(one, name)) is not None]
        means[name] = round(float(np.mean(values)), 3) if values else None
    return means


def rate_curves(outcomes: Outcomes) -> dict[str, np.ndarray]:
    """Each (classes, THRESHOLDS), from 0 to 100. NaN for 0/0, and for a class without objects."""
    right, wrong = _tallies(outcomes, THRESHOLDS)
    objects = outcomes.dataset.class_counts[:, None]
    right = np.where(objects > 0, right, np.nan)
    with np.errstate(invalid="ignore"):
        return {
            "precision": 100 * right / (right + wrong),
            "recall": 100 * right / objects,
            "f1": 200 * right / (objects + right + wrong),
        }


def mean_curve(curves: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(curves).mean(0).filled(np.nan)


def best_threshold(f1: np.ndarray) -> float | None:
    """Of a curve's equal peaks the middle one, which leaves room on both sides. None if nothing is found."""
    if not (f1 > 0).any():
        return None
    peaks = np.flatnonzero(f1 >= np.nanmax(f1) - 1e-9)
    return float(THRESHOLDS[peaks[len(peaks) // 2]])


def recommended_threshold(outcomes: Outcomes) -> float | None:
    """The one with the best mean F1."""
    return best_threshold(mean_curve(rate_curves(outcomes)["f1"]))


def _tallies(outcomes: Outcomes, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(classes, thresholds): the right and the wrong detections that score so much or more."""
    counts = np.zeros((2, len(outcomes.dataset.classes), len(thresholds) + 1), np.int64)
    passed = np.searchsorted(thresholds, outcomes.scores, side="right")
    np.add.at(counts, ((~outcomes.is_right).astype(int), outcomes.classes, passed), 1)
    right, wrong = counts[..., :0:-1].cumsum(2)[..., ::-1]
    return right, wrong


def _percent(part: int, whole: int) -> float | None:
    return round(100 * part / whole, 3) if whole else None
