"""The read and write functions that a table lists under `passes`, for what renaming cannot express."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.modules import Conv, Linear, Parameter, output_width
from weightport.model.slots import Slot
from weightport.model.tensors import Tensor
from weightport.passes import buffers, first_class, mmdet_fcos, mxrcnn, stage_masks, vit
from weightport.passes.changes import changed


class NamedPass(NamedTuple):
    """`read` runs before shapes are checked and must remove its `extra.` modules; `write` runs last.

    `needs` gives the slots of the `extra.` modules that a file must have.
    """

    read: Callable[[Checkpoint], Checkpoint]
    write: Callable[[Checkpoint], Checkpoint]
    needs: Callable[[Architecture], list[Slot]] = lambda architecture: []


_UPSAMPLER = "extra.keypoint.upsampler"


def _drop_upsampler(checkpoint: Checkpoint) -> Checkpoint:
    return changed(checkpoint, {}, [_UPSAMPLER])


def _add_upsampler(checkpoint: Checkpoint) -> Checkpoint:
    """The fixed bilinear filter that doubles keypoint heatmaps, for layouts that store it as a weight."""
    if "keypoint.logits" not in checkpoint.modules:
        return checkpoint
    count = output_width(checkpoint.modules["keypoint.logits"])
    taps = np.array([0.25, 0.75, 0.75, 0.25], np.float32)
    kernel = np.eye(count, dtype=np.float32)[:, :, None, None] * np.outer(taps, taps)
    return checkpoint.with_modules(
        {_UPSAMPLER: Conv(Tensor.of(kernel), Tensor.of(np.zeros(count, np.float32)))}
    )


_PROJECTION = "extra.classifier.projection"


def _read_projection(checkpoint: Checkpoint) -> Checkpoint:
    """CLIP's authors store their last layer as a bare (in, out) matrix."""
    if (stored := checkpoint.modules.get(_PROJECTION)) is None:
        return checkpoint
    weight = stored.weight.then(np.transpose, stored.weight.shape[::-1])
    return changed(checkpoint, {"classifier": Linear(weight)}, [_PROJECTION])


def _write_projection(checkpoint: Checkpoint) -> Checkpoint:
    """Their model always has one, so a bare body gets the identity."""
    layer, width = checkpoint.modules.get("classifier"), checkpoint.architecture.body.features()[-1].width
    weight = layer.weight if layer else Tensor.of(np.eye(width, dtype=np.float32))
    stored = Parameter(weight.then(np.transpose, weight.shape[::-1]))
    return changed(checkpoint, {_PROJECTION: stored}, ["classifier"])


def _read_pointwise_kernels(checkpoint: Checkpoint) -> Checkpoint:
    """timm's smallest ConvNeXts hold their MLPs as 1x1 convolutions."""
    flat = {
        name: Linear(layer.weight.then(lambda values: values[:, :, 0, 0], layer.weight.shape[:2]), layer.bias)
        for name, layer in checkpoint.modules.items()
        if isinstance(layer, Linear) and layer.weight.shape[2:] == (1, 1) and name.startswith("body.stages.")
    }
    return checkpoint.with_modules(flat) if flat else checkpoint


NAMED_PASSES = {
    "buffers": NamedPass(buffers.read_buffers, buffers.write_buffers),
    "no-patch-bias": NamedPass(lambda checkpoint: checkpoint, vit.without_patch_bias),
    "bare-projection": NamedPass(_read_projection, _write_projection),
    "pointwise-kernels": NamedPass(_read_pointwise_kernels, lambda checkpoint: checkpoint),
    "keypoint-upsampler": NamedPass(_drop_upsampler, _add_upsampler),
    "first-class": NamedPass(first_class.drop_unused_class, lambda checkpoint: checkpoint),
    "mmdet-fcos": NamedPass(mmdet_fcos.read, mmdet_fcos.write, mmdet_fcos.scale_slots),
    "input-norm": NamedPass(mxrcnn.read_input_norm, mxrcnn.write_input_norm, mxrcnn.input_norm_slots),
    "two-way-objectness": NamedPass(mxrcnn.read_two_way_objectness, mxrcnn.write_two_way_objectness),
    "folded-deltas": NamedPass(mxrcnn.read_folded_deltas, lambda checkpoint: checkpoint),
    "mask-per-stage": NamedPass(stage_masks.keep_last, stage_masks.copy_to_stages),
    "last-stage-mask": NamedPass(stage_masks.keep_last, lambda checkpoint: checkpoint),
}


def named_pass(name: str, table: str) -> NamedPass:
    if name not in NAMED_PASSES:
        raise WeightportError(
            f"The table {table} asks for a pass named {name}, and there is none.",
            f"Choose from: {', '.join(NAMED_PASSES)}.",
        )
    return NAMED_PASSES[name]
