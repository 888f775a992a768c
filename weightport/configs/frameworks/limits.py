"""Shared checks that refuse a neck or head which a framework's config cannot describe."""

from weightport.configs.settings import P3_TO_P7_STRIDES
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.families.dense import Dense
from weightport.model.families.fpn_p7 import FpnP7
from weightport.model.families.rcnn import Rcnn


def rcnn_of(checkpoint: Checkpoint, *relatives: type[Rcnn]) -> Rcnn | None:
    """None for a bare backbone. `relatives` are the other R-CNN families that the framework builds."""
    head = checkpoint.architecture.head
    if head is None or (isinstance(head, Rcnn) and type(head) in (Rcnn, *relatives)):
        return head
    raise Unrepresentable(f"it has no {head}")


def dense_on_p7(checkpoint: Checkpoint, *, top_is_normed: bool = False) -> tuple[Dense, FpnP7]:
    """`top_is_normed`: the framework gives P6 and P7 the norm that the other levels have."""
    head, neck = checkpoint.architecture.head, checkpoint.architecture.neck
    assert isinstance(head, Dense)
    if not isinstance(neck, FpnP7) or tuple(level.stride for level in neck.levels()) != P3_TO_P7_STRIDES:
        raise Unrepresentable(f"its {head} is written for an FPN with the strides 8 to 128")
    have = "have the other levels' norm" if top_is_normed else "have no norms"
    require(neck.top_normed == (top_is_normed and neck.normed), f"its P6 and P7 {have}")
    return head, neck


def one_width(layers: str, *widths: int) -> int:
    """The frameworks' default where there are no such layers."""
    if len(set(widths)) > 1:
        raise Unrepresentable(f"it builds {layers} layers of one width, not {sorted(set(widths))}")
    return widths[0] if widths else 256


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unrepresentable(reason)
