"""Run in MMDetection's environment: PIXELS.npy CONFIG... Saves each backbone's last map beside its config."""

import sys

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope

init_default_scope("mmdet")
pixels = torch.from_numpy(np.load(sys.argv[1]))
for path in sys.argv[2:]:
    settings = Config.fromfile(path).model.backbone
    backbone = MODELS.build(settings)
    backbone.init_weights()  # which loads the file, as a training run would
    backbone.eval()
    saved = {key.removeprefix("backbone.") for key in torch.load(settings.init_cfg.checkpoint)["state_dict"]}
    assert saved == set(backbone.state_dict()), saved ^ set(backbone.state_dict())
    with torch.no_grad():
        np.save(f"{path}.npy", backbone(pixels)[-1].numpy())
