"""Refusals that the frameworks' configs share, for heads that they have no way to describe."""

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.families.rcnn import Rcnn


def rcnn_of(checkpoint: Checkpoint, *relatives: type[Rcnn]) -> Rcnn | None:
    """None for a bare backbone. `relatives` are the other R-CNN families that the framework builds."""
    head = checkpoint.architecture.head
    if head is None or (isinstance(head, Rcnn) and type(head) in (Rcnn, *relatives)):
        return head
    raise Unrepresentable(f"it has no {head}")


def one_width(layers: str, *widths: int) -> int:
    """The frameworks' default where there are no such layers."""
    if len(set(widths)) > 1:
        raise Unrepresentable(f"it builds {layers} layers of one width, not {sorted(set(widths))}")
    return widths[0] if widths else 256


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unrepresentable(reason)
