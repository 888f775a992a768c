"""Run in Detectron2's environment: CONFIG IMAGE TRUTH.npz OUT.npz. Every proposal is sampled."""

import sys

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data.detection_utils import read_image
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

config_path, image, truth_path, output = sys.argv[1:]
truth, config = np.load(truth_path), get_cfg()
config.merge_from_file(config_path)
config.MODEL.DEVICE = "cpu"
config.MODEL.RPN.POST_NMS_TOPK_TRAIN = int(truth["proposals"])
config.MODEL.ROI_HEADS.POSITIVE_FRACTION = 1.0
model = build_model(config).train()
DetectionCheckpointer(model).load(config.MODEL.WEIGHTS)

pixels = torch.tensor(read_image(image, config.INPUT.FORMAT).transpose(2, 0, 1).copy()).float()
objects = Instances(
    pixels.shape[1:], gt_boxes=Boxes(truth["boxes"]), gt_classes=torch.tensor(truth["classes"])
)
with EventStorage():
    losses = model([{"image": pixels, "instances": objects}])
stages = {
    name: [losses[f"loss_{own}_stage{n}"] for n in range(3)]
    for name, own in (("class", "cls"), ("box", "box_reg"))
}
sum(map(sum, stages.values())).backward()
np.savez(
    output,
    **{name: [loss.item() for loss in each] for name, each in stages.items()},
    in_neck=model.backbone.fpn_output2.weight.grad.numpy(),
    in_stage=model.roi_heads.box_head[1].fc2.weight.grad.numpy(),
)
