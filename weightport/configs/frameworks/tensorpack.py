"""tensorpack's Faster R-CNN takes its config on the command line, so the file holds one KEY=VALUE a line."""

from typing import Any

from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks.limits import one_width, rcnn_of, require
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.rcnn_branches import Mask


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    has_pyramid, head = checkpoint.architecture.has_pyramid, rcnn_of(checkpoint)
    values: dict[str, Any] = {"MODE_FPN": has_pyramid, "MODE_MASK": "mask" in checkpoint.architecture.heads}
    if head is None:
        return values
    norms = {component: checkpoint.norm_of(component) for component in ("fpn", "box", "mask")}
    require("batch" not in norms.values(), "its FPN and heads have no batch norms")
    require(len(head.rpn_convs) == 1, "its RPN has one convolution")
    values["DATA.NUM_CATEGORY"] = head.classes
    if mask := head.branch(Mask):
        convs = 4 if has_pyramid else 0
        require(len(mask.convs) == convs, f"its mask head has {convs} convs")
        values["MRCNN.HEAD_DIM"] = one_width("mask", *mask.convs, mask.upsampled)
    if not has_pyramid:
        return values | {"RPN.HEAD_DIM": head.rpn_convs[0]}
    layers = len(head.box_convs), len(head.box_fcs)
    require(layers in ((0, 2), (4, 1)), "its box head has two linear layers, or four convolutions and one")
    require(head.pooled_side == 7, "its box head pools 7x7")
    require(len(checkpoint.conventions.anchor_sizes) == 5, "its FPN has one anchor size a level")
    box_head = "2fc" if layers == (0, 2) else "4conv1fc_gn" if norms["box"] else "4conv1fc"
    return values | {
        "FPN.NUM_CHANNEL": one_width("fpn and rpn.conv", head.neck.width, *head.rpn_convs),
        "FPN.NORM": "GN" if norms["fpn"] else "None",
        "FPN.FRCNN_HEAD_FUNC": f"fastrcnn_{box_head}_head",
        "FPN.FRCNN_CONV_HEAD_DIM": one_width("box.conv", *head.box_convs),
        "FPN.FRCNN_FC_HEAD_DIM": one_width("box.fc", *head.box_fcs),
        "FPN.MRCNN_HEAD_FUNC": f"maskrcnn_up4conv{'_gn' if norms['mask'] else ''}_head",
    }


def _line(key: str, value: Any) -> str:
    return f"{key}={value}" if isinstance(value, str) else f"{key}={value}".replace(" ", "")


def _render(delivery: Delivery) -> list[str]:
    values = dict(delivery.values)
    command = "predict.py --load WEIGHTS --predict IMAGE"
    if delivery.checkpoint.architecture.neck is None:
        values["BACKBONE.WEIGHTS"], command = str(delivery.weights.absolute()).replace("\n", "?"), "train.py"
    header = delivery.header(f"Use: grep ^[A-Z] THIS_FILE | xargs -d '\\n' python {command} --config")
    body = "".join(f"{_line(key, value)}\n" for key, value in values.items())
    return [header + body + delivery.footer]


FRAMEWORK = Framework(
    "tensorpack",
    ".cfg",
    _render,
    _structure,
    recognises=lambda config: config.has_section("BACKBONE.", "MODE_FPN"),
    line=_line,
)
