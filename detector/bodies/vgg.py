"""VGG."""

from torch import Tensor, nn

from weightport.detector.layers import Pool, Stack, build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.vgg import Vgg


class VggBody:
    def __init__(self, checkpoint: Checkpoint) -> None:
        family = checkpoint.architecture.body
        assert isinstance(family, Vgg)
        self._stages = {
            f"vgg{stage}": [build(checkpoint, f"vgg{stage}.{block}") for block in range(count)]
            for stage, count in enumerate(family.blocks, 1)
        }
        self._pool, self._top = Pool(2, "down"), Stack(checkpoint, "top")
        self._resize = nn.AdaptiveAvgPool2d(family.side)
        self.layers: dict[str, nn.Module] = {
            name: nn.ModuleList(convs) for name, convs in self._stages.items()
        }
        self.layers |= {"pool": self._pool, "resize": self._resize, "top": self._top}
        if family.classifier is not None:
            self.layers["classifier"] = build(checkpoint, "classifier")

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        """Each output is taken before the pooling that follows it. `last` is ignored."""
        x, outputs = pixels, dict[str, Tensor]()
        for name, convs in self._stages.items():
            x = self._pool(x) if outputs else x
            for conv in convs:
                x = conv.normed(x).relu_()
            outputs[name] = x
        return outputs

    def features(self, stages: Maps) -> Maps:
        return stages

    def tail(self, regions: Tensor) -> Tensor:
        return self._top(regions)

    def logits(self, stages: Maps) -> Tensor:
        return self.layers["classifier"](self._top(self._resize(self._pool(stages["vgg5"]))))
