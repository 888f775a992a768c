"""The feature pyramid network."""

from torch import Tensor, nn

from weightport.detector.layers import Pool, build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families import fpn


class FpnNeck:
    LEVELS = fpn.LEVELS

    def __init__(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.architecture.neck is not None
        self._reads = [feature.name for feature in checkpoint.architecture.neck.reads]
        names = [f"{kind}{level}" for kind in ("lateral", "output") for level in self.LEVELS]
        self._convs = {name: build(checkpoint, f"fpn.{name}") for name in names}
        self._finer = nn.Upsample(scale_factor=2)
        others = {"finer": self._finer, **self._top_layers(checkpoint)}
        self.layers: dict[str, nn.Module] = {"fpn": nn.ModuleDict(self._convs | others)}

    def levels(self, features: Maps) -> Maps:
        inputs = zip(self.LEVELS, self._reads, strict=True)
        merged = {level: self._convs[f"lateral{level}"].normed(features[name]) for level, name in inputs}
        for level in reversed(self.LEVELS[:-1]):
            merged[level] += self._finer(merged[level + 1])
        levels = {f"p{level}": self._convs[f"output{level}"].normed(merged[level]) for level in self.LEVELS}
        return levels | self._top_levels(features, levels["p5"])

    def _top_layers(self, checkpoint: Checkpoint) -> dict[str, nn.Module]:
        self._coarser = Pool(1, "down")
        return {"coarser": self._coarser}

    def _top_levels(self, features: Maps, p5: Tensor) -> dict[str, Tensor]:
        return {"p6": self._coarser(p5)}
