"""Any of timm's models, through its `forward_intermediates`.

The model stays out of the network's tree of modules. There, each of its layers has a stand-in under the
canonical name, which holds the same parameters. Its batch norms are replaced by ours.
"""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightport.detector.layers import Stored, build_norm
from weightport.detector.parts import Maps
from weightport.model import modules
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.families.timm_body import SINGLE_STRIDE, TimmBody
from weightport.model.timm_index import Layer


class StandIn(Stored):
    """Called after the layer that it stands for, so that its hooks see that layer's input and output."""

    def __init__(self, source: modules.Module, *, learns: bool) -> None:
        super().__init__(source)
        self.kind = type(source)  # type: ignore[misc]
        if not learns:
            self.register_buffer("weight", self._parameters.pop("weight").data)  # type: ignore[union-attr]

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return y

    def watch(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if self._forward_hooks and inputs:
            self(inputs[0], output)


class _BatchNorm(nn.Module):
    """Our norm in the place of one of timm's, which may hold an activation, and may be given tokens."""

    def __init__(self, norm: nn.Module, theirs: nn.Module) -> None:
        super().__init__()
        self.norm, self.act = norm, getattr(theirs, "act", nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(x if x.ndim == 4 else x[(..., *[None] * (4 - x.ndim))])
        return self.act(y if x.ndim == 4 else y.flatten(x.ndim - 1))


class _Tree(nn.Module):
    """The stand-ins. What is done to them is done to the model too."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._models = [model]  # in a list, so that it is not a submodule

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._models[0]._apply(change)
        return super()._apply(change, recurse)

    def train(self, mode: bool = True) -> Self:
        self._models[0].train(True).train(mode)  # some models drop their cached tables only when they train
        for module in self._models[0].modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):  # those without weights stay timm's
                module.eval()
        return super().train(mode)


class _Stages(dict[str, Tensor]):
    pixels: Tensor


class TimmModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        from weightport.detector.bodies.timm_models import create_model  # timm takes a second to import

        family = checkpoint.architecture.body
        assert isinstance(family, TimmBody)
        self.family, self.description = family, family.description
        self.strides = [stride for stride, _ in family.outputs]
        is_scaled = checkpoint.architecture.neck and not family.has_pyramid
        self.scale = self.strides[-1] / SINGLE_STRIDE if is_scaled else 1
        classes = {"num_classes": family.classifier} if family.classifier else {}
        self.model = create_model(family.name, {**family.config_args, **self.description.any_size, **classes})
        for module in self.model.modules():  # no dropout but what the run's settings ask for
            for rate in {"drop_prob", "p"} & set(vars(module)) if "Drop" in type(module).__name__ else ():
                setattr(module, rate, 0.0)
        self.layers: dict[str, nn.Module] = {"timm": _Tree(self.model)}
        present = {name: layer for name, layer in family.layers.items() if name in checkpoint.modules}
        paths, filled = self._paths_today(present), dict[int, nn.Module]()
        for name, layer in present.items():
            self._place(name, self._fill(checkpoint, name, layer, paths[name], filled))
        self._names = [feature.name for feature in family.features()]
        # A neck may also read a block's output that is no stage's. Those stand before the last map.
        reads = checkpoint.architecture.neck.reads if checkpoint.architecture.neck else ()
        self._inner = [feature for feature in reads if feature.name not in self._names]
        self._names[-1:-1] = [feature.name for feature in self._inner]
        self.strides[-1:-1] = [feature.stride for feature in self._inner]
        self.has_head = "classifier" in present and present.keys() == family.layers.keys()

    def _paths_today(self, layers: Mapping[str, Layer]) -> dict[str, str]:
        """Where a later timm has renamed layers, its own filter for old checkpoints tells the new names."""
        keys = self.model.state_dict().keys()
        renamed = {name: layer.key for name, layer in layers.items()}
        upgrade = getattr(sys.modules[type(self.model).__module__], "checkpoint_filter_fn", None)
        if upgrade and not keys >= set(renamed.values()):
            old = {name: torch.empty(layer.shape, device="meta") for name, layer in layers.items()}
            new = upgrade({layers[name].key: tensor for name, tensor in old.items()}, self.model)
            key_of = {id(tensor): key for key, tensor in new.items()}
            renamed = {name: key_of.get(id(tensor), "") for name, tensor in old.items()}
        if lost := [layers[name].key for name, key in renamed.items() if key not in keys]:
            raise WeightportError(
                f"The installed timm builds a {self.family.name} that has no {lost[0]}.",
                f"These weights have the names of timm {self.family.version}. Install that version.",
            )
        return {
            n: key if layers[n].key == layers[n].path else key.removesuffix(".weight")
            for n, key in renamed.items()
        }

    def _fill(
        self, checkpoint: Checkpoint, name: str, layer: Layer, path: str, filled: dict[int, nn.Module]
    ) -> nn.Module:
        """Put the checkpoint's module into the model. `filled` has the stand-ins by the layer they serve."""
        source, conventions = checkpoint.modules[name], checkpoint.conventions
        parent, _, leaf = path.rpartition(".")
        owner = self.model.get_submodule(parent)
        theirs = getattr(owner, leaf)
        if "batchnorm" in layer.kind:
            is_usual = theirs.eps == self.description.eps
            norm = build_norm(
                source, conventions if is_usual else conventions.updated({"norm_eps": theirs.eps})
            )
            setattr(owner, leaf, _BatchNorm(norm, theirs))
            return norm
        ours = StandIn(source, learns=layer.kind != "buffer")
        if first := filled.get(id(theirs)):  # a layer that stands under several names
            ours._parameters.update(first._parameters)
        elif isinstance(theirs, Tensor):
            setattr(owner, leaf, ours.weight)
            filled[id(ours.weight)] = ours
        else:
            filled[id(theirs)] = ours
            theirs._parameters.update(ours._parameters)
            theirs.register_forward_hook(ours.watch)
            if layer.kind == "norm" and theirs.eps == self.description.layer_eps:
                theirs.eps = conventions.layer_norm_eps
        return ours

    def _place(self, name: str, module: nn.Module) -> None:
        top, *steps = name.split(".")
        if not steps:  # the classifier, which may already hold the head's other layers
            module._modules.update(self.layers.get(top, module)._modules)
            self.layers[top] = module
            return
        parent = self.layers.setdefault(top, nn.Module())
        for step in steps[:-1]:
            parent = parent._modules.setdefault(step, nn.Module())  # type: ignore[assignment]
        if earlier := parent._modules.get(steps[-1]):
            module._modules.update(earlier._modules)
        parent._modules[steps[-1]] = module

    def set_drop_path(self, rate: float) -> None:
        """In the places and at the rates that timm's constructor chooses."""
        for path, module in drop_paths(self.family, rate).items():
            parent, _, leaf = path.rpartition(".")
            setattr(self.model.get_submodule(parent), leaf, module.train(self.model.training))

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        stages = _Stages(zip(self._names, self.maps(pixels), strict=True))
        stages.pixels = pixels
        return stages

    def features(self, stages: Maps) -> Maps:
        if self.family.has_pyramid or not self.model.training:
            return stages
        # Every parameter must take part in training, and CrossViT has some that only an earlier map uses.
        *earlier, last = stages
        return {**stages, last: stages[last] + 0 * sum(stages[name][0, 0, 0, 0] for name in earlier)}

    def logits(self, stages: Maps) -> Tensor:
        """timm has no way from the maps to the head, so the model is run again."""
        assert isinstance(stages, _Stages)
        return self.classify(stages.pixels)

    def classify(self, pixels: Tensor) -> Tensor:
        """A model that is bound to one size gets the image resized to it."""
        assert self.has_head
        if multiple := self.description.multiple:
            return self.model(_padded(pixels, [multiple] * 2))
        return self.model(F.interpolate(pixels, self.description.size, mode="bilinear"))

    def maps(self, pixels: Tensor) -> list[Tensor]:
        """The feature maps of images of any size."""
        pixels = pixels.contiguous()  # some models view their maps as tokens
        if self.scale != 1:
            sides = [_cells(side, SINGLE_STRIDE) for side in pixels.shape[2:]]
            size = [cells * self.strides[-1] for cells in sides]
            pixels = F.interpolate(_padded(pixels, [SINGLE_STRIDE] * 2), size, mode="bilinear")
        multiple, (height, width) = self.description.multiple, pixels.shape[2:]
        if multiple == 1:
            return self._run(pixels)
        maps = self._run(_padded(pixels, [multiple] * 2)) if multiple else self._in_tiles(pixels)
        return [
            x[:, :, : _cells(height, s), : _cells(width, s)] for x, s in zip(maps, self.strides, strict=True)
        ]

    def _in_tiles(self, pixels: Tensor) -> list[Tensor]:
        size, count = self.description.size, pixels.shape[0]
        steps = [side - side % math.lcm(*self.strides) for side in size]  # a whole number of cells
        pixels = _padded(pixels, steps)
        rows, columns = (side // step for side, step in zip(pixels.shape[2:], steps, strict=True))
        tiles = pixels.reshape(count, -1, rows, steps[0], columns, steps[1]).permute(0, 2, 4, 1, 3, 5)
        tiles = tiles.reshape(-1, self.family.in_channels, *steps)
        maps = []
        for x, stride in zip(self._run(_padded(tiles, size)), self.strides, strict=True):
            height, width = (step // stride for step in steps)
            x = x[:, :, :height, :width].reshape(count, rows, columns, -1, height, width)
            maps.append(x.permute(0, 3, 1, 4, 2, 5).reshape(count, -1, rows * height, columns * width))
        return maps

    def _run(self, pixels: Tensor) -> list[Tensor]:
        from weightport.detector.bodies.timm_models import feature_maps

        inner: list[Tensor] = []
        with ExitStack() as hooks:
            for block in (self.model.get_submodule(feature.name) for feature in self._inner):
                hooks.enter_context(block.register_forward_hook(lambda _, x, y: inner.append(y)))
            maps = feature_maps(self.model, pixels, self.description.normed, list(self.family.maps))
        if self.description.shrinks:
            strides = (self.description.maps[index][0] for index in self.family.maps)
            maps = [_centred(x, pixels, stride) for x, stride in zip(maps, strides, strict=True)]
        if self.family.joined > 1:
            finest, *coarser = maps[-self.family.joined :]
            enlarged = (F.interpolate(x, finest.shape[2:], mode="bilinear") for x in coarser)
            maps[-1] = torch.cat([finest, *enlarged], 1)
        return [*maps[:-1], *inner, maps[-1]]


def drop_paths(family: TimmBody, rate: float) -> dict[str, nn.Module]:
    """timm's DropPath modules at this rate, by path. Empty if the model has no such setting."""
    try:
        twin = _on_meta_device(family, drop_path_rate=rate)
    except (TypeError, AssertionError):
        return {}
    return {path: module for path, module in twin.named_modules() if type(module).__name__ == "DropPath"}


def can_recompute(family: TimmBody) -> bool:
    """Some models refuse activation checkpointing, and some take the setting and keep as much as before."""
    from weightport.detector.bodies.timm_models import feature_maps

    twin, description = _on_meta_device(family), family.description
    size = [
        _cells(side, description.multiple or 1) * (description.multiple or 1) for side in description.size
    ]

    def count_kept() -> int:
        kept: list[Tensor] = []
        with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: kept[0]):
            pixels = torch.empty(2, family.in_channels, *size, device="meta")
            feature_maps(twin.train(), pixels, description.normed, list(family.maps))
        return len(kept)

    try:
        before = count_kept()
        twin.set_grad_checkpointing()
    except (AssertionError, AttributeError, NotImplementedError):
        return False
    return count_kept() < before


def _on_meta_device(family: TimmBody, **settings: Any) -> Any:
    from weightport.detector.bodies.timm_models import create_model

    return create_model(
        family.name, {**family.config_args, **family.description.any_size, **settings}, "meta"
    )


def _cells(length: Any, stride: int) -> Any:
    return (length + (stride - 1)) // stride


def _padded(x: Tensor, multiples: Any) -> Tensor:
    below, right = (_cells(side, m) * m - side for side, m in zip(x.shape[2:], multiples, strict=True))
    return F.pad(x, (0, right, 0, below))


def _centred(x: Tensor, pixels: Tensor, stride: int) -> Tensor:
    """With the cells that layers without padding have lost at each border."""
    rows, columns = (
        _cells(side, stride) - own for side, own in zip(pixels.shape[2:], x.shape[2:], strict=True)
    )
    return F.pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
