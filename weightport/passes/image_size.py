"""`convert --image-size`: fit a ViT or Swin to a target that is built for one image size."""

from dataclasses import replace

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.families.swin import Swin
from weightport.passes import vit
from weightport.passes.changes import Change


def _swin_at(checkpoint: Checkpoint, side: int) -> Change:
    body = checkpoint.architecture.body
    assert isinstance(body, Swin)
    step = body.usual_size
    if side <= 0 or side % step:
        raise WeightportError(
            f"With --image-size {side}, the feature maps of this {body} would not divide into whole windows.",
            f"Give a multiple of {step}. On other sizes, the frameworks pad their windows in different ways.",
        )
    conventions = checkpoint.conventions.updated({"built_size": side}, "flag")
    return Change(replace(checkpoint, conventions=conventions), "image size", f"built for {side}x{side}")


_BY_FAMILY = {"vit": vit.at_image_size, "swin": _swin_at}


def at_image_size(checkpoint: Checkpoint, side: int) -> Change:
    architecture = checkpoint.architecture
    if architecture.head or architecture.body.NAME not in _BY_FAMILY:
        raise WeightportError(
            f"--image-size is for a bare ViT or Swin, and this is a {architecture}.",
            "Leave it out." + " A detector's size is set with --set min_size=N." * bool(architecture.head),
        )
    return _BY_FAMILY[architecture.body.NAME](checkpoint, side)
