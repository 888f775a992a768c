"""How much the features change when a target lacks a convention, and which losses are only a note."""

from typing import Any

# Errors are relative to the size of the last features, on one photo. docs/bodies.md has the method.
_EFFECTS = {
    "position_resampling": "no effect at the size that the position embeddings are stored for, which "
    "--image-size sets. At other sizes the features are off by 0.03 to 0.1",
    "partial_patches": "no effect if the image's sides are multiples of the patch size",
    "window_shift": "no effect if the last feature map is larger than a window, as on sides above 224. "
    "Otherwise the last stage may be off by 0.3 to 0.5",
    "window_padding": "no effect if every feature map divides into whole windows, as on multiples of 224. "
    "Otherwise the stages are off by up to 0.6",
    "activation": "features are off by 0.005 between the two GELUs, and by 0.3 with quick-gelu",
}
_AS_BUILT = (
    "timm and the authors' code fix the window shifts for the size that --image-size sets. On other sizes "
    "the last stage may be off by 0.3"
)
# Those that cost nothing at the size that the target's config states.
_SIZE_DEPENDENT = ("position_resampling", "partial_patches", "window_shift", "window_padding")
_USUAL = ("output norms",)  # every detector that starts from a classifier gets them
# These change which pixels or proposals the network sees, not how it treats them.
_SLIGHT = (
    "resize",
    "size_rounding",
    "pad_to",
    "delta_cap",
    "proposal_min_size",
    "proposal_min_score",
    "max_size",
    "min_score",
    "keypoint_upsampling",
)


def is_slight(name: str, value: Any, stock: Any) -> bool:
    """Whether losing this convention is only a note. `value` is the source's, and `stock` the target's."""
    if name == "layer_norm_eps":
        return abs(value - stock) <= 1e-6
    return name in (*_SLIGHT, *_SIZE_DEPENDENT, *_USUAL)


def effect_of(name: str, value: Any, stock: Any) -> str:
    """A clause to follow "`value` becomes `stock`"; empty where nothing has been measured."""
    if name == "layer_norm_eps":
        return (
            f"; features are off by {'about 0.00002' if is_slight(name, value, stock) else '0.0002 to 0.01'}"
        )
    if stock == "none":
        return "; the target takes one image size only, which --image-size sets"
    if "as-built" in (value, stock):
        return f"; {_AS_BUILT}"
    return f"; {_EFFECTS[name]}" if name in _EFFECTS else ""
