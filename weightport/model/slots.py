"""Slots: the places that a network has for modules, each with its shape and its roles."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

Kind = Literal["conv", "deconv", "linear", "norm", "layernorm", "parameter"]


class Slot(NamedTuple):
    """
    Attributes:
        shape: of the weight, in the axis order of `modules`.
        bias_group: layers of one group all have a bias, or none has.
        stride: with the default conventions.
        stage: of the body. Freezing and `verify` go by stages.
        block: a unit whose tensors stand under one prefix in any layout.
        may_stride: takes the block's stride when the convention `stride_in` is 1x1.
        adds_to: for a shortcut, the layer to whose output it is added.
        reads: for a layer of the neck, the body's feature that it takes.
        closes: for a norm on a stage's output, that feature. It runs only for a neck.
        rows: what the outputs count. Each class, anchor or keypoint has `per_row` of them; 4 are box deltas.
        repeats: the rows of all classes stand once for each of this many anchors.
        weighted: deltas for anchors that `box_weights` divides, as it does those for classes.
        background: one more row follows the classes.
        shared: one group of rows serves every class.
        map_channels: of the map that a linear layer reads flattened, in channel, row, column order.
        spread: of fresh weights: a standard deviation, "fan-in" or "fan-out".
        first_bias: of a fresh layer.
    """

    name: str
    kind: Kind
    shape: tuple[int, ...]
    optional: bool = False
    needs_bias: bool = True
    bias_group: str = ""
    groups: int = 1
    stride: int = 1
    stage: str = ""
    block: str = ""
    takes_pixels: bool = False
    may_stride: bool = False
    adds_to: str = ""
    reads: str = ""
    closes: str = ""
    rows: Literal["", "class", "anchor", "keypoint"] = ""
    per_row: int = 1
    repeats: int = 0
    weighted: bool = False
    background: bool = False
    shared: bool = False
    map_channels: int = 0
    spread: float | str = "fan-in"
    first_bias: float = 0

    @property
    def inputs(self) -> int:
        return self.shape[0] if self.kind == "deconv" else self.shape[1] * self.groups

    @property
    def outputs(self) -> int:
        return self.shape[self.kind == "deconv"]

    @property
    def gives_deltas(self) -> bool:
        return self.per_row == 4

    @property
    def takes_box_weights(self) -> bool:
        return self.weighted or (self.gives_deltas and self.rows == "class")


class Feature(NamedTuple):
    """A feature map: a stage's output, or a level that a neck gives."""

    name: str
    stride: int
    width: int


def conv(name: str, inputs: int, outputs: int, kernel: int, *, groups: int = 1, **roles: Any) -> Slot:
    return Slot(name, "conv", (outputs, -(-inputs // groups), kernel, kernel), groups=groups, **roles)


def deconv(name: str, inputs: int, outputs: int, kernel: int, **roles: Any) -> Slot:
    return Slot(name, "deconv", (inputs, outputs, kernel, kernel), spread="fan-out", **roles)


def linear(name: str, inputs: int, outputs: int, **roles: Any) -> Slot:
    return Slot(name, "linear", (outputs, inputs), **roles)


def norm(name: str, width: int, **roles: Any) -> Slot:
    return Slot(name, "norm", (width,), **roles)


def layer_norm(name: str, width: int, **roles: Any) -> Slot:
    return Slot(name, "layernorm", (width,), **roles)


def parameter(name: str, *shape: int, **roles: Any) -> Slot:
    return Slot(name, "parameter", shape, **roles)


def with_norm(layer: Slot, required: bool) -> Iterator[Slot]:
    """The convolution and the norm that may follow it. A norm stands in for its bias."""
    yield layer._replace(needs_bias=False) if required else layer
    yield norm(
        f"{layer.name}.norm", layer.outputs, optional=not required, stage=layer.stage, block=layer.block
    )


def convs(run: str, inputs: int, widths: Sequence[int], normed: bool, spread: float | str) -> Iterator[Slot]:
    """Numbered 3x3 convolutions, such as mask.conv1 to mask.conv4 for the run "mask.conv"."""
    for number, (before, width) in enumerate(zip((inputs, *widths), widths, strict=False), 1):
        yield from with_norm(conv(f"{run}{number}", before, width, 3, spread=spread), normed)


def linears(run: str, channels: int, side: int, widths: Sequence[int]) -> Iterator[Slot]:
    """Numbered linear layers, of which the first reads a flattened square map."""
    for number, (before, width) in enumerate(zip((channels * side**2, *widths), widths, strict=False), 1):
        yield linear(f"{run}{number}", before, width, map_channels=channels if number == 1 else 0)


def last_width(inputs: int, widths: Sequence[int]) -> int:
    """What comes out of a run of layers, which may be empty."""
    return widths[-1] if widths else inputs
