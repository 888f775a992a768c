"""What a body, a neck and a head do. Training, the probes and the exporter know no more of them than this.

Each is built from the checkpoint; a head also gets the body, and whether it may take the fast paths.
`layers` holds its nn.Modules under the first part of their canonical names, and the network adopts them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor, nn

from weightport.detector.structures import Batch, Detections, LossOptions, LossTerm, Target

Maps = Mapping[str, Tensor]  # each (N, C, H, W), under the names that the family gives its features


class Body(Protocol):
    layers: dict[str, nn.Module]

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        """The output of each stage, up to `last` if that is given."""

    def features(self, stages: Maps) -> Maps:
        """The same maps as a neck reads them, after any norm that closes a stage."""

    def tail(self, regions: Tensor) -> Tensor:
        """The rest of the body, on features pooled from the map of stride 16. Only if there is a tail."""

    def logits(self, stages: Maps) -> Tensor:
        """(N, classes). Only if there is a classifier."""


class Neck(Protocol):
    layers: dict[str, nn.Module]

    def levels(self, features: Maps) -> Maps: ...


class Trial(NamedTuple):
    """What a head gave in a short run of each of its layers.

    Attributes:
        boxes: per image, (R, 4) candidates in resized pixels, best first.
        outputs: by component.
        dense_deltas, region_deltas: what it regressed for every cell, and for the regions that it took.
    """

    boxes: list[Tensor]
    outputs: dict[str, list[Tensor]]
    dense_deltas: Tensor
    region_deltas: Tensor


class Head(Protocol):
    layers: dict[str, nn.Module]

    def losses(
        self,
        levels: Maps,
        batch: Batch,
        targets: Sequence[Target],
        seeds: Sequence[int],
        options: LossOptions,
    ) -> dict[str, LossTerm]:
        """Every parameter must take part, whatever the targets. The seeds alone decide what is sampled."""

    def chance_losses(self, classes: int) -> dict[str, float]:
        """Those of its losses that have a known value before it has learnt anything."""

    def detections(self, levels: Maps, batch: Batch, min_score: float) -> list[Detections]: ...

    def trial(self, levels: Maps, batch: Batch, regions: int) -> Trial:
        """Layers that work on regions take that many of each image."""
