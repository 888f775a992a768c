"""A Swin or a DINOv2 from transformers, wired by hand into torchvision's R-CNN and trained with AdamW.

The rate and the weight decay are those that Swin's and ViTDet's authors train their detectors with.
"""

import contextlib
import io
import random

import numpy as np
import torch
import transformers
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torch.nn import functional as F
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool
from torchvision.transforms.functional import to_tensor

RATE, WEIGHT_DECAY, WARMUP_SHARE = 1e-4, 0.05, 0.1


class SwinWithFpn(nn.Module):
    out_channels = 256

    def __init__(self, name):
        super().__init__()
        self.body = transformers.SwinBackbone.from_pretrained(name, out_indices=[1, 2, 3, 4])
        self.fpn = FeaturePyramidNetwork(self.body.channels, self.out_channels, LastLevelMaxPool())

    def forward(self, pixels):
        return self.fpn({str(level): x for level, x in enumerate(self.body(pixels).feature_maps)})


class Dinov2WithPyramid(nn.Module):
    """ViTDet's simple pyramid. The image is resized by 14/16, since torchvision's strides are powers of 2."""

    out_channels = 256

    def __init__(self, name):
        super().__init__()
        self.body = transformers.Dinov2Backbone.from_pretrained(name)
        width = self.body.config.hidden_size
        twice = [nn.ConvTranspose2d(width, width // 2, 2, 2), nn.GroupNorm(1, width // 2), nn.GELU()]
        scalers = [
            (width // 4, [*twice, nn.ConvTranspose2d(width // 2, width // 4, 2, 2)]),
            (width // 2, [nn.ConvTranspose2d(width, width // 2, 2, 2)]),
            (width, []),
            (width, [nn.MaxPool2d(2)]),
        ]
        self.levels = nn.ModuleList(
            nn.Sequential(*layers, *self._normed(fed, 1), *self._normed(self.out_channels, 3))
            for fed, layers in scalers
        )

    def _normed(self, fed, kernel):
        return nn.Conv2d(fed, self.out_channels, kernel, padding=kernel // 2, bias=False), nn.GroupNorm(
            32, self.out_channels
        )

    def forward(self, pixels):
        pixels = F.interpolate(pixels, [side * 14 // 16 for side in pixels.shape[2:]], mode="bilinear")
        last = self.body(pixels).feature_maps[-1]
        levels = {str(number): level(last) for number, level in enumerate(self.levels)}
        return levels | {"pool": levels["3"][:, :, ::2, ::2]}


def build(name, classes, task, image_size, rois):
    body = SwinWithFpn(name) if "swin" in name else Dinov2WithPyramid(name)
    kind = MaskRCNN if task == "mask" else FasterRCNN
    return kind(body, classes + 1, min_size=image_size, box_batch_size_per_image=rois)


def _example(labels, image_id, task, flip):
    image = to_tensor(Image.open(labels.imgs[image_id]["file_name"]).convert("RGB"))
    objects = [one for one in labels.imgToAnns[image_id] if not one.get("iscrowd")]
    boxes = torch.tensor([one["bbox"] for one in objects], dtype=torch.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    numbers = {category: number for number, category in enumerate(sorted(labels.cats), 1)}
    target = {"boxes": boxes, "labels": torch.tensor([numbers[one["category_id"]] for one in objects]).long()}
    if task == "mask":
        target["masks"] = torch.from_numpy(np.stack([labels.annToMask(one) for one in objects]))
    if flip:
        boxes[:, [0, 2]] = image.shape[2] - boxes[:, [2, 0]]
        image, target = image.flip(2), target | {key: target[key].flip(2) for key in target if key == "masks"}
    return image, target


def train_and_score(name, job):
    """`job` is as Detectron2's script takes it. Returns the metrics by task."""
    torch.manual_seed(job["seed"])
    rng, task, steps = random.Random(job["seed"]), job["task"], job["steps"]
    with contextlib.redirect_stdout(io.StringIO()):
        train, test = (COCO(job[split][0]) for split in ("train", "test"))
    model = build(name, job["classes"], task, job["image_size"], job["rois"]).train()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=WEIGHT_DECAY)
    warmup = WARMUP_SHARE * steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, (steps - step) / (steps - warmup))
    )
    order = []
    for _ in range(steps):
        order += (
            rng.sample(sorted(train.imgToAnns), len(train.imgToAnns))
            if len(order) < job["batch_size"]
            else []
        )
        batch = [_example(train, order.pop(0), task, rng.random() < 0.5) for _ in range(job["batch_size"])]
        optimizer.zero_grad()
        sum(model(*map(list, zip(*batch, strict=True))).values()).backward()
        optimizer.step()
        schedule.step()
    return _scores(model.eval(), test, task)


@torch.no_grad()
def _scores(model, labels, task):
    results, categories = [], sorted(labels.cats)
    for image_id, entry in labels.imgs.items():
        (found,) = model([to_tensor(Image.open(entry["file_name"]).convert("RGB"))])
        for at, (left, top, right, bottom) in enumerate(found["boxes"].tolist()):
            result = {"image_id": image_id, "category_id": categories[found["labels"][at] - 1]}
            result |= {"bbox": [left, top, right - left, bottom - top], "score": float(found["scores"][at])}
            if task == "mask":
                result["segmentation"] = coco_masks.encode(
                    np.asfortranarray(found["masks"][at, 0] > 0.5, np.uint8)
                )
            results.append(result)
    metrics = {}
    for kind, theirs in [("box", "bbox"), ("mask", "segm")][: 1 + (task == "mask")]:
        with contextlib.redirect_stdout(io.StringIO()):
            scoring = COCOeval(labels, labels.loadRes(results), theirs)
            scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        metrics[kind] = {"AP": 100 * scoring.stats[0], "AP50": 100 * scoring.stats[1]}
    return metrics
