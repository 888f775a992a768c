"""Detectron's configs for RetinaNet."""

from typing import Any

from weightport.configs.config import Config, Line
from weightport.configs.framework import Delivery, HeadConfig
from weightport.configs.frameworks.limits import dense_on_p7, one_width, require
from weightport.configs.yaml_text import dump_yaml
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.retinanet import RetinaNet

# The table reads the anchors' sizes from one key, which stands for these two. With their defaults.
_OCTAVES, _OCTAVE_KEYS = "RETINANET.OCTAVES", {"RETINANET.ANCHOR_SCALE": 4, "RETINANET.SCALES_PER_OCTAVE": 3}
_STOCK = {
    "MODEL.TYPE": "retinanet",
    "RETINANET.RETINANET_ON": True,
    "FPN.MULTILEVEL_RPN": True,
    "FPN.RPN_MIN_LEVEL": 3,
    "FPN.RPN_MAX_LEVEL": 7,
    "FPN.EXTRA_CONV_LEVELS": True,
    "NUM_GPUS": 8,
    "SOLVER.LR_POLICY": "steps_with_decay",
    "SOLVER.WEIGHT_DECAY": 0.0001,
    "SOLVER.BASE_LR": 0.01,
    "SOLVER.STEPS": [0, 60000, 80000],
    "SOLVER.MAX_ITER": 90000,
    "TRAIN.RPN_STRADDLE_THRESH": -1,
}
# The config system refuses a value whose type differs from its default's.
_FLOATS = ("TEST.NMS", "RETINANET.INFERENCE_TH", "GROUP_NORM.EPSILON")


def octave_lines(config: Config) -> dict[str, Line]:
    if config.get("RETINANET.RETINANET_ON") is not True:
        return {}
    both = [config.get(key, default) for key, default in _OCTAVE_KEYS.items()]
    return {_OCTAVES: Line(both, config.where("RETINANET.ANCHOR_SCALE"))}


def respell(config: Config, key: str, value: Any) -> dict[str, Any]:
    return dict(zip(_OCTAVE_KEYS, value, strict=True)) if key == _OCTAVES else {key: value}


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    (head, neck), norm = dense_on_p7(checkpoint), checkpoint.norm_of("fpn")
    require(neck.p6_reads == "body", "its P6 reads res5, and this one reads P5")
    require(norm != "batch", "its FPN has no batch norms")
    require(not head.normed, "its towers have no norms")
    width = one_width("fpn and tower", neck.width, *head.tower)
    values = {"MODEL.NUM_CLASSES": head.classes + 1, "FPN.FPN_ON": True}
    return values | {"FPN.DIM": width, "FPN.USE_GN": norm == "group"}


def _render(delivery: Delivery) -> list[str]:
    weights = dict.fromkeys(("TEST.WEIGHTS", "TRAIN.WEIGHTS"), str(delivery.weights.absolute()))
    settings: dict[str, Any] = {**_STOCK, **weights, **delivery.values}
    settings |= delivery.training_size("TRAIN.SCALES", "TRAIN.MAX_SIZE")
    settings |= zip(_OCTAVE_KEYS, settings.pop(_OCTAVES), strict=True)
    settings |= {key: float(settings[key]) for key in _FLOATS if key in settings}
    advice = "To train, add TRAIN.DATASETS, set FPN.COARSEST_STRIDE to 128, and scale SOLVER with NUM_GPUS."
    return [delivery.header(advice) + dump_yaml(settings) + delivery.footer]


RETINANET = HeadConfig(RetinaNet, _structure, _render)
