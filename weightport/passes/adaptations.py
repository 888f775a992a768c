"""The changes to a backbone's structure that a table's `adapts` or a new detector can ask for by name."""

from collections.abc import Callable, Collection
from dataclasses import replace

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.modules import Module, Parameter, output_width
from weightport.passes import stage_norms, vit
from weightport.passes.arithmetic import filled
from weightport.passes.changes import Change, changed

# As Detectron2 and MMDetection compute. On images of the size that it was trained at, a body cannot tell.
_DETECTORS: dict[str, dict[str, object]] = {
    "swin": {"window_shift": "always", "window_padding": "before-shift", "partial_patches": "padded"},
    "vit": {"partial_patches": "dropped", "pad_to": 32},
}


def _detector_conventions(checkpoint: Checkpoint) -> Change:
    conventions = checkpoint.conventions
    values = dict(_DETECTORS[checkpoint.architecture.body.NAME])
    if conventions.position_resampling == "none":
        values["position_resampling"] = "plain"
    values = {name: value for name, value in values.items() if conventions.source_of(name) != "flag"}
    return Change(replace(checkpoint, conventions=conventions.updated(values, "embedded")), "", "")


def _zero_biases(checkpoint: Checkpoint) -> Change | None:
    slots, modules = checkpoint.architecture.slots, dict[str, Module]()
    for name, layer in checkpoint.modules.items():
        if name in slots and layer.bias is None and (slots[name].bias_group or name.startswith("classifier")):
            modules[name] = replace(layer, bias=filled(layer.weight, 0, output_width(layer)))  # type: ignore[arg-type]
    return (
        Change(changed(checkpoint, modules), "biases", f"{len(modules)} added as zeros") if modules else None
    )


def _unit_block_scale(checkpoint: Checkpoint) -> Change | None:
    lasts = (slot for slot in checkpoint.architecture.slots.values() if slot.name.endswith(".mlp.fc2"))
    scales = {
        name: Parameter(filled(checkpoint.modules[slot.name].weight, 1, slot.outputs))
        for slot in lasts
        if (name := f"{slot.block}.gamma") not in checkpoint.modules
    }
    return Change(changed(checkpoint, scales), "layer scale", "added as ones") if scales else None


# In the order in which they run.
ADAPTATIONS: dict[str, Callable[[Checkpoint], Change | None]] = {
    "zero-biases": _zero_biases,
    "projection": vit.projection,
    "unit-layer-scale": vit.unit_layer_scale,
    "folded-layer-scale": vit.folded_layer_scale,
    "patches-only": vit.patches_only,
    "one-unused-position": vit.one_unused_position,
    "class-position": vit.class_position,
    "no-token-positions": vit.no_token_positions,
    "all-positions-or-none": vit.all_positions_or_none,
    "token-norm": vit.token_norm,
    "final-norm": vit.final_norm,
    "classifier-on-token": vit.classifier_on_token,
    "classifier-on-token-and-mean": vit.classifier_on_token_and_mean,
    "patch-16": vit.patch_16,
    "unit-block-scale": _unit_block_scale,
    "output-norms": stage_norms.output_norms,
    "closing-norm": stage_norms.closing_norm,
    "spare-closing-norm": stage_norms.spare_closing_norm,
    "detector-conventions": _detector_conventions,
}


def adapted(checkpoint: Checkpoint, wanted: Collection[str]) -> tuple[Checkpoint, list[Change]]:
    """The result, and the changes that there is something to say about."""
    for name in (name for name in wanted if name not in ADAPTATIONS):
        raise WeightportError(
            f"There is no adaptation named {name}.", f"Choose from: {', '.join(ADAPTATIONS)}."
        )
    changes = []
    for name, adaptation in ADAPTATIONS.items():
        if name in wanted and (change := adaptation(checkpoint)):
            checkpoint = change.checkpoint
            changes += [change] if change.detail else []
    return checkpoint, changes
