"""A complete MMDetection 3 config for a checkpoint."""

from typing import Any

from weightport.configs.config import nested
from weightport.configs.framework import Delivery
from weightport.configs.frameworks.limits import one_width, rcnn_of, require
from weightport.configs.frameworks.mmdet_cascade import list_stages
from weightport.configs.frameworks.mmdet_spelling import ABOVE_ZERO
from weightport.configs.frameworks.mmpretrain import imports_for, optimizer_for, render_backbone
from weightport.configs.python_text import assignments
from weightport.configs.settings import PYRAMID_STRIDES, SINGLE_STRIDE
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.cascade import Cascade
from weightport.model.families.rcnn_branches import Mask

_COCO_CLASSES = 80
_GREY = {"color_type": "grayscale"}
_ALL_BANDS = {"color_type": "unchanged", "imdecode_backend": "tifffile"}
_BODY_KEYS = ("depth", "style", "norm_cfg")


def under(prefix: str, **values: Any) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def structure(checkpoint: Checkpoint) -> dict[str, Any]:
    if (head := rcnn_of(checkpoint, Cascade)) is None:
        return {}
    box_head, mask, tail = "model.roi_head.bbox_head", head.branch(Mask), head.neck.tail
    values = under(box_head, num_classes=head.classes, reg_class_agnostic=head.shared_deltas)
    values["model.roi_head.bbox_roi_extractor.roi_layer.output_size"] = head.pooled_side
    if isinstance(head, Cascade):
        require(not tail, "its C4 model has no cascade")
        values["model.roi_head.num_stages"] = head.stages
    if mask and not tail:
        values["model.roi_head.mask_roi_extractor.roi_layer.output_size"] = checkpoint.conventions.mask_side
    values |= under(
        "model.rpn_head",
        in_channels=head.neck.width,
        feat_channels=one_width("rpn.conv", *head.rpn_convs),
        num_convs=len(head.rpn_convs),
    )
    if tail:
        values |= under(box_head, type="BBoxHead", with_avg_pool=True, in_channels=tail.width)
    else:
        if checkpoint.architecture.has_pyramid:
            values |= under("model.neck", type=str(head.neck), out_channels=head.neck.width)
        values |= under(
            box_head,
            in_channels=head.neck.width,
            roi_feat_size=head.pooled_side,
            num_shared_convs=len(head.box_convs),
            num_shared_fcs=len(head.box_fcs),
            conv_out_channels=one_width("box.conv", *head.box_convs),
            fc_out_channels=one_width("box.fc", *head.box_fcs),
        )
    if mask:
        values |= under(
            "model.roi_head.mask_head",
            type="FCNMaskHead",
            num_convs=len(mask.convs),
            in_channels=values[f"{box_head}.in_channels"],
            conv_out_channels=one_width("mask", *mask.convs, mask.upsampled),
            num_classes=head.classes,
            class_agnostic=mask.shared,
        )
    return values


def _sampling(positive: float, negative: float, count: int, share: float, *, is_rpn: bool) -> dict[str, Any]:
    return {
        "assigner": {
            "type": "MaxIoUAssigner",
            "pos_iou_thr": positive,
            "neg_iou_thr": negative,
            "min_pos_iou": negative,
            "match_low_quality": is_rpn,
        },
        "sampler": {
            "type": "RandomSampler",
            "num": count,
            "pos_fraction": share,
            "add_gt_as_proposals": not is_rpn,
        },
        "pos_weight": -1,
    }


def stock_body(checkpoint: Checkpoint) -> dict[str, Any]:
    """What comes before the neck, under any head."""
    architecture = checkpoint.architecture
    has_layer_norms = architecture.norm == "layer"
    return {
        **under(
            "model.data_preprocessor",
            type="DetDataPreprocessor",
            pad_size_divisor=32 if architecture.has_pyramid else 1,
            pad_mask="mask" in architecture.heads,
        ),
        **under("model.backbone", **({} if has_layer_norms else {"frozen_stages": 1, "norm_eval": True})),
        **under("test_scale", short=800, long=1333),
    }


