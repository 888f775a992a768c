"""Estimating batch-norm statistics again, from images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from operator import methodcaller

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from weightport.detector.network import Detector
from weightport.detector.tf32 import full_precision
from weightport.diagnosis.calibration import SIDE, Calibration, reshaped
from weightport.diagnosis.folded import folded_norms
from weightport.diagnosis.running import build_network, run_body, run_heads
from weightport.diagnosis.running_statistics import Moments
from weightport.model import names, tensors
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding
from weightport.model.modules import BatchNorm
from weightport.model.results import Progress, Step
from weightport.pixels import read_pixels
from weightport.rules.norm_statistics import (
    has_measured_statistics,
    has_usable_statistics,
    norms_without_statistics,
)

_BATCH = 16
_FEWEST_VIEWS = 96
_SMALLEST_AREA = 0.08  # of a crop, as in ImageNet training, whose statistics are being replaced


def norms_to_rebuild(checkpoint: Checkpoint, findings: Sequence[Finding]) -> list[str]:
    """Only those that `findings` give a reason for: measuring a folded norm again would ruin it."""
    faults = {finding.rule: finding for finding in findings if finding.severity != "note"}
    norms = dict(checkpoint.batch_norms())
    mismatch = faults.get("statistics-mismatch")
    if mismatch and any(norm.var.key == mismatch.where for norm in norms.values()):  # not a kernel's fault
        return list(norms)
    damaged = [
        name
        for name, norm in norms.items()
        if has_measured_statistics(norm) and not has_usable_statistics(norm, checkpoint)
    ]
    if "lost-norm-statistics" not in faults:
        return damaged
    return damaged + (norms_without_statistics(checkpoint) or folded_norms(checkpoint))


def rebuilt(
    checkpoint: Checkpoint,
    norms: Sequence[str],
    calibration: Calibration,
    device: torch.device,
    progress: Progress,
) -> Checkpoint:
    """With the statistics of these norms measured in one pass, a batch at a time. Nothing else changes."""
    blank = checkpoint.with_modules({name: _with_statistics(checkpoint, name) for name in norms})
    in_heads = any(names.component_of(name) != "backbone" for name in norms)
    network = build_network(blank if in_heads else blank.only("backbone"), device)
    moments: dict[str, Moments] = defaultdict(Moments)

    def measure(name: str, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        """Each norm uses all that it has seen so far, this batch included, so later norms get sane input."""
        moments[name].add(inputs[0])
        norm.get_buffer("mean").copy_(torch.from_numpy(moments[name].mean.astype(np.float32)))
        norm.get_buffer("var").copy_(torch.from_numpy(moments[name].var.astype(np.float32)))

    for name, module in network.named_modules():
        if name in norms:
            module.register_forward_pre_hook(partial(measure, name))
    batches = -(-max(_FEWEST_VIEWS, len(calibration.paths)) // _BATCH)
    views = _views(calibration)
    with torch.no_grad(), full_precision():
        for done in range(1, batches + 1):
            batch, stages = run_body(network, list(islice(views, _BATCH)))
            if isinstance(network, Detector):
                run_heads(network, batch, stages)
            progress(Step("Measuring statistics", done, batches))
    if unreached := [checkpoint.key_of(name) for name in norms if name not in moments]:
        raise WeightportError(
            f"The statistics of {unreached[0]} cannot be measured: the images do not reach that norm. "
            "Nothing was written.",
            "Convert again from the source checkpoint.",
            unreached[0],
        )
    return checkpoint.with_modules(
        {name: _with_statistics(checkpoint, name, moments[name]) for name in norms}
    )


def _with_statistics(checkpoint: Checkpoint, name: str, seen: Moments | None = None) -> BatchNorm:
    norm = checkpoint.modules[name]
    assert norm.bias is not None
    width = norm.weight.size
    values = (np.zeros(width), np.ones(width)) if seen is None else (seen.mean, seen.var)
    mean, var = (tensors.Tensor.of(v.astype(np.float32)) for v in values)
    if isinstance(norm, BatchNorm):
        mean, var = replace(mean, key=norm.mean.key), replace(var, key=norm.var.key)
    return BatchNorm(norm.weight, norm.bias, mean, var)


def _views(calibration: Calibration) -> Iterator[np.ndarray]:
    """Random crops of each image in turn, without end."""
    rng = np.random.default_rng(0)
    for path in cycle(calibration.paths):
        pixels = read_pixels(path, calibration.conventions)
        rows, columns = pixels.shape[:2]
        area = rng.uniform(_SMALLEST_AREA, 1) * columns * rows
        aspect = (4 / 3) ** rng.uniform(-1, 1)
        width, height = min((area * aspect) ** 0.5, columns), min((area / aspect) ** 0.5, rows)
        left, top = rng.uniform(0, columns - width), rng.uniform(0, rows - height)
        box = (left, top, left + width, top + height)
        view = reshaped(pixels, methodcaller("resize", (SIDE, SIDE), Image.Resampling.BILINEAR, box))
        yield view[:, ::-1] if rng.random() < 0.5 else view
