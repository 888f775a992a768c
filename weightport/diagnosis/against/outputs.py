"""The outputs of two networks, layer by layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from weightport.detector.network import Detector
from weightport.diagnosis.against.effective import relative_error
from weightport.diagnosis.running import build_network, ends_layer, for_boxes, run_body, watching
from weightport.model.checkpoint import Checkpoint
from weightport.model.shapes import layer_of


@dataclass(frozen=True)
class Differences:
    """Relative L2 errors of outputs, in computing order. They are infinite where the shapes differ."""

    layers: dict[str, float]
    stages: dict[str, float]


def output_differences(
    ours: Checkpoint, source: Checkpoint, squares: Sequence[np.ndarray], device: torch.device
) -> Differences:
    """Through every layer that needs no proposals. Each network runs with its own conventions."""
    (layers, stages), (their_layers, their_stages) = (_outputs(c, squares, device) for c in (ours, source))
    with np.errstate(all="ignore"):
        return Differences(_errors(layers, their_layers), _errors(stages, their_stages))


def _outputs(
    checkpoint: Checkpoint, squares: Sequence[np.ndarray], device: torch.device
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    checkpoint = for_boxes(checkpoint)
    network = build_network(checkpoint, device)
    layers: dict[str, np.ndarray] = {}

    def keep(name: str, x: Tensor, y: Tensor) -> None:
        if ends_layer(name, checkpoint):
            layers.setdefault(layer_of(name), y.cpu().numpy().copy())

    with watching(network, checkpoint, keep):
        batch, stages = run_body(network, squares)
        if isinstance(network, Detector):
            network.head_part.trial(network.levels(stages), batch, regions=0)
    ordered = {name: layers[name] for name in checkpoint.architecture.in_order(layers)}
    return ordered, {name: output.cpu().numpy() for name, output in stages.items()}


def _errors(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, float]:
    return {
        name: relative_error(output, theirs[name]) if output.shape == theirs[name].shape else np.inf
        for name, output in ours.items()
        if name in theirs
    }
