"""Faults of conversion scripts, planted in a file's own tensors and written with its framework's library."""

import json
import pickle
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from weightport.model.modules import Affine, BatchNorm
from weightport.reading.opening import open_checkpoint

_STRIDE_LINES = {
    r"(STRIDE(?:_IN)?_1X1(?:: |=))[Ff]alse": r"\1True",
    r"style='pytorch'": "style='caffe'",
    r'("downsample_in_bottleneck": )false': r"\1true",
    r'(\\?"stride_in\\?": \\?")3x3': r"\g<1>1x1",
}


class NotApplicable(Exception):
    """This fault cannot occur in this layout or this network."""


class Healthy:
    """A converted file, its configs and its source, read once."""

    def __init__(self, source, outputs):
        self.weights, *self.configs = outputs
        self.opened = open_checkpoint(self.weights)
        self.source = open_checkpoint(source, only_backbone=True).checkpoint

    @cached_property
    def arrays(self):
        return {tensor.key: np.array(tensor.load()) for tensor in self.opened.file.tensors.values()}


class Copy:
    """What a stranger's script has in hand: arrays under the layout's names, and the text of a config."""

    def __init__(self, healthy):
        self.healthy, self.source = healthy, healthy.source
        self.modules, self.layout = healthy.opened.checkpoint.modules, healthy.opened.layout
        self.arrays = dict(healthy.arrays)
        self.texts = {path.suffix: _without_stamp(path) for path in healthy.configs}
        self.stamp = healthy.opened.file.metadata.get("weightport", "") if self.layout == "canonical" else ""

    @property
    def norms(self):
        return {name: m for name, m in self.modules.items() if isinstance(m, BatchNorm | Affine)}

    @property
    def batch_norms(self):
        norms = {name: norm for name, norm in self.norms.items() if isinstance(norm, BatchNorm)}
        if not norms:
            raise NotApplicable
        return norms

    @property
    def kernels(self):
        return [name for name, module in self.modules.items() if len(module.weight.shape) == 4]

    def edit(self, tensor, change):
        """`change` sees a kernel as (out, in, height, width), whatever the file's order."""
        stored = self.arrays[tensor.key]
        if stored.shape == tensor.shape:
            changed = change(stored)
        else:
            changed = change(stored.transpose(3, 2, 0, 1)).transpose(2, 3, 1, 0)
        self.arrays[tensor.key] = np.ascontiguousarray(changed, np.float32)

    def edit_kernel(self, name, change):
        self.edit(self.modules[name].weight, change)

    def swap(self, first, second):
        self.arrays[first.key], self.arrays[second.key] = self.arrays[second.key], self.arrays[first.key]

    def refold(self, std_of):
        """Fold the source's norms again, dividing by `std_of(var)`. None leaves the statistics out."""
        for name, norm in self.norms.items():
            true = self.source.modules[name]
            weight, bias = true.weight.float64(), true.bias.float64()
            if std_of:
                weight = weight / std_of(true.var.float64())
                bias = bias - true.mean.float64() * weight
            self.arrays[norm.weight.key] = weight.astype(np.float32)
            self.arrays[norm.bias.key] = bias.astype(np.float32)

    def save(self, folder):
        path = Path(folder) / f"planted{self.healthy.weights.suffix}"
        if path.suffix == ".pkl":
            root = "blobs" if self.layout == "detectron" else "model"
            path.write_bytes(pickle.dumps({root: self.arrays}))
        elif path.suffix == ".pth":
            torch.save({key: torch.from_numpy(array) for key, array in self.arrays.items()}, path)
        elif path.suffix == ".npz":
            np.savez(path, **self.arrays)
        else:
            safetensors.numpy.save_file(self.arrays, path, {"weightport": self.stamp} if self.stamp else None)
        for suffix, text in self.texts.items():
            path.with_suffix(suffix).write_text(text)
        return path


def _without_stamp(path):
    if path.suffix == ".json":
        return json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "weightport"})
    return re.sub(r"(?m)^# weightport: .*\n", "", path.read_text())


@dataclass(frozen=True)
class Fault:
    """
    Attributes:
        rule: the one that names it.
        reason: what `--against` must say instead, if the file alone does not show it.
    """

    name: str
    plant: object
    rule: str
    reason: str


FAULTS = []


def fault(name, rule, reason=""):
    def register(plant):
        FAULTS.append(Fault(name, plant, rule, reason))
        return plant

    return register


@fault("statistics dropped", "lost-norm-statistics")
def drop_statistics(copy):
    copy.refold(None)
    for norm in copy.norms.values():
        if isinstance(norm, BatchNorm):
            del copy.arrays[norm.mean.key], copy.arrays[norm.var.key]


@fault("statistics reset to 0 and 1", "lost-norm-statistics")
def reset_statistics(copy):
    for norm in copy.batch_norms.values():
        copy.edit(norm.mean, np.zeros_like)
        copy.edit(norm.var, np.ones_like)


