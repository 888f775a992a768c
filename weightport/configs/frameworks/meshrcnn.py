"""Mesh R-CNN's configs: Detectron2's, with a section for each of its three further heads."""

from dataclasses import replace
from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import Delivery
from weightport.configs.frameworks import detectron2
from weightport.configs.frameworks.limits import one_width, rcnn_of
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.mesh_rcnn import Depth, MeshRefinement, Voxel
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
    f"{_VOXEL}.NORM": "",
    f"{_VOXEL}.NUM_DEPTH": 28,
    f"{_VOXEL}.POOLER_RESOLUTION": 14,
    f"{_VOXEL}.CLS_AGNOSTIC_VOXEL": False,
    f"{_MESH}.NUM_STAGES": 1,
    f"{_MESH}.NUM_GRAPH_CONVS": 1,
    f"{_MESH}.GRAPH_CONV_DIM": 256,
}
_POOLERS = detectron2.POOLERS | {
    head: {f"{section}.POOLER_TYPE": "ROIAlign", f"{section}.POOLER_SAMPLING_RATIO": samples}
    for head, section, samples in (("depth", _DEPTH, 2), ("voxel", _VOXEL, 0), ("mesh", _MESH, 0))
}


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    values = detectron2.structure(checkpoint)
    if (head := rcnn_of(checkpoint)) is None:
        return values
    values["MODEL.ROI_HEADS.NAME"] = "MeshRCNNROIHeads"
    values |= {key: output in head.outputs for key, output in _SWITCHES.items()}
    if depth := head.branch(Depth):
        values |= {
            f"{_DEPTH}.NUM_FC": len(depth.fcs),
            f"{_DEPTH}.FC_DIM": one_width("depth.fc", *depth.fcs),
            f"{_DEPTH}.POOLER_RESOLUTION": depth.pooled_side,
            f"{_DEPTH}.CLS_AGNOSTIC_Z_REG": depth.shared,
        }
    if voxel := head.branch(Voxel):
        values |= {
            f"{_VOXEL}.NUM_CONV": len(voxel.convs),
            f"{_VOXEL}.CONV_DIM": one_width("voxel", *voxel.convs, voxel.upsampled),
            f"{_VOXEL}.NORM": detectron2.NORMS[checkpoint.norm_of("voxel")],
            f"{_VOXEL}.NUM_DEPTH": voxel.slices,
            f"{_VOXEL}.POOLER_RESOLUTION": voxel.slices // 2,
            f"{_VOXEL}.CLS_AGNOSTIC_VOXEL": True,
        }
    if mesh := head.branch(MeshRefinement):
        values |= {
            f"{_MESH}.NUM_STAGES": mesh.stages,
            f"{_MESH}.NUM_GRAPH_CONVS": mesh.graph_convs,
            f"{_MESH}.GRAPH_CONV_DIM": mesh.width,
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


FRAMEWORK = replace(
    detectron2.FRAMEWORK,
    title="Mesh R-CNN",
    render=_render,
    structure=_structure,
    recognises=_recognises,
    checked=_CHECKED,
    poolers=_POOLERS,
)
