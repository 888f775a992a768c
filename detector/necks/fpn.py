"""The feature pyramid network."""

from torch import nn

from weightport.detector.layers import Pool, build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.fpn import LEVELS


class FpnNeck:
    def __init__(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.architecture.neck is not None
        self._reads = [feature.name for feature in checkpoint.architecture.neck.reads]
        names = [f"{kind}{level}" for kind in ("lateral", "output") for level in LEVELS]
        self._convs = {name: build(checkpoint, f"fpn.{name}") for name in names}
        self._finer, self._coarser = nn.Upsample(scale_factor=2), Pool(1, "down")
        others = {"finer": self._finer, "coarser": self._coarser}
        self.layers: dict[str, nn.Module] = {"fpn": nn.ModuleDict(self._convs | others)}

    def levels(self, features: Maps) -> Maps:
        """p2 to p6."""
        inputs = zip(LEVELS, self._reads, strict=True)
        merged = {level: self._convs[f"lateral{level}"].normed(features[name]) for level, name in inputs}
        for level in reversed(LEVELS[:-1]):
            merged[level] += self._finer(merged[level + 1])
        levels = {f"p{level}": self._convs[f"output{level}"].normed(merged[level]) for level in LEVELS}
        return levels | {"p6": self._coarser(levels["p5"])}
