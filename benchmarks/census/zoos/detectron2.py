"""Every YAML file of Detectron2's model zoo."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from benchmarks.census.zoos import Arrays, Built, Zoo

_OPTIONS = {
    "min_size": "INPUT.MIN_SIZE_TEST",
    "max_size": "INPUT.MAX_SIZE_TEST",
    "proposals_after_nms": "MODEL.RPN.POST_NMS_TOPK_TEST",
    "max_detections": "TEST.DETECTIONS_PER_IMAGE",
}


def _folder() -> Path:
    from detectron2 import model_zoo

    return Path(model_zoo.__file__).parent / "configs"


def _candidates() -> Iterator[list[str]]:
    return ([path.relative_to(_folder()).as_posix()] for path in sorted(_folder().rglob("*.yaml")))


def _build(name: str, limits: Mapping[str, int]) -> Built:
    from operator import attrgetter

    import torch
    from detectron2.config import get_cfg
    from detectron2.modeling import build_model

    path, config = str(_folder() / name), get_cfg()
    config.merge_from_file(path)
    merged = config.dump()
    settings = {ours: attrgetter(theirs)(config) for ours, theirs in _OPTIONS.items()}
    if config.MODEL.META_ARCHITECTURE == "RetinaNet":
        del settings["proposals_after_nms"]
    config.merge_from_list(["MODEL.WEIGHTS", "", "MODEL.DEVICE", "cpu"])
    for ours, limit in limits.items():
        config.merge_from_list([_OPTIONS[ours], limit])
    network = build_model(config).eval()

    def detect(rgb: np.ndarray) -> Arrays:
        pixels = rgb[..., ::-1] if config.INPUT.FORMAT == "BGR" else rgb
        found = network([{"image": torch.tensor(pixels.transpose(2, 0, 1).copy()).float()}])[0]["instances"]
        fields = {"boxes": found.pred_boxes.tensor, "scores": found.scores, "classes": found.pred_classes}
        for ours in ("masks", "keypoints"):
            if found.has(f"pred_{ours}"):
                fields[ours] = found.get(f"pred_{ours}")
        return {ours: values.numpy() for ours, values in fields.items()}

    # Test-time augmentation belongs to the evaluation script, and not to the model.
    unexercised = ("TEST.AUG",) if config.TEST.AUG.ENABLED else ()
    inference = f"{config.MODEL}\n{config.INPUT.FORMAT}"
    return Built(network, detect, path, merged, inference, settings, unexercised)


ZOO = Zoo("Detectron2", "detectron2", _candidates, _build, root="model")
