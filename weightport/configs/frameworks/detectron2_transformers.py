"""ViTDet and Swin in Detectron2. Only a LazyConfig builds them, so one is written, as YAML."""

from typing import Any

from weightport.configs.config import Config
from weightport.configs.framework import Delivery
from weightport.configs.yaml_text import Partial, dump_yaml
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.vit import Vit

_VIT, _SWIN = "model.backbone.net", "model.backbone.bottom_up"
_LEVELS = ["p2", "p3", "p4", "p5"]
_Values = dict[str, Any]
# What a bare body's config gets, under the keys of the other kind of config.
_NEW_HEADS = {
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.5, 1.0, 2.0]],
    "MODEL.ANCHOR_GENERATOR.OFFSET": 0.0,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 1000,
    "MODEL.RPN.NMS_THRESH": 0.7,
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": [10.0, 10.0, 5.0, 5.0],
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignV2",
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 0,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.05,
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.5,
    "TEST.DETECTIONS_PER_IMAGE": 100,
    "INPUT.MIN_SIZE_TEST": 800,
    "INPUT.MAX_SIZE_TEST": 1333,
}


def needs_lazy_config(checkpoint: Checkpoint) -> bool:
    return checkpoint.architecture.norm == "layer"


def transformer_facts(config: Config) -> _Values:
    """The conventions that no single key of such a config holds."""
    is_vit = config.get(f"{_VIT}._target_") == "ViT"
    if not is_vit and config.get(f"{_SWIN}._target_") != "SwinTransformer":
        return {}
    norms = {str(config.get(f"MODEL.{part}.NORM")) for part in ("FPN", "ROI_BOX_HEAD", "ROI_MASK_HEAD")}
    facts: _Values = {"norm": "layer" if "LN" in norms else "group" if "GN" in norms else "batch"}
    if isinstance(square := config.get("model.backbone.square_pad", 0), int):
        facts["pad_to"] = max(square, 1)
    arguments: _Values = {"depth": 12, "window_size": 0, "window_block_indexes": []}
    match [config.get(f"{_VIT}.{name}", default) for name, default in arguments.items()]:
        case [int() as depth, int() as side, list() as windowed] if is_vit and 0 < depth <= 256 and side >= 0:
            facts["attention_windows"] = tuple(side * (block in windowed) for block in range(depth))
    return facts


def _call(target: str, **arguments: Any) -> _Values:
    return {"_target_": f"detectron2.{target}", **arguments}


def _shape(channels: int, side: int | None = None) -> _Values:
    return _call(
        "layers.ShapeSpec", channels=channels, **(dict.fromkeys(("height", "width"), side) if side else {})
    )


def _matcher(thresholds: list[float], labels: list[int]) -> _Values:
    is_rpn = len(thresholds) > 1
    return _call(
        "modeling.matcher.Matcher", thresholds=thresholds, labels=labels, allow_low_quality_matches=is_rpn
    )


def _transform(weights: list[float]) -> _Values:
    return _call("modeling.box_regression.Box2BoxTransform", weights=weights)


def _backbone(checkpoint: Checkpoint, values: _Values) -> _Values:
    body, is_new = checkpoint.architecture.body, checkpoint.architecture.neck is None
    section = _VIT if isinstance(body, Vit) else _SWIN
    own = {key.removeprefix(f"{section}."): value for key, value in values.items() if key.startswith(section)}
    shared = {
        "out_channels": values["MODEL.FPN.OUT_CHANNELS"],
        "norm": "LN" if is_new and isinstance(body, Vit) else values["MODEL.FPN.NORM"],
        "top_block": _call("modeling.backbone.fpn.LastLevelMaxPool"),
        "square_pad": values.get("square_pad", 0),
    }
    own["_target_"] = f"detectron2.modeling.{own['_target_']}"
    if not isinstance(body, Vit):
        return _call("modeling.FPN", bottom_up=own, in_features=["p0", "p1", "p2", "p3"], **shared)
    windows = checkpoint.conventions.attention_windows
    own |= {
        "norm_layer": Partial("torch.nn.LayerNorm", {"eps": own.pop("norm_layer.eps")}),
        "img_size": body.patch * max(body.relative_sides, default=64),
        "window_size": max(windows),
        "window_block_indexes": [block for block, side in enumerate(windows) if side],
        "drop_path_rate": 0.1,
        "out_feature": "last_feat",
    }
    scales = [4.0, 2.0, 1.0, 0.5]
    return _call(
        "modeling.SimpleFeaturePyramid", net=own, in_feature="last_feat", scale_factors=scales, **shared
    )


