"""The feature pyramid with a bottom-up path."""

from weightport.detector.layers import build
from weightport.detector.necks.fpn import FpnNeck
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.pafpn import PATH_LEVELS


class PafpnNeck(FpnNeck):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        for level in PATH_LEVELS:
            for name, stride in (f"down{level}", 2), (f"smooth{level}", 1):
                self._convs[name] = build(checkpoint, f"fpn.{name}", stride)
                self.layers["fpn"].add_module(name, self._convs[name])

    def levels(self, features: Maps) -> Maps:
        levels = dict(super().levels(features))
        passed = levels["p2"]
        for level in PATH_LEVELS:
            passed = levels[f"p{level}"] + self._convs[f"down{level}"].normed(passed)
            levels[f"p{level}"] = self._convs[f"smooth{level}"].normed(passed)
        return levels | {"p6": self._coarser(levels["p5"])}
