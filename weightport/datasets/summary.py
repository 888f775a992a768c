"""A dataset in numbers."""

import os
from dataclasses import dataclass

import numpy as np

from weightport.datasets.annotations import Annotations
from weightport.datasets.dataset import Dataset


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


def class_counts(dataset: Dataset) -> np.ndarray:
    return np.bincount(dataset.objects.labels, minlength=len(dataset.classes))
