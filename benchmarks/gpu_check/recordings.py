"""The device computes what each framework was recorded to, within the limits of the tests on a CPU."""

from functools import partial

import numpy as np
import torch

from tests.support.recordings import (
    FOLDER,
    Recording,
    as_arrays,
    assert_same_detections,
    probe,
    relative_error,
)
from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.detector.tf32 import full_precision
from weightport.reading.opening import open_checkpoint

_SMALL = ("detectron2-retinanet",)
_NEED_A_CONFIG = ("swin", "vitdet", "retinanet", "fcos")


def cases(setup):
    names = sorted(path.parent.name for path in FOLDER.glob("*/weights.tsv"))
    return {name: partial(_check, setup, Recording(name)) for name in (_SMALL if setup.small else names)}


def _check(setup, recording, folder):
    recorded = recording.outputs
    if any(word in recording.name for word in _NEED_A_CONFIG):
        config = next((FOLDER / recording.name).glob("config.*"), None)
        checkpoint = open_checkpoint(recording.save(folder), {"config": config}).checkpoint
    else:
        checkpoint = recording.checkpoint(folder)
    with setup.as_a_gpu():
        network = (Detector if checkpoint.architecture.head else Backbone)(checkpoint, fast=True).to(
            setup.device
        )
        maps = _maps(network)
        # With no help: the precision is what a user of `predict` gets.
        found = network.detect([probe()], "native")[0].cpu() if checkpoint.architecture.head else None
    errors = [relative_error(maps[name], recorded[name]) for name in maps if name in recorded]
    is_mesh = "voxel_probs" in recorded
    assert errors or is_mesh, "no recorded map was compared"
    lines = [f"features {max(errors):.1e}"] if errors else []
    assert max(errors, default=0) <= 1e-4, lines
    if is_mesh:
        lines.append(_same_shapes(found, recorded))
    elif found is not None:
        lines.append(assert_same_detections(as_arrays(found, checkpoint.conventions), recorded))
    return ", ".join(lines)


@torch.no_grad()
@full_precision()
def _maps(network):
    """The first four channels of each, under the recordings' names."""
    stages = network.stages(network.prepare([probe()], "native").pixels)
    maps = {**stages, "features": stages["vgg5"]} if "vgg5" in stages else dict(stages)
    maps |= network.levels(stages) if isinstance(network, Detector) else {}
    return {name: values[0, :4].cpu().numpy() for name, values in maps.items()}


def _same_shapes(found, recorded):
    depths = [shape.relative_depth for shape in found.extras["shapes"]]
    np.testing.assert_allclose(found.boxes, recorded["boxes"], atol=0.1)
    np.testing.assert_allclose(depths, recorded["dz"], atol=1e-3)
    voxels = np.abs(found.extras["voxel_probabilities"][0].numpy() - recorded["voxel_probs"]).max()
    assert voxels <= 1e-3, f"voxels {voxels:.1e}"
    return f"voxels {voxels:.1e}"
