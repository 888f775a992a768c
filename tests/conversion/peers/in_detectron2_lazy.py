"""Run in Detectron2's environment, with a LazyConfig's YAML: CONFIG OUT.npz detect IMAGE...

Or, to save one of its zoo's as a run would: NAME OUT.yaml save
"""

import sys

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.layers import get_norm
from detectron2.modeling.meta_arch import retinanet

config_path, output, job, *images = sys.argv[1:]
if job == "save":
    sys.exit(LazyConfig.save(model_zoo.get_config(config_path), output))

# Release 0.6 tries its norm on one channel, which newer releases of torch refuse for 32 groups.
retinanet.get_norm = lambda norm, channels: get_norm(norm, max(channels, 32))
config = LazyConfig.load(config_path)
model, mapper = instantiate(config.model).eval(), instantiate(config.dataloader.test.mapper)
results = {}


class Checkpointer(DetectionCheckpointer):
    def _log_incompatible_keys(self, keys):
        results["missing"] = np.array(keys.missing_keys + [one[0] for one in keys.incorrect_shapes], str)
        results["unused"] = np.array(keys.unexpected_keys, str)


Checkpointer(model).load(config.train.init_checkpoint)
with torch.no_grad():
    for number, path in enumerate(images):
        found = model([mapper({"file_name": path})])[0]["instances"]
        fields = {"boxes": found.pred_boxes.tensor, "scores": found.scores, "classes": found.pred_classes}
        results |= {f"{name}{number}": values.numpy() for name, values in fields.items()}
np.savez(output, **results)
