"""The README's table of which networks can be written for which frameworks. `make docs` rewrites it."""

import re
from functools import partial

import torchvision

from tests.support.listings import hollow, listing, open_arrays, planned, torch_shapes
from tests.support.places import ROOT
from weightport import WeightportError

TARGETS = {
    "torchvision": "torchvision",
    "timm": "timm",
    "transformers": "transformers",
    "Detectron2": "detectron2",
    "MMDetection": "mmdet",
    "Detectron": "detectron",
    "tensorpack": "tensorpack",
    "Keras": "keras",
    "MXNet": "gluon mxrcnn",
}
# Listings of the real frameworks' models, or torchvision's own builders.
NETWORKS = {
    "ResNet-50": "resnet50",
    "VGG16": "vgg16",
    "ViT": "vit_b_16",
    "DINOv2": "original-dinov2_vits14",
    "Swin": "swin_t",
    "ConvNeXt": "convnext_tiny",
    "MobileNetV3": "mobilenet_v3_large",
    "Faster and Mask R-CNN": "detectron2-mask_rcnn_R_50_FPN",
    "Keypoint R-CNN": "detectron2-keypoint_rcnn_R_50_FPN",
    "Cascade R-CNN": "detectron2-cascade_mask_rcnn_R_50_FPN",
    "RetinaNet": "detectron2-retinanet_R_50_FPN",
    "FCOS": "fcos_resnet50_fpn",
}
_TABLE = re.compile(r"(?<=<!-- `make docs` writes this table\. -->\n\n)(?:\|.*\n)*")


def _network(name):
    if "-" in name:
        return open_arrays(hollow(listing(name))).checkpoint
    build = partial(
        torchvision.models.get_model, name, **({"weights_backbone": None} if "fpn" in name else {})
    )
    return open_arrays(hollow(torch_shapes(build))).checkpoint


def _can_hold(layout, checkpoint):
    try:
        planned(checkpoint, layout)
    except WeightportError:
        return False
    return True


def readme_text():
    rows = [["", *TARGETS], ["---", *[":-:"] * len(TARGETS)]]
    for label, name in NETWORKS.items():
        network = _network(name)
        held = (any(_can_hold(layout, network) for layout in own.split()) for own in TARGETS.values())
        rows.append([label, *("✓" * is_held for is_held in held)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return _TABLE.sub(table, (ROOT / "README.md").read_text(encoding="utf-8"))
