"""Which boxes are right: COCO's matching at an IoU of 0.5, kept for each detection and each object."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from weightport.datasets.dataset import Dataset
from weightport.evaluation.detections import ImageDetections

RIGHT_IOU, NEAR_IOU = 0.5, 0.1
NONE = -1
_ROWS_AT_ONCE = 512  # an image in tiles may hold ten thousand objects


class Nearest(NamedTuple):
    """For each of one side, the row of the other side that overlaps it most; else NONE and 0."""

    rows: np.ndarray
    iou: np.ndarray


class Pairs(NamedTuple):
    """Detections and objects that overlap by NEAR_IOU or more."""

    detections: np.ndarray
    objects: np.ndarray
    iou: np.ndarray

    def where(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The D detections of all images, and the G objects. Crowds, and what was found in them, are left out.

    Better detections choose first, so the matches at any threshold are these, less the lower scores.

    Attributes:
        image, boxes, scores, classes: of the detections, image after image and best first.
        matches: (D,) the object that each has found, or NONE.
    """

    dataset: Dataset
    image: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    matches: np.ndarray
    pairs: Pairs

    @cached_property
    def is_right(self) -> np.ndarray:
        return self.matches != NONE

    @cached_property
    def same_class(self) -> np.ndarray:
        """Of each pair."""
        return self.classes[self.pairs.detections] == self.dataset.objects.labels[self.pairs.objects]

    @cached_property
    def found_at(self) -> np.ndarray:
        """(G,) the score with which each object was found; -1 if it never was."""
        scores = np.full(len(self.dataset.objects), -1.0)
        scores[self.matches[self.is_right]] = self.scores[self.is_right]
        return scores

    def nearest_object(self, among: np.ndarray) -> Nearest:
        """For each detection, among the chosen pairs."""
        pairs = self.pairs.where(among)
        order = np.lexsort((pairs.objects, -pairs.iou))
        rows, first = np.unique(pairs.detections[order], return_index=True)
        nearest = Nearest(np.full(len(self.scores), NONE), np.zeros(len(self.scores)))
        nearest.rows[rows], nearest.iou[rows] = pairs.objects[order[first]], pairs.iou[order[first]]
        return nearest


def outcomes_of(dataset: Dataset, answers: Sequence[ImageDetections]) -> Outcomes:
    """`answers` holds one for each image, in order."""
    whole, dataset = dataset, dataset.with_objects(~dataset.objects.crowd)
    columns, pairs, first = [], [], 0
    for answer in answers:
        order = np.argsort(-answer.scores, kind="stable")
        boxes, classes, rows = answer.boxes[order], answer.classes[order], dataset.rows_of(answer.index)
        labels = dataset.objects.labels[rows]
        own = _overlapping(boxes, dataset.objects.boxes[rows], of_crowds=False)
        is_match = (own.iou >= RIGHT_IOU) & (classes[own.detections] == labels[own.objects])
        candidates = own.where(is_match)
        by_score = np.lexsort((-candidates.objects, -candidates.iou, candidates.detections))
        matches = one_to_one(candidates.where(by_score), len(boxes))

        crowds = (objects := whole.objects_of(answer.index))[objects.crowd]
        inside = _overlapping(boxes, crowds.boxes, of_crowds=True)
        is_excused = (inside.iou >= RIGHT_IOU) & (classes[inside.detections] == crowds.labels[inside.objects])
        kept = (matches != NONE) | ~np.isin(np.arange(len(boxes)), inside.detections[is_excused])

        own, places = own.where(kept[own.detections]), first + np.cumsum(kept) - 1
        pairs.append((places[own.detections], own.objects + rows.start, own.iou))
        matches = np.where(matches == NONE, NONE, matches + rows.start)
        values = (
            np.full(len(boxes), answer.index),
            boxes,
            answer.scores[order].astype(float),
            classes,
            matches,
        )
        columns.append([column[kept] for column in values])
        first += int(kept.sum())
    image, boxes, scores, classes, matches = map(np.concatenate, zip(*columns, strict=True))
    joined = Pairs(*map(np.concatenate, zip(*pairs, strict=True)))
    return Outcomes(dataset, image, boxes, scores, classes, matches, joined)


def one_to_one(pairs: Pairs, detections: int) -> np.ndarray:
    """Each detection's object or NONE, when the pairs are taken in order while both sides are free."""
    matches, taken = [NONE] * detections, set()
    for detection, row in zip(pairs.detections.tolist(), pairs.objects.tolist(), strict=True):
        if matches[detection] == NONE and row not in taken:
            matches[detection] = row
            taken.add(row)
    return np.array(matches, np.int64)


def _overlapping(boxes: np.ndarray, others: np.ndarray, *, of_crowds: bool) -> Pairs:
    """With a crowd, the overlap is the share of the detection that lies inside it."""
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for start in range(0, len(boxes) if len(others) else 0, _ROWS_AT_ONCE):
        some = boxes[start : start + _ROWS_AT_ONCE]
        iou = coco_mask.iou(_with_sides(some), _with_sides(others), [of_crowds] * len(others))
        rows, columns = np.nonzero(iou >= NEAR_IOU)
        parts.append((rows + start, columns, iou[rows, columns]))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _with_sides(boxes: np.ndarray) -> np.ndarray:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
