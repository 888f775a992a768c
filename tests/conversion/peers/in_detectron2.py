"""Run in Detectron2's environment: CONFIG OUT.npz features|detect|predict IMAGE... Only predict resizes."""

import sys

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

config_path, output, job, *images = sys.argv[1:]
config = get_cfg()
config.merge_from_file(config_path)
config.MODEL.DEVICE = "cpu"
model = build_model(config).eval()
results = {}


class Checkpointer(DetectionCheckpointer):
    def _log_incompatible_keys(self, incompatible):
        results["missing"] = np.array(
            incompatible.missing_keys + [s[0] for s in incompatible.incorrect_shapes], str
        )
        results["unused"] = np.array(incompatible.unexpected_keys, str)


Checkpointer(model).load(config.MODEL.WEIGHTS)
predictor = DefaultPredictor(config) if job == "predict" else None
with torch.no_grad():
    for number, path in enumerate(images):
        pixels = read_image(path, config.INPUT.FORMAT)
        inputs = [{"image": torch.tensor(pixels.transpose(2, 0, 1).copy()).float()}]
        if job == "features":
            results["res5"] = model.backbone.bottom_up(model.preprocess_image(inputs).tensor)["res5"].numpy()
            continue
        result = predictor(read_image(path, "BGR")) if job == "predict" else model(inputs)[0]
        found = result["instances"]
        results[f"boxes{number}"] = found.pred_boxes.tensor.numpy()
        results[f"scores{number}"] = found.scores.numpy()
        results[f"classes{number}"] = found.pred_classes.numpy()
        for ours, theirs in (("masks", "pred_masks"), ("keypoints", "pred_keypoints")):
            if found.has(theirs):
                results[f"{ours}{number}"] = found.get(theirs).numpy()
np.savez(output, **results)
