"""In a framework's environment: give a detector lively weights, and cache what it finds on the probe."""

from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.census.building import build_uninitialised, reason_of
from benchmarks.census.cache import Model, write_text
from benchmarks.census.drawing import Row, draw, first_rows, write_rows
from benchmarks.census.heads import gains_of
from benchmarks.census.probe import LIMITS, PROBE, is_lively, recording_path
from benchmarks.census.zoos import Arrays, Built, Zoo

# Tried in turn on the gains above 1: for scores that are all but certain, and for those that are too even.
_FACTORS = (1, 0.4, 2, 0.15)


def record(zoo: Zoo, model: Model) -> None:
    try:
        rows, found = _lively(build_uninitialised(zoo, model.name, LIMITS), model)
    except Exception as error:  # noqa: BLE001 - the other models still run, and the census reports this one
        write_text(recording_path(model, ".error"), reason_of(error))
        return
    write_rows(recording_path(model, ".tsv"), rows)
    np.savez_compressed(part := recording_path(model, ".part.npz"), **found)
    part.replace(recording_path(model, ".npz"))


@torch.no_grad()
def _lively(built: Built, model: Model) -> tuple[dict[str, Row], Arrays]:
    image = np.asarray(Image.open(PROBE).convert("RGB"))
    for factor in _FACTORS:
        gains = {key: gain * factor if gain > 1 else gain for key, gain in gains_of(model.listing).items()}
        rows = first_rows(model.listing)
        state = built.network.state_dict()
        for key, row in rows.items():
            state[key].copy_(torch.from_numpy(draw(key, row)))
        found = _detect_while_scaling(built, image, rows, gains)
        if is_lively(found["scores"]):
            return rows, found
    raise ValueError("no weights were found that give ten detections")


def _detect_while_scaling(
    built: Built, image: np.ndarray, rows: dict[str, Row], gains: dict[str, float]
) -> Arrays:
    """Each kernel is scaled to its input just before its first use, so one pass calibrates and detects."""
    scaled = set()

    def scale(key: str, layer: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        if key not in scaled and torch.is_tensor(inputs[0]) and inputs[0].numel():
            scaled.add(key)
            factor = gains.get(key, 1) / float(inputs[0].square().mean().sqrt())
            rows[key] = rows[key]._replace(scale=float(f"{rows[key].scale * factor:.3g}"))
            layer.weight.copy_(torch.from_numpy(draw(key, rows[key])))

    hooks = [
        layer.register_forward_pre_hook(partial(scale, key))
        for name, layer in built.network.named_modules()
        if (key := f"{name}.weight") in rows
        and len(rows[key].shape) > 1
        and not isinstance(layer, torch.nn.Embedding)
    ]
    try:
        return built.detect(image)
    finally:
        for hook in hooks:
            hook.remove()
