"""The error analysis of `evaluate`: precision, recall, confusion and doubted labels, all for boxes."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from weightport.evaluation.confusion import confusion_at
from weightport.evaluation.error_kinds import ErrorKind, error_kinds
from weightport.evaluation.outcomes import NONE, Outcomes
from weightport.evaluation.precision_recall import (
    Counts,
    best_threshold,
    counts_at,
    mean_curve,
    mean_rates,
    rate_curves,
)
from weightport.evaluation.suspects import Suspect
from weightport.model.findings import Finding, rule
from weightport.model.thresholds import USUAL_THRESHOLD

ThresholdSource = Literal["flag", "weights", "these-images", "usual"]
THRESHOLD_SOURCES = {
    "flag": "from --threshold",
    "weights": "stored with the weights",
    "these-images": "which gives the best F1 on these images",
    "usual": "the usual one, since no detection is right",
}
SUSPECTS_IN_JSON = 100
# A threshold is worth a note if another gains this much F1, on enough objects for that not to be chance.
_NOTABLE_GAIN, _ENOUGH_OBJECTS = 5.0, 100


@dataclass(frozen=True)
class DoubtedLabel:
    """Boxes are x1, y1, x2, y2. An unlabelled object has no `annotation`, `label` or `label_box`."""

    kind: str
    doubt: float
    image: str
    source: str
    annotation: str | None
    label: str | None
    label_box: list[float] | None
    detected: str
    score: float
    box: list[float]


@dataclass(frozen=True)
class Analysis:
    """Rates are from 0 to 100, and a detection is right from an IoU of 0.5.

    Attributes:
        mean: precision, recall and F1, over the classes that have objects.
        best_threshold, best_f1: on these images, whatever `threshold` is. None if nothing is found.
        class_thresholds: the best for each class alone.
        confusion: by (labelled, detected) class, with None for nothing. Empty cells are left out.
        errors: the AP50 that each kind costs.
        suspects: the likeliest label mistakes first.
    """

    threshold: float
    threshold_source: ThresholdSource
    per_class: Mapping[str, Counts]
    mean: Mapping[str, float | None]
    best_threshold: float | None
    best_f1: float | None
    class_thresholds: Mapping[str, float | None]
    confusion: Mapping[tuple[str | None, str | None], int]
    errors: Mapping[str, ErrorKind]
    suspects: tuple[DoubtedLabel, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "threshold_source": self.threshold_source,
            "mean": dict(self.mean),
            "best_threshold": self.best_threshold,
            "best_f1": self.best_f1,
            "per_class": {
                name: counts.to_json() | {"best_threshold": self.class_thresholds[name]}
                for name, counts in self.per_class.items()
            },
            "confusion": [{"labelled": a, "detected": b, "count": n} for (a, b), n in self.confusion.items()],
            "errors": {kind: asdict(cost) for kind, cost in self.errors.items()},
            "suspect_count": len(self.suspects),
            "suspects": list(map(asdict, self.suspects[:SUSPECTS_IN_JSON])),
        }


def analysed(
    outcomes: Outcomes, suspects: list[Suspect], given: float | None, stored: float | None
) -> Analysis:
    """At the threshold that was given, else the stored one, else the best on these images."""
    classes, f1 = outcomes.dataset.classes, rate_curves(outcomes)["f1"]
    best = best_threshold(mean_curve(f1))
    offers: dict[ThresholdSource, float | None] = {
        "flag": given,
        "weights": stored,
        "these-images": best,
        "usual": USUAL_THRESHOLD,
    }
    source, threshold = next((source, value) for source, value in offers.items() if value)
    counts, names = counts_at(outcomes, threshold), dict(enumerate(classes))
    cells = sorted(confusion_at(outcomes, threshold).items())
    return Analysis(
        threshold,
        source,
        dict(zip(classes, counts, strict=True)),
        mean_rates(counts),
        best,
        mean_rates(counts_at(outcomes, best))["f1"] if best else None,
        dict(zip(classes, map(best_threshold, f1), strict=True)),
        {(names.get(labelled), names.get(detected)): count for (labelled, detected), count in cells},
        error_kinds(outcomes),
        tuple(_in_own_names(outcomes, one) for one in suspects),
    )


@rule("threshold-fit")
def threshold_fit(analysis: Analysis) -> Iterator[Finding]:
    """The threshold that is stored with the weights suits these images much less than another would.

    It was chosen on the validation images of a run. Scores shift on images of another kind, and at another
    image size. This is reported when another threshold gains 5 points of F1, on 100 objects or more.
    """
    best, now = analysis.best_f1, analysis.mean["f1"]
    objects = sum(counts.objects for counts in analysis.per_class.values())
    if analysis.threshold_source != "weights" or best is None or now is None or objects < _ENOUGH_OBJECTS:
        return
    if best - now >= _NOTABLE_GAIN:
        yield Finding.note(
            "threshold-fit",
            where="",
            message=f"F1 is {now:.1f} at the stored threshold of {analysis.threshold:g}, and {best:.1f} at "
            f"{analysis.best_threshold:g}.",
            remedy="If these images are like those that you will run on, store that with "
            f"`weightport convert --threshold {analysis.best_threshold:g}`.",
        )


def _in_own_names(outcomes: Outcomes, suspect: Suspect) -> DoubtedLabel:
    dataset, n, row = outcomes.dataset, suspect.detection, suspect.label
    image, has_label = dataset.images[outcomes.image[n]], row != NONE
    return DoubtedLabel(
        suspect.kind,
        round(suspect.doubt, 4),
        image.name,
        image.source,
        dataset.place_of(row) if has_label else None,
        dataset.classes[dataset.objects.labels[row]] if has_label else None,
        _rounded(dataset.objects.boxes[row]) if has_label else None,
        dataset.classes[outcomes.classes[n]],
        round(float(outcomes.scores[n]), 4),
        _rounded(outcomes.boxes[n]),
    )


def _rounded(box: np.ndarray) -> list[float]:
    return box.astype(float).round(1).tolist()
