"""Draw predictions beside the ground truth."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from weightport.datasets.dataset import Dataset
from weightport.datasets.masks import rle_patch
from weightport.evaluation.detections import ImageDetections
from weightport.files import replacing
from weightport.report.drawing import contact_sheet, draw_objects

SIDE = 480
IMAGES_COMPARED = 6


def comparison_sheet(dataset: Dataset, found: Sequence[ImageDetections], threshold: float) -> Image.Image:
    """Pairs of truth and prediction, for images spread evenly over the dataset."""
    edges = dataset.skeleton.edges if dataset.skeleton else ()
    pictures = []
    for index in np.unique(np.linspace(0, len(found) - 1, IMAGES_COMPARED).round().astype(int)):
        answer = found[index]
        record = dataset.images[answer.index]
        draw = partial(draw_objects, record.open(SIDE), edges=edges, longest_side=SIDE, size=record.size)
        pictures.append(_captioned(_truth(dataset, answer, draw), "truth"))
        caption = f"predicted, from score {threshold:g}"
        pictures.append(_captioned(_prediction(dataset, answer, draw, threshold), caption))
    return contact_sheet(pictures, columns=4)


def write_picture(path: Path, picture: Image.Image, *, force: bool = True) -> None:
    with replacing(path, force=force) as temporary:
        picture.save(temporary, "JPEG", quality=90)


def _truth(dataset: Dataset, answer: ImageDetections, draw: Callable[..., Image.Image]) -> Image.Image:
    objects = dataset.objects_of(answer.index)
    kinds = zip(objects.labels, objects.crowd, strict=True)
    return draw(
        objects.boxes,
        labels=objects.labels,
        texts=[dataset.classes[label] + " (crowd)" * bool(crowd) for label, crowd in kinds],
        masks=None if answer.masks is None else dataset.patches_of(answer.index),
        keypoints=None if answer.keypoints is None else objects.keypoints,
    )


def _prediction(
    dataset: Dataset, answer: ImageDetections, draw: Callable[..., Image.Image], threshold: float
) -> Image.Image:
    sure = np.flatnonzero(answer.scores >= threshold).tolist()
    return draw(
        answer.boxes[sure],
        labels=answer.classes[sure],
        texts=[f"{dataset.classes[answer.classes[n]]} {answer.scores[n]:.2f}" for n in sure],
        masks=None if answer.masks is None else (rle_patch(answer.masks[n]) for n in sure),
        keypoints=None if answer.keypoints is None else answer.keypoints[sure],
    )


def _captioned(picture: Image.Image, text: str) -> Image.Image:
    framed = ImageOps.expand(picture, (0, 22, 0, 0), "white")
    ImageDraw.Draw(framed).text((2, 3), text, "black", ImageFont.load_default(14))
    return framed
