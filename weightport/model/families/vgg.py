"""VGG16: five stages of 3x3 convolutions, then hidden linear layers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, Self

from weightport.model.family import Body, Name, Stated, Tail
from weightport.model.shapes import Shapes
from weightport.model.slots import Feature, Slot, conv, last_width, linear, linears, with_norm

VGG16 = (2, 2, 3, 3, 3)


@dataclass(frozen=True)
class Vgg(Body):
    """
    Attributes:
        outputs: of each convolution in turn.
        hidden: the widths of the linear layers before the classifier. They are the box head of its detector.
        side: of the map that the first of them reads.
        classifier: its outputs; None without one.
    """

    NAME = "vgg"
    TITLE = "VGG16"
    NAMES = (Name("vgg{s}.{b}", "conv", s=range(1, 6)), Name("top.fc{i}", "linear"))
    LANDMARKS = ("vgg1.0", "vgg3.0")
    NECK = "c4"
    ASPECTS: ClassVar = {"block": ("plain",), "widths": ("even",), "blocks": None, "depth": None}
    WORDS: ClassVar[Mapping[str, str]] = {"vgg": "VGG", "plain": "VGG", "even": "one width in each stage"}
    block: ClassVar = "plain"

    blocks: tuple[int, ...]
    outputs: tuple[int, ...]
    normed: bool
    hidden: tuple[int, ...]
    side: int
    classifier: int | None
    in_channels: int = 3

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated) -> Self | None:
        if not (numbers := shapes.numbers("vgg{s}.{b}")):
            return None
        blocks = tuple(
            max([1 if shapes.is_whole else usual, *(b + 1 for s, b in numbers if s == stage)])
            for stage, usual in enumerate(VGG16, 1)
        )
        layers = conv_names(blocks)
        outputs = tuple(
            shapes.width(name, shapes.size(following, 1))
            for name, following in zip(layers, [*layers[1:], ""], strict=True)
        )
        # A box head without linear layers of its own reads these, as a classifier does.
        is_read = "classifier" in shapes or (shapes.has("box.") and "box.fc1" not in shapes)
        hidden = shapes.run("top.fc", 2 * (is_read or shapes.has("top.")))
        classifier = shapes.size("classifier", 0) if "classifier" in shapes else None
        side = shapes.side("top.fc1", outputs[-1])
        return cls(
            blocks, outputs, shapes.has("vgg", ".norm"), hidden, side, classifier, shapes.bands(layers[0])
        )

    def slots(self) -> Iterator[Slot]:
        inputs = (self.in_channels, *self.outputs)
        for name, fed, width in zip(conv_names(self.blocks), inputs, self.outputs, strict=False):
            layer = conv(name, fed, width, 3, stage=name.partition(".")[0], takes_pixels=name == "vgg1.0")
            yield from with_norm(layer, self.normed)
        yield from linears("top.fc", self.outputs[-1], self.side, self.hidden)
        if self.classifier is not None:
            yield linear("classifier", last_width(0, self.hidden), self.classifier, needs_bias=False)

    def features(self) -> tuple[Feature, ...]:
        """Each is taken before the pooling that follows it."""
        return tuple(Feature(f"vgg{s + 1}", 2**s, width) for s, width in enumerate(self.stage_widths))

    def tail(self) -> Tail | None:
        return Tail(self.hidden[-1], self.side, is_map=False) if self.hidden else None

    def __str__(self) -> str:
        return f"VGG{self.depth}"

    # What tables ask under `accepts` and `build`.

    @property
    def depth(self) -> int:
        return sum(self.blocks) + 3

    @property
    def has_hidden_layers(self) -> bool:
        return bool(self.hidden)

    @property
    def stage_widths(self) -> list[int]:
        return [widths[-1] for widths in self._by_stage()]

    @property
    def widths(self) -> str:
        return "even" if all(len(set(widths)) == 1 for widths in self._by_stage()) else "that vary within one"

    def _by_stage(self) -> list[list[int]]:
        outputs = iter(self.outputs)
        return [list(islice(outputs, count)) for count in self.blocks]


def conv_names(blocks: tuple[int, ...]) -> list[str]:
    return [f"vgg{stage}.{block}" for stage, count in enumerate(blocks, 1) for block in range(count)]
