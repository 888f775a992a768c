"""Move Swin and ConvNeXt between a classifier's one final norm and a detector's norm on each stage."""

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.model.families.staged import STAGES, Staged
from weightport.passes.changes import Change, changed, plain_norm

_LAST = f"body.norm{STAGES[-1]}"


def _staged(checkpoint: Checkpoint) -> Staged:
    if not isinstance(body := checkpoint.architecture.body, Staged):
        raise Unrepresentable(f"its table adapts a {body} as if it were a Swin or a ConvNeXt")
    return body


def output_norms(checkpoint: Checkpoint) -> Change | None:
    """A detector's own are left as they are: it may read only its last stages."""
    body = _staged(checkpoint)
    lacking = [stage for stage in STAGES if stage not in body.output_norms]
    if checkpoint.architecture.neck or not (lacking or body.closing_norm):
        return None
    added = {f"body.norm{stage}": plain_norm(checkpoint, body.stage_widths[stage]) for stage in lacking}
    detail = f"{len(added)} added with scale 1 and shift 0, so the stages' outputs are normalised"
    if _LAST in added and body.closing_norm:
        added[_LAST] = checkpoint.modules[body.CLOSING_NORM]  # type: ignore[assignment]
        detail = (
            f"the classifier's norm becomes the last stage's, and the others get {len(added) - 1} new ones"
        )
    adapted = changed(checkpoint, added, [body.CLOSING_NORM])
    return Change(
        adapted, "output norms", detail if added else "the classifier's norm is left out", not added
    )


def closing_norm(checkpoint: Checkpoint) -> Change | None:
    body = _staged(checkpoint)
    if not body.output_norms:
        return None
    if body.classifier is not None and not body.closing_norm:
        raise Unrepresentable("its classifier normalises after pooling, and this one before")
    closing = checkpoint.modules[body.CLOSING_NORM if body.closing_norm else _LAST]
    adapted = changed(checkpoint, {body.CLOSING_NORM: closing}, [f"body.norm{stage}" for stage in STAGES])
    return Change(adapted, "output norms", "left out, so the stages' outputs are not normalised", exact=False)


def spare_closing_norm(checkpoint: Checkpoint) -> Change | None:
    """For a backbone class that holds the classifier's norm too, and never runs it."""
    body = _staged(checkpoint)
    if body.closing_norm:
        return None
    spare = changed(checkpoint, {body.CLOSING_NORM: plain_norm(checkpoint, body.stage_widths[-1])})
    return Change(spare, "final norm", "added; the backbone holds one, and does not use it")