@fault("input 58x too large", "input-scale")
def forget_the_std(copy):
    copy.edit_kernel("stem", lambda kernel: kernel * 58)


@fault("input 58x too small", "input-scale")
def divide_twice(copy):
    copy.edit_kernel("stem", lambda kernel: kernel / 58)


@fault("trained on [-1, 1], given ImageNet's input", "input-scale")
def expect_minus_one_to_one(copy):
    given = copy.healthy.opened.checkpoint.conventions.input
    true = copy.source.conventions.input
    true = true if true.order == given.order else true.flipped()
    offset = (127.5 - np.array(true.pixel_mean)) / given.pixel_std
    shift = copy.modules["stem"].weight.float64().sum(axis=(2, 3)) @ offset
    copy.edit_kernel("stem", lambda kernel: kernel * (127.5 / np.array(true.pixel_std))[:, None, None])
    norm = copy.modules["stem.norm"]
    if isinstance(norm, BatchNorm):
        copy.edit(norm.mean, lambda mean: mean - shift)
    else:
        copy.edit(norm.bias, lambda bias: bias + shift * norm.weight.float64())


@fault("channels flipped", "channel-order")
def flip_channels(copy):
    copy.edit_kernel("stem", lambda kernel: kernel[:, ::-1])


@fault("stride in the other convolution", "stride-placement")
def move_the_stride(copy):
    before = copy.stamp, dict(copy.texts)
    for pattern, replacement in _STRIDE_LINES.items():
        copy.texts = {suffix: re.sub(pattern, replacement, text) for suffix, text in copy.texts.items()}
        copy.stamp = re.sub(pattern, replacement, copy.stamp)
    if (copy.stamp, copy.texts) == before or "res2.0.conv3" not in copy.modules:
        raise NotApplicable


@fault("one NaN", "non-finite-weights")
def spoil_one_value(copy):
    def spoil(kernel):
        kernel = kernel.copy()
        kernel[5, 7] = np.nan
        return kernel

    copy.edit_kernel("res4.1.conv1", spoil)


@fault("mean and variance swapped", "swapped-statistics")
def swap_statistics(copy):
    for norm in copy.batch_norms.values():
        copy.swap(norm.mean, norm.var)


@fault("negative variance", "negative-variance")
def negate_a_variance(copy):
    copy.edit(copy.batch_norms["res3.1.conv1.norm"].var, np.negative)


@fault("std stored as the variance", "statistics-mismatch", "std is stored as its variance")
def store_the_std(copy):
    for norm in copy.batch_norms.values():
        copy.edit(norm.var, np.sqrt)


@fault("one stage never loaded", "untrained-weights")
def leave_a_stage_random(copy):
    rng = np.random.default_rng(0)
    for name in copy.kernels:
        if name.startswith("res4"):
            copy.edit_kernel(
                name, lambda k: rng.standard_normal(k.shape, np.float32) * (2 / k[:, 0].size) ** 0.5
            )


@fault("one kernel's in and out transposed", "statistics-mismatch", "inputs and outputs are swapped")
def transpose_one_kernel(copy):
    copy.edit_kernel("res4.1.conv2", lambda kernel: kernel.swapaxes(0, 1))


@fault("two kernels swapped", "statistics-mismatch", "kernels are swapped")
def swap_two_kernels(copy):
    copy.swap(copy.modules["res3.0.conv2"].weight, copy.modules["res3.1.conv2"].weight)


@fault("height and width transposed", "differs-from-source", "height and width are swapped")
def transpose_every_window(copy):
    for name in copy.kernels:
        copy.edit_kernel(name, lambda kernel: kernel.swapaxes(2, 3))


@fault("folded with eps 1e-3", "differs-from-source", "eps is 0.001")
def fold_with_another_eps(copy):
    if copy.layout not in ("detectron", "detectron2"):  # the others are not given folded norms
        raise NotApplicable
    copy.refold(lambda var: np.sqrt(var + 1e-3))
    for norm in copy.norms.values():
        if isinstance(norm, BatchNorm):
            copy.edit(norm.mean, np.zeros_like)
            copy.edit(norm.var, lambda var: np.full_like(var, 1 - 1e-5))


@fault("activations beyond float16", "float16-overflow")
def enlarge_one_layer(copy):
    """The norm undoes the factor, so in float32 the network is the same."""
    factor, norm = 1e6, copy.modules["res3.1.conv1.norm"]
    copy.edit_kernel("res3.1.conv1", lambda kernel: kernel * factor)
    if isinstance(norm, BatchNorm):
        copy.edit(norm.mean, lambda mean: mean * factor)
        copy.edit(norm.var, lambda var: (var + 1e-5) * factor**2)
    else:
        copy.edit(norm.weight, lambda weight: weight / factor)
