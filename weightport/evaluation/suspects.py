"""The likeliest mistakes in the labels: where a detector disagrees with them in a way that it seldom does.

A score means different things for different classes and heads. So it is first turned into two chances,
measured on these very images: that such a detection lies on a label, and that this label has its class.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, logit
from torchvision.ops import batched_nms

from weightport.evaluation.outcomes import NONE, RIGHT_IOU, Outcomes

LEAST_DOUBT = 0.5


@dataclass(frozen=True)
class Suspect:
    """
    Attributes:
        kind: "unlabelled", "other-class" or "misplaced".
        doubt: from 0 to 1. It ranks, and is not the probability of a mistake.
        detection, label: rows of the outcomes' detections and objects. The label may be NONE.
    """

    kind: str
    doubt: float
    detection: int
    label: int


def suspects_in(outcomes: Outcomes) -> list[Suspect]:
    """The likeliest first, with each label and each place once."""
    candidates = [one for one in _candidates(outcomes) if one.doubt >= LEAST_DOUBT]
    rows = [one.detection for one in candidates]
    doubts = torch.tensor([one.doubt for one in candidates], dtype=torch.float64)
    boxes, images = torch.from_numpy(outcomes.boxes[rows]).double(), torch.from_numpy(outcomes.image[rows])
    suspects, labels = [], set()
    for one in (candidates[n] for n in batched_nms(boxes, doubts, images, RIGHT_IOU).tolist()):
        if one.label == NONE or one.label not in labels:
            suspects.append(one)
            labels.add(one.label)
    return suspects


def _candidates(outcomes: Outcomes) -> Iterator[Suspect]:
    pairs, same_class = outcomes.pairs, outcomes.same_class
    nearest = outcomes.nearest_object(np.ones(len(pairs.iou), bool)).iou
    is_on_label = nearest >= RIGHT_IOU
    is_on_own_class = outcomes.nearest_object(same_class).iou >= RIGHT_IOU
    of_object = _chances(outcomes, is_on_label, among=np.ones(len(nearest), bool))
    of_class = _chances(outcomes, is_on_own_class, among=is_on_label)

    # The more that a detection overlaps a label, the likelier it is only a poor box of that object.
    for n in np.flatnonzero(~is_on_label).tolist():
        yield Suspect("unlabelled", float(of_object[n] * (1 - nearest[n])), n, NONE)

    # A label is doubted less for each detection that bears it out.
    support = np.zeros(len(outcomes.dataset.objects))
    support[outcomes.matches[outcomes.is_right]] = of_class[outcomes.is_right]
    is_other = ~same_class & (pairs.iou >= RIGHT_IOU) & ~is_on_own_class[pairs.detections]
    is_off = same_class & ~is_on_label[pairs.detections] & (outcomes.found_at[pairs.objects] < 0)
    for kind, chosen, doubts in (
        ("other-class", is_other, of_class[pairs.detections] * (1 - support[pairs.objects])),
        ("misplaced", is_off, of_object[pairs.detections]),
    ):
        for n in np.flatnonzero(chosen).tolist():
            yield Suspect(kind, float(doubts[n]), int(pairs.detections[n]), int(pairs.objects[n]))


def _chances(outcomes: Outcomes, holds: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(D,) the chance that this holds for a detection of that class and score, by Platt's scaling."""
    logits, chances = logit(outcomes.scores.clip(1e-4, 1 - 1e-4)), np.zeros(len(outcomes.scores))
    for label in np.unique(outcomes.classes):
        rows = outcomes.classes == label
        slope, shift = _fitted(logits[rows & among], holds[rows & among])
        chances[rows] = expit(max(slope, 0) * logits[rows] + shift)
    return chances


def _fitted(logits: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """A logistic fit, drawn towards the scores as they are, which a class with few detections keeps."""
    inputs, unchanged = np.column_stack([logits, np.ones(len(logits))]), np.array([1.0, 0.0])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, pull = inputs @ weights, weights - unchanged
        value = (np.logaddexp(0, fitted) - holds * fitted).sum() + pull @ pull / 2
        return value, inputs.T @ (expit(fitted) - holds) + pull

    return minimize(loss, unchanged, jac=True).x
