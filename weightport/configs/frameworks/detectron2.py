"""Detectron2's YAML configs."""

from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks.detectron2_dense import DENSE
from weightport.configs.frameworks.detectron2_lazy import is_lazy, translated
from weightport.configs.frameworks.detectron2_transformers import (
    needs_lazy_config,
    render_lazy,
    transformer_facts,
)
from weightport.configs.frameworks.limits import one_width, rcnn_of, require
from weightport.configs.settings import read_settings
from weightport.configs.yaml_text import dump_yaml
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.cascade import Cascade
from weightport.model.families.rcnn_branches import Keypoint, Mask
from weightport.model.settings import Setting

NORMS = {"": "", "batch": "FrozenBN", "group": "GN", "layer": "LN"}
_STAGES = ["res2", "res3", "res4", "res5"]
_PYRAMID = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES": _STAGES,
    "MODEL.FPN.IN_FEATURES": _STAGES,
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5", "p6"],
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 2000,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 1000,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 1000,
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 2,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "MODEL.ROI_MASK_HEAD.NUM_CONV": 4,
}
_SINGLE_LEVEL = ("MODEL.RESNETS.OUT_FEATURES", "MODEL.RPN.IN_FEATURES", "MODEL.ROI_HEADS.IN_FEATURES")
# The 1x schedule. Detectron2's own defaults are no recipe at all.
_SOLVER = {
    "SOLVER.IMS_PER_BATCH": 16,
    "SOLVER.BASE_LR": 0.02,
    "SOLVER.STEPS": [60000, 80000],
    "SOLVER.MAX_ITER": 90000,
}
_HEADS, _CASCADE = "MODEL.ROI_HEADS.NAME", "CascadeROIHeads"
_TRAINED_PROPOSALS = "MODEL.RPN.POST_NMS_TOPK_TRAIN"
CHECKED = {
    _HEADS: "Res5ROIHeads",
    "MODEL.BACKBONE.NAME": "build_resnet_backbone",
    "MODEL.FPN.OUT_CHANNELS": 256,
    "MODEL.FPN.NORM": "",
    "MODEL.RPN.CONV_DIMS": [-1],
    "MODEL.ROI_HEADS.NUM_CLASSES": 80,
    "MODEL.ROI_BOX_HEAD.NUM_FC": 0,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 1024,
    "MODEL.ROI_BOX_HEAD.NUM_CONV": 0,
    "MODEL.ROI_BOX_HEAD.CONV_DIM": 256,
    "MODEL.ROI_BOX_HEAD.NORM": "",
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 14,
    "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": False,
    "MODEL.MASK_ON": False,
    "MODEL.ROI_MASK_HEAD.NUM_CONV": 0,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 256,
    "MODEL.ROI_MASK_HEAD.NORM": "",
    "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": False,
    "MODEL.KEYPOINT_ON": False,
    "MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS": 17,
    "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": [512] * 8,
}
_MOST_DETECTIONS = "TEST.DETECTIONS_PER_IMAGE"  # no limit is -1 there, and 0 here
_FORMAT = "INPUT.FORMAT"
_MODES = {1: "L", 2: "LA", 4: "RGBA"}  # Pillow's, which keep the order of the file
_LEAST_PROPOSAL = {"proposal_min_size": Setting(("MODEL.PROPOSAL_GENERATOR.MIN_SIZE",))}
# The config system refuses a value whose type differs from its default's.
_FLOATS = (
    "MODEL.ANCHOR_GENERATOR.OFFSET",
    "MODEL.RPN.NMS_THRESH",
    "MODEL.ROI_HEADS.NMS_THRESH_TEST",
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
)
POOLERS = {
    head: {
        f"MODEL.ROI_{head.upper()}_HEAD.POOLER_{key}": default
        for key, default in (("TYPE", "ROIAlignV2"), ("SAMPLING_RATIO", 0))
    }
    for head in ("box", "mask", "keypoint")
}


