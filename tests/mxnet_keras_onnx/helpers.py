import json
from pathlib import Path

import numpy as np
import torch
import torchvision

from tests.support.places import DATA
from weightport.detector.backbone import Backbone
from weightport.model.tensors import Tensor, TensorFile


def listed(name):
    """Names and shapes from the real framework, in its order."""
    rows = (line.split("\t") for line in (DATA / "keys" / f"{name}.tsv").read_text().splitlines())
    return {key: tuple(json.loads(shape)) for key, shape, _ in rows}


def file_of(arrays, container="npz"):
    tensors = {key: Tensor.of(np.asarray(values), key) for key, values in arrays.items()}
    return TensorFile("model", Path("absent/model"), container, tensors)


def constant_file(shapes, container="npz"):
    """Each tensor is filled with its position in `shapes`, from 1, and takes no memory."""
    return file_of(
        {key: np.broadcast_to(np.float32(at), shape) for at, (key, shape) in enumerate(shapes.items(), 1)},
        container,
    )


def alarms(result):
    return [finding for finding in result.findings if finding.severity != "note"]


def torchvision_resnet(block="Bottleneck", stride_in="3x3", **options):
    """One block a stage, with norms that do something."""
    torch.manual_seed(0)
    model = torchvision.models.ResNet(getattr(torchvision.models.resnet, block), [1, 1, 1, 1], 10, **options)
    for name, values in model.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*((0.5, 1.5) if name.endswith(("var", "weight")) else (-0.2, 0.2)))
    for stage in (model.layer2, model.layer3, model.layer4) if stride_in == "1x1" else ():
        stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    return model.eval()


def picture(side=64):
    """(1, H, W, 3) RGB from 0 to 255."""
    return np.random.default_rng(0).integers(0, 256, (1, side, side, 3)).astype(np.float32)


def imagenet_input(images):
    normalize = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return normalize(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)


@torch.no_grad()
def logits_of(checkpoint, images):
    backbone = Backbone(checkpoint)
    return backbone.logits(
        backbone.prepare(list(torch.from_numpy(images).permute(0, 3, 1, 2)), "native").pixels
    )
