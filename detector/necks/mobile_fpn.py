"""The FPN of torchvision's Faster R-CNN on MobileNetV3. Its two maps are of one size, so none is enlarged."""

from torch import nn

from weightport.detector.layers import Pool, build
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.mobile_fpn import LEVELS


class MobileFpnNeck:
    def __init__(self, checkpoint: Checkpoint) -> None:
        assert checkpoint.architecture.neck is not None
        self._family, self._coarser = checkpoint.architecture.neck, Pool(1, "down")
        names = [f"{kind}{level}" for kind in ("lateral", "output") for level in LEVELS]
        self._convs = {name: build(checkpoint, f"fpn.{name}") for name in names}
        self.layers: dict[str, nn.Module] = {"fpn": nn.ModuleDict(self._convs | {"coarser": self._coarser})}

    def levels(self, features: Maps) -> Maps:
        inputs = zip(LEVELS, self._family.reads, strict=True)
        first, last = (self._convs[f"lateral{level}"].normed(features[one.name]) for level, one in inputs)
        maps = [
            self._convs[f"output{n}"].normed(x) for n, x in zip(LEVELS, (first + last, last), strict=True)
        ]
        names = (level.name for level in self._family.levels())
        return dict(zip(names, (*maps, self._coarser(maps[-1])), strict=True))
