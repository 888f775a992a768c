"""Every classifier and detector that torchvision lists."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from benchmarks.census.zoos import Arrays, Built, Zoo

_FLAGS = {
    "fasterrcnn_mobilenet_v3_large_320_fpn": {
        "min_size": 320,
        "max_size": 640,
        "proposals_before_nms": 150,
        "proposals_after_nms": 150,
    }
}


def _candidates() -> Iterator[list[str]]:
    from torchvision import models

    return ([name] for module in (models, models.detection) for name in models.list_models(module))


def _build(name: str, limits: Mapping[str, int]) -> Built:
    import torch
    from torchvision import models

    if name not in models.list_models(models.detection):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about initialisers
            return Built(models.get_model(name, weights=None).eval())

    network = models.get_model(name, weights=None, weights_backbone=None).eval()
    transform = network.transform
    settings = {"min_size": transform.min_size[-1], "max_size": transform.max_size}
    heads = getattr(network, "roi_heads", network)
    settings["max_detections"] = heads.detections_per_img
    heads.detections_per_img = limits.get("max_detections", heads.detections_per_img)
    if hasattr(network, "rpn"):
        settings["proposals_after_nms"] = stock = network.rpn.post_nms_top_n()
        network.rpn._post_nms_top_n["testing"] = limits.get("proposals_after_nms", stock)

    first = int(hasattr(network, "roi_heads"))  # a one-stage head has no background

    def detect(rgb: np.ndarray) -> Arrays:
        transform.min_size, transform.max_size = (min(rgb.shape[:2]),), max(rgb.shape[:2])
        (found,) = network([torch.tensor(rgb).permute(2, 0, 1) / 255])
        fields = {"boxes": found["boxes"], "scores": found["scores"], "classes": found["labels"] - first}
        if "masks" in found:
            fields["masks"] = found["masks"][:, 0] >= 0.5
        if "keypoints" in found:
            fields["keypoints"] = found["keypoints"]
        return {ours: values.numpy() for ours, values in fields.items()}

    return Built(network, detect, inference=name, settings=settings, flags=_FLAGS.get(name, {}))


ZOO = Zoo("torchvision", None, _candidates, _build, version=2)
