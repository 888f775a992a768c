"""Running a network on calibration squares, part by part, with a look at every layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from weightport.detector.backbone import Backbone
from weightport.detector.network import REGION_SIDE, Detector
from weightport.detector.preprocessing import as_image
from weightport.detector.structures import Batch, Regions
from weightport.model import names
from weightport.model.checkpoint import Checkpoint

BOX_COMPONENTS = ("backbone", "fpn", "rpn", "box")
# Per image. res5 as a box head costs fifty times as much for each region as two linear layers.
_REGIONS, _REGIONS_THROUGH_RES5, _REGIONS_FOR_LATER_HEADS = 32, 4, 1
Watcher = Callable[[str, Tensor, Tensor], None]  # a module's name, its input and its output


def build_network(checkpoint: Checkpoint, device: torch.device) -> Backbone:
    """A `Detector` if there is a box head. The depth, voxel and mesh heads are not run, so not built."""
    kind = Detector if "box" in checkpoint.architecture.heads else Backbone
    return kind(checkpoint.only(*BOX_COMPONENTS, "mask", "keypoint")).to(device)


@contextmanager
def watching(network: Backbone, checkpoint: Checkpoint, watcher: Watcher) -> Iterator[None]:
    """Call `watcher` after each module. Later steps overwrite the tensors that it is given."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(full_precision())
        for name, module in network.named_modules():
            if name in checkpoint.modules:
                hook = module.register_forward_hook(lambda _, x, y, name=name: watcher(name, x[0], y))
                stack.callback(hook.remove)
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """CUDA convolutions round to 10 bits by default, which is more than the differences looked for."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def ends_layer(name: str, checkpoint: Checkpoint) -> bool:
    """Whether this module's output is its layer's: a norm that follows, or a layer that has none."""
    return name.endswith(".norm") or not (names.is_norm(name) or f"{name}.norm" in checkpoint.modules)


def layer_key(checkpoint: Checkpoint, layer: str) -> str:
    """As the user knows it. The layer may be a norm that stands alone."""
    return checkpoint.key_of(layer if layer in checkpoint.modules else f"{layer}.norm")


def run_body(network: Backbone, squares: Sequence[np.ndarray]) -> tuple[Batch, dict[str, Tensor]]:
    """The output of every stage. res5 runs on the whole map, also where it is the box head."""
    batch = network.prepare([as_image(square) for square in squares], "native")
    stages = network.stages(batch.pixels)
    if isinstance(network, Detector) and network.res5_is_head:
        stages["res5"] = network.get_submodule("res5")(stages["res4"])
    if network.final is not None and "res5" in stages:
        network.closed(stages["res5"])
    return batch, stages


def run_heads(
    network: Detector, batch: Batch, stages: dict[str, Tensor]
) -> tuple[list[Tensor], dict[str, list[Tensor]]]:
    """Each image's best proposals, and the outputs of each component that follows the body."""
    levels = network.levels(stages)
    rpn = network.rpn(levels)
    proposals = network.proposals(rpn, batch, _REGIONS)
    outputs = {"fpn": list(levels.values())} if network.fpn else {}
    outputs["rpn"] = list(rpn.logits)
    pooled = [boxes[:_REGIONS_THROUGH_RES5] for boxes in proposals] if network.res5_is_head else proposals
    if not sum(map(len, pooled)):
        return proposals, outputs
    outputs["box"] = [network.box_outputs(levels, pooled)[0]]

    few = [boxes[:_REGIONS_FOR_LATER_HEADS] for boxes in proposals]
    images = torch.cat([boxes.new_full((len(boxes),), i, dtype=torch.long) for i, boxes in enumerate(few)])
    zeros = torch.zeros_like(images)
    regions = Regions(torch.cat(few), zeros, images, zeros, network.pooler(levels))
    if network.mask is not None:
        outputs["mask"] = [network.mask_logits(regions)]
    if network.keypoint is not None:
        outputs["keypoint"] = [network.keypoint(regions.pool(REGION_SIDE))]
    return proposals, outputs
