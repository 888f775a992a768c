"""Trained weights from the hub, as plain arrays under torchvision's names, for tests to damage."""

from functools import cache

import numpy as np
import safetensors.numpy
import torch
from huggingface_hub import hf_hub_download

from tests.support.places import RESNET18
from weightport.diagnosis.generated import generated_image


@cache
def _downloaded(address):
    return safetensors.numpy.load_file(hf_hub_download(address.removeprefix("hf://"), "model.safetensors"))


def trained_arrays(address=RESNET18):
    """A new dictionary. Replace its arrays, and do not change them in place."""
    return dict(_downloaded(address))


def without_statistics(arrays):
    return {key: value for key, value in arrays.items() if "running_" not in key and "tracked" not in key}


def folded(arrays, eps=1e-5):
    """With mean 0 and variance 1 - eps, as Detectron2 stores a folded norm."""
    arrays = dict(arrays)
    for norm in [key.removesuffix(".running_var") for key in arrays if key.endswith(".running_var")]:
        weight, bias, mean, var = (f"{norm}.{x}" for x in ("weight", "bias", "running_mean", "running_var"))
        arrays[weight] = arrays[weight] / np.sqrt(arrays[var] + eps)
        arrays[bias] = arrays[bias] - arrays[mean] * arrays[weight]
        arrays[mean], arrays[var] = np.zeros_like(arrays[mean]), np.full_like(arrays[var], 1 - 1e-5)
    return arrays


def saved(arrays, path):
    torch.save({key: torch.from_numpy(np.array(value, order="C")) for key, value in arrays.items()}, path)
    return path


def write_photos(folder, count):
    """Generated pictures other than the built-in ones."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        generated_image(100 + number).save(folder / f"{number}.jpg", quality=95)
    return folder
