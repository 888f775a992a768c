"""The Python file that builds a one-stage detector in torchvision."""

from dataclasses import replace
from typing import Any

from weightport.configs.framework import Delivery, HeadConfig
from weightport.configs.frameworks.builders import render_builder
from weightport.configs.frameworks.limits import one_width, require
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.dense import Dense
from weightport.model.families.fpn_p7 import FpnP7


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    head, body = checkpoint.architecture.head, checkpoint.architecture.body
    assert isinstance(head, Dense)
    require(body.NAME == "resnet", "its one-stage detectors are built on a ResNet")
    top = head.neck if isinstance(head.neck, FpnP7) else None
    require(not (top and top.top_normed), "its P6 and P7 have no norms")
    first = checkpoint.modules.get("dense.class_conv1")
    return {
        "NUM_CLASSES": head.classes,
        "FPN_WIDTH": one_width("fpn and tower", head.neck.width, *head.tower),
        "FPN_NORM": checkpoint.norm_of("fpn"),
        "P6_READS": top.p6_reads if top else None,
        "STRIDES": [level.stride for level in head.neck.levels()],
        "TOWER_CONVS": head.depth,
        "TOWER_NORM": checkpoint.norm_of("dense"),
        "TOWER_BIAS": bool(first and first.bias),
    }


def _render(delivery: Delivery) -> list[str]:
    names = delivery.checkpoint.class_names
    values = {**delivery.values, **({"CLASS_NAMES": list(names)} if names else {})}
    advice = (
        "build_model() returns it, ready for RGB images with values from 0 to 1. Its labels count from 0."
    )
    return render_builder("torchvision_dense.py.template", replace(delivery, values=values), advice)


DENSE = HeadConfig(Dense, _structure, _render)
