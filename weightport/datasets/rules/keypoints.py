"""Rules on keypoints."""

from collections.abc import Iterator

import numpy as np

from weightport.datasets.annotations import Annotations
from weightport.datasets.dataset import Dataset
from weightport.datasets.geometry import SLACK
from weightport.datasets.rules.faults import Fault, share, spelt
from weightport.model.findings import rule
from weightport.model.words import counted


@rule("keypoint-count")
def keypoint_count(annotations: Annotations) -> Iterator[Fault]:
    """An object has more or fewer keypoints than its class names, so nothing tells which is which.

    Every object needs x, y and a flag for each keypoint, with 0, 0, 0 for those that are not labelled.
    `--fix` keeps the box of such an object and removes its keypoints. A wrong `num_keypoints` is a warning:
    it is counted afresh here, but pycocotools ignores an object whose stated count is 0.
    """
    if items := annotations.issue_items("keypoint-count"):
        message = f"{counted(len(items), 'object', 'has/have')} the wrong number of keypoints."
        remedy = (
            "Write x, y and a flag for every keypoint of the class, and 0, 0, 0 where one is not labelled."
        )
        yield Fault("keypoint-count", "error", message, remedy, items, change="keypoints removed")
    if items := annotations.issue_items("stated-keypoint-count"):
        message = f"{counted(len(items), 'object', 'states/state')} a wrong num_keypoints."
        remedy = "check-data --fix counts them again."
        yield Fault("keypoint-count", "warning", message, remedy, items, change="counted again")


@rule("bad-keypoint")
def bad_keypoint(dataset: Dataset) -> Iterator[Fault]:
    """A labelled keypoint is not finite, lies outside its image, or has a flag other than 0, 1 and 2.

    It is treated as not labelled. A keypoint outside its box is not reported: in COCO itself that is common.
    It is an error when most keypoints are bad, or when they are normalised and the boxes are not.
    """
    if dataset.skeleton is None:
        return
    points, sizes = dataset.objects.keypoints, dataset.sizes[dataset.objects.image][:, None]
    places, labelled = points[:, :, :2], points[:, :, 2] != 0
    outside = ((places < -SLACK) | (places > sizes + SLACK) | ~np.isfinite(places)).any(axis=2)
    bad = labelled & (outside | ~np.isin(points[:, :, 2], (1, 2)))
    if labelled.sum() > 1 and (np.abs(places[labelled]) <= SLACK).all():
        bad = labelled
    rows = np.flatnonzero(bad.any(axis=1))
    if not len(rows):
        return
    names, first = dataset.skeleton.names, bad[rows].argmax(axis=1)
    details = [f"{names[k]} is {spelt(points[row, k].tolist())}" for row, k in zip(rows, first, strict=True)]
    subject = share(int(bad.sum()), int(labelled.sum()), "labelled keypoint", "has/have")
    message = f"{subject} a bad position or flag."
    if bad.sum() > max(4, labelled.sum() / 2) or bad is labelled:
        remedy = "Write x and y in the boxes' units, then 0 (not labelled), 1 (hidden) or 2 (visible)."
        yield Fault("bad-keypoint", "error", message, remedy, objects=rows, details=details, halts=True)
        return
    unlabelled = np.where(bad[rows, :, None], 0.0, points[rows])
    yield Fault(
        "bad-keypoint",
        "warning",
        f"{message} They are treated as not labelled.",
        "Move them into the image, with a flag of 1 (hidden) or 2 (visible).",
        objects=rows,
        details=details,
        mend=lambda faulty: faulty.with_values("keypoints", rows, unlabelled),
        change="marked as not labelled",
    )


@rule("flip-pairs")
def flip_pairs(dataset: Dataset, annotations: Annotations) -> Iterator[Fault]:
    """Says which keypoints change places when an image is mirrored, and warns of those that cannot.

    Pairs come from `flip_idx`, in data.yaml or in a COCO category, or else from left and right (or L and R)
    in the names. A left keypoint without a right one is learnt on both sides. A `flip_idx` that is not its
    own inverse, or that contradicts the names, is an error.
    """
    skeleton = dataset.skeleton
    if misordered := annotations.issue_items("flip-order"):
        message = "The stated flip order is invalid, so mirrored images would teach wrong keypoints."
        yield Fault("flip-pairs", "error", message, "Correct flip_idx.", misordered, halts=True)
    if skeleton is None or misordered:
        return
    if skeleton.unpaired:
        message = f"{counted(len(skeleton.unpaired), 'keypoint', 'has/have')} no partner on the other side."
        remedy = "Spell both sides alike, such as left_ear and right_ear, or state flip_idx."
        yield Fault("flip-pairs", "warning", message, remedy, skeleton.unpaired)
    if pairs := tuple(f"{left} and {right}" for left, right in skeleton.flip_pairs):
        message = f"Mirroring an image swaps {counted(len(pairs), 'pair')} of keypoints."
        yield Fault("flip-pairs", "note", message, items=pairs)
    elif len(skeleton.names) > 1 and not skeleton.unpaired:
        message = "Mirroring an image swaps no keypoints, since no two are named left and right."
        remedy = "If some are mirror images of each other, name them so, or state flip_idx."
        yield Fault("flip-pairs", "note", message, remedy)
