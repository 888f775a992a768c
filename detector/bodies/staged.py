"""What the bodies of Swin and ConvNeXt share."""

from torch import Tensor, nn

from weightport.detector.bodies.groups import Group, channels_first, channels_last
from weightport.detector.layers import build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint


class StagedBody:
    def __init__(self, checkpoint: Checkpoint, blocks: dict[str, nn.Module]) -> None:
        self._body = Group(checkpoint, "body", blocks)
        self.layers: dict[str, nn.Module] = {"body": self._body}
        if "classifier" in checkpoint.modules:
            self.layers["classifier"] = build(checkpoint, "classifier")

    def features(self, stages: Maps) -> Maps:
        return {name: self._normed(int(name.removeprefix("stage")) - 1, x) for name, x in stages.items()}

    def _normed(self, stage: int, x: Tensor) -> Tensor:
        return channels_first(self._body.apply_any(f"norm{stage}", channels_last(x)))