def structure(checkpoint: Checkpoint) -> dict[str, Any]:
    if (head := rcnn_of(checkpoint, Cascade)) is None:
        return {}
    values: dict[str, Any] = {
        "MODEL.ROI_HEADS.NUM_CLASSES": head.classes,
        "MODEL.RPN.CONV_DIMS": list(head.rpn_convs),
        "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": head.pooled_side,
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": head.shared_deltas,
        "MODEL.MASK_ON": "mask" in head.outputs,
        "MODEL.KEYPOINT_ON": "keypoint" in head.outputs,
    }
    if checkpoint.architecture.has_pyramid:
        values |= {
            "MODEL.BACKBONE.NAME": _PYRAMID["MODEL.BACKBONE.NAME"],
            "MODEL.FPN.OUT_CHANNELS": head.neck.width,
            "MODEL.FPN.NORM": NORMS[checkpoint.norm_of("fpn")],
        }
    else:
        values["MODEL.BACKBONE.NAME"] = "build_resnet_backbone"
        values |= {key: [head.neck.reads[0].name] for key in _SINGLE_LEVEL}
    if not head.neck.tail:
        values |= {
            **{key: _PYRAMID[key] for key in (_HEADS, "MODEL.ROI_BOX_HEAD.NAME")},
            "MODEL.ROI_BOX_HEAD.NUM_FC": len(head.box_fcs),
            "MODEL.ROI_BOX_HEAD.FC_DIM": one_width("box.fc", *head.box_fcs),
            "MODEL.ROI_BOX_HEAD.NUM_CONV": len(head.box_convs),
            "MODEL.ROI_BOX_HEAD.CONV_DIM": one_width("box.conv", *head.box_convs),
            "MODEL.ROI_BOX_HEAD.NORM": NORMS[checkpoint.norm_of("box")],
        }
    else:
        require("keypoint" not in head.outputs, "its C4 model has no keypoint head")
        values[_HEADS] = "Res5ROIHeads"
    if isinstance(head, Cascade):
        require(not head.neck.tail, "its C4 model has no cascade")
        require(head.shared_deltas, "its cascade moves a box alike for all classes")
        values |= {
            _HEADS: _CASCADE,
            "MODEL.ROI_BOX_CASCADE_HEAD.IOUS": head.overlaps,
            _TRAINED_PROPOSALS: 2000,
        }
    if mask := head.branch(Mask):
        values |= {
            "MODEL.ROI_MASK_HEAD.NUM_CONV": len(mask.convs),
            "MODEL.ROI_MASK_HEAD.CONV_DIM": one_width("mask", *mask.convs, mask.upsampled),
            "MODEL.ROI_MASK_HEAD.NORM": NORMS[checkpoint.norm_of("mask")],
            "MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION": checkpoint.conventions.mask_side,
            "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": mask.shared,
        }
    if keypoint := head.branch(Keypoint):
        values |= {
            "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": list(keypoint.convs),
            "MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS": keypoint.keypoints,
            "MODEL.ROI_KEYPOINT_HEAD.POOLER_RESOLUTION": checkpoint.conventions.keypoint_side,
        }
    return values


def render(delivery: Delivery) -> list[str]:
    architecture = delivery.checkpoint.architecture
    values: dict[str, Any] = {
        "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
        "MODEL.WEIGHTS": str(delivery.weights.absolute()),
    }
    values |= {**(_PYRAMID if architecture.has_pyramid else {}), **delivery.values, **_SOLVER, "VERSION": 2}
    for key in ("MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD", "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS"):
        if key in values:
            values[key] = [float(number) for number in values[key]]
    values |= {key: float(values[key]) for key in _FLOATS if key in values}
    if values.get(_MOST_DETECTIONS) == 0:
        values[_MOST_DETECTIONS] = -1
    if needs_lazy_config(delivery.checkpoint):
        return [render_lazy(delivery, CHECKED | values)]
    values |= delivery.training_size("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN")
    advice = ["To train, add DATASETS, and scale SOLVER to your batch size."]
    if architecture.body.in_channels not in (3, *_MODES):
        advice.append("Detectron2 cannot read images with this many bands. Give it a mapper that does.")
    if architecture.neck is None:
        advice.insert(
            0, "It builds a Faster R-CNN with FPN on this backbone. Set MODEL.ROI_HEADS.NUM_CLASSES."
        )
    return [delivery.header(*advice) + dump_yaml(values) + delivery.footer]


