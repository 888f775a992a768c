"""Any architecture of timm's that has no family of its own here. Its layers come from `timm_index`.

A module's canonical name is `timm.` and its path in timm's model, or in the head `classifier.timm.` and that.
The name ends in its kind, unless it is a convolution, whose batch norm is `.norm` as in every family.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from weightport.model.errors import WeightportError
from weightport.model.family import Body, Name, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Feature, Kind, Slot
from weightport.model.timm_index import Description, Layer, arguments_of, catalogue, description_of

_BODY, _HEAD = "timm.", "classifier.timm."
_KINDS: dict[str, Kind] = {
    "conv": "conv",
    "linear": "linear",
    "batchnorm": "norm",
    "its batchnorm": "norm",
    "norm": "layernorm",
    "parameter": "parameter",
    "buffer": "parameter",
}
_ENDINGS: dict[str, Kind] = {kind: kind for kind in _KINDS.values()} | {"prenorm": "norm"}
_BLOCK = re.compile(r".*?([._]|\.b|denselayer)\d+(\.(blocks\.)?\d+)?(?=\.)")
PYRAMID = (4, 8, 16, 32)
SINGLE_STRIDE = 16


@dataclass(frozen=True)
class TimmBody(Body):
    """
    Attributes:
        name: timm's. It is empty while only the modules' names are known.
        arguments: of its constructor, as JSON.
        version: of the timm whose keys the file has.
        classifier: its outputs; None without one.
        shapes: of the modules that the file has.
    """

    NAME = "timm"
    TITLE = "timm model"
    LANDMARKS = ("timm.conv_stem", "timm.blocks.1.0.conv_dw", "timm.blocks.2.0.conv_dw")
    MAY_LOOK_RANDOM = True
    KNOWN_STEM_OUTPUT = False
    BIASES_KEPT = ("timm.*", "classifier.timm.*")
    ASPECTS: ClassVar = {"name": None}
    WORDS: ClassVar = {"timm": "a model that only timm builds"}

    name: str
    arguments: str = "{}"
    version: str = ""
    in_channels: int = 3
    classifier: int | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def declares(cls, name: str) -> Name | None:
        is_own = name.startswith((_BODY, _HEAD))
        return Name(name, _ENDINGS.get(name.rpartition(".")[2], "conv")) if is_own else None

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        if not shapes.has(_BODY):
            return None
        said = {field: value for field, value in reversed(stated) if isinstance(value, str)}
        if not said.get("version"):  # a config of any other body may state a name
            return cls("", shapes=shapes.weights)
        body = cls(said["name"], said["arguments"], said["version"])
        names = {layer.path: name for name, layer in body.layers.items()}
        first, layer = next((name, one) for name, one in body.layers.items() if one in body._takes_pixels)
        bands = body.model_args.get("in_chans", 3) * shapes.size(first, 1) // layer.shape[1]
        last = names.get(body.description.classifier, "")
        classifier = shapes.size(last, 0) if last in shapes else None
        return cls(body.name, body.arguments, body.version, bands or 3, classifier, shapes.weights)

    @classmethod
    def named(cls, name: str, arguments: str = "{}", version: str = "") -> Self:
        return cls(name, arguments, version or catalogue()["version"])

    @property
    def stated(self) -> Stated:
        """What makes `infer` give this architecture."""
        return ("body.name", self.name), ("body.arguments", self.arguments), ("body.version", self.version)

    @cached_property
    def description(self) -> Description:
        if (found := description_of(self.name, self.arguments)) is None:
            raise WeightportError(
                f"These weights are timm's {self.name}, which the installed timm does not have.",
                f"Install timm {self.version} or later.",
            )
        return found

    @cached_property
    def maps(self) -> tuple[int, ...]:
        """Which of timm's feature maps it gives: a pyramid, or else up to four and any coarser than 16."""
        last = {stride: index for index, (stride, _) in enumerate(self.description.maps)}
        if set(PYRAMID) <= set(last):
            return tuple(last[stride] for stride in PYRAMID)
        if not last:
            return ()
        count = 1 + last[min(last, key=lambda stride: (abs(stride - SINGLE_STRIDE), stride))]
        quarters = dict.fromkeys(max(count * quarter // 4 - 1, 0) for quarter in range(1, 5))
        return *quarters, *(index for index in last.values() if index >= count)

    @cached_property
    def joined(self) -> int:
        """How many of those make up the last feature.

        A simple pyramid reads one map, of about stride 16. The coarser ones are enlarged and joined to it,
        or most of a network such as LeViT would go unused.
        """
        strides = [self.description.maps[index][0] for index in self.maps]
        nearest = min(strides, key=lambda stride: (abs(stride - SINGLE_STRIDE), stride), default=0)
        return 1 if self.has_pyramid else 1 + sum(stride > nearest for stride in strides)

    @cached_property
    def outputs(self) -> list[tuple[int, int]]:
        """The true stride and the width of each feature."""
        maps = [self.description.maps[index] for index in self.maps]
        return [*maps[:-1], (maps[-self.joined][0], sum(width for _, width in maps[-self.joined :]))]

    @cached_property
    def layers(self) -> dict[str, Layer]:
        """By canonical name, in computing order. What the maps do not depend on belongs to the head."""
        layers: dict[str, Layer] = {}
        name, last = "", self.maps[-1] if self.maps else 0
        for layer in (layer for layer in self.description.layers if layer.kind in _KINDS):
            kind, start = _KINDS[layer.kind], _BODY if 0 <= layer.level <= last else _HEAD
            if layer.kind == "its batchnorm":
                name += ".norm"
            elif kind == "linear" and layer.path == self.description.classifier:
                name = "classifier"
            else:
                is_plain = kind == "conv" and layer.path.rpartition(".")[2] not in _ENDINGS
                name = start + layer.path + f".{kind}" * (not is_plain)
            layers[name] = layer
        return layers

    @cached_property
    def _takes_pixels(self) -> list[Layer]:
        """The first layer, and the branches beside it."""
        layers = [layer for layer in self.layers.values() if layer.kind in ("conv", "linear")]
        first, *others = layers
        return [first, *(o for o in others[:8] if o.shape[1] == first.shape[1] == 3 and o.groups == 1)]

    def slots(self) -> Iterator[Slot]:
        if not self.name:
            names = [name for name in self.shapes if name.startswith(_BODY)]
            for at, name in enumerate(names):
                yield Slot(name, "parameter", self.shapes[name], stage=f"stage{4 * at // len(names) + 1}")
            return
        stem = self._stem()
        for name, layer in self.layers.items():
            slot = Slot(name, _KINDS[layer.kind], layer.shape, needs_bias=layer.has_bias, groups=layer.groups)
            if not name.startswith(_BODY):
                yield slot._replace(optional=True, shape=self.shapes.get(name) or layer.shape)
                continue
            if layer in self._takes_pixels:
                outputs, inputs, *kernel = layer.shape
                inputs = inputs * self.in_channels // self.model_args.get("in_chans", 3)
                slot = slot._replace(takes_pixels=True, shape=(outputs, inputs, *kernel))
            stage = "stem" if name in stem else f"stage{sum(index < layer.level for index in self.maps) + 1}"
            block = _BLOCK.match(f"{layer.path}.") if name not in stem else None
            yield slot._replace(stride=layer.stride, stage=stage, block=_BODY + block[0] if block else "")

    def _stem(self) -> set[str]:
        """What comes before the first numbered block, or else before the first map that it gives."""
        top = next(iter(self._takes_pixels)).path.partition(".")[0]
        stem, first = set(), self.maps[0] if self.maps else 0
        is_early = bool(first) and self.description.maps[first - 1][0] < self.description.maps[first][0]
        for name, layer in self.layers.items():
            in_block = _BLOCK.match(layer.path) and not layer.path.startswith(top)
            if layer.level >= first if is_early else (layer.level > 0 or in_block):
                break
            stem.add(name)
        return stem

    def features(self) -> tuple[Feature, ...]:
        """Without a pyramid, a detector scales the image so that the last has stride 16."""
        if not self.name or not self.maps:
            return tuple(Feature(f"stage{n}", stride, 0) for n, stride in enumerate(PYRAMID, 1))
        scale = 1 if self.has_pyramid else SINGLE_STRIDE / self.outputs[-1][0]
        return tuple(Feature(f"stage{n}", round(s * scale), w) for n, (s, w) in enumerate(self.outputs, 1))

    def unfoldable(self) -> str:
        first, *branches = self._takes_pixels
        if self.description.standardises:
            return "its first convolution standardises its own filters"
        if branches or first.kind != "conv" or first.shape[1] != self.model_args.get("in_chans", 3):
            return "no single convolution takes its pixels"
        return ""

    def __str__(self) -> str:
        return f"timm {self.name}" if self.name else self.TITLE

    @property
    def has_pyramid(self) -> bool:
        return not self.name or tuple(self.description.maps[index][0] for index in self.maps) == PYRAMID

    @property
    def NECK(self) -> str:  # type: ignore[override]
        return "fpn" if self.has_pyramid else "simple-pyramid"

    @property
    def blocks(self) -> tuple[int, ...]:  # type: ignore[override]
        slots = [slot for slot in self.slots() if slot.block]
        return tuple(len({s.block for s in slots if s.stage == feature.name}) for feature in self.features())

    # What tables ask under `build`.

    @cached_property
    def model_args(self) -> dict[str, Any]:
        return arguments_of(self.arguments)

    @property
    def config_args(self) -> dict[str, Any]:
        is_usual = self.in_channels == self.model_args.get("in_chans", 3)
        return self.model_args | ({} if is_usual else {"in_chans": self.in_channels})

    @property
    def classes(self) -> int:
        return self.classifier or 0

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.in_channels, *self.description.size

    @property
    def is_built_for_size(self) -> bool:
        return self.description.is_built_for_size

    @property
    def last_layer(self) -> str:
        return self.description.classifier

    @property
    def first_layer(self) -> str:
        return self._takes_pixels[0].path
