"""Fine-tune and score with Detectron2 itself. Runs in Detectron2's environment.

usage: detectron2_finetune.py JOB.json
Prints one JSON object, the metrics by task, as its last line.
"""

import json
import sys
from pathlib import Path

import torch
from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer
from detectron2.evaluation import COCOEvaluator
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import CommonMetricPrinter

STOCK_CONFIGS = {
    "box": "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "mask": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "keypoint": "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
}
# Where each head's stock config differs from Faster R-CNN's.
HEADS = {
    "faster": {},
    "cascade": {
        "MODEL.ROI_HEADS.NAME": "CascadeROIHeads",
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": 2000,
    },
}


def configured(job):
    config = get_cfg()
    config.merge_from_file(model_zoo.get_config_file(STOCK_CONFIGS[job["task"]]))
    config.merge_from_file(job["config"])
    steps, side = job["steps"], job["image_size"]
    settings = {
        **HEADS[job["head"]],
        "MODEL.DEVICE": "cpu",
        "MODEL.WEIGHTS": job["weights"],
        "MODEL.MASK_ON": job["task"] == "mask",
        "MODEL.KEYPOINT_ON": job["task"] == "keypoint",
        "MODEL.ROI_HEADS.NUM_CLASSES": job["classes"],
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": job["rois"],
        "MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS": len(job["keypoints"]),
        "TEST.KEYPOINT_OKS_SIGMAS": job["sigmas"],
        "DATASETS.TRAIN": ("train",),
        "DATASETS.TEST": ("test",),
        "DATALOADER.NUM_WORKERS": 0,
        "INPUT.MIN_SIZE_TRAIN": (side,),
        "INPUT.MIN_SIZE_TEST": side,
        "SOLVER.IMS_PER_BATCH": job["batch_size"],
        "SOLVER.BASE_LR": 0.00125 * job["batch_size"],
        "SOLVER.MAX_ITER": steps,
        "SOLVER.WARMUP_ITERS": round(steps / 6),
        "SOLVER.STEPS": (round(0.8 * steps),),
        "OUTPUT_DIR": job["folder"],
    }
    config.merge_from_list([part for pair in settings.items() for part in pair])
    return config


class Trainer(DefaultTrainer):
    @classmethod
    def build_evaluator(cls, cfg, dataset_name):
        return COCOEvaluator(
            dataset_name, output_dir=cfg.OUTPUT_DIR, kpt_oks_sigmas=cfg.TEST.KEYPOINT_OKS_SIGMAS
        )

    def build_writers(self):
        return [CommonMetricPrinter(self.max_iter)]  # the stock writers need TensorBoard


class AdamWTrainer(Trainer):
    """With the optimizer and the schedule of weightport's default recipe, and Detectron2's own model."""

    recipe = None  # the job's "adamw"

    @classmethod
    def build_optimizer(cls, cfg, model):
        learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [one for one in learning if one.ndim > 1]},
            {"params": [one for one in learning if one.ndim == 1], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, cls.recipe["lr"], weight_decay=cls.recipe["weight_decay"])

        def clip(*_):
            torch.nn.utils.clip_grad_norm_(learning, cls.recipe["clip_norm"])

        optimizer.register_step_pre_hook(clip)
        return optimizer

    @classmethod
    def build_lr_scheduler(cls, cfg, optimizer):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, cls.recipe["lr_shares"].__getitem__)


def main(job):
    for split in ("train", "test"):
        register_coco_instances(split, {}, *job[split])
        MetadataCatalog.get(split).set(keypoint_names=job["keypoints"], keypoint_flip_map=job["flip_pairs"])
    seed_all_rng(job["seed"])
    AdamWTrainer.recipe = job["adamw"]
    trainer = (AdamWTrainer if job["adamw"] else Trainer)(configured(job))
    trainer.resume_or_load(resume=False)
    trainer.train()
    tasks = {"bbox": "box", "segm": "mask", "keypoints": "keypoint"}
    metrics = {tasks[kind]: values for kind, values in trainer._last_eval_results.items()}
    print(json.dumps({job["task"]: {"AP": 0, "AP50": 0}} | metrics))  # a task without detections has no entry


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
