"""Detectors made into cascades, DC5 models, deformable ones and PAFPNs, with random new weights."""

from dataclasses import replace

import numpy as np

from tests.support.networks import tiny_detector
from weightport.model.modules import Conv, Linear
from weightport.model.tensors import Tensor


def _layer(rng, *shape, gain=1.0):
    weight = rng.standard_normal(shape, np.float32) * np.float32(gain / np.sqrt(np.prod(shape[1:])))
    kind = Conv if len(shape) == 4 else Linear
    return kind(Tensor.of(weight), Tensor.of(0.05 * rng.standard_normal(shape[0], np.float32)))


def _shaken(module, rng):
    values = module.weight.load()
    return replace(
        module, weight=Tensor.of(values + 0.5 * values.std() * rng.standard_normal(values.shape, np.float32))
    )


def as_cascade(checkpoint, stages=3, *, mask_per_stage=False):
    """Each stage is the detector's box head, somewhat changed."""
    rng, parts = np.random.default_rng(2), ("box", "mask")[: 1 + mask_per_stage]
    staged = {
        name.replace(".", f".stage{stage}.", 1): _shaken(module, rng)
        for name, module in checkpoint.only(*parts).modules.items()
        for stage in range(1, stages + 1)
    }
    weights = tuple(weight * stage for stage in range(1, stages + 1) for weight in (10, 10, 5, 5))
    modules = {**checkpoint.without(*parts).modules, **staged}
    return replace(
        checkpoint, modules=modules, conventions=checkpoint.conventions.updated({"box_weights": weights})
    )


def tiny_cascade(stages=3, *, mask_per_stage=False, agnostic=True, **options):
    return as_cascade(tiny_detector(agnostic=agnostic, **options), stages, mask_per_stage=mask_per_stage)


def on_res5(checkpoint):
    """An FPN Mask R-CNN as a DC5 one. Its RPN and box head are new, and narrow."""
    rng, fed = np.random.default_rng(3), checkpoint.architecture.body.features()[-1].width
    shapes = {
        "rpn.conv1": (16, fed, 3, 3),
        "rpn.objectness": (15, 16, 1, 1),
        "box.fc1": (16, 49 * fed),
        "box.fc2": (16, 16),
        "box.scores": (4, 16),
        "box.deltas": (12, 16),
        "mask.conv1": (checkpoint.modules["mask.conv1"].weight.shape[0], fed, 3, 3),
    }
    new = {name: _layer(rng, *shape) for name, shape in shapes.items()}
    return checkpoint.without("fpn").with_modules(new | {"rpn.deltas": _layer(rng, 60, 16, 1, 1, gain=0.2)})


def tiny_dc5(**options):
    return on_res5(tiny_detector(**{"heads": ("mask",)} | options))


def deformed(checkpoint, stages=(3, 4, 5), *, modulated=False, groups=1, gain=1.0):
    rng, channels = np.random.default_rng(4), groups * (27 if modulated else 18)
    offsets = {
        f"{name}.offsets": _layer(rng, channels, slot.inputs, 3, 3, gain=gain)
        for name, slot in checkpoint.architecture.slots.items()
        if name.endswith(".conv2") and slot.stage in [f"res{stage}" for stage in stages]
    }
    return checkpoint.with_modules(offsets)


def with_path(checkpoint):
    rng, width = np.random.default_rng(5), checkpoint.architecture.neck.width
    names = (f"fpn.{kind}{level}" for kind in ("down", "smooth") for level in (3, 4, 5))
    return checkpoint.with_modules({name: _layer(rng, width, width, 3, 3, gain=0.7) for name in names})
