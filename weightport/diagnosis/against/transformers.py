"""Comparing two ViTs, Swins or ConvNeXts: what may rightly differ, and the mistakes that scripts make."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weightport.diagnosis.mirroring import MISTAKES
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.vit import Vit
from weightport.model.findings import Finding
from weightport.model.modules import Module, tensors_of
from weightport.model.words import CONVERT_AGAIN
from weightport.passes import vit
from weightport.passes.adaptations import adapted
from weightport.rules.attention import ROW_MISTAKES, attention_blocks

# A target may lack a setting for the first kind. The second kind is always a mistake.
SIZE_SETTINGS = ("position_resampling", "partial_patches", "window_shift", "window_padding", "built_size")
_MISTAKEN_SETTINGS = ("attention_heads", "attention_windows", "activation", "layer_norm_eps")


def mistaken_settings(ours: Checkpoint, source: Checkpoint) -> list[str]:
    def differs(name: str) -> bool:
        one, other = getattr(ours.conventions, name), getattr(source.conventions, name)
        return abs(one - other) > 1e-6 if name == "layer_norm_eps" else one != other

    relevant = {*ours.relevant_conventions(), *source.relevant_conventions()}
    return [name for name in _MISTAKEN_SETTINGS if name in relevant and differs(name)]


def in_one_form(ours: Checkpoint, source: Checkpoint) -> tuple[Checkpoint, Checkpoint]:
    """With whatever a conversion rightly does to a ViT's tensors done to both."""
    if mistaken_settings(ours, source):  # then the first layer that differs should be the mistake's
        sizing = {name: getattr(ours.conventions, name) for name in SIZE_SETTINGS}
        source = replace(source, conventions=source.conventions.updated(sizing))
    here, there = ours.architecture.body, source.architecture.body
    if not (isinstance(here, Vit) and isinstance(there, Vit)):
        return ours, source
    if here.grid != there.grid and here.grid <= vit.MOST_POSITIONS:
        source = vit.at_image_size(source, here.grid * there.patch).checkpoint
    wanted = {
        "folded-layer-scale": here.layer_scale != there.layer_scale,
        "no-token-positions": here.placed_tokens != there.placed_tokens,
        "patch-16": here.patch != there.patch,
    }
    steps = [step for step, is_wanted in wanted.items() if is_wanted]
    return adapted(ours, steps)[0], adapted(source, steps)[0]


def dropped_layer_scale(ours: Checkpoint, source: Checkpoint) -> Iterator[Finding]:
    """differs-from-source, for a file that has the source's layers as they were, and not its layer scales."""
    scale = next((name for name in source.modules if name.endswith(("ls2.gamma", ".gamma"))), "")
    if (
        not scale.startswith("body.")
        or scale in ours.modules
        or (source.modules[scale].weight.float64() == 1).all()
    ):
        return
    layer = f"{source.architecture.slots[scale].block}.mlp.fc2"
    if layer in ours.modules and np.array_equal(
        ours.modules[layer].weight.load(), source.modules[layer].weight.load()
    ):
        yield Finding.error(
            "differs-from-source",
            where=ours.key_of(layer),
            message=f"The source has layer scales, such as {source.key_of(scale)}. "
            "Reason: the layer scales were dropped, and not folded into the layers before them.",
            remedy=CONVERT_AGAIN,
        )


def transformer_mistakes(source: Checkpoint, name: str) -> Iterator[tuple[str, Module]]:
    """Each with what it makes of the source's module."""
    module = source.modules[name]

    def changed(change: object, *fields: str) -> Module:
        tensors = {field: t for field, t in tensors_of(module).items() if field in fields or not fields}
        return replace(module, **{field: t.then(change) for field, t in tensors.items()})  # type: ignore[arg-type]

    if not name.startswith("body."):
        return
    yield from (
        (mistake.reason, changed(mistake.change)) for mistake in MISTAKES if name.endswith(mistake.endings)
    )
    if name.endswith(".attn.qkv") and (
        heads := attention_blocks(source).get(source.architecture.slots[name].block)
    ):
        for reason, mistake in ROW_MISTAKES.items():
            yield reason, changed(lambda rows, mistake=mistake: mistake(rows, heads))
        for reason, thirds in (("q is", [0]), ("k is", [1]), ("v is", [2]), ("q, k and v are", [0, 1, 2])):
            yield (
                f"{reason} transposed",
                changed(lambda rows, thirds=thirds: _transposed(rows, thirds), "weight"),
            )
    if name.endswith((".downsample.norm", ".downsample.reduction")):
        unfolded = np.arange(module.weight.shape[-1]).reshape(-1, 2, 2).T.ravel()
        for order in (unfolded, np.argsort(unfolded)):
            yield (
                "patch merging is in the other framework's order",
                changed(lambda t, order=order: t[..., order]),
            )


def _transposed(fused: np.ndarray, thirds: list[int]) -> np.ndarray:
    return np.concatenate([part.T if at in thirds else part for at, part in enumerate(np.split(fused, 3))])
