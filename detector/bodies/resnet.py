"""ResNet and pre-activation ResNet."""

from torch import Tensor, nn

from weightport.detector.layers import Conv, Pool, build, build_norm
from weightport.detector.parts import Maps
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.resnet import FINAL_NORM, STAGES, ResNet


class Block(nn.Module):
    """A residual block of two or three convolutions."""

    def __init__(self, checkpoint: Checkpoint, name: str, stride: int, padding: str) -> None:
        super().__init__()
        slots, neck = checkpoint.architecture.slots, checkpoint.architecture.neck
        self.dilation = neck.dilation if neck and name.startswith("res5") else 1
        stride = stride if self.dilation == 1 else 1
        length = 3 if f"{name}.conv3" in slots else 2
        strided = 2 if length == 3 and checkpoint.conventions.stride_in == "3x3" else 1
        self.convs: tuple[Conv, ...] = tuple(
            self._conv(checkpoint, f"{name}.conv{i}", stride if i == strided else 1, padding)
            for i in range(1, length + 1)
        )
        for i, conv in enumerate(self.convs, 1):
            self.add_module(f"conv{i}", conv)
        self.shortcut: Conv | None = None
        self.pooled_shortcut: Conv | None = None
        if f"{name}.shortcut" in slots:
            self.shortcut = build(checkpoint, f"{name}.shortcut", stride, padding)
        elif f"{name}.pooled_shortcut" in slots:
            rounding = "down" if padding == "leading" else "up"
            self.pool = Pool(2, rounding, averages=True) if stride > 1 else nn.Identity()
            self.pooled_shortcut = build(checkpoint, f"{name}.pooled_shortcut")

    def _conv(self, checkpoint: Checkpoint, name: str, stride: int, padding: str) -> Conv:
        conv: Conv = build(checkpoint, name, stride, padding)
        conv.dilation = self.dilation if conv.weight.shape[2] > 1 else 1
        return conv

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for conv in self.convs[:-1]:
            y = conv.normed(y).relu_()
        return self.convs[-1].normed(y).add_(self._projected(x, x)).relu_()

    def _projected(self, x: Tensor, identity: Tensor) -> Tensor:
        if self.pooled_shortcut:
            return self.pooled_shortcut.normed(self.pool(x))
        return self.shortcut.normed(x) if self.shortcut else identity


class PreActivationBlock(Block):
    """Norm and ReLU come before each convolution, and nothing follows the sum."""

    def forward(self, x: Tensor) -> Tensor:
        y = activated = self.convs[0].get_submodule("prenorm")(x).relu_()
        for conv, following in zip(self.convs, self.convs[1:], strict=False):
            y = following.get_submodule("prenorm")(conv.normed(y)).relu_()
        return self.convs[-1].normed(y).add_(self._projected(activated, x))


class ResNetBody:
    block = Block

    def __init__(self, checkpoint: Checkpoint) -> None:
        family, padding = checkpoint.architecture.body, checkpoint.conventions.padding
        assert isinstance(family, ResNet)
        of_convs = "symmetric" if padding == "same-pool" else padding
        self._stem: list[Conv] = [
            build(checkpoint, name, 2 if name == "stem" else 1, of_convs) for name in family.stem_names
        ]
        self._pool = Pool(3, padding)
        self._stages = {
            f"res{s}": nn.Sequential(
                *(
                    self.block(checkpoint, f"res{s}.{b}", 2 if b == 0 and s > 2 else 1, of_convs)
                    for b in range(count)
                )
            )
            for s, count in zip(STAGES, family.blocks, strict=True)
        }
        self.layers: dict[str, nn.Module] = dict(zip(family.stem_names, self._stem, strict=True))
        self.layers |= {"pool": self._pool, **self._stages}
        final = checkpoint.modules.get(FINAL_NORM)
        self._final = build_norm(final, checkpoint.conventions) if final else None
        if self._final:
            self.layers["final"] = nn.ModuleDict({"norm": self._final})
        if family.classifier is not None:
            self.layers["classifier"] = build(checkpoint, "classifier")

    def stages(self, pixels: Tensor, last: str = "") -> dict[str, Tensor]:
        x, outputs = pixels, {}
        for conv in self._stem:
            x = conv.normed(x).relu_()
        x = self._pool(x)
        for name, stage in self._stages.items():
            x = outputs[name] = stage(x)
            if name == last:
                break
        return outputs

    def features(self, stages: Maps) -> Maps:
        return {name: self._closed(x) if name == "res5" else x for name, x in stages.items()}

    def tail(self, regions: Tensor) -> Tensor:
        return self._closed(self._stages["res5"](regions))

    def logits(self, stages: Maps) -> Tensor:
        return self.layers["classifier"](self._closed(stages["res5"]).mean((2, 3)))

    def _closed(self, x: Tensor) -> Tensor:
        return x if self._final is None else self._final(x).relu_()


class PreActResNetBody(ResNetBody):
    block = PreActivationBlock
