"""One pass over the calibration images, and what every layer did in it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from weightport.detector.network import Detector
from weightport.diagnosis.running import build_network, ends_layer, layer_key, run_body, run_heads, watching
from weightport.diagnosis.running_statistics import Moments, Tally
from weightport.model import names
from weightport.model.activity import Activity
from weightport.model.checkpoint import Checkpoint
from weightport.model.results import Progress, Step, silent
from weightport.model.shapes import layer_of
from weightport.rules.input_scale import live_channels, misfit
from weightport.rules.norm_statistics import has_usable_statistics

BATCH = 4


@dataclass(frozen=True)
class Fit:
    """Observed against stored statistics, in one batch norm.

    Attributes:
        correlation: of the channels' means. Other images and fine-tuning lower it; a kernel that does not
            belong to this norm takes it to zero.
    """

    misfit: float
    correlation: float


@dataclass(frozen=True)
class Run:
    """
    Attributes:
        layers, stages: in computing order. The components after the body count as stages.
        inputs: of each of the body's modules, by name.
        fits: of the body's batch norms that have statistics, in computing order.
        first_fits: the same, on the first batch alone.
        proposals: (R, 4) for each image of the first batch, which alone goes through the heads.
    """

    layers: tuple[Activity, ...]
    stages: tuple[Activity, ...]
    inputs: Mapping[str, Moments]
    fits: Mapping[str, Fit]
    first_fits: Mapping[str, Fit]
    proposals: tuple[np.ndarray, ...]

    @property
    def typical_misfit(self) -> float:
        """In the first ten norms, which reflect the images and are rarely tuned. 0 without statistics."""
        return float(np.median([fit.misfit for fit in self.fits.values()][:10] or 0))


def probe(
    checkpoint: Checkpoint, squares: Sequence[np.ndarray], device: torch.device, progress: Progress = silent
) -> Run:
    network = build_network(checkpoint, device)
    layers: dict[str, Tally] = defaultdict(Tally)
    stages: dict[str, Tally] = defaultdict(Tally)
    inputs: dict[str, Moments] = defaultdict(Moments)
    proposals: list[Tensor] = []
    seen: set[str] = set()
    stored = {
        name: (norm.mean.float64(), norm.var.float64())
        for name, norm in checkpoint.batch_norms()
        if has_usable_statistics(norm, checkpoint)
    }

    def watch_body(name: str, x: Tensor, y: Tensor) -> None:
        seen.add(name)
        if names.is_norm(name) or x.ndim == 4:
            inputs[name].add(x)
        if ends_layer(name, checkpoint):
            layers[layer_of(name)].add(y, per_image=True)
        elif not names.is_norm(name):
            layers[name].add_peak(y)

    def watch_heads(name: str, x: Tensor, y: Tensor) -> None:
        if name not in seen and ends_layer(name, checkpoint):
            layers[layer_of(name)].add(y, per_image=False)

    with np.errstate(all="ignore"):  # broken networks are the point
        for start in range(0, len(squares), BATCH):
            with watching(network, checkpoint, watch_body):
                batch, outputs = run_body(network, squares[start : start + BATCH])
            for stage, output in outputs.items():
                stages[stage].add(output, per_image=True)
            if start == 0:
                first_fits = _fits(stored, inputs)
            if start == 0 and isinstance(network, Detector):
                with watching(network, checkpoint, watch_heads):
                    proposals, components = run_heads(network, batch, outputs)
                for component, tensors in components.items():
                    for tensor in tensors:
                        stages[component].add(tensor, per_image=False)
            progress(Step("Running the network", min(start + BATCH, len(squares)), len(squares)))

        fits = _fits(stored, inputs)
        misfits = {layer_of(name): fit.misfit for name, fit in fits.items()}
        return Run(
            tuple(
                layers[name].activity(name, layer_key(checkpoint, name), misfits.get(name))
                for name in checkpoint.architecture.in_order(layers)
                if layers[name].count
            ),
            tuple(tally.activity(name, name, _median_in(name, misfits)) for name, tally in stages.items()),
            dict(inputs),
            fits,
            first_fits,
            tuple(boxes.cpu().numpy() for boxes in proposals),
        )


def mean_correlation(mean: np.ndarray, stored_mean: np.ndarray, stored_var: np.ndarray) -> float:
    """Between two sets of channel means, each in units of the stored std. 0 where it is undefined."""
    live = live_channels(stored_var)
    with np.errstate(all="ignore"):
        first, second = (values[live] / np.sqrt(stored_var[live]) for values in (mean, stored_mean))
        first, second = first - first.mean(), second - second.mean()
        return float(np.nan_to_num(first @ second / np.sqrt((first @ first) * (second @ second))))


def _fits(stored: Mapping[str, tuple[np.ndarray, np.ndarray]], seen: Mapping[str, Moments]) -> dict[str, Fit]:
    return {name: _fit(seen[name], *statistics) for name, statistics in stored.items() if name in seen}


def _fit(seen: Moments, mean: np.ndarray, var: np.ndarray) -> Fit:
    score = misfit(seen.mean, seen.var, mean, var)
    return Fit(score if np.isfinite(score) else np.inf, mean_correlation(seen.mean, mean, var))


def _median_in(stage: str, misfits: Mapping[str, float]) -> float | None:
    values = [value for name, value in misfits.items() if name.startswith(f"{stage}.")]
    return float(np.median(values)) if values else None
