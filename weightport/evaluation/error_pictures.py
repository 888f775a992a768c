"""Pictures of what went wrong: the worst images, and each doubted label close up."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor

from weightport.evaluation.outcomes import NONE, Outcomes
from weightport.evaluation.suspects import Suspect
from weightport.report.drawing import draw_objects

# Blue and orange can be told apart with any kind of colour vision.
COLOURS = {"label": "#1565e0", "detection": "#ff8c1a", "other": "#8a8f98"}
_LABEL, _DETECTION, _OTHER = map(ImageColor.getrgb, COLOURS.values())
_SIDE, _CLOSE_UP_SIDE = 640, 256
_CONTEXT, _LEAST_WINDOW = 2.2, 64  # a close-up's side: in sides of its object, and in pixels


class BadImage(NamedTuple):
    picture: Image.Image
    name: str
    objects: int
    missed: int
    wrong: int


def worst_images(outcomes: Outcomes, threshold: float, count: int) -> list[BadImage]:
    """Those with the most missed objects and wrong detections; of equals, the one with the fewest objects."""
    dataset, is_missed = outcomes.dataset, outcomes.found_at < threshold
    is_wrong = (outcomes.scores >= threshold) & ~outcomes.is_right
    objects, missed, wrong = (
        np.bincount(images, minlength=len(dataset))
        for images in (dataset.objects.image, dataset.objects.image[is_missed], outcomes.image[is_wrong])
    )
    worst = []
    for index in np.lexsort((objects, -missed - wrong))[:count].tolist():
        if not missed[index] + wrong[index]:
            break
        rows, record = dataset.rows_of(index), dataset.images[index]
        own, false = dataset.objects[rows], np.flatnonzero(is_wrong & (outcomes.image == index))
        found, lost = own[~is_missed[rows]], own[is_missed[rows]]
        picture = draw_objects(
            record.open(_SIDE),
            np.concatenate([found.boxes, lost.boxes, outcomes.boxes[false]]),
            colours=[_OTHER] * len(found) + [_LABEL] * len(lost) + [_DETECTION] * len(false),
            texts=[""] * len(found)
            + [dataset.classes[label] for label in lost.labels]
            + [_detected_as(outcomes, n) for n in false.tolist()],
            longest_side=_SIDE,
            size=record.size,
        )
        worst.append(BadImage(picture, record.name, *(int(n[index]) for n in (objects, missed, wrong))))
    return worst


def close_ups(outcomes: Outcomes, suspects: Sequence[Suspect]) -> list[Image.Image]:
    """Each image is opened once, and one at a time."""

    def image_of(suspect: Suspect) -> int:
        return int(outcomes.image[suspect.detection])

    pictures: dict[Suspect, Image.Image] = {}
    for index, own in groupby(sorted(suspects, key=image_of), image_of):
        photo = outcomes.dataset.images[index].open()
        pictures |= {suspect: _close_up(outcomes, suspect, photo) for suspect in own}
    return [pictures[suspect] for suspect in suspects]


def _close_up(outcomes: Outcomes, suspect: Suspect, photo: Image.Image) -> Image.Image:
    dataset, box = outcomes.dataset, outcomes.boxes[suspect.detection]
    doubted = dataset.objects.boxes[[] if suspect.label == NONE else [suspect.label]]
    corners = np.vstack([box, doubted]).reshape(-1, 2)
    sides = np.minimum(max(_CONTEXT * np.ptp(corners, axis=0).max(), _LEAST_WINDOW), photo.size).astype(int)
    centre = (corners.min(0) + corners.max(0)) / 2
    start = (centre - sides / 2).clip(0, photo.size - sides).astype(int)
    others = dataset.objects_of(int(outcomes.image[suspect.detection])).boxes
    others = others[((others[:, :2] < start + sides) & (others[:, 2:] > start)).all(1)]
    return draw_objects(
        photo.crop((*start.tolist(), *(start + sides).tolist())),
        np.vstack([others, doubted, box]) - np.tile(start, 2),
        colours=[_OTHER] * len(others) + [_LABEL] * len(doubted) + [_DETECTION],
        longest_side=_CLOSE_UP_SIDE,
    )


def _detected_as(outcomes: Outcomes, n: int) -> str:
    return f"{outcomes.dataset.classes[outcomes.classes[n]]} {outcomes.scores[n]:.2f}"
