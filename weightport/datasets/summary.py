"""Image and object counts by split, and the verdict line, for the terminal and the report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weightport.datasets.annotations import Annotations
from weightport.model.findings import Finding
from weightport.model.words import counted


@dataclass(frozen=True)
class SplitSummary:
    """`negatives` are images without objects. `annotations` and `image_folder` say where each was found."""

    name: str
    images: int
    objects: int
    negatives: int
    annotations: tuple[str, ...]
    image_folder: str


def split_summaries(annotations: Annotations) -> tuple[SplitSummary, ...]:
    dataset = annotations.dataset
    per_image = np.bincount(dataset.objects.image, minlength=len(dataset))
    summaries = []
    for name in annotations.split_names:
        rows = [n for n, image in enumerate(dataset.images) if image.split == name]
        folders = {os.path.dirname(dataset.images[n].path) for n in rows} - {""}
        summaries.append(
            SplitSummary(
                name,
                len(rows),
                int(per_image[rows].sum()),
                int(np.count_nonzero(per_image[rows] == 0)),
                tuple(source.name for source in annotations.sources if name in source.dataset.split_names),
                annotations.folder.relative(os.path.commonpath(folders)) if folders else "",
            )
        )
    return tuple(summaries)


def totals(images: int, objects: int, classes: int) -> str:
    return f"{counted(images, 'image')}, {counted(objects, 'object')}, {counted(classes, 'class')}"


def verdict(findings: Sequence[Finding]) -> str:
    errors, warnings = (sum(f.severity == severity for f in findings) for severity in ("error", "warning"))
    if errors:
        return f"{counted(errors, 'error')} and {counted(warnings, 'warning')}. Errors stop training."
    return f"No errors, {counted(warnings, 'warning')}." if warnings else "No errors or warnings."
