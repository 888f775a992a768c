"""Runs an exported file in onnxruntime, and compares it with the network that it was made from."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from weightport.detector.agreement import partners
from weightport.detector.backbone import Backbone
from weightport.detector.boxes import corner_shift
from weightport.detector.network import Detector
from weightport.detector.structures import Detections, Size
from weightport.export.image import MIN_SCORE_NAME
from weightport.model.results import Progress, Step

_TASK = "Checking in onnxruntime"
_FEATURES = 1e-3  # relative L2; rounding alone can reach 1e-4 on random weights
_BOX, _SCORE, _MASK, _KEYPOINT = 0.1, 1e-3, 0.02, 0.5
# Rounding can tip a near tie in NMS or in a heatmap, but a fault in the graph spoils nearly every detection.
_BEST, _SHARE = 10, 0.8

RUNTIME_ERRORS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)
Trial = tuple[bool, str]  # whether the two agreed, and what was measured


def backbone_trials(backbone: Backbone, path: Path, progress: Progress) -> Iterator[Trial]:
    batches = [(1, (224, 224)), (2, (161, 290))]
    for done, (count, size) in enumerate(batches):
        progress(Step(_TASK, done, len(batches)))
        images = [_picture(size, backbone.conventions.bands, seed=done + 2 * i) for i in range(count)]
        with torch.no_grad():
            pixels = backbone.prepare(images, "native").pixels
            expected = backbone.stages(pixels)
            if backbone.architecture.classifier_outputs:
                expected["logits"] = backbone.logits(pixels)
        outputs = _run(path, _as_stored(torch.stack(images), backbone))
        error = float(
            torch.stack([_relative_error(outputs[name], expected[name]) for name in expected]).max()
        )
        yield error <= _FEATURES, f"{count} x {size[1]}x{size[0]}: largest relative error {error:.1e}"
    progress(Step(_TASK, len(batches), len(batches)))


def detector_trials(detector: Detector, path: Path, progress: Progress) -> Iterator[Trial]:
    """A trained detector may find nothing in a generated picture, and a poor one something in a blank.

    So the file's cut-off is lowered for the second picture, and raised for the blank if need be.
    """
    own = detector.conventions.min_score
    for done, (size, min_score) in enumerate([((240, 320), own), ((1500, 433), 0.0)]):
        progress(Step(_TASK, done, 3))
        image = _picture(size, detector.conventions.bands, seed=done)
        ours = detector.detect([image], min_score=min_score)[0]
        theirs = _detections(detector, path, image, min_score)
        agreeing, compared = _agreeing(ours, theirs)
        measured = f"{agreeing} of the {compared} best detections agree" if compared else "both find nothing"
        # An overflow leaves both sides empty, which would pass for agreement.
        measured += ", and the network overflows" if ours.overflowed else ""
        agreed = agreeing >= _SHARE * compared and not ours.overflowed
        yield agreed, f"{size[1]}x{size[0]}, scores above {min_score:g}: {measured}"
    progress(Step(_TASK, 2, 3))
    blank = torch.full((detector.conventions.bands, 40, 400), 128.0)
    min_score = 1.0 if len(detector.detect([blank], min_score=0.9 * own)[0]) else own
    found = len(_detections(detector, path, blank, min_score))
    yield not found, f"a blank image, scores above {min_score:g}: {found} detections, and the detector has 0"
    progress(Step(_TASK, 3, 3))


def _picture(size: Size, bands: int, seed: int) -> torch.Tensor:
    """Rectangles under noise, so that no two places score alike."""
    rng = np.random.default_rng(seed)
    image = np.full((bands, *size), 110.0)
    for _ in range(24):
        (top, left), (height, width) = rng.integers(0, size), rng.integers(8, np.array(size) // 2)
        image[:, top : top + height, left : left + width] = rng.uniform(20, 235, (bands, 1, 1))
    return torch.from_numpy(image + rng.uniform(-20, 20, image.shape)).float()


def _as_stored(pixels: torch.Tensor, network: Backbone) -> torch.Tensor:
    black, white = network.conventions.intensity_range
    return pixels if black == white else pixels * ((white - black) / 255) + black


def _run(path: Path, images: torch.Tensor, min_score: float | None = None) -> dict[str, torch.Tensor]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failure is raised, and need not be printed too
    options.intra_op_num_threads = torch.get_num_threads()
    cut_off = onnxruntime.OrtValue.ortvalue_from_numpy(np.array(min_score or 0, np.float32))
    if min_score is not None:
        options.add_initializer(MIN_SCORE_NAME, cut_off)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    values = session.run(None, {"image": images.numpy()})
    return {output.name: torch.from_numpy(v) for output, v in zip(session.get_outputs(), values, strict=True)}


def _detections(detector: Detector, path: Path, image: torch.Tensor, min_score: float) -> Detections:
    cut_off = None if min_score == detector.conventions.min_score else min_score
    outputs = _run(path, _as_stored(image[None], detector), cut_off)
    return Detections(
        outputs["boxes"] + torch.tensor(corner_shift(detector.conventions)),
        outputs["scores"],
        outputs["classes"],
        (image.shape[1], image.shape[2]),
        outputs.get("mask_probabilities"),
        outputs.get("keypoints"),
    )


def _relative_error(theirs: torch.Tensor, ours: torch.Tensor) -> torch.Tensor:
    if theirs.shape != ours.shape:
        return torch.tensor(torch.inf)
    return (theirs.double() - ours).norm() / ours.double().norm().clamp(min=1e-30)


def _agreeing(ours: Detections, theirs: Detections) -> tuple[int, int]:
    """How many of the best detections have a twin in every output, and how many were compared."""
    rows, columns, _ = partners(ours.select(slice(_BEST)), theirs)
    one, other = ours.select(torch.from_numpy(rows)), theirs.select(torch.from_numpy(columns))
    same = ((one.boxes - other.boxes).abs().amax(1) <= _BOX) & ((one.scores - other.scores).abs() <= _SCORE)
    if one.mask_probabilities is not None and other.mask_probabilities is not None:
        same &= (one.mask_probabilities - other.mask_probabilities).abs().amax((1, 2)) <= _MASK
    if one.keypoints is not None and other.keypoints is not None:
        near = (one.keypoints - other.keypoints).abs() <= torch.tensor([_KEYPOINT, _KEYPOINT, _SCORE])
        same &= near.all(2).float().mean(1) >= _SHARE
    return int(same.sum()), min(max(len(ours), len(theirs)), _BEST)
