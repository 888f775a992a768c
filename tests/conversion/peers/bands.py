"""Run in Detectron2's or MMDetection's environment: CONFIG IMAGE OUT.npy. Saves res5."""

import sys
from importlib.util import find_spec

import numpy as np
import torch

config_path, image, output = sys.argv[1:]
torch.set_grad_enabled(False)
if config_path.endswith(".yaml"):
    from detectron2.checkpoint import DetectionCheckpointer
    from detectron2.config import get_cfg
    from detectron2.data.detection_utils import read_image
    from detectron2.modeling import build_model

    config = get_cfg()
    config.merge_from_file(config_path)
    config.MODEL.DEVICE = "cpu"
    model = build_model(config).eval()
    DetectionCheckpointer(model).load(config.MODEL.WEIGHTS)
    is_readable = len(config.MODEL.PIXEL_MEAN) <= 4
    pixels = read_image(image, config.INPUT.FORMAT) if is_readable else np.load(image.replace(".tif", ".npy"))
    batch = model.preprocess_image([{"image": torch.tensor(pixels.transpose(2, 0, 1).copy()).float()}])
    res5 = model.backbone.bottom_up(batch.tensor)["res5"]
else:
    from mmcv.transforms import Compose
    from mmdet.registry import MODELS
    from mmengine.config import Config
    from mmengine.registry import init_default_scope

    config = Config.fromfile(config_path)
    init_default_scope("mmdet")
    model = MODELS.build(config.model)
    model.backbone.init_weights()
    model.eval()
    load, resize, _, pack = config.test_dataloader.dataset.pipeline
    given = {"img_path": image, "img_id": 0}
    if load.get("imdecode_backend") == "tifffile" and not find_spec("tifffile"):  # MMCV does not require it
        load, given["img"] = {"type": "mmdet.LoadImageFromNDArray"}, np.load(image.replace(".tif", ".npy"))
    packed = Compose([load, {**resize, "scale": (96, 64)}, pack])(given)
    res5 = model.backbone(model.data_preprocessor({"inputs": [packed["inputs"]]})["inputs"])[-1]
np.save(output, res5.numpy())
