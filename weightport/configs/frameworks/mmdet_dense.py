"""MMDetection's configs for one-stage detectors. The table has the keys of each head."""

from typing import Any

from weightport.configs.config import Config, nested
from weightport.configs.framework import Delivery, HeadConfig
from weightport.configs.frameworks.limits import dense_on_p7, one_width
from weightport.configs.frameworks.mmdet_writing import finished, join_norms, stock_body, under
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.dense import Dense

_HEAD, _NECK, _STAGES = "model.bbox_head", "model.neck", "model.backbone.out_indices"
_NORMS = {"batch": "BN", "group": "GN"}
_READS = 3  # stages of the body


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    head, neck = dense_on_p7(checkpoint, top_is_normed=True)
    widths = [feature.width for feature in checkpoint.architecture.body.features()]
    return {
        **under(_NECK, in_channels=widths, out_channels=neck.width, start_level=len(widths) - _READS),
        f"{_HEAD}.feat_channels": one_width("tower", *head.tower) if head.tower else neck.width,
        **(_fcos(checkpoint) if head.NAME == "fcos" else {}),
    }


def _fcos(checkpoint: Checkpoint) -> dict[str, Any]:
    """Its towers' biases, and the way of training that goes with its form."""
    first, is_later = checkpoint.modules.get("dense.box_conv1"), checkpoint.conventions.distances == "relu"
    has_bias = bool(first and first.bias)
    return under(
        _HEAD,
        conv_bias="auto" if has_bias != bool(checkpoint.norm_of("dense")) else has_bias,
        center_sampling=is_later,
        loss_bbox={"type": "GIoULoss" if is_later else "IoULoss"},
    )


def _restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
    """The body may hand the FPN just the stages that it reads."""
    widths, first = needed[f"{_NECK}.in_channels"], needed[f"{_NECK}.start_level"]
    if config.get(_STAGES) == [*range(first, len(widths))]:
        needed = needed | under(_NECK, in_channels=widths[first:], start_level=0)
    else:
        needed = needed | {_STAGES: [*range(len(widths))]}
    if needed.get(key := f"{_HEAD}.conv_bias") == "auto" and config.get(key) is not bool(
        checkpoint.norm_of("dense")
    ):
        del needed[key]  # it may also say outright what "auto" means
    for component, part in (("fpn", _NECK), ("dense", _HEAD)):
        norm, is_off = _NORMS.get(checkpoint.norm_of(component)), config.get(f"{part}.norm_cfg", "") is None
        if not is_off:
            needed[f"{part}.norm_cfg.type"] = norm or ("none" if part == _HEAD else None)
        elif norm:
            needed[f"{part}.norm_cfg"] = {"type": norm}
    return needed


def _render(delivery: Delivery) -> list[str]:
    checkpoint = delivery.checkpoint
    values = {
        **stock_body(checkpoint),
        **under(_NECK, type="FPN", num_outs=5),
        **under(f"{_HEAD}.loss_cls", type="FocalLoss", use_sigmoid=True),
        f"{_HEAD}.norm_cfg": None,
        **under("model.test_cfg", min_bbox_size=0, max_per_img=100, **{"nms.type": "nms"}),
    }
    tree = nested(values | dict(delivery.values))
    join_norms(
        checkpoint, tree["model"]["backbone"], fpn=tree["model"]["neck"], dense=tree["model"]["bbox_head"]
    )
    return finished(delivery, tree, learning_rate=0.01)


DENSE = HeadConfig(Dense, _structure, _render, _restate)
