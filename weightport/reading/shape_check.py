"""Whether each tensor of a complete network fits the ones that feed it."""

import math
from collections.abc import Mapping

from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import Conv, Deconv, GroupNorm, Linear, Module, output_width, tensors_of
from weightport.tables.table import EXTRA


def misshapen(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """Each misfit as (canonical module, sentence), in computing order."""
    problems = [
        (name, text) for name, module in checkpoint.modules.items() for text in _own_faults(name, module)
    ]
    if problems:
        return problems
    walk = _Walk(checkpoint)
    walk.network()
    return walk.problems


def _own_faults(name: str, module: Module) -> list[str]:
    rank = 4 if isinstance(module, Conv | Deconv) else 2 if isinstance(module, Linear) else 1
    weight = module.weight
    if len(weight.shape) != rank or not weight.size:
        return [f"{weight.key} has shape {weight.shape}, and {name} needs {rank} non-empty axes"]
    width = output_width(module)
    faults = []
    if name.startswith(EXTRA):  # the pass that takes it in has left it
        faults.append(f"{weight.key} and its neighbours have shapes or values that the layout does not allow")
    for field, tensor in tensors_of(module).items():
        if not tensor.is_float or tensor.dtype.itemsize < 2:
            faults.append(f"{tensor.key} holds {tensor.dtype.name}; quantised weights are not supported")
        elif field != "weight" and tensor.shape != (width,):
            faults.append(f"{tensor.key} has shape {tensor.shape}, but {weight.key} has {width} outputs")
    return faults


class _Walk:
    """Follows the number of channels through the network."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.modules: Mapping[str, Module] = checkpoint.modules
        self.architecture = checkpoint.architecture
        self.conventions = checkpoint.conventions
        self.problems: list[tuple[str, str]] = []

    def network(self) -> None:
        stages = self._vgg() if self.architecture.body == "vgg" else self._resnet()
        if "classifier" in self.modules:
            self._layer("classifier", stages[-1])
        if self.architecture.neck:
            self._heads(stages)

    def _complain(self, name: str, text: str) -> None:
        weight = self.modules[name].weight
        self.problems.append((name, f"{weight.key} has shape {weight.shape}{text}"))

    def _norm(self, name: str, width: int) -> None:
        norm = self.modules.get(name)
        if norm and output_width(norm) != width:
            self._complain(name, f", but normalises {width} channels")
        elif isinstance(norm, GroupNorm) and width % self.conventions.norm_groups:
            self._complain(
                name, f", which {self.conventions.norm_groups} groups do not divide (--set norm_groups=N)"
            )

    def _layer(
        self, name: str, inputs: int, kernel: int = 0, outputs: tuple[int, ...] = (), groups: int = 1
    ) -> int:
        """Check one layer with its norms, and return its width. `outputs` lists the widths it may have."""
        layer = self.modules[name]
        shape, width = layer.weight.shape, output_width(layer)
        self._norm(f"{name}.prenorm", inputs)
        takes = shape[0] if isinstance(layer, Deconv) else shape[1] * groups
        if kernel and shape[2:] != (kernel, kernel):
            self._complain(name, f" as (out, in, height, width), and {name} needs a {kernel}x{kernel} kernel")
        elif takes != inputs:
            self._complain(name, f": it takes {takes} channels and is fed {inputs}")
        elif outputs and width not in outputs:
            self._complain(
                name, f": it gives {width} outputs, not {' or '.join(map(str, sorted(set(outputs))))}"
            )
        else:
            self._norm(f"{name}.norm", width)
            return width
        # Carry on with the width that the neighbours expect, so that one bad tensor is one finding.
        norm = self.modules.get(f"{name}.norm")
        return outputs[0] if outputs else output_width(norm) if norm else width

    def _run(self, run: str, width: int, kernel: int = 0) -> int:
        number = 1
        while (name := f"{run}{number}") in self.modules:
            if not kernel and number == 1:
                width = self._flattened(name, width)
            width = self._layer(name, width, kernel)
            number += 1
        return width

    def _flattened(self, name: str, channels: int) -> int:
        """The size of the square map that best fits a linear layer."""
        return channels * max(1, round(math.sqrt(self.modules[name].weight.shape[1] / channels))) ** 2

    def _vgg(self) -> list[int]:
        width = 3
        for name in self.modules:
            if name.startswith("vgg") and not names.is_norm(name):
                width = self._layer(name, width, 3)
        return [width, self._run("top.fc", width)]

    def _resnet(self) -> list[int]:
        width = self._layer("stem", 3, 7)
        kernels = (1, 3, 1) if self.architecture.block == "bottleneck" else (3, 3)
        stages = []
        for stage, length in enumerate(self.architecture.blocks, 2):
            for block in range(length):
                shortcut, inner = f"res{stage}.{block}.shortcut", width
                if shortcut in self.modules:
                    width = self._layer(shortcut, width, 1)
                for number, kernel in enumerate(kernels, 1):
                    groups = self.architecture.groups if number == 2 else 1
                    outputs = (width,) if number == len(kernels) else ()
                    inner = self._layer(f"res{stage}.{block}.conv{number}", inner, kernel, outputs, groups)
            stages.append(width)
        self._norm(names.FINAL_NORM, width)
        return stages

    def _heads(self, stages: list[int]) -> None:
        features, pooled = stages[-2], stages[-1]
        sizes, ratios = len(self.conventions.anchor_sizes), len(self.conventions.anchor_ratios)
        if self.architecture.neck == "fpn":
            features = pooled = output_width(self.modules["fpn.lateral5"])
            for level, width in enumerate(stages, 2):
                self._layer(f"fpn.lateral{level}", width, 1, (features,))
                self._layer(f"fpn.output{level}", features, 3, (features,))
        hidden = self._run("rpn.conv", features, 3)
        anchors = self._layer("rpn.objectness", hidden, 1)
        self._layer("rpn.deltas", hidden, 1, (4 * anchors,))
        expected = ratios * (sizes // 5 if self.architecture.neck == "fpn" else sizes)
        if anchors != expected or (self.architecture.neck == "fpn" and sizes % 5):
            self._complain(
                "rpn.objectness",
                f": {anchors} anchors per cell, but {sizes} sizes and {ratios} ratios make {expected}. "
                "Give the model's --config, or --set anchor_sizes=... and --set anchor_ratios=...",
            )
        hidden = self._run("box.fc", self._run("box.conv", pooled, 3))
        classes = self._layer("box.scores", hidden) - 1
        self._layer("box.deltas", hidden, outputs=(4 * classes, 4))
        heads = self.architecture.heads
        if "mask" in heads:
            hidden = self._layer("mask.deconv", self._run("mask.conv", pooled, 3), 2)
            self._layer("mask.logits", hidden, 1, (classes, 1))
        if "keypoint" in heads:
            self._layer("keypoint.logits", self._run("keypoint.conv", pooled, 3), 4)
        if "depth" in heads:
            self._layer("depth.output", self._run("depth.fc", pooled), outputs=(classes, 1))
        if "voxel" in heads:
            self._layer("voxel.logits", self._layer("voxel.deconv", self._run("voxel.conv", pooled, 3), 2), 1)
        self._mesh(pooled)

    def _mesh(self, features: int) -> None:
        """Each graph convolution and offset layer also takes the vertex's three coordinates."""
        stage, carried = 0, 0
        while f"mesh.{stage}.bottleneck" in self.modules:
            width = carried + self._layer(f"mesh.{stage}.bottleneck", features)
            graph = 1
            while (own := f"mesh.{stage}.graph{graph}.own") in self.modules:
                inputs, width = width + 3, self._layer(own, width + 3)
                self._layer(f"mesh.{stage}.graph{graph}.neighbours", inputs, outputs=(width,))
                graph += 1
            self._layer(f"mesh.{stage}.offset", width + 3, outputs=(3,))
            stage, carried = stage + 1, width
