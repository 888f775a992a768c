"""Write an analysis: one self-contained page, and the confusion matrix and the doubted labels as tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from weightport.evaluation.analysis import THRESHOLD_SOURCES, Analysis
from weightport.evaluation.error_kinds import KINDS
from weightport.evaluation.error_pictures import COLOURS, close_ups, worst_images
from weightport.evaluation.outcomes import Outcomes
from weightport.evaluation.precision_recall import THRESHOLDS, mean_curve, rate_curves
from weightport.evaluation.score_files import write_csv
from weightport.evaluation.suspects import Suspect
from weightport.files import write_text
from weightport.report.page import render_page

PAGE, CONFUSION, SUSPECTS = ANALYSIS_FILES = ("report.html", "confusion.csv", "suspects.csv")
WORST_SHOWN, SUSPECTS_SHOWN = 12, 40
_MOST_IN_MATRIX, _MOST_CLASSES = 15, 200
_NOTHING = "(nothing)"


def write_analysis(
    folder: Path,
    analysis: Analysis,
    outcomes: Outcomes,
    suspects: Sequence[Suspect],
    about: Mapping[str, Any],
) -> None:
    """`about` is what else the page shows: `name`, `facts`, `metrics`, `ap`, `findings` and `not_checked`."""
    sides = [*_classes_in_use(analysis), None]
    rows = [[a or _NOTHING, *(analysis.confusion.get((a, b), 0) for b in sides)] for a in sides]
    write_csv(folder / CONFUSION, ["labelled \\ detected", *(name or _NOTHING for name in sides)], rows)
    columns = ("kind", "doubt", "image", "source", "annotation", "label", "detected", "score")
    rows = [[*(getattr(one, name) for name in columns), *one.box] for one in analysis.suspects]
    write_csv(folder / SUSPECTS, [*columns, "x1", "y1", "x2", "y2"], rows)

    classes = sorted(_classes_in_use(analysis), key=lambda name: _worst_first(analysis, name))
    page = render_page(
        "evaluation.html",
        **about,
        analysis=analysis,
        threshold_source=THRESHOLD_SOURCES[analysis.threshold_source],
        curves={name: _points(mean_curve(curves)) for name, curves in rate_curves(outcomes).items()},
        classes=classes[:_MOST_CLASSES],
        more_classes=len(classes[_MOST_CLASSES:]),
        kinds=KINDS,
        in_matrix=_most_confused(analysis),
        colours=COLOURS,
        worst=worst_images(outcomes, analysis.threshold, WORST_SHOWN),
        suspects=list(zip(analysis.suspects, close_ups(outcomes, suspects[:SUSPECTS_SHOWN]), strict=False)),
    )
    write_text(folder / PAGE, page)


def _classes_in_use(analysis: Analysis) -> list[str]:
    return [name for name, counts in analysis.per_class.items() if counts.objects or counts.wrong]


def _worst_first(analysis: Analysis, name: str) -> tuple[bool, float]:
    f1 = analysis.per_class[name].f1
    return f1 is None, f1 or 0


def _most_confused(analysis: Analysis) -> list[str]:
    """As many classes as a matrix can show, in the dataset's order."""
    mixed_up = Counter[str]()
    for (labelled, detected), count in analysis.confusion.items():
        if labelled and detected and labelled != detected:
            mixed_up.update({labelled: count, detected: count})
    used, counts = _classes_in_use(analysis), analysis.per_class
    ranked = sorted(used, key=lambda name: (-mixed_up[name], -counts[name].missed - counts[name].wrong))
    return [name for name in used if name in ranked[:_MOST_IN_MATRIX]]


def _points(curve: np.ndarray) -> str:
    """For an SVG line in a frame of 200 by 100."""
    known = np.isfinite(curve)
    return " ".join(
        f"{200 * x:.0f},{100 - y:.1f}" for x, y in zip(THRESHOLDS[known], curve[known], strict=True)
    )