def _recognises(config: Config) -> bool:
    is_older = "MODEL.TYPE" in config.lines or "MODEL.CONV_BODY" in config.lines
    return not is_older and (
        config.has_section("MODEL.", "INPUT.")
        or is_lazy(config)
        or bool(config.absent_bases and config.has_section("SOLVER.", "DATASETS."))
    )


def _tidy(config: Config) -> Config:
    config = translated(config) if is_lazy(config) else config
    if config.get(_FORMAT) in _MODES.values():
        config = replace(config, lines={**config.lines, _FORMAT: replace(config.lines[_FORMAT], value="RGB")})
    if config.get(_MOST_DETECTIONS) != -1:
        return config
    return replace(
        config, lines={**config.lines, _MOST_DETECTIONS: replace(config.lines[_MOST_DETECTIONS], value=0)}
    )


def _facts(config: Config) -> dict[str, Any]:
    norm = config.get("MODEL.RESNETS.NORM", "FrozenBN")
    facts: dict[str, Any] = {} if norm is UNKNOWN else {"norm": "group" if norm == "GN" else "batch"}
    least = read_settings(config, _LEAST_PROPOSAL, pyramid=True)["proposal_min_size"]
    if least and least is not UNKNOWN:
        facts["proposal_min_size"] = least + 0.001  # sides must be above it
    return facts | transformer_facts(config)


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    if (head := rcnn_of(checkpoint, Cascade)) is None:
        return needed
    needed, box, mask = dict(needed), "MODEL.ROI_BOX_HEAD", "MODEL.ROI_MASK_HEAD"
    widths = config.get("MODEL.RPN.CONV_DIMS", [-1])  # -1 is the width of the input
    if isinstance(widths, list | tuple) and head.rpn_convs == tuple(
        head.neck.width if w == -1 else w for w in widths
    ):
        del needed["MODEL.RPN.CONV_DIMS"]
    # Settings of layers that are not built, and a choice that one class does not leave.
    idle = [] if head.box_convs else [f"{box}.CONV_DIM", f"{box}.NORM"]
    idle += [] if needed.get(f"{mask}.NUM_CONV") else [f"{mask}.NORM"]
    idle += [f"{box}.CLS_AGNOSTIC_BBOX_REG", f"{mask}.CLS_AGNOSTIC_MASK"] if head.classes == 1 else []
    # Other classes than these are options that are not followed.
    idle += [] if _CASCADE in (needed[_HEADS], config.get(_HEADS)) else [_HEADS]
    idle += (
        [_HEADS] if config.get(_HEADS, _CASCADE) not in (_CASCADE, _PYRAMID[_HEADS], CHECKED[_HEADS]) else []
    )
    # The LazyConfig baselines make their heads' batch norms in a function. The weights show the kind.
    idle += [key for key in needed if needed[key] == NORMS["batch"] and "<lambda>" in str(config.get(key))]
    return {key: value for key, value in needed.items() if key not in idle}


FRAMEWORK = Framework(
    "Detectron2",
    ".yaml",
    render,
    structure,
    recognises=_recognises,
    checked=CHECKED,
    poolers=POOLERS,
    tidy=_tidy,
    facts=_facts,
    restate=_restate,
    other_bands=lambda bands: {_FORMAT: _MODES.get(bands, "RGB")},
).with_head(DENSE)
