"""Stock models of Detectron2, Mesh R-CNN, Detectron and tensorpack: their options, on hollow weights."""

import json
from functools import cache
from typing import NamedTuple

import yaml

from tests.support.listings import hollow, listing, open_arrays
from tests.support.places import DATA
from weightport.configs.config import nested
from weightport.reading.config_check import check_config


def recorded(name):
    return json.loads((DATA / "options" / f"{name}.json").read_text())


class Stock(NamedTuple):
    """`tested_elsewhere` are options that another stock model changes to the same end."""

    listing: str
    defaults: dict
    options: dict
    tested_elsewhere: frozenset = frozenset()

    @property
    def whole(self):
        return self.defaults | self.options


def _in(section, **options):
    return {f"{section}.{key}": value for key, value in options.items()}


def _outside(options, *sections):
    return frozenset(key for key in options if not any(section in key for section in sections))


_DETECTRON2, _DETECTRON, _TENSORPACK = map(recorded, ("detectron2", "detectron", "tensorpack"))
_LEVELS = ["p2", "p3", "p4", "p5"]
_PYRAMID = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    **dict.fromkeys(
        ("MODEL.RESNETS.OUT_FEATURES", "MODEL.FPN.IN_FEATURES"), ("res2", "res3", "res4", "res5")
    ),
    "MODEL.ANCHOR_GENERATOR.SIZES": [[32], [64], [128], [256], [512]],
    **_in("MODEL.RPN", IN_FEATURES=[*_LEVELS, "p6"], PRE_NMS_TOPK_TEST=1000),
    **_in("MODEL.ROI_HEADS", NAME="StandardROIHeads", IN_FEATURES=_LEVELS),
    **_in("MODEL.ROI_BOX_HEAD", NAME="FastRCNNConvFCHead", NUM_FC=2, POOLER_RESOLUTION=7),
    "MODEL.ROI_MASK_HEAD.NUM_CONV": 4,
}
_PIX3D = {
    **_in("MODEL", MASK_ON=True, ZPRED_ON=True, VOXEL_ON=True, MESH_ON=True),
    **_in("MODEL.ROI_HEADS", NAME="MeshRCNNROIHeads", NUM_CLASSES=9),
    **{f"MODEL.ROI_{head}_HEAD.POOLER_TYPE": "ROIAlign" for head in ("BOX", "MASK")},
    **{f"MODEL.ROI_{head}_HEAD.POOLER_SAMPLING_RATIO": 2 for head in ("BOX", "MASK", "VOXEL", "MESH")},
    **_in("MODEL.ROI_VOXEL_HEAD", POOLER_RESOLUTION=12, NUM_CONV=4, NUM_DEPTH=24),
    **_in("MODEL.ROI_VOXEL_HEAD", CLS_AGNOSTIC_VOXEL=True, CUBIFY_THRESH=0.2),
    **_in("MODEL.ROI_MESH_HEAD", NUM_STAGES=3, NUM_GRAPH_CONVS=3, GRAPH_CONV_DIM=128),
}
_CAFFE2 = _in("MODEL", TYPE="generalized_rcnn", FASTER_RCNN=True, NUM_CLASSES=81)
_CAFFE2_C4 = {
    "MODEL.CONV_BODY": "ResNet.add_ResNet50_conv4_body",
    "RPN.SIZES": [32, 64, 128, 256, 512],
    **_in("FAST_RCNN", ROI_BOX_HEAD="ResNet.add_ResNet_roi_conv5_head", ROI_XFORM_METHOD="RoIAlign"),
}
_CAFFE2_PYRAMID = {
    **_CAFFE2,
    "MODEL.CONV_BODY": "FPN.add_fpn_ResNet50_conv5_body",
    **_in("FPN", FPN_ON=True, MULTILEVEL_ROIS=True, MULTILEVEL_RPN=True),
    **_in("FAST_RCNN", ROI_BOX_HEAD="fast_rcnn_heads.add_roi_2mlp_head", ROI_XFORM_METHOD="RoIAlign"),
    **_in("FAST_RCNN", ROI_XFORM_RESOLUTION=7, ROI_XFORM_SAMPLING_RATIO=2),
    **_in("TEST", SCALE=800, MAX_SIZE=1333, NMS=0.5, RPN_PRE_NMS_TOP_N=1000, RPN_POST_NMS_TOP_N=1000),
}
_CAFFE2_MASK = {
    "MODEL.MASK_ON": True,
    **_in("MRCNN", ROI_MASK_HEAD="mask_rcnn_heads.mask_rcnn_fcn_head_v1up4convs", RESOLUTION=28),
    **_in("MRCNN", ROI_XFORM_RESOLUTION=14, ROI_XFORM_SAMPLING_RATIO=2, DILATION=1),
}
_CAFFE2_KEYPOINT = {
    **_in("MODEL", KEYPOINTS_ON=True, NUM_CLASSES=2),
    "FAST_RCNN.ROI_BOX_HEAD": "head_builder.add_roi_2mlp_head",  # the zoo still has this older name
    **_in("KRCNN", ROI_KEYPOINTS_HEAD="keypoint_rcnn_heads.add_roi_pose_head_v1convX", NUM_KEYPOINTS=17),
    **_in("KRCNN", USE_DECONV_OUTPUT=True, CONV_HEAD_DIM=512, UP_SCALE=2, HEATMAP_SIZE=56),
    **_in("KRCNN", ROI_XFORM_RESOLUTION=14, ROI_XFORM_SAMPLING_RATIO=2),
}
_MASK = {"MODEL.MASK_ON": True}
_KEYPOINT = {"MODEL.KEYPOINT_ON": True, "MODEL.ROI_HEADS.NUM_CLASSES": 1}
_LAZY_C4 = recorded("detectron2-lazy-c4")
STOCK = {
    "detectron2-fpn": Stock("detectron2-mask_rcnn_R_50_FPN", _DETECTRON2, _PYRAMID | _MASK),
    "detectron2-c4": Stock(
        "detectron2-mask_rcnn_R_50_C4", _DETECTRON2, _MASK, _outside(_DETECTRON2, "ROI_", "FPN", "FEATURES")
    ),
    "detectron2-keypoint": Stock(
        "detectron2-keypoint_rcnn_R_50_FPN",
        _DETECTRON2,
        _PYRAMID | _KEYPOINT,
        _outside(_DETECTRON2, "KEYPOINT"),
    ),
    "meshrcnn": Stock(
        "meshrcnn-pix3d_R50_FPN",
        _DETECTRON2 | recorded("meshrcnn"),
        _PYRAMID | _PIX3D,
        frozenset(_DETECTRON2),
    ),
    "lazy-fpn": Stock("detectron2-mask_rcnn_R_50_FPN", {}, recorded("detectron2-lazy-fpn")),
    "lazy-c4": Stock(
        "detectron2-mask_rcnn_R_50_C4", {}, _LAZY_C4, _outside(_LAZY_C4, "res5", "pooler", "strides")
    ),
    "detectron-fpn": Stock("detectron-e2e_mask_rcnn_R-50-FPN", _DETECTRON, _CAFFE2_PYRAMID | _CAFFE2_MASK),
    "detectron-c4": Stock(
        "detectron-e2e_faster_rcnn_R-50-C4",
        _DETECTRON,
        _CAFFE2 | _CAFFE2_C4,
        _outside(_DETECTRON, "PN.", "FAST_"),
    ),
    "detectron-keypoint": Stock(
        "detectron-e2e_keypoint_rcnn_R-50-FPN",
        _DETECTRON,
        _CAFFE2_PYRAMID | _CAFFE2_KEYPOINT,
        _outside(_DETECTRON, "KRCNN", "KPS"),
    ),
    "tensorpack-fpn": Stock("tensorpack-mask_rcnn_R50_FPN", _TENSORPACK, {"MODE_FPN": True}),
    "tensorpack-c4": Stock(
        "tensorpack-mask_rcnn_R50_C4", _TENSORPACK, {"MODE_FPN": False}, _outside(_TENSORPACK, "PN")
    ),
}


@cache
def arrays_of(name):
    return hollow(listing(STOCK[name].listing))


def write_config(path, options):
    if path.suffix == ".cfg":
        path.write_text("".join(f"{key}={value}\n" for key, value in options.items()))
        return path
    tree = nested(options)
    if mapper := tree.get("dataloader", {}).get("test", {}).get("mapper"):
        mapper["augmentations"] = list(mapper["augmentations"].values())
    path.write_text(yaml.dump(tree, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))
    return path


def opened_with(name, options, folder, **reading):
    path = folder / ("my.cfg" if "tensorpack" in name else "my.yaml")
    reading["layout"] = STOCK[name].listing.partition("-")[0]  # trying every table takes most of the time
    return open_arrays(arrays_of(name), config=write_config(path, STOCK[name].options | options), **reading)


def alarms(opened):
    return [finding for finding in (*opened.findings, *check_config(opened)) if finding.severity != "note"]


def changed(value):
    """Another value of the same type."""
    if isinstance(value, list | tuple):
        return [*value[:-1], changed(value[-1])] if value else [1]
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return f"{value}x"
    return value + 64 if isinstance(value, int) else value / 2 + 0.125
