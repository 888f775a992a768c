"""How many objects an image of a dataset holds, and the limits on detections that follow from that."""

import math
from collections.abc import Iterator

import numpy as np

from weightport.datasets.dataset import Dataset
from weightport.model.conventions import Conventions
from weightport.model.findings import Finding, rule

USUAL_LIMIT = 100  # COCO's
_DETECTIONS_PER_OBJECT, _PROPOSALS_PER_DETECTION = 1.5, 2


def most_objects(dataset: Dataset, tile: int = 0) -> int:
    """In any image, or in any tile of a grid."""
    objects = dataset.objects[~dataset.objects.crowd]
    if not tile:
        return int(np.bincount(objects.image, minlength=1).max())
    cells = (objects.boxes[:, :2] + objects.boxes[:, 2:]) // (2 * tile)
    return int(
        np.unique(np.column_stack([objects.image, cells]), axis=0, return_counts=True)[1].max(initial=0)
    )


def detection_limit(objects: int, usual: int = USUAL_LIMIT) -> int:
    """The usual one while that suffices, so that scores compare with published ones."""
    return usual if objects <= usual else math.ceil(_DETECTIONS_PER_OBJECT * objects / usual) * usual


def with_limits(conventions: Conventions, dataset: Dataset) -> Conventions:
    """With room for the fullest image. No limit is lowered, and what the user stated stays."""
    objects = most_objects(dataset, conventions.tile)
    if objects <= min(conventions.max_detections or USUAL_LIMIT, USUAL_LIMIT):
        return conventions
    limit = detection_limit(objects)
    needed = {"max_detections": limit}
    if objects > USUAL_LIMIT:
        needed |= dict.fromkeys(
            ("proposals_before_nms", "proposals_after_nms"), _PROPOSALS_PER_DETECTION * limit
        )
    raised = {
        name: value
        for name, value in needed.items()
        if 0 < getattr(conventions, name) < value and conventions.source_of(name) != "flag"
    }
    return conventions.updated(raised, "embedded")


@rule("detection-limits")
def detection_limits(before: Conventions, after: Conventions, dataset: Dataset) -> Iterator[Finding]:
    """Images hold more objects than the usual limit of 100 detections, so the limits follow the data.

    `finetune` and `evaluate` allow half as many detections again as the fullest image or tile has objects,
    and twice as many proposals as that. `finetune` stores the limits with the weights. AP is then taken
    over that many detections of each class in an image, so perfect detections score 100.

    It is a warning when a limit that you set is under the number of objects, and when `predict` reaches the
    limit with scores that are still above 0.5.
    """
    objects, unit = most_objects(dataset, after.tile), "tile" if after.tile else "image"
    names = ("max_detections", "proposals_before_nms", "proposals_after_nms")
    changes = [
        f"{n} is {getattr(after, n):,}, not {getattr(before, n):,}"
        for n in names
        if getattr(before, n) < getattr(after, n)
    ]
    if (scored := detection_limit(most_objects(dataset))) > USUAL_LIMIT:
        changes.append(f"AP counts {scored:,} detections of each class in an image, not {USUAL_LIMIT}")
    fullest = f"The fullest {unit} has {objects:,} objects"
    if short := [name for name in names if 0 < getattr(after, name) < objects]:
        yield Finding.warning(
            "detection-limits",
            where=f"--set {short[0]}",
            message=f"{fullest}, and {short[0]} is {getattr(after, short[0]):,}, so some cannot be found.",
            remedy="Leave it out, and it will follow the data.",
        )
    if changes:
        message = f"{fullest}, so the limits are raised."
        yield Finding.note("detection-limits", where="", message=message, evidence=tuple(changes))
