"""Read and write mx-rcnn's batch norm on the pixels, two-way objectness and second box predictor.

Each pass keeps what the network computes. A tensor of the wrong shape is left for the shape check to report.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import INPUT_PRESETS
from weightport.model.families.preact_resnet import PreActResNet
from weightport.model.modules import BatchNorm, Module, output_width, tensors_of
from weightport.model.slots import Slot
from weightport.model.tensors import Tensor
from weightport.passes.arithmetic import computed
from weightport.passes.changes import changed
from weightport.passes.graph_arithmetic import PIXEL_SCALE_THRESHOLD

INPUT_NORM, _FOLDED_DELTAS = "extra.input.norm", "extra.box.folded_deltas"


def read_input_norm(checkpoint: Checkpoint) -> Checkpoint:
    """A batch norm on the pixels becomes the input convention. MXNet never applies its weight."""
    norm = checkpoint.modules.get(INPUT_NORM)
    if not isinstance(norm, BatchNorm) or any(t.shape != (3,) for t in tensors_of(norm).values()):
        return checkpoint
    conventions, outer = checkpoint.conventions, checkpoint.conventions.input
    with np.errstate(all="ignore"):
        std = np.sqrt(norm.var.float64() + conventions.norm_eps)
        mean = norm.mean.float64() - norm.bias.float64() * std
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
        return checkpoint
    checkpoint = changed(checkpoint, {}, [INPUT_NORM])
    # A flag or our own record may already say what the first convolution sees. Pixels are not scaled twice.
    is_same = np.allclose([mean, std], [outer.pixel_mean, outer.pixel_std], rtol=1e-5)
    if is_same or min(std.min(), *outer.pixel_std) > PIXEL_SCALE_THRESHOLD:
        return checkpoint
    values = {
        "range": 255,
        "mean": tuple((outer.pixel_mean + mean * outer.pixel_std).tolist()),
        "std": tuple((std * outer.pixel_std).tolist()),
    }
    is_raw = outer == INPUT_PRESETS["raw"]
    return replace(checkpoint, conventions=conventions.updated(values, "embedded" if is_raw else None))


def input_norm_slots(architecture: Architecture) -> list[Slot]:
    return [Slot(INPUT_NORM, "norm", (3,))] if isinstance(architecture.body, PreActResNet) else []


def write_input_norm(checkpoint: Checkpoint) -> Checkpoint:
    if not input_norm_slots(checkpoint.architecture):
        return checkpoint
    given = checkpoint.conventions.input
    variance = np.square(given.pixel_std) - checkpoint.conventions.norm_eps
    values = (np.ones(3), np.zeros(3), np.array(given.pixel_mean), variance)
    return checkpoint.with_modules(
        {INPUT_NORM: BatchNorm(*(Tensor.of(v.astype(np.float32)) for v in values))}
    )


def _with_rows(layer: Module, rows: int, change: Callable[[np.ndarray], np.ndarray]) -> Module:
    def remade(tensor: Tensor) -> Tensor:
        if tensor.shape[:1] != layer.weight.shape[:1]:
            return tensor
        return computed(tensor, lambda: change(tensor.float64()), (rows, *tensor.shape[1:]))

    tensors: dict[str, Any] = {field: remade(tensor) for field, tensor in tensors_of(layer).items()}
    return replace(layer, **tensors)


def read_two_way_objectness(checkpoint: Checkpoint) -> Checkpoint:
    """A softmax over (background, object) is the sigmoid of their difference. All backgrounds come first."""
    layer = checkpoint.modules.get("rpn.objectness")
    if layer is None or not layer.weight.shape or output_width(layer) % 2:
        return checkpoint
    anchors = output_width(layer) // 2
    merged = _with_rows(layer, anchors, lambda rows: rows[anchors:] - rows[:anchors])
    return checkpoint.with_modules({"rpn.objectness": merged})


def write_two_way_objectness(checkpoint: Checkpoint) -> Checkpoint:
    layer = checkpoint.modules.get("rpn.objectness")
    if layer is None:
        return checkpoint
    pairs = _with_rows(
        layer, 2 * output_width(layer), lambda rows: np.concatenate([np.zeros_like(rows), rows])
    )
    return checkpoint.with_modules({"rpn.objectness": pairs})


def read_folded_deltas(checkpoint: Checkpoint) -> Checkpoint:
    """Releases 4 and 5 keep a second box predictor, with the scale of each class's targets folded in.

    Those scales were measured from the data and are stored nowhere else, so this one is taken.
    """
    folded = checkpoint.modules.get(_FOLDED_DELTAS)
    if folded is None or len(folded.weight.shape) != 2 or output_width(folded) <= 4:
        return checkpoint
    deltas = _with_rows(folded, output_width(folded) - 4, lambda rows: rows[4:])
    conventions = checkpoint.conventions.updated({"box_weights": (1, 1, 1, 1)}, "embedded")
    return replace(changed(checkpoint, {"box.deltas": deltas}, [_FOLDED_DELTAS]), conventions=conventions)
