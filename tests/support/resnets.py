"""torchvision's own ResNets, as the outside reference for conversions."""

from functools import cache

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from tests.support.places import DATA

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@cache
def pretrained_state(depth):
    return load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))


def pretrained(depth):
    model = getattr(torchvision.models, f"resnet{depth}")()
    model.load_state_dict(pretrained_state(depth))
    return model.eval()


def picture():
    """(1, 3, 96, 128) RGB from 0 to 1."""
    image = Image.open(DATA / "recordings" / "probe.png").convert("RGB").reduce(2)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


@torch.no_grad()
def res5(model, mean=IMAGENET[0], std=IMAGENET[1]):
    pixels = torchvision.transforms.functional.normalize(picture(), mean, std)
    return torch.nn.Sequential(*list(model.children())[:8])(pixels)


def calibrated(model, mean=IMAGENET[0], std=IMAGENET[1]):
    """A random network whose norms hold its real statistics, and weights that tell one norm from another."""
    res5(_with_varied_norms(model).train(), mean, std)
    return model.eval()


@torch.no_grad()
def calibrated_timm(name, **arguments):
    import timm

    torch.manual_seed(0)
    model = _with_varied_norms(timm.create_model(name, **arguments))
    model.train()(torchvision.transforms.functional.normalize(picture(), *IMAGENET))
    return model.eval()


def _with_varied_norms(model):
    generator = torch.Generator().manual_seed(0)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.GroupNorm):
            module.momentum = None
            module.weight.data.uniform_(0.5, 1.5, generator=generator).mul_(0.2 if "bn3" in name else 1)
            module.bias.data.normal_(0, 0.1, generator=generator)
    return model
