"""The confusion matrix at a threshold. Its diagonal holds the detections that count as right."""

from collections import Counter

import numpy as np

from weightport.evaluation.outcomes import NONE, RIGHT_IOU, Outcomes, one_to_one

Confusion = dict[tuple[int, int], int]


def confusion_at(outcomes: Outcomes, threshold: float) -> Confusion:
    """By (labelled class, detected class), with NONE for nothing. Empty cells are left out.

    What is left after matching within each class is paired across classes, by falling overlap.
    """
    labels, pairs, is_kept = outcomes.dataset.objects.labels, outcomes.pairs, outcomes.scores >= threshold
    is_wrong, is_missed = is_kept & ~outcomes.is_right, outcomes.found_at < threshold
    free = pairs.where((pairs.iou >= RIGHT_IOU) & is_wrong[pairs.detections] & is_missed[pairs.objects])
    mistaken = one_to_one(free.where(np.argsort(-free.iou, kind="stable")), len(is_kept))
    partners = np.where(is_wrong, mistaken, outcomes.matches)[is_kept]
    labelled = np.append(labels, NONE)[partners]
    cells = Counter(zip(labelled.tolist(), outcomes.classes[is_kept].tolist(), strict=True))
    cells.update((label, NONE) for label in np.delete(labels, partners[partners != NONE]).tolist())
    return dict(cells)
