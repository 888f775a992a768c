"""Runs in Detectron2's environment. Does the job named on each line of input, and answers with its times."""

import json
import sys
import time

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

config, weights, work_path, found_path = sys.argv[1:]
answers, sys.stdout = sys.stdout, sys.stderr
work = torch.load(work_path)
torch.set_num_threads(work["threads"])

cfg = get_cfg()
cfg.merge_from_file(config)
cfg.MODEL.DEVICE = "cpu"
cfg.MODEL.BACKBONE.FREEZE_AT = 2
cfg.MODEL.RPN.PRE_NMS_TOPK_TRAIN, cfg.MODEL.RPN.POST_NMS_TOPK_TRAIN = 2000, 1000
cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = work["rois"]
cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.05
cfg.SOLVER.BASE_LR = work["rate"]
model = build_model(cfg)
DetectionCheckpointer(model).load(weights)
optimizer = build_optimizer(cfg, model)


def ordered(image):
    return image.flip(0) if cfg.INPUT.FORMAT == "BGR" else image


def train():
    batch = []
    for image, truth in zip(work["images"], work["truth"], strict=True):
        instances = Instances(image.shape[1:], gt_boxes=Boxes(truth["boxes"]), gt_classes=truth["classes"])
        instances.gt_masks = BitMasks(truth["masks"])
        batch.append({"image": ordered(image), "instances": instances})
    optimizer.zero_grad()
    with EventStorage():
        sum(model(batch).values()).backward()
    optimizer.step()


@torch.no_grad()
def predict():
    return model([{"image": ordered(work["photo"])}])[0]["instances"]


for line in sys.stdin:
    model.train(line.strip() == "train")
    wall, cpu = time.perf_counter(), time.process_time()
    found = train() if model.training else predict()
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    if found is not None:
        torch.save([found.pred_boxes.tensor, found.scores, found.pred_classes], found_path)
    print(json.dumps(times), file=answers, flush=True)
