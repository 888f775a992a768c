"""Write an evaluation's files: per-class AP, precision-recall curves, and sample predictions."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from weightport.datasets.dataset import Dataset
from weightport.evaluation.detections import ImageDetections
from weightport.evaluation.pictures import comparison_sheet, write_picture
from weightport.evaluation.precision_recall import Counts
from weightport.evaluation.scoring import Scores
from weightport.files import write_text
from weightport.model.words import printable
from weightport.report import plots

SCORE_FILES = ("per_class.csv", "per_class.png", "precision_recall.png", "predictions.jpg")


def write_scores(
    folder: Path,
    dataset: Dataset,
    found: Sequence[ImageDetections],
    scores: Scores,
    threshold: float,
    counts: Sequence[Counts],
) -> None:
    """`counts` are each class's, at `threshold`."""
    table, bars, curves, pictures = (folder / name for name in SCORE_FILES)
    rows = [
        [
            name,
            own.objects,
            *(ap[name] for ap in scores.per_class.values()),
            threshold,
            own.precision,
            own.recall,
            own.f1,
        ]
        for name, own in zip(dataset.classes, counts, strict=True)
    ]
    tasks = (f"{task}/AP" for task in scores.per_class)
    write_csv(table, ["class", "objects", *tasks, "threshold", "precision", "recall", "F1"], rows)
    plots.plot_per_class(scores.per_class, bars)
    plots.plot_precision_recall(scores.precision, curves)
    write_picture(pictures, comparison_sheet(dataset, found, threshold))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))
    write_text(path, text.getvalue())


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
    return "'" * is_formula + printable(value)
