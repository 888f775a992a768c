"""Mesh R-CNN's configs: Detectron2's, with a section for each of its three further heads."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import Delivery, Obstacle
from weightport.configs.frameworks import anatomy, detectron2
from weightport.model.checkpoint import Checkpoint
from weightport.model.meshes import MAX_ROI_COORDINATE, MESH_POOLED_SIDE, OCCUPIED

_DEPTH, _VOXEL, _MESH = "MODEL.ROI_Z_HEAD", "MODEL.ROI_VOXEL_HEAD", "MODEL.ROI_MESH_HEAD"
_SWITCHES = {"MODEL.ZPRED_ON": "depth", "MODEL.VOXEL_ON": "voxel", "MODEL.MESH_ON": "mesh"}
# What the weights do not show. weightport computes with the Pix3D config's values, and no others.
_FIXED = {
    f"{_VOXEL}.CUBIFY_THRESH": OCCUPIED,
    f"{_MESH}.NAME": "MeshRCNNGraphConvHead",
    f"{_MESH}.POOLER_RESOLUTION": MESH_POOLED_SIDE,
}
# The Pix3D config's losses. The defaults are others.
_LOSSES = {
    f"{_DEPTH}.Z_REG_WEIGHT": 1.0,
    f"{_DEPTH}.SMOOTH_L1_BETA": 1.0,
    f"{_VOXEL}.LOSS_WEIGHT": 3.0,
    f"{_MESH}.NORMALS_LOSS_WEIGHT": 0.1,
    f"{_MESH}.GT_COORD_THRESH": MAX_ROI_COORDINATE,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 64,
}
_CHECKED = {
    **detectron2.CHECKED,
    **dict.fromkeys(_SWITCHES, False),
    f"{_DEPTH}.NUM_FC": 2,
    f"{_DEPTH}.FC_DIM": 1024,
    f"{_DEPTH}.POOLER_RESOLUTION": 7,
    f"{_DEPTH}.CLS_AGNOSTIC_Z_REG": False,
    f"{_VOXEL}.NUM_CONV": 0,
    f"{_VOXEL}.CONV_DIM": 256,
    f"{_VOXEL}.NUM_DEPTH": 28,
    f"{_VOXEL}.POOLER_RESOLUTION": 14,
    f"{_VOXEL}.CLS_AGNOSTIC_VOXEL": False,
    f"{_MESH}.NUM_STAGES": 1,
    f"{_MESH}.NUM_GRAPH_CONVS": 1,
    f"{_MESH}.GRAPH_CONV_DIM": 256,
}


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture, modules = checkpoint.architecture, checkpoint.modules
    values = detectron2.structure(checkpoint)
    if architecture.neck is None:
        return values
    values["MODEL.ROI_HEADS.NAME"] = "MeshRCNNROIHeads"
    values |= {key: head in architecture.heads for key, head in _SWITCHES.items()}
    if "depth" in architecture.heads:
        cells = modules["depth.fc1"].weight.shape[1] // anatomy.width(checkpoint, "fpn.output2")
        values |= {
            f"{_DEPTH}.NUM_FC": len(anatomy.widths(checkpoint, "depth.fc")),
            f"{_DEPTH}.FC_DIM": anatomy.one_width(checkpoint, "depth.fc", default=1024),
            f"{_DEPTH}.POOLER_RESOLUTION": math.isqrt(cells),
            f"{_DEPTH}.CLS_AGNOSTIC_Z_REG": anatomy.width(checkpoint, "depth.output") != architecture.classes,
        }
    if "voxel" in architecture.heads:
        slices = anatomy.width(checkpoint, "voxel.logits")
        values |= {
            f"{_VOXEL}.NUM_CONV": len(anatomy.widths(checkpoint, "voxel.conv")),
            f"{_VOXEL}.CONV_DIM": anatomy.one_width(checkpoint, "voxel.conv", "voxel.deconv", default=256),
            f"{_VOXEL}.NORM": detectron2.NORMS[anatomy.norm_of(checkpoint, "voxel")],
            f"{_VOXEL}.NUM_DEPTH": slices,
            f"{_VOXEL}.POOLER_RESOLUTION": slices // 2,
            f"{_VOXEL}.CLS_AGNOSTIC_VOXEL": True,
        }
    if "mesh" in architecture.heads:
        stages = sum(name.endswith(".bottleneck") for name in modules)
        runs = (f"mesh.{stage}.{run}" for stage in range(stages) for run in ("bottleneck", "graph"))
        values |= {
            f"{_MESH}.NUM_STAGES": stages,
            f"{_MESH}.NUM_GRAPH_CONVS": len(anatomy.widths(checkpoint, "mesh.0.graph")) // 2,
            f"{_MESH}.GRAPH_CONV_DIM": anatomy.one_width(checkpoint, *runs, default=128),
        }
    return values


def _render(delivery: Delivery) -> list[str]:
    (text,) = detectron2.render(replace(delivery, values={**delivery.values, **_FIXED, **_LOSSES}))
    heads = delivery.checkpoint.architecture.heads
    if "mesh" in heads and "voxel" not in heads:
        text = f"# The weights do not show their sphere: set NAME and ICO_SPHERE_LEVEL of {_MESH}.\n{text}"
    return [text]


def _recognises(config: Config) -> bool:
    return any(key in config.lines for key in _SWITCHES)


def _obstacles(config: Config) -> Iterator[Obstacle]:
    yield from detectron2.FRAMEWORK.obstacles(config)
    if config.get("MODEL.VOXEL_ON") is True:
        for key, supported in _FIXED.items():
            if config.get(key, supported) not in (supported, UNKNOWN):
                yield key, f"a value other than {supported}", "heads"


FRAMEWORK = replace(
    detectron2.FRAMEWORK,
    title="Mesh R-CNN",
    render=_render,
    structure=_structure,
    recognises=_recognises,
    checked=_CHECKED,
    obstacles=_obstacles,
)
