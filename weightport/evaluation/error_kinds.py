"""The AP50 that each kind of error costs: what AP50 would gain if those alone were put right.

The kinds and their mending are those of TIDE (Bolya et al., 2020). They need no threshold.
"""

from dataclasses import dataclass

import numpy as np

from weightport.evaluation.outcomes import NEAR_IOU, NONE, RIGHT_IOU, Outcomes

KINDS = {
    "class": "on an object, with the wrong class",
    "location": "the right class, but the box overlaps too little",
    "both": "the wrong class, and the box overlaps too little",
    "duplicate": "an object that was found already",
    "background": "nothing is labelled there",
    "miss": "an object that no detection comes near",
}
_RECALLS = np.arange(101) / 100


@dataclass(frozen=True)
class ErrorKind:
    count: int
    ap_lost: float


def error_kinds(outcomes: Outcomes) -> dict[str, ErrorKind]:
    """Empty if nothing is labelled."""
    labels, counts, is_right = (
        outcomes.dataset.objects.labels,
        outcomes.dataset.class_counts,
        outcomes.is_right,
    )
    if not len(labels):
        return {}
    own, other = outcomes.nearest_object(outcomes.same_class), outcomes.nearest_object(~outcomes.same_class)
    tests = {  # the first that holds names the error
        "location": (own.iou >= NEAR_IOU) & (own.iou < RIGHT_IOU),
        "class": other.iou >= RIGHT_IOU,
        "duplicate": own.iou >= RIGHT_IOU,
        "both": other.iou >= NEAR_IOU,
    }
    kinds = np.select([is_right, *tests.values()], ["", *tests], "background")
    aimed_at = np.select([kinds == "location", kinds == "class"], [own.rows, other.rows], NONE)

    # Of the errors that aim at an object that was not found, the best can be mended. The others are dropped.
    ranked = np.argsort(-outcomes.scores, kind="stable")
    aiming = ranked[(aimed_at != NONE)[ranked]]
    aiming = aiming[outcomes.found_at[aimed_at[aiming]] < 0]
    reached, first = np.unique(aimed_at[aiming], return_index=True)
    can_be_mended = np.isin(np.arange(len(kinds)), aiming[first])
    is_missed = (outcomes.found_at < 0) & ~np.isin(np.arange(len(labels)), reached)

    base = _ap50(outcomes.classes[ranked], is_right[ranked], counts)
    lost = {}
    for kind in KINDS:
        is_mended = (kinds == kind) & can_be_mended
        kept = ranked[((kinds != kind) | is_mended)[ranked]]
        classes = np.where(is_mended, labels[aimed_at], outcomes.classes)
        remaining = outcomes.dataset.count_classes(~is_missed) if kind == "miss" else counts
        gain = _ap50(classes[kept], (is_right | is_mended)[kept], remaining) - base
        count = is_missed.sum() if kind == "miss" else (kinds == kind).sum()
        lost[kind] = ErrorKind(int(count), round(max(gain, 0.0), 3))
    return lost


def _ap50(classes: np.ndarray, is_right: np.ndarray, objects: np.ndarray) -> float:
    """As COCO takes it, from detections in order of falling score. With nothing left to find, it is 100."""
    by_class = np.split(
        is_right[np.argsort(classes, kind="stable")], np.bincount(classes, minlength=len(objects)).cumsum()
    )
    values = []
    for label in np.flatnonzero(objects):
        found = by_class[label].cumsum()
        precision = np.append(found / np.arange(1, len(found) + 1), 0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        values.append(envelope[np.searchsorted(found / objects[label], _RECALLS)].mean())
    return 100 * float(np.mean(values)) if values else 100.0
