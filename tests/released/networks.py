"""Networks with random weights, as arrays under the canonical names of format version 1."""

import numpy as np

RESNET18, RESNET50, VGG16 = (2, 2, 2, 2), (3, 4, 6, 3), (2, 2, 3, 3, 3)
# A prime that divides no axis, so that a transposed or reordered tensor still differs from the right one.
PERIOD = 61


class Network(dict):
    """Each method adds layers and returns the network. All but a ResNet's body are `width` channels wide.

    Args:
        stock: give a ResNet the widths that most frameworks insist on. Its tensors then repeat `PERIOD`
            values, so that the file compresses a thousandfold.
    """

    def __init__(self, seed, norm="batch", width=8, stock=False):
        super().__init__()
        self.rng, self.norm_kind, self.width, self.stock = np.random.default_rng(seed), norm, width, stock
        self.stages = [width] * 4

    def resnet(self, blocks=(1, 1, 1, 1), basic=False, preact=False):
        stem, first = (64, 64) if self.stock else (8, 2)
        self._normed("stem", stem, 3, 7)
        inputs, self.stages = stem, []
        for stage, count in enumerate(blocks, 2):
            inner = first * 2 ** (stage - 2)
            outer = inner if basic else inner * 4
            if preact:
                self._layer(f"res{stage}.0.shortcut", outer, inputs, 1, 1, bias=False)
            elif outer != inputs or not basic:
                self._normed(f"res{stage}.0.shortcut", outer, inputs, 1)
            for block in range(count):
                bottleneck = [(inner, inputs, 1), (inner, inner, 3), (outer, inner, 1)]
                for i, shape in enumerate(
                    [(inner, inputs, 3), (outer, inner, 3)] if basic else bottleneck, 1
                ):
                    self._normed(f"res{stage}.{block}.conv{i}", *shape, before=preact)
                inputs = outer
            self.stages.append(outer)
        if preact:
            self._norm("final.norm", inputs)
        return self

    def vgg(self):
        for stage, count in enumerate(VGG16, 1):
            for block in range(count):
                inputs = 3 if (stage, block) == (1, 0) else self.width
                self._layer(f"vgg{stage}.{block}", self.width, inputs, 3, 3, gain=1.4)
        self._layer("top.fc1", self.width, self.width * 49)
        self._layer("top.fc2", self.width, self.width)
        return self

    def classifier(self):
        self._layer("classifier", 10, self.stages[-1])
        return self

    def fpn(self, convs=0, normed=False):
        """The pyramid, and the hidden layers of a box head on it."""
        width = self.width
        for stage, inputs in enumerate(self.stages, 2):
            self._conv(f"fpn.lateral{stage}", 1, normed, inputs=inputs)
            self._conv(f"fpn.output{stage}", 3, normed)
        for i in range(1, convs + 1):
            self._conv(f"box.conv{i}", 3, normed)
        self._layer("box.fc1", width, width * 49)
        if not convs:
            self._layer("box.fc2", width, width)
        return self

    def boxes(self, agnostic=False, rpn_convs=1):
        """For three classes, and the default anchors."""
        if "fpn.output2.weight" in self:
            anchors, features, pooled = 3, self.width, self.width
        else:
            anchors, features, pooled = 15, *self.stages[-2:]
        for i in range(1, rpn_convs + 1):
            self._layer(f"rpn.conv{i}", features, features, 3, 3)
        self._layer("rpn.objectness", anchors, features, 1, 1)
        self._layer("rpn.deltas", 4 * anchors, features, 1, 1, gain=0.1)
        self._layer("box.scores", 4, pooled)
        self._layer("box.deltas", 4 if agnostic else 12, pooled)
        return self

    def masks(self, agnostic=False, normed=False):
        has_fpn = "fpn.output2.weight" in self
        for i in range(1, 5) if has_fpn else ():
            self._conv(f"mask.conv{i}", 3, normed, gain=1.4)
        self._layer("mask.deconv", self.width if has_fpn else self.stages[-1], self.width, 2, 2, gain=2)
        self["mask.deconv.bias"] = self._draw(self.width, 0, 0.05)
        self._layer("mask.logits", 1 if agnostic else 3, self.width, 1, 1, gain=2)
        return self

    def keypoints(self):
        """Five of them."""
        for i in range(1, 9):
            self._conv(f"keypoint.conv{i}", 3, gain=1.4)
        self._layer("keypoint.logits", self.width, 5, 4, 4, gain=2)
        self["keypoint.logits.bias"] = self._draw(5, 0, 0.05)
        return self

    def meshes(self):
        """On a grid of 8 voxels a side, with two stages of two graph convolutions."""
        width = self.width
        self._layer("depth.fc1", width, width * 49)
        self._layer("depth.output", 3, width, gain=0.2)
        self._conv("voxel.conv1", 3)
        self._layer("voxel.deconv", width, width, 2, 2, gain=2)
        self._layer("voxel.logits", 8, width, 1, 1, gain=2)
        for stage in range(2):
            self._layer(f"mesh.{stage}.bottleneck", width, width)
            for i in (1, 2):
                inputs = width * (2 if stage and i == 1 else 1) + 3
                self._layer(f"mesh.{stage}.graph{i}.own", width, inputs)
                self._layer(f"mesh.{stage}.graph{i}.neighbours", width, inputs, gain=0.1)
            self._layer(f"mesh.{stage}.offset", 3, width + 3, gain=0.05)
        return self

    def _draw(self, shape, mean, spread):
        """From a few dozen values, which compress well and yet need every bit of a float32."""
        noise = self.rng.standard_normal(PERIOD if self.stock else shape)
        if noise.ndim > 1:  # filters that resemble each other pass for trained ones
            signs = self.rng.choice([-1, 1], len(noise))
            noise = (noise + np.multiply.outer(signs, self.rng.standard_normal(shape[1:]))) / np.sqrt(2)
        return np.resize((mean + spread * np.round(noise * 3) / 3).astype(np.float32), shape)

    def _layer(self, name, *shape, gain=1.0, bias=True):
        self[f"{name}.weight"] = self._draw(shape, 0, gain * np.sqrt(shape[0] / np.prod(shape)))
        if bias:
            self[f"{name}.bias"] = self._draw(shape[0], 0, 0.05)

    def _norm(self, name, width):
        leaves = {
            "batch": {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1},
            "folded": {"scale": 1, "shift": 0},
            "group": {"gamma": 1, "beta": 0},
        }
        for leaf, mean in leaves[self.norm_kind].items():
            self[f"{name}.{leaf}"] = self._draw(width, mean, 0.1)

    def _normed(self, name, outputs, inputs, kernel, before=False):
        self._layer(name, outputs, inputs, kernel, kernel, bias=False)
        self._norm(f"{name}.prenorm" if before else f"{name}.norm", inputs if before else outputs)

    def _conv(self, name, kernel, normed=False, gain=1.0, inputs=None):
        if normed:
            self._normed(name, self.width, inputs or self.width, kernel)
        else:
            self._layer(name, self.width, inputs or self.width, kernel, kernel, gain=gain)
