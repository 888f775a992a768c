"""Runs an exported file in onnxruntime, and compares it with the network that it was made from."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from weightport.detector.agreement import partners
from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.detector.structures import Detections, Size
from weightport.export.runtime import Session, as_stored
from weightport.model.results import Progress, Step
from weightport.model.words import counted

_TASK = "Checking in onnxruntime"
_FEATURES = 1e-3  # relative L2; rounding alone can reach 1e-4 on random weights
_BOX, _SCORE, _MASK, _KEYPOINT = 0.1, 1e-3, 0.02, 0.5
# Rounding can tip a near tie in NMS or in a heatmap, but a fault in the graph spoils nearly every detection.
_BEST, _SHARE = 10, 0.8
USERS_IMAGES = 4


class Trial(NamedTuple):
    """`compared` counts detections. `saw_nothing` is set if the user's images gave none above the cut-off."""

    agreed: bool
    measured: str
    compared: int | None = None
    saw_nothing: bool = False


def backbone_trials(
    backbone: Backbone, path: Path, images: Sequence[torch.Tensor], progress: Progress
) -> Iterator[Trial]:
    bands, session = backbone.conventions.bands, Session(path)
    batches = [("", [_picture((224, 224), bands, 0)]), ("", [_picture((161, 290), bands, n) for n in (1, 3)])]
    batches += [("your image, ", [image]) for image in images]
    for done, (whose, batch) in enumerate(batches):
        progress(Step(_TASK, done, len(batches)))
        with torch.no_grad():
            pixels = backbone.prepare(batch, "native").pixels
            expected = backbone.stages(pixels)
            if backbone.architecture.classifier_outputs:
                expected["logits"] = backbone.logits(pixels)
        outputs = session(as_stored(torch.stack(batch), backbone.conventions))
        error = float(torch.stack([relative_error(outputs[name], expected[name]) for name in expected]).max())
        shape = f"{len(batch)} x {batch[0].shape[2]}x{batch[0].shape[1]}"
        yield Trial(error <= _FEATURES, f"{whose}{shape}: largest relative error {error:.1e}")
    progress(Step(_TASK, len(batches), len(batches)))


def detector_trials(
    detector: Detector, path: Path, images: Sequence[torch.Tensor], progress: Progress
) -> Iterator[Trial]:
    """A trained detector may find nothing in a generated picture, and a poor one something in a blank.

    So the file's cut-off is lowered where it finds nothing, and raised for the blank if need be.
    """
    conventions, own = detector.conventions, detector.conventions.min_score
    session = cache(partial(Session, path))  # for each cut-off; None is the file's own

    def trial(name: str, pictures: Sequence[torch.Tensor], min_score: float, are_users: bool) -> Trial:
        agreeing, compared, overflowed = 0, 0, False
        for image in pictures:
            ours = detector.detect([image], min_score=min_score)[0]
            theirs = session(None if min_score == own else min_score).detect(image, conventions)
            # The network's rounding grows with the boxes, when they are scaled up to a large photo.
            pixel = max(image.shape[1] / detector.input_size(ours.image_size)[0], 1) if are_users else 1
            same, count = _agreeing(ours, theirs, pixel)
            agreeing, compared, overflowed = agreeing + same, compared + count, overflowed or ours.overflowed
        if not (compared or overflowed) and min_score > 0:
            lowered = trial(f"{name} (no detection above {min_score:g})", pictures, 0.0, are_users)
            return lowered._replace(saw_nothing=are_users)
        measured = f"{agreeing} of the {compared} best detections agree" if compared else "no detection"
        # An overflow leaves both sides empty, which would pass for agreement.
        measured += ", and the network overflows" if overflowed else ""
        agreed = agreeing >= _SHARE * compared and not overflowed
        return Trial(agreed, f"{name}, scores above {min_score:g}: {measured}", compared)

    small, tall = generated_pictures(conventions.bands)
    cases = [("320x240", [small], own, False), ("433x1500", [tall], 0.0, False)]
    cases += [(f"{counted(len(images), 'image')} of yours", list(images), own, True)] if images else []
    for done, case in enumerate(cases):
        progress(Step(_TASK, done, len(cases) + 1))
        yield trial(*case)
    progress(Step(_TASK, len(cases), len(cases) + 1))
    blank = torch.full((conventions.bands, 40, 400), 128.0)
    min_score = 1.0 if len(detector.detect([blank], min_score=0.9 * own)[0]) else own
    found = len(session(None if min_score == own else min_score).detect(blank, conventions))
    measured = f"a blank image, scores above {min_score:g}: {found} detections, and the detector has 0"
    yield Trial(not found, measured, 0)
    progress(Step(_TASK, len(cases) + 1, len(cases) + 1))


def generated_pictures(bands: int) -> list[torch.Tensor]:
    return [_picture((240, 320), bands, seed=0), _picture((1500, 433), bands, seed=1)]


def _picture(size: Size, bands: int, seed: int) -> torch.Tensor:
    """Rectangles under noise, so that no two places score alike."""
    rng = np.random.default_rng(seed)
    image = np.full((bands, *size), 110.0)
    for _ in range(24):
        (top, left), (height, width) = rng.integers(0, size), rng.integers(8, np.array(size) // 2)
        image[:, top : top + height, left : left + width] = rng.uniform(20, 235, (bands, 1, 1))
    return torch.from_numpy(image + rng.uniform(-20, 20, image.shape)).float()


def relative_error(theirs: torch.Tensor, ours: torch.Tensor) -> torch.Tensor:
    if theirs.shape != ours.shape:
        return torch.tensor(torch.inf)
    return (theirs.double() - ours).norm() / ours.double().norm().clamp(min=1e-30)


def _agreeing(ours: Detections, theirs: Detections, pixel: float) -> tuple[int, int]:
    """How many of the best detections have a twin in every output, and how many were compared."""
    rows, columns, _ = partners(ours.select(slice(_BEST)), theirs)
    one, other = ours.select(torch.from_numpy(rows)), theirs.select(torch.from_numpy(columns))
    same = (one.boxes - other.boxes).abs().amax(1) <= _BOX * pixel
    same &= (one.scores - other.scores).abs() <= _SCORE
    if one.mask_probabilities is not None and other.mask_probabilities is not None:
        same &= (one.mask_probabilities - other.mask_probabilities).abs().amax((1, 2)) <= _MASK
    if one.keypoints is not None and other.keypoints is not None:
        near = (one.keypoints - other.keypoints).abs() <= torch.tensor([_KEYPOINT * pixel] * 2 + [_SCORE])
        same &= near.all(2).float().mean(1) >= _SHARE
    return int(same.sum()), min(max(len(ours), len(theirs)), _BEST)
