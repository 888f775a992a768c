"""timm's models with weights that make every layer count, and what timm itself computes from them."""

import json
from functools import cache

import timm
import torch
from safetensors.torch import save_file

MOBILENET = "hf://timm/mobilenetv3_small_100.lamb_in1k"


@cache
def drawn(name, **arguments):
    """Fresh models have layer scales and last norms of 0, under which a wrong block would not show."""
    torch.manual_seed(0)
    model = timm.create_model(name, **arguments).eval()
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim == 1:
            is_shift = key.endswith(("bias", "mean"))
            tensor.copy_(torch.randn_like(tensor) / 10 if is_shift else torch.rand_like(tensor) / 2 + 0.5)
    return model


def model_folder(folder, model, **arguments):
    folder.mkdir()
    save_file({key: value.clone() for key, value in model.state_dict().items()}, folder / "model.safetensors")
    config = {"architecture": model.pretrained_cfg["architecture"], "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config | {"model_args": arguments}))
    return folder


@torch.no_grad()
def last_map(model, pixels):
    return model.forward_intermediates(pixels, norm=True, intermediates_only=True)[-1]
