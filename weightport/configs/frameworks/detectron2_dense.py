"""Detectron2's configs for one-stage detectors.

Its usual YAML builds a RetinaNet whose P6 reads res5. Any other is written as the YAML of a LazyConfig.
"""

from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import Delivery, HeadConfig
from weightport.configs.frameworks.limits import dense_on_p7, one_width, require
from weightport.configs.yaml_text import dump_yaml
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.dense import Dense

_NORMS = {"": "", "batch": "FrozenBN", "group": "GN"}
_STAGES, _LEVELS = ["res3", "res4", "res5"], ["p3", "p4", "p5", "p6", "p7"]
_HEAD, _KIND = "MODEL.RETINANET", "MODEL.META_ARCHITECTURE"
_STOCK = {
    "MODEL.BACKBONE.NAME": "build_retinanet_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES": _STAGES,
    "MODEL.FPN.IN_FEATURES": _STAGES,
    f"{_HEAD}.SMOOTH_L1_LOSS_BETA": 0.0,
    "SOLVER.IMS_PER_BATCH": 16,
    "SOLVER.BASE_LR": 0.01,
    "SOLVER.STEPS": [60000, 80000],
    "SOLVER.MAX_ITER": 90000,
    "VERSION": 2,
}
# The config system refuses a value whose type differs from its default's.
_FLOATS = ("MODEL.ANCHOR_GENERATOR.OFFSET", f"{_HEAD}.NMS_THRESH_TEST", f"{_HEAD}.SCORE_THRESH_TEST")
# A LazyConfig's arguments, and the usual key of each.
LAZY_ARGUMENTS = {
    "model.num_classes": f"{_HEAD}.NUM_CLASSES",
    "model.head.norm": f"{_HEAD}.NORM",
    "model.test_score_thresh": f"{_HEAD}.SCORE_THRESH_TEST",
    "model.test_topk_candidates": f"{_HEAD}.TOPK_CANDIDATES_TEST",
    "model.test_nms_thresh": f"{_HEAD}.NMS_THRESH_TEST",
    "model.max_detections_per_image": "TEST.DETECTIONS_PER_IMAGE",
    "model.anchor_generator.sizes": "MODEL.ANCHOR_GENERATOR.SIZES",
    "model.anchor_generator.aspect_ratios": "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS",
    "model.anchor_generator.offset": "MODEL.ANCHOR_GENERATOR.OFFSET",
    "model.box2box_transform.weights": f"{_HEAD}.BBOX_REG_WEIGHTS",
}


def _is_lazy(checkpoint: Checkpoint) -> bool:
    head, neck = dense_on_p7(checkpoint)
    return neck.p6_reads != "body" or head.NAME != "retinanet"


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    (head, neck), norm = dense_on_p7(checkpoint), checkpoint.norm_of("dense")
    require("resnet" in checkpoint.architecture.traits, f"its {head} is written for a ResNet")
    require(
        checkpoint.norm_of("fpn") in _NORMS, f"its {head} is written for an FPN with batch or group norms"
    )
    require(norm in ("", "group"), "its towers share no batch norms among the levels")
    if _is_lazy(checkpoint):
        body: Any = checkpoint.architecture.body
        is_plain = (body.NAME, body.in_channels) == ("resnet", 3) and (
            body.widths,
            body.groups,
            body.width_per_group,
        ) == (
            "stock",
            1,
            64,
        )
        require(
            is_plain, "only a LazyConfig has this neck and head, and one is written for plain ResNets alone"
        )
    else:
        one_width("fpn and tower", neck.width, *head.tower)
    return {
        "MODEL.FPN.OUT_CHANNELS": neck.width,
        "MODEL.FPN.NORM": _NORMS[checkpoint.norm_of("fpn")],
        f"{_HEAD}.NORM": _NORMS[norm],
    }


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    is_able = "model._target_" in config.lines or not _is_lazy(checkpoint)
    require(is_able, "this neck and head need a LazyConfig, which `convert --to detectron2-pkl` writes")
    return needed | {"MODEL.FPN.P6_READS": {"body": "res5", "p5": "p5"}[dense_on_p7(checkpoint)[1].p6_reads]}


