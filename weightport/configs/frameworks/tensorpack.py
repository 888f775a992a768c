"""tensorpack's Faster R-CNN takes its config on the command line, so the file holds one KEY=VALUE a line."""

from typing import Any

from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks import anatomy
from weightport.model.checkpoint import Checkpoint


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    anatomy.require_regular_body(checkpoint, stock_widths=True)
    values: dict[str, Any] = {
        "MODE_FPN": architecture.neck != "c4",
        "MODE_MASK": "mask" in architecture.heads,
        "BACKBONE.RESNET_NUM_BLOCKS": list(architecture.blocks),
        "BACKBONE.NORM": "GN" if anatomy.norm_of(checkpoint, "backbone") == "group" else "FreezeBN",
    }
    return values | _heads(checkpoint) if architecture.neck else values


def _heads(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    norms = {component: anatomy.norm_of(checkpoint, component) for component in ("fpn", "box", "mask")}
    anatomy.require("batch" not in norms.values(), "its FPN and heads have no batch norms")
    anatomy.require(len(anatomy.widths(checkpoint, "rpn.conv")) == 1, "its RPN has one convolution")
    values: dict[str, Any] = {"DATA.NUM_CATEGORY": architecture.classes}
    if "mask" in architecture.heads:
        convs = 0 if architecture.neck == "c4" else 4
        anatomy.require(
            len(anatomy.widths(checkpoint, "mask.conv")) == convs, f"its mask head has {convs} convs"
        )
        values["MRCNN.HEAD_DIM"] = anatomy.one_width(checkpoint, "mask.conv", "mask.deconv", default=256)
    if architecture.neck == "c4":
        return values | {"RPN.HEAD_DIM": anatomy.width(checkpoint, "rpn.conv1")}
    layers = tuple(len(anatomy.widths(checkpoint, run)) for run in ("box.conv", "box.fc"))
    anatomy.require(
        layers in ((0, 2), (4, 1)), "its box head has two linear layers, or four convolutions and one"
    )
    anatomy.require(anatomy.box_resolution(checkpoint) == 7, "its box head pools 7x7")
    anatomy.require(len(checkpoint.conventions.anchor_sizes) == 5, "its FPN has one anchor size a level")
    box_head = "2fc" if layers == (0, 2) else "4conv1fc_gn" if norms["box"] else "4conv1fc"
    return values | {
        "FPN.NUM_CHANNEL": anatomy.one_width(checkpoint, "fpn.output", "rpn.conv", default=256),
        "FPN.NORM": "GN" if norms["fpn"] else "None",
        "FPN.FRCNN_HEAD_FUNC": f"fastrcnn_{box_head}_head",
        "FPN.FRCNN_CONV_HEAD_DIM": anatomy.one_width(checkpoint, "box.conv", default=256),
        "FPN.FRCNN_FC_HEAD_DIM": anatomy.one_width(checkpoint, "box.fc", default=1024),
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
    blocks=lambda config: config.get("BACKBONE.RESNET_NUM_BLOCKS"),
    line=_line,
)
