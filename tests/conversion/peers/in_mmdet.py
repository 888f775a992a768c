"""Run in MMDetection's environment: CONFIG OUT.npz features|detect IMAGE..."""

import sys

import mmcv
import numpy as np
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope

config_path, output, job, *images = sys.argv[1:]
config = Config.fromfile(config_path)
results = {}
if job == "features":
    init_default_scope("mmdet")
    model = MODELS.build(config.model)
    model.backbone.init_weights()
    model.eval()
    weights = config.model.backbone.init_cfg.checkpoint
    batch = model.data_preprocessor({"inputs": [torch.tensor(mmcv.imread(images[0])).permute(2, 0, 1)]})
    results["res5"] = model.backbone(batch["inputs"])[-1].detach().numpy()
else:
    weights = config.load_from
    model = init_detector(config, weights, device="cpu")
    results["class_names"] = np.array(model.dataset_meta["classes"], str)
    for number, path in enumerate(images):
        found = inference_detector(model, path).pred_instances
        results[f"boxes{number}"] = found.bboxes.numpy()
        results[f"scores{number}"] = found.scores.numpy()
        results[f"classes{number}"] = found.labels.numpy()
        if "masks" in found:
            results[f"masks{number}"] = found.masks.numpy()
saved, built = set(torch.load(weights)["state_dict"]), set(model.state_dict())
np.savez(
    output,
    missing=np.array(sorted(built - saved), str),
    unused=np.array(sorted(saved - built), str),
    **results,
)
