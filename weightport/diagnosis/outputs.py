"""Two networks side by side: their layers' outputs, and their detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from weightport.detector.agreement import Agreement, agreement
from weightport.detector.network import Detector
from weightport.detector.preprocessing import ImageSize, as_image
from weightport.diagnosis.calibration import Calibration
from weightport.diagnosis.effective import relative_error
from weightport.diagnosis.running import build_network, ends_layer, full_precision, run_body, watching
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.results import Progress, Step

BOX_COMPONENTS = ("backbone", "fpn", "rpn", "box")
_PROPOSALS_THROUGH_RES5 = 50  # on a CPU, where a thousand take most of a minute for each image


@dataclass(frozen=True)
class Differences:
    """Relative L2 errors of outputs, in computing order. They are infinite where the shapes differ."""

    layers: dict[str, float]
    stages: dict[str, float]


def output_differences(
    ours: Checkpoint, source: Checkpoint, squares: Sequence[np.ndarray], device: torch.device
) -> Differences:
    """Through the body, and for two detectors through the FPN and the RPN. Each has its own conventions."""
    (layers, stages), (their_layers, their_stages) = (_outputs(c, squares, device) for c in (ours, source))
    with np.errstate(all="ignore"):
        return Differences(_errors(layers, their_layers), _errors(stages, their_stages))


def detection_agreement(
    ours: Checkpoint,
    source: Checkpoint,
    calibration: Calibration,
    count: int,
    size: ImageSize,
    device: torch.device,
    progress: Progress,
) -> Agreement:
    """Of the boxes that each detector finds in whole images."""
    detectors = [Detector(_for_boxes(c, device), tuned=True).to(device) for c in (ours, source)]
    found: tuple[list, list] = [], []
    with full_precision():
        for done, image in enumerate(calibration.whole_images(count), 1):
            pixels = as_image(np.asarray(image))
            for detector, results in zip(detectors, found, strict=True):
                results += detector.detect([pixels], size)
            progress(Step("Comparing detections", done, count))
    return agreement(*found)


def _for_boxes(checkpoint: Checkpoint, device: torch.device) -> Checkpoint:
    checkpoint = checkpoint.only(*BOX_COMPONENTS)
    architecture, conventions = checkpoint.architecture, checkpoint.conventions
    if device.type == "cpu" and architecture.neck == "c4" and architecture.body != "vgg":
        fewer = min(conventions.proposals_after_nms, _PROPOSALS_THROUGH_RES5)
        return replace(checkpoint, conventions=conventions.updated({"proposals_after_nms": fewer}))
    return checkpoint


def _outputs(
    checkpoint: Checkpoint, squares: Sequence[np.ndarray], device: torch.device
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    checkpoint = checkpoint.only(*BOX_COMPONENTS)
    network = build_network(checkpoint, device)
    layers: dict[str, np.ndarray] = {}

    def keep(name: str, x: Tensor, y: Tensor) -> None:
        if ends_layer(name, checkpoint):
            layers.setdefault(names.layer_of(name), y.cpu().numpy().copy())

    with watching(network, checkpoint, keep):
        _, stages = run_body(network, squares)
        if isinstance(network, Detector):
            network.rpn(network.levels(stages))
    ordered = {name: layers[name] for name in sorted(layers, key=names.computing_order)}
    return ordered, {name: output.cpu().numpy() for name, output in stages.items()}


def _errors(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, float]:
    return {
        name: relative_error(output, theirs[name]) if output.shape == theirs[name].shape else np.inf
        for name, output in ours.items()
        if name in theirs
    }
