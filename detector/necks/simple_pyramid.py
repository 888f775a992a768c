"""ViTDet's simple feature pyramid."""

from collections import OrderedDict

from torch import Tensor, nn

from weightport.detector.layers import ChannelLayerNorm, Pool, build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.simple_pyramid import LEVELS


class SimplePyramidNeck:
    def __init__(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.architecture.neck is not None
        self._reads = checkpoint.architecture.neck.reads[0].name
        names = [f"{kind}{level}" for kind in ("lateral", "output") for level in LEVELS]
        self._convs = {name: build(checkpoint, f"fpn.{name}") for name in names}
        twice = {
            "1": build(checkpoint, "fpn.enlarge2.1"),
            "between": ChannelLayerNorm(checkpoint.modules["fpn.enlarge2.between"]),
            "activation": nn.GELU(),
            "2": build(checkpoint, "fpn.enlarge2.2"),
        }
        self._scalers = {
            "enlarge2": nn.Sequential(OrderedDict(twice)),
            "enlarge3": nn.Sequential(OrderedDict({"1": build(checkpoint, "fpn.enlarge3.1")})),
            "same": nn.Identity(),
            "halve": Pool(2, "down"),
        }
        self._coarser = Pool(1, "down")
        self.layers: dict[str, nn.Module] = {
            "fpn": nn.ModuleDict(self._scalers | self._convs | {"coarser": self._coarser})
        }

    def levels(self, features: Maps) -> Maps:
        """p2 to p6."""
        levels: dict[str, Tensor] = {}
        for level, scaler in zip(LEVELS, self._scalers.values(), strict=True):
            x = self._convs[f"lateral{level}"].normed(scaler(features[self._reads]))
            levels[f"p{level}"] = self._convs[f"output{level}"].normed(x)
        return levels | {"p6": self._coarser(levels["p5"])}
