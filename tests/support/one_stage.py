"""One-stage detectors with lively random weights: torchvision's own, and small canonical ones."""

import numpy as np
import torch
import torchvision
from torchvision.models.detection import backbone_utils

from tests.support.networks import tiny_backbone
from tests.support.recordings import probe
from weightport.detector.new_heads import with_heads
from weightport.model.modules import GroupNorm
from weightport.model.tensors import Tensor

_LAST_LAYERS = {"cls_logits": 0.8, "bbox_reg": 0.3}  # the size of their outputs


@torch.no_grad()
def torchvision_detector(name, body="resnet18", **options):
    """The model of that name for three classes, on a smaller body, with each layer scaled to its input."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=3, min_size=192, **options)
    if body != "resnet50":
        small, old = getattr(torchvision.models, body)(), model.backbone.fpn.extra_blocks
        top = type(old)(256 if old.use_P5 else small.fc.in_features, 256)
        model.backbone = backbone_utils._resnet_fpn_extractor(small, 3, [2, 3, 4], top)
    for key, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.normal_(1 if key.endswith(("weight", "running_var")) else 0, 0.1)
    gains = {m: _LAST_LAYERS.get(n.rpartition(".")[2], 1) for n, m in model.named_modules()}

    def scale(layer, inputs):
        if layer in gains:
            fed = inputs[0].square().mean().sqrt() * layer.weight[0].numel() ** 0.5
            layer.weight.normal_(0, gains.pop(layer) / float(fed))

    for layer in (module for module in model.modules() if isinstance(module, torch.nn.Conv2d)):
        layer.register_forward_pre_hook(scale)
    model.head.classification_head.cls_logits.bias -= 2
    model.head.regression_head.bbox_reg.bias += 2 * name.startswith("fcos")  # so that its boxes have an area
    model.eval()([probe() / 255])
    return model


@torch.no_grad()
def found_by(model, image):
    (found,) = model([image / 255])
    return {
        "boxes": found["boxes"].numpy(),
        "scores": found["scores"].numpy(),
        "classes": found["labels"].numpy(),
    }


def tiny_one_stage(head, body="resnet", prior=1 / 3, **conventions):
    """For cat, dog and bird, 16 channels wide. With a third of the prior, it finds plenty anywhere."""
    whole = with_heads(tiny_backbone(body), classes=("cat", "dog", "bird"), head=head).checkpoint
    rng, narrow = np.random.default_rng(0), {}
    for name, module in whole.without("backbone").modules.items():
        shape = tuple(16 if side == 256 else side for side in module.weight.shape)
        first = module.bias.load()[0] * prior if module.bias else 0
        bias = Tensor.of(rng.normal(first, 0.1, shape[0]).astype(np.float32))
        spread = (0.3 if shape[0] % 4 == 0 and shape[0] != 16 else 1.4) / np.sqrt(np.prod(shape[1:]))
        weight = np.ones(shape) if isinstance(module, GroupNorm) else rng.normal(0, spread, shape)
        narrow[name] = type(module)(Tensor.of(weight.astype(np.float32)), bias)
    changed = whole.with_modules(narrow)
    return type(whole)(
        changed.modules, whole.conventions.updated(conventions), whole.class_names, stated=whole.stated
    )
