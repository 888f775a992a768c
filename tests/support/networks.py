"""Small canonical checkpoints with random weights, for tests that need a network but no particular one."""

import numpy as np
import torch

from weightport.detector.structures import Target
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.modules import BatchNorm, Conv, Deconv, GroupNorm, Linear
from weightport.model.tensors import Tensor


class _Modules(dict):
    def __init__(self, seed, norm):
        super().__init__()
        self.rng, self.norm_kind = np.random.default_rng(seed), norm

    def draw(self, shape, mean, spread):
        return Tensor.of((mean + spread * self.rng.standard_normal(shape)).astype(np.float32))

    def layer(self, name, *shape, gain=1.0, kind=None):
        kind = kind or (Conv if len(shape) == 4 else Linear)
        outputs = shape[1] if kind is Deconv else shape[0]
        spread = gain * np.sqrt(outputs / np.prod(shape))
        self[name] = kind(self.draw(shape, 0, spread), self.draw(outputs, 0, 0.05))

    def norm(self, name, width):
        affine = self.draw(width, 1, 0.1), self.draw(width, 0, 0.1)
        statistics = self.draw(width, 0, 0.1), self.draw(width, 1, 0.1)
        self[name] = GroupNorm(*affine) if self.norm_kind == "group" else BatchNorm(*affine, *statistics)

    def normed(self, name, outputs, inputs, kernel, before=False):
        self.layer(name, outputs, inputs, kernel, kernel)
        self[name] = Conv(self[name].weight)
        self.norm(f"{name}.prenorm" if before else f"{name}.norm", inputs if before else outputs)


def tiny_backbone(body="resnet", norm="batch", width=16, seed=0, **conventions):
    """One bottleneck per stage (two convolutions for VGG), `width` channels wide throughout."""
    modules = _Modules(seed, norm)
    if body == "vgg":
        for stage in range(1, 6):
            modules.layer(f"vgg{stage}.0", width, 3 if stage == 1 else width, 3, 3, gain=1.4)
            modules.layer(f"vgg{stage}.1", width, width, 3, 3, gain=1.4)
        modules.layer("top.fc1", width, width * 49)
        modules.layer("top.fc2", width, width)
    else:
        modules.normed("stem", width, 3, 7)
        for stage in range(2, 6):
            for name, kernel in (("conv1", 1), ("conv2", 3), ("conv3", 1), ("shortcut", 1)):
                modules.normed(f"res{stage}.0.{name}", width, width, kernel, before=body == "preact")
            modules.pop(f"res{stage}.0.shortcut.prenorm", None)
        if body == "preact":
            modules.norm("final.norm", width)
    modules.layer("classifier", 10, width)
    return Checkpoint(dict(modules), Conventions(**{"norm_groups": 4, "min_size": 96, **conventions}))


def tiny_detector(body="resnet", neck="fpn", heads=(), norm="batch", agnostic=False, width=16, **conventions):
    """Three classes and five keypoints. It finds plenty in any image."""
    backbone = tiny_backbone(body, norm, width, **conventions).only("backbone")
    modules, classes = _Modules(1, norm), 3
    if neck == "fpn":
        for stage in range(2, 6):
            modules.layer(f"fpn.lateral{stage}", width, width, 1, 1)
            modules.layer(f"fpn.output{stage}", width, width, 3, 3)
        modules.layer("box.fc1", width, width * 49)
    anchors = len(backbone.conventions.anchor_sizes) * 3 // (5 if neck == "fpn" else 1)
    modules.layer("rpn.conv1", width, width, 3, 3)
    modules.layer("rpn.objectness", anchors, width, 1, 1)
    modules.layer("rpn.deltas", 4 * anchors, width, 1, 1, gain=0.2)
    modules.layer("box.scores", classes + 1, width)
    modules.layer("box.deltas", 4 if agnostic else 4 * classes, width)
    if "mask" in heads:
        if neck == "fpn" or body == "vgg":
            modules.normed("mask.conv1", width, width, 3)
        modules.layer("mask.deconv", width, width, 2, 2, kind=Deconv, gain=2)
        modules.layer("mask.logits", 1 if agnostic else classes, width, 1, 1, gain=2)
    if "keypoint" in heads:
        modules.layer("keypoint.conv1", width, width, 3, 3)
        modules.layer("keypoint.logits", width, 5, 4, 4, kind=Deconv, gain=2)
    return Checkpoint({**backbone.modules, **modules}, backbone.conventions, ("cat", "dog", "bird"))


def scene(seed, size=(96, 128), objects=3, keypoints=5):
    """An image (3, H, W) of coloured rectangles on noise, and its `Target`."""
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 120, (3, *size), np.uint8)
    corners = rng.uniform(0, 0.5, (objects, 2)) * size[::-1]
    boxes = np.hstack([corners, corners + rng.uniform(0.15, 0.5, (objects, 2)) * size[::-1]])
    masks = np.zeros((objects, *size), np.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes.astype(int), strict=True):
        mask[y1 + 2 : y2, x1 : x2 - 3] = 1
        image[:, mask > 0] = rng.integers(100, 256, (3, 1))
    places = boxes[:, None, :2] + rng.random((objects, keypoints, 2)) * (
        boxes[:, None, 2:] - boxes[:, None, :2]
    )
    points = np.concatenate([places, rng.random((objects, keypoints, 1)) > 0.2], -1)
    return torch.from_numpy(image), Target(
        torch.tensor(boxes, dtype=torch.float32),
        torch.from_numpy(rng.integers(0, 3, objects)),
        torch.from_numpy(masks),
        torch.tensor(points, dtype=torch.float32),
    )
