"""The parts of docs/ that are made from the code. `make docs` rewrites them; a test keeps them current."""

import re

import torchvision

from tests.project.support_table import readme_text
from tests.support.listings import hollow, listing, open_arrays, planned, torch_shapes
from tests.support.places import ROOT
from weightport import WeightportError
from weightport.api.explain import documented_rules

DETECTOR_LAYOUTS = ("detectron", "detectron2", "torchvision", "mmdet", "tensorpack")
BACKBONE_LAYOUTS = (*DETECTOR_LAYOUTS, "timm", "transformers", "gluon", "keras", "mxrcnn")
# Listings of the real frameworks' models, or torchvision's own builders.
STOCK_MODELS = {
    "Faster R-CNN, FPN": {
        "detectron": "detectron-e2e_mask_rcnn_R-50-FPN",
        "detectron2": "detectron2-faster_rcnn_R_50_FPN",
        "torchvision": "fasterrcnn_resnet50_fpn",
        "mmdet": "mmdet-faster_rcnn_r50_fpn",
        "tensorpack": "tensorpack-mask_rcnn_R50_FPN",
    },
    "Mask R-CNN, FPN": {
        "detectron": "detectron-e2e_mask_rcnn_R-50-FPN",
        "detectron2": "detectron2-mask_rcnn_R_50_FPN",
        "torchvision": "maskrcnn_resnet50_fpn",
        "mmdet": "mmdet-mask_rcnn_r50_fpn",
        "tensorpack": "tensorpack-mask_rcnn_R50_FPN",
    },
    "Mask R-CNN v2": {"torchvision": "maskrcnn_resnet50_fpn_v2"},
    "Mask R-CNN, GroupNorm": {
        "detectron": "detectron-e2e_mask_rcnn_R-50-FPN_gn",
        "detectron2": "detectron2-mask_rcnn_R_50_FPN_gn",
    },
    "Keypoint R-CNN": {
        "detectron": "detectron-e2e_keypoint_rcnn_R-50-FPN",
        "detectron2": "detectron2-keypoint_rcnn_R_50_FPN",
        "torchvision": "keypointrcnn_resnet50_fpn",
    },
    "Cascade Mask R-CNN": {"detectron2": "detectron2-cascade_mask_rcnn_R_50_FPN"},
    "DC5": {"detectron2": "detectron2-faster_rcnn_R_50_DC5"},
    "C4": {
        "detectron": "detectron-e2e_faster_rcnn_R-50-C4",
        "detectron2": "detectron2-mask_rcnn_R_50_C4",
        "tensorpack": "tensorpack-mask_rcnn_R50_C4",
    },
}
BACKBONES = ("resnet18", "resnet50", "resnet152", "resnext101_32x8d", "wide_resnet50_2", "vgg16")
# Differences that vanish when images are given at the size that the network takes.
_OF_RESIZING = {"resize", "size_rounding"}
_RULE_GROUPS = {
    "Files and conversion": (
        "model",
        "containers",
        "named_tensors",
        "reading",
        "writing",
        "porting",
        "api",
        "export",
    ),
    "Weights and activations": ("rules", "diagnosis"),
    "Datasets": (
        "datasets",
        "pixels.py",
    ),
    "Training and prediction": ("training", "evaluation", "batches", "report"),
}


def stock_model(layout, kind):
    name = STOCK_MODELS[kind][layout]
    if layout == "torchvision":
        shapes = torch_shapes(
            lambda: getattr(torchvision.models.detection, name)(weights=None, weights_backbone=None)
        )
    else:
        shapes = listing(name)
    checkpoint = open_arrays(hollow(shapes)).checkpoint
    return checkpoint.only("backbone", "fpn", "rpn", "box") if kind.startswith("Faster") else checkpoint


def _outcome(checkpoint, target):
    try:
        lost = [entry.name for entry in planned(checkpoint, target).differences if not entry.exact]
    except WeightportError as error:
        return "refused: " + re.search(r": (it.*)\. Nothing", error.message)[1]
    rest = [name for name in lost if name not in _OF_RESIZING]
    return ("≈ " + ", ".join(rest) if rest else "exact") + " \\*" * (len(rest) < len(lost))


def _table(corner, targets, models):
    rows = [[corner, *targets], ["---"] * (1 + len(targets))]
    rows += [[label, *(_outcome(model, target) for target in targets)] for label, model in models.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def conversions():
    backbones = {
        name: open_arrays(hollow(torch_shapes(getattr(torchvision.models, name)))).checkpoint
        for name in BACKBONES
    }
    text = "## Backbones\n\n| To | Exact for | Otherwise |\n|---|---|---|\n"
    for target in BACKBONE_LAYOUTS:
        outcomes = {name: _outcome(model, target) for name, model in backbones.items()}
        exact = ", ".join(name for name, outcome in outcomes.items() if outcome == "exact")
        others = "<br>".join(f"{name}, {outcome}" for name, outcome in outcomes.items() if outcome != "exact")
        text += f"| {target} | {exact} | {others} |\n"
    for kind, sources in STOCK_MODELS.items():
        models = {layout: stock_model(layout, kind) for layout in sources}
        text += f"\n## {kind}\n\n" + _table("From \\ to", DETECTOR_LAYOUTS, models)
    return text


def rules():
    found = sorted(documented_rules())
    assert {package for _, _, package in found} <= {p for packages in _RULE_GROUPS.values() for p in packages}
    return "\n".join(
        f"## {title}\n"
        + "".join(f"\n### {name}\n\n{text}\n" for name, text, package in found if package in packages)
        for title, packages in _RULE_GROUPS.items()
    )


MARK = "<!-- Below this line is written by `make docs`. -->\n"
PAGES = {"rules.md": rules, "conversions.md": conversions}


def current_text(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n" + PAGES[name]()


if __name__ == "__main__":
    (ROOT / "README.md").write_text(readme_text(), encoding="utf-8")
    for page in PAGES:
        (ROOT / "docs" / page).write_text(current_text(page), encoding="utf-8")