def _render(delivery: Delivery) -> list[str]:
    values = dict(delivery.values)
    values |= {key: float(values[key]) for key in _FLOATS if key in values}
    for key in ("MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD", f"{_HEAD}.BBOX_REG_WEIGHTS"):
        if key in values:
            values[key] = [float(number) for number in values[key]]
    weights = str(delivery.weights.absolute())
    if _is_lazy(delivery.checkpoint):
        values = _lazy(delivery.checkpoint, values) | {"train.init_checkpoint": weights}
        advice = [
            "A LazyConfig: instantiate(LazyConfig.load(THIS_FILE).model) builds the model.",
            "To train, add a dataset, an optimizer and a schedule from Detectron2's configs/common.",
        ]
    else:
        values = {"MODEL.WEIGHTS": weights, **values, **_STOCK}
        values |= delivery.training_size("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN")
        advice = ["To train, add DATASETS, and scale SOLVER to your batch size."]
    return [delivery.header(*advice) + dump_yaml(values) + delivery.footer]


def _lazy(checkpoint: Checkpoint, values: dict[str, Any]) -> dict[str, Any]:
    def call(prefix: str, target: str, **arguments: Any) -> dict[str, Any]:
        return {f"{prefix}.{k}": v for k, v in {"_target_": f"detectron2.{target}", **arguments}.items()}

    (head, neck), kind, norm = dense_on_p7(checkpoint), values[_KIND], values["MODEL.RESNETS.NORM"]
    body, classes = "model.backbone.bottom_up", f"modeling.meta_arch.{head.NAME}.{kind}"
    top = {"in_feature": "res5", "in_channels": neck.reads[-1].width}
    top |= {"in_feature": "p5", "in_channels": neck.width} if neck.p6_reads == "p5" else {}
    stages = {"depth": values["MODEL.RESNETS.DEPTH"], "norm": norm}
    if "MODEL.RESNETS.STRIDE_IN_1X1" in values:  # basic blocks take no such argument
        stages["stride_in_1x1"] = values["MODEL.RESNETS.STRIDE_IN_1X1"]
    shapes = [{"_target_": "detectron2.layers.ShapeSpec", "channels": neck.width} for _ in _LEVELS]
    resize = {"_target_": "detectron2.data.transforms.ResizeShortestEdge"}
    resize |= {"short_edge_length": values["INPUT.MIN_SIZE_TEST"], "max_size": values["INPUT.MAX_SIZE_TEST"]}
    lazy = {
        **call("model", classes, head_in_features=_LEVELS),
        "model.pixel_mean": values["MODEL.PIXEL_MEAN"],
        "model.pixel_std": values["MODEL.PIXEL_STD"],
        **call("model.backbone", "modeling.FPN", in_features=_STAGES, out_channels=neck.width),
        "model.backbone.norm": values["MODEL.FPN.NORM"],
        **call(body, "modeling.ResNet", out_features=_STAGES),
        **call(f"{body}.stem", "modeling.backbone.BasicStem", norm=norm),
        **call(f"{body}.stages", "modeling.ResNet.make_default_stages", **stages),
        **call(
            "model.backbone.top_block", "modeling.backbone.fpn.LastLevelP6P7", out_channels=neck.width, **top
        ),
        **call("model.head", f"{classes}Head", num_classes="${..num_classes}", conv_dims=list(head.tower)),
        "model.head.input_shape": shapes,
        **call(
            "dataloader.test.mapper",
            "data.DatasetMapper",
            is_train=False,
            image_format=values["INPUT.FORMAT"],
        ),
        "dataloader.test.mapper.augmentations": [resize] if values["INPUT.MIN_SIZE_TEST"] else [],
    }
    if "MODEL.ANCHOR_GENERATOR.SIZES" in values:
        strides, anchors = [level.stride for level in neck.levels()], "modeling.anchor_generator"
        lazy |= {
            "model.head.num_anchors": head.anchors,
            **call("model.anchor_generator", f"{anchors}.DefaultAnchorGenerator", strides=strides),
            **call("model.box2box_transform", "modeling.box_regression.Box2BoxTransform"),
            **call(
                "model.anchor_matcher", "modeling.matcher.Matcher", thresholds=[0.4, 0.5], labels=[0, -1, 1]
            ),
            "model.anchor_matcher.allow_low_quality_matches": True,
        }
    return lazy | {own: values[usual] for own, usual in LAZY_ARGUMENTS.items() if usual in values}


DENSE = HeadConfig(Dense, _structure, _render, _restate)