def _rpn(values: _Values) -> _Values:
    sizes, ratios = (values[f"MODEL.ANCHOR_GENERATOR.{key}"] for key in ("SIZES", "ASPECT_RATIOS"))
    return _call(
        "modeling.proposal_generator.RPN",
        in_features=[*_LEVELS, "p6"],
        head=_call(
            "modeling.proposal_generator.StandardRPNHead",
            in_channels=values["MODEL.FPN.OUT_CHANNELS"],
            num_anchors=len(sizes[0]) * len(ratios[0]),
            conv_dims=values["MODEL.RPN.CONV_DIMS"],
        ),
        anchor_generator=_call(
            "modeling.anchor_generator.DefaultAnchorGenerator",
            sizes=sizes,
            aspect_ratios=ratios,
            strides=[4, 8, 16, 32, 64],
            offset=values["MODEL.ANCHOR_GENERATOR.OFFSET"],
        ),
        anchor_matcher=_matcher([0.3, 0.7], [0, -1, 1]),
        box2box_transform=_transform([1.0] * 4),
        batch_size_per_image=256,
        positive_fraction=0.5,
        **{
            f"{when.lower()}_nms_topk": [
                values[f"MODEL.RPN.{when}_NMS_TOPK_{mode}"] for mode in ("TRAIN", "TEST")
            ]
            for when in ("PRE", "POST")
        },
        nms_thresh=values["MODEL.RPN.NMS_THRESH"],
    )


def _pooling(head: str, values: _Values) -> _Values:
    box, side = "MODEL.ROI_BOX_HEAD", values[f"MODEL.ROI_{head.upper()}_HEAD.POOLER_RESOLUTION"]
    pooler = _call(
        "modeling.poolers.ROIPooler",
        output_size=side,
        scales=[0.25, 0.125, 0.0625, 0.03125],
        sampling_ratio=values[f"{box}.POOLER_SAMPLING_RATIO"],
        pooler_type=values[f"{box}.POOLER_TYPE"],
    )
    return {f"{head}_in_features": _LEVELS, f"{head}_pooler": pooler}


def _box_heads(values: _Values) -> tuple[str, _Values]:
    """The class of the RoI heads, and its arguments for boxes."""
    box = {
        key.rpartition(".")[2]: value
        for key, value in values.items()
        if key.startswith("MODEL.ROI_BOX_HEAD.")
    }
    head = _call(
        "modeling.roi_heads.FastRCNNConvFCHead",
        input_shape=_shape(values["MODEL.FPN.OUT_CHANNELS"], box["POOLER_RESOLUTION"]),
        conv_dims=[box["CONV_DIM"]] * box["NUM_CONV"],
        fc_dims=[box["FC_DIM"]] * box["NUM_FC"],
        conv_norm=box["NORM"],
    )

    def predictor(weights: list[float]) -> _Values:
        return _call(
            "modeling.roi_heads.FastRCNNOutputLayers",
            input_shape=_shape(box["FC_DIM"]),
            box2box_transform=_transform(weights),
            num_classes=values["MODEL.ROI_HEADS.NUM_CLASSES"],
            cls_agnostic_bbox_reg=box["CLS_AGNOSTIC_BBOX_REG"],
            test_score_thresh=values["MODEL.ROI_HEADS.SCORE_THRESH_TEST"],
            test_nms_thresh=values["MODEL.ROI_HEADS.NMS_THRESH_TEST"],
            test_topk_per_image=values["TEST.DETECTIONS_PER_IMAGE"],
        )

    if overlaps := values.get("MODEL.ROI_BOX_CASCADE_HEAD.IOUS"):
        return "modeling.roi_heads.cascade_rcnn.CascadeROIHeads", {
            "box_heads": [head] * len(overlaps),
            "box_predictors": [*map(predictor, values["MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS"])],
            "proposal_matchers": [_matcher([overlap], [0, 1]) for overlap in overlaps],
        }
    return "modeling.StandardROIHeads", {
        "box_head": head,
        "box_predictor": predictor(box["BBOX_REG_WEIGHTS"]),
        "proposal_matcher": _matcher([0.5], [0, 1]),
    }