def _stock_model(checkpoint: Checkpoint) -> dict[str, Any]:
    """The usual model, on which the structure and the settings are then laid."""
    is_pyramid, has_masks = checkpoint.architecture.has_pyramid, "mask" in checkpoint.architecture.heads
    is_c4 = "c4" in checkpoint.architecture.traits
    strides = list(PYRAMID_STRIDES) if is_pyramid else [SINGLE_STRIDE]
    proposals = {"nms.type": "nms", "nms.iou_threshold": 0.7, "min_bbox_size": 0, "max_per_img": 1000}
    values: dict[str, Any] = {
        "model.type": "MaskRCNN" if has_masks else "FasterRCNN",
        **stock_body(checkpoint),
        **under("model.rpn_head", type="RPNHead", in_channels=256),
        **under(
            "model.rpn_head.anchor_generator",
            type="AnchorGenerator",
            scales=[8],
            ratios=[0.5, 1, 2],
            strides=strides,
        ),
        **under("model.rpn_head.loss_cls", type="CrossEntropyLoss", use_sigmoid=True),
        "model.rpn_head.loss_bbox.type": "L1Loss",
        "model.roi_head.type": "StandardRoIHead",
        **under("model.roi_head.bbox_roi_extractor", type="SingleRoIExtractor", featmap_strides=strides[:4]),
        **under(
            "model.roi_head.bbox_roi_extractor.roi_layer", type="RoIAlign", output_size=7, sampling_ratio=0
        ),
        **under("model.roi_head.bbox_head", type="ConvFCBBoxHead", num_classes=_COCO_CLASSES),
        **under(
            "model.roi_head.bbox_head.bbox_coder", type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]
        ),
        "model.roi_head.bbox_head.loss_bbox.type": "L1Loss",
        "model.train_cfg.rpn": _sampling(0.7, 0.3, 256, 0.5, is_rpn=True) | {"allowed_border": -1},
        **under("model.train_cfg.rpn_proposal", nms_pre=2000 if is_pyramid else 12000, **proposals),
        "model.train_cfg.rcnn": _sampling(0.5, 0.5, 512, 0.25, is_rpn=False)
        | {"mask_size": 2 * checkpoint.conventions.mask_side if not is_c4 else 14},
        **under("model.test_cfg.rpn", nms_pre=1000, **proposals),
        **under("model.test_cfg.rcnn", score_thr=0.05, max_per_img=100, mask_thr_binary=0.5),
        **under("model.test_cfg.rcnn.nms", type="nms", iou_threshold=0.5),
    }
    if is_c4:
        return values | under(
            "model.backbone", num_stages=3, strides=[1, 2, 2], dilations=[1, 1, 1], out_indices=[2]
        )
    if not is_pyramid:
        return values | under("model.backbone", strides=[1, 2, 2, 1], dilations=[1, 1, 1, 2], out_indices=[3])
    inputs = [feature.width for feature in checkpoint.architecture.body.features()]
    values["model.roi_head.bbox_head.num_shared_fcs"] = 2
    return values | under("model.neck", type="FPN", in_channels=inputs, out_channels=256, num_outs=5)


def join_norms(checkpoint: Checkpoint, body: dict[str, Any], **parts: Any) -> None:
    """Give each part, named as its component, the norm that it has, with the body's options."""
    body_norm = body["norm_cfg"]
    groups = {"num_groups": body_norm.pop("num_groups", checkpoint.conventions.norm_groups)}
    body_norm = {} if checkpoint.architecture.norm == "layer" else body_norm
    norms = {"batch": body_norm | {"type": "BN"}, "group": body_norm | {"type": "GN"} | groups}
    for component, part in {"backbone": body, **parts}.items():
        if kind := checkpoint.norm_of(component):
            part["norm_cfg"] = dict(norms[kind])
    if checkpoint.has_folded_norms:
        body["norm_cfg"]["requires_grad"] = False


def _join_parts(model: dict[str, Any], checkpoint: Checkpoint) -> None:
    """Fill in what one part of the model repeats from another."""
    roi_head = model["roi_head"]
    heads = {"box": roi_head["bbox_head"], "mask": roi_head.get("mask_head")}
    join_norms(checkpoint, model["backbone"], fpn=model.get("neck"), **heads)
    extractor = roi_head["bbox_roi_extractor"]
    extractor["out_channels"] = model["rpn_head"]["in_channels"]
    if "c4" in checkpoint.architecture.traits:
        del model["backbone"].get("stage_with_dcn", [])[3:]
        roi_head["shared_head"] = {
            "type": "ResLayer",
            "stage": 3,
            **{key: model["backbone"].get(key, "pytorch") for key in _BODY_KEYS},
        }
    elif "mask_head" in roi_head:
        own_layer = roi_head["mask_roi_extractor"]["roi_layer"]
        roi_head["mask_roi_extractor"] = extractor | {"roi_layer": extractor["roi_layer"] | own_layer}


