"""Running a network on calibration squares, part by part, with a look at every layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.detector.preprocessing import as_image
from weightport.detector.structures import Batch
from weightport.detector.tf32 import full_precision
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.mesh_rcnn import SHAPE_COMPONENTS

# Per image. A stage of the body, as a box head, costs fifty times as much for each as two linear layers.
_REGIONS, _REGIONS_THROUGH_TAIL = 32, 4

Watcher = Callable[[str, Tensor, Tensor], None]  # a module's name, its input and its output


def build_network(checkpoint: Checkpoint, device: torch.device) -> Backbone:
    """A `Detector` if there is a head. The depth, voxel and mesh heads are not run, so not built."""
    kind = Detector if checkpoint.architecture.head else Backbone
    return kind(checkpoint.without("classifier", *SHAPE_COMPONENTS)).to(device)


def for_boxes(checkpoint: Checkpoint) -> Checkpoint:
    """Without the layers that predict anything else."""
    return checkpoint.without("classifier", *set(checkpoint.architecture.heads) - {"box"})


@contextmanager
def watching(network: Backbone, checkpoint: Checkpoint, watcher: Watcher) -> Iterator[None]:
    """Call `watcher` after each module. Later steps overwrite the tensors that it is given."""
    with torch.no_grad(), full_precision(), ExitStack() as hooks:
        for name, module in network.named_modules():
            if name in checkpoint.modules and checkpoint.modules[name].kind != "parameter":
                hook = module.register_forward_hook(lambda _, x, y, name=name: watcher(name, x[0], y))
                hooks.callback(hook.remove)
        yield


def ends_layer(name: str, checkpoint: Checkpoint) -> bool:
    """Whether this module's output is its layer's: a norm that follows, or a layer that has none."""
    return name.endswith(".norm") or not (names.is_norm(name) or f"{name}.norm" in checkpoint.modules)


def layer_key(checkpoint: Checkpoint, layer: str) -> str:
    """As the user knows it. The layer may be a norm that stands alone."""
    return checkpoint.key_of(layer if layer in checkpoint.modules else f"{layer}.norm")


def run_body(network: Backbone, squares: Sequence[np.ndarray]) -> tuple[Batch, dict[str, Tensor]]:
    """The output of every stage, on the whole map also where the last is the box head."""
    batch = network.prepare([as_image(square) for square in squares], "native")
    stages = network.body_part.stages(batch.pixels)
    network.body_part.features(stages)  # for those who watch the norms that close a stage
    return batch, stages


def run_heads(
    network: Detector, batch: Batch, stages: dict[str, Tensor]
) -> tuple[list[Tensor], dict[str, list[Tensor]]]:
    """Each image's best proposals, and the outputs of each component that follows the body."""
    neck, levels = network.architecture.neck, network.levels(stages)
    assert neck is not None
    trial = network.head_part.trial(
        levels, batch, _REGIONS_THROUGH_TAIL if neck.tail and neck.tail.is_map else _REGIONS
    )
    of_neck = {neck.NAME: list(levels.values())} if network.neck_part.layers else {}
    return [boxes[:_REGIONS] for boxes in trial.boxes], of_neck | trial.outputs