def _roi_heads(values: _Values) -> _Values:
    (target, heads), classes = _box_heads(values), values["MODEL.ROI_HEADS.NUM_CLASSES"]
    width, mask, keypoint = values["MODEL.FPN.OUT_CHANNELS"], "MODEL.ROI_MASK_HEAD", "MODEL.ROI_KEYPOINT_HEAD"
    heads |= _pooling("box", values)
    if values["MODEL.MASK_ON"]:
        heads |= _pooling("mask", values)
        heads["mask_head"] = _call(
            "modeling.roi_heads.MaskRCNNConvUpsampleHead",
            input_shape=_shape(width, values[f"{mask}.POOLER_RESOLUTION"]),
            num_classes=1 if values[f"{mask}.CLS_AGNOSTIC_MASK"] else classes,
            conv_dims=[values[f"{mask}.CONV_DIM"]] * (values[f"{mask}.NUM_CONV"] + 1),
            conv_norm=values[f"{mask}.NORM"],
        )
    if values["MODEL.KEYPOINT_ON"]:
        heads |= _pooling("keypoint", values)
        heads["keypoint_head"] = _call(
            "modeling.roi_heads.KRCNNConvDeconvUpsampleHead",
            input_shape=_shape(width, values[f"{keypoint}.POOLER_RESOLUTION"]),
            num_keypoints=values[f"{keypoint}.NUM_KEYPOINTS"],
            conv_dims=values[f"{keypoint}.CONV_DIMS"],
            loss_normalizer="visible",
        )
    return _call(target, num_classes=classes, batch_size_per_image=512, positive_fraction=0.25, **heads)


def render_lazy(delivery: Delivery, values: _Values) -> str:
    """`values` are those that the other kind of config would hold, and the table's for the body."""
    values = _NEW_HEADS | values
    model = _call(
        "modeling.GeneralizedRCNN",
        backbone=_backbone(delivery.checkpoint, values),
        proposal_generator=_rpn(values),
        roi_heads=_roi_heads(values),
        pixel_mean=values["MODEL.PIXEL_MEAN"],
        pixel_std=values["MODEL.PIXEL_STD"],
        input_format=values["INPUT.FORMAT"],
    )
    short, most = values["INPUT.MIN_SIZE_TEST"], values["INPUT.MAX_SIZE_TEST"]
    resizing = (
        [_call("data.transforms.ResizeShortestEdge", short_edge_length=short, max_size=most)] if short else []
    )
    mapper = _call(
        "data.DatasetMapper", is_train=False, augmentations=resizing, image_format=values["INPUT.FORMAT"]
    )
    tree = {
        "model": model,
        "dataloader.test.mapper": mapper,
        "train.init_checkpoint": values["MODEL.WEIGHTS"],
    }
    advice = [
        "A LazyConfig for Detectron2's main branch: instantiate(LazyConfig.load(FILE).model) builds it.",
        "To train, add your data loaders, an optimizer and a schedule, as in its projects/ViTDet.",
    ]
    if delivery.checkpoint.architecture.neck is None:
        advice.append("It builds a Faster R-CNN on this backbone. Set num_classes, in both places.")
    return delivery.header(*advice) + dump_yaml(tree) + delivery.footer