def _data(checkpoint: Checkpoint, scale: tuple[int, int]) -> dict[str, Any]:
    has_masks = "mask" in checkpoint.architecture.heads
    load, pack = {"type": "LoadImageFromFile"}, {"type": "PackDetInputs"}
    if checkpoint.conventions.bands != 3:  # OpenCV, the usual backend, reorders bands and reads at most four
        load |= _GREY if checkpoint.conventions.bands == 1 else _ALL_BANDS
    resize = {"type": "Resize", "scale": scale, "keep_ratio": True}
    labels = {"type": "LoadAnnotations", "with_bbox": True, "with_mask": has_masks}
    test_keys = {"meta_keys": ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")}

    def loader(split: str, pipeline: list[Any]) -> dict[str, Any]:
        is_training = split == "train"
        dataset = {
            "type": "CocoDataset",
            "data_root": "data/coco/",
            "ann_file": f"annotations/instances_{split}2017.json",
            "data_prefix": {"img": f"{split}2017/"},
            "test_mode": not is_training,
            "pipeline": pipeline,
            **({"metainfo": {"classes": checkpoint.class_names}} if checkpoint.class_names else {}),
        }
        sampler = {"type": "DefaultSampler", "shuffle": is_training}
        return {
            "batch_size": 2 if is_training else 1,
            "num_workers": 2,
            "sampler": sampler,
            "dataset": dataset,
        }

    test_loader = loader("val", [load, resize, labels, pack | test_keys])
    evaluator = {
        "type": "CocoMetric",
        "ann_file": "data/coco/annotations/instances_val2017.json",
        "metric": ["bbox", "segm"] if has_masks else "bbox",
    }
    return {
        "train_dataloader": loader(
            "train", [load, labels, resize, {"type": "RandomFlip", "prob": 0.5}, pack]
        ),
        **dict.fromkeys(("val_dataloader", "test_dataloader"), test_loader),
        **dict.fromkeys(("val_evaluator", "test_evaluator"), evaluator),
    }


_SCHEDULE = {
    "train_cfg": {"type": "EpochBasedTrainLoop", "max_epochs": 12},
    "val_cfg": {"type": "ValLoop"},
    "test_cfg": {"type": "TestLoop"},
    "optim_wrapper": {},  # filled in for each head and body
    "param_scheduler": [
        {"type": "LinearLR", "start_factor": 0.001, "by_epoch": False, "end": 500},
        {"type": "MultiStepLR", "milestones": [8, 11], "gamma": 0.1},
    ],
    "auto_scale_lr": {"enable": True, "base_batch_size": 16},
}


def render(delivery: Delivery) -> list[str]:
    checkpoint = delivery.checkpoint
    if checkpoint.architecture.body.NECK == "simple-pyramid":
        return [render_backbone(delivery)]
    tree = nested(_stock_model(checkpoint) | dict(delivery.values))
    model = tree["model"]
    _join_parts(model, checkpoint)
    if isinstance(head := checkpoint.architecture.head, Cascade):
        list_stages(model, head)
    least = tree.get("test_proposals", {}).get("min_size", ABOVE_ZERO)
    model["test_cfg"]["rpn"]["min_bbox_size"] = {ABOVE_ZERO: 0, 0: -1}.get(least, least)
    return finished(delivery, tree, learning_rate=0.02)


def finished(delivery: Delivery, tree: dict[str, Any], learning_rate: float) -> list[str]:
    """The whole config around a model."""
    checkpoint, weights = delivery.checkpoint, str(delivery.weights.absolute())
    model, scale = tree["model"], tree["test_scale"]
    config = {"default_scope": "mmdet", **imports_for(model), "model": model}
    advice = ["For MMDetection 3. To train or score, point the data loaders at your dataset."]
    if checkpoint.conventions.bands not in (1, 3):
        advice.append("The pipelines read TIFFs, for which MMCV needs the package tifffile.")
    if checkpoint.architecture.neck:
        config["load_from"] = weights
    else:
        model["backbone"]["init_cfg"] = {"type": "Pretrained", "checkpoint": weights, "prefix": "backbone."}
        advice.append("It builds a Faster R-CNN with FPN on this backbone. Set num_classes.")
    config |= _data(checkpoint, (scale["long"], scale["short"])) | _SCHEDULE
    optimizer = {"type": "SGD", "lr": learning_rate, "momentum": 0.9, "weight_decay": 0.0001}
    config |= {"optim_wrapper": {"optimizer": optimizer}} | optimizer_for(checkpoint)
    return [delivery.header(*advice) + assignments(config) + delivery.footer]
