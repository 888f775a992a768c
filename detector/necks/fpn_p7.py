"""The pyramid of one-stage detectors."""

from torch import Tensor, nn

from weightport.detector.layers import build
from weightport.detector.necks.fpn import FpnNeck
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families import fpn_p7


class FpnP7Neck(FpnNeck):
    LEVELS = fpn_p7.LEVELS

    def _top_layers(self, checkpoint: Checkpoint) -> dict[str, nn.Module]:
        self._p6_source = checkpoint.architecture.slots["fpn.p6"].reads
        self._rectifies = checkpoint.conventions.p7_reads == "relu-p6"
        self._p6, self._p7 = (build(checkpoint, f"fpn.{name}", stride=2) for name in ("p6", "p7"))
        return {"p6": self._p6, "p7": self._p7}

    def _top_levels(self, features: Maps, p5: Tensor) -> dict[str, Tensor]:
        p6 = self._p6.normed(features[self._p6_source] if self._p6_source else p5)
        return {"p6": p6, "p7": self._p7.normed(p6.relu() if self._rectifies else p6)}
