"""Draw predictions beside the ground truth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from pycocotools import mask as coco_mask

from weightport.datasets.dataset import Dataset
from weightport.evaluation.detections import ImageDetections
from weightport.files import replacing
from weightport.report.drawing import contact_sheet, draw_objects

SIDE = 480
IMAGES_COMPARED = 6
DRAWN_FROM_SCORE = 0.5


def comparison_sheet(dataset: Dataset, found: Sequence[ImageDetections]) -> Image.Image:
    """Pairs of truth and prediction, for images spread evenly over the dataset."""
    pictures = []
    for index in np.unique(np.linspace(0, len(found) - 1, IMAGES_COMPARED).round().astype(int)):
        answer = found[index]
        image = dataset.images[answer.index].open()
        pictures.append(_captioned(_truth(dataset, answer, image), "truth"))
        pictures.append(
            _captioned(_prediction(dataset, answer, image), f"predicted, from score {DRAWN_FROM_SCORE}")
        )
    return contact_sheet(pictures, columns=4)


def write_picture(path: Path, picture: Image.Image) -> None:
    with replacing(path) as temporary:
        picture.save(temporary, "JPEG", quality=90)


def _truth(dataset: Dataset, answer: ImageDetections, image: Image.Image) -> Image.Image:
    objects = dataset.objects_of(answer.index)
    return draw_objects(
        image,
        objects.boxes,
        labels=objects.labels,
        texts=[
            dataset.classes[k] + " (crowd)" * bool(c)
            for k, c in zip(objects.labels, objects.crowd, strict=True)
        ],
        masks=None if answer.masks is None else dataset.masks_of(answer.index),
        keypoints=None if answer.keypoints is None else objects.keypoints,
        edges=_edges(dataset),
        longest_side=SIDE,
    )


def _prediction(dataset: Dataset, answer: ImageDetections, image: Image.Image) -> Image.Image:
    sure = np.flatnonzero(answer.scores >= DRAWN_FROM_SCORE).tolist()
    return draw_objects(
        image,
        answer.boxes[sure],
        labels=answer.classes[sure],
        texts=[f"{dataset.classes[answer.classes[n]]} {answer.scores[n]:.2f}" for n in sure],
        masks=None if answer.masks is None else [coco_mask.decode(answer.masks[n]) for n in sure],
        keypoints=None if answer.keypoints is None else answer.keypoints[sure],
        edges=_edges(dataset),
        longest_side=SIDE,
    )


def _captioned(picture: Image.Image, text: str) -> Image.Image:
    framed = ImageOps.expand(picture, (0, 22, 0, 0), "white")
    ImageDraw.Draw(framed).text((2, 3), text, "black", ImageFont.load_default(14))
    return framed


def _edges(dataset: Dataset) -> Sequence[tuple[int, int]]:
    return dataset.skeleton.edges if dataset.skeleton else ()
