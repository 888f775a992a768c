"""Every check that needs only the weights. Each tensor is read once, and none is kept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import InputConvention
from weightport.model.findings import Finding, NotChecked
from weightport.model.modules import Layer
from weightport.model.shapes import layer_of
from weightport.rules.attention import attention_heads, attention_layout, measure_heads
from weightport.rules.channel_order import channel_order, measure_channel_order
from weightport.rules.input_scale import ScaleMeasurement, input_scale, measure_input_scale
from weightport.rules.measurement import REPAIRED, Advice, Measurement
from weightport.rules.norm_statistics import lost_norm_statistics, negative_variance, swapped_statistics
from weightport.rules.patch_gain import cuts_patches, measure_patch_gain
from weightport.rules.patches import PatchStatistics
from weightport.rules.positions import lost_positions, merging_order
from weightport.rules.untrained import Texture, untrained_weights
from weightport.rules.values import Extent, float16_overflow, non_finite


@dataclass(frozen=True)
class WeightChecks:
    """`expected` is the input convention that the evidence speaks for: the given one, if nothing is amiss."""

    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    scale: Measurement
    order: Measurement
    expected: InputConvention
    measured: Mapping[str, Measurement]  # all of them, by the rule that holds each against the conventions


def check_weights(
    checkpoint: Checkpoint, advice: Advice, own_images: PatchStatistics | None = None
) -> WeightChecks:
    """The checkpoint may have holes. `own_images` are tried where natural photos do not explain the stem."""
    extents, noise, zero = _scan(checkpoint)
    findings = [
        *non_finite(extents),
        *swapped_statistics(checkpoint),
        *negative_variance(checkpoint),
        *lost_norm_statistics(checkpoint),
        *untrained_weights(checkpoint, noise, zero),
        *float16_overflow(extents),
    ]
    is_sound = not any(finding.rule == "non-finite-weights" for finding in findings)
    findings += _misplaced(checkpoint, noise) if is_sound else []
    order, scale = _measure_input(checkpoint, extents, noise + zero, own_images)
    given = expected = checkpoint.conventions.input
    if isinstance(scale, ScaleMeasurement) and scale.expected:
        expected = scale.expected
    elif order.verdict not in (None, given.order):
        expected = given.flipped()
    if expected != given:
        # One remedy settles both, so that following either finding is enough.
        remedy = advice(**vars(expected))
        findings += [*input_scale(checkpoint, scale, remedy), *channel_order(checkpoint, order, remedy)]
    elif checkpoint.is_repaired:
        scale = Measurement.unknown(REPAIRED)
    measured = {"input-scale": scale, "channel-order": order}
    if "attention_heads" in checkpoint.relevant_conventions() and is_sound:
        is_in_order = not any(finding.rule == "attention-layout" for finding in findings)
        heads = measure_heads(checkpoint) if is_in_order else Measurement.unknown("q, k and v are misplaced")
        findings += attention_heads(checkpoint, heads, advice)
        measured["attention-heads"] = heads
    skipped = tuple(NotChecked(check, m.evidence) for check, m in measured.items() if m.verdict is None)
    return WeightChecks(tuple(findings), skipped, scale, order, expected, measured)


def _misplaced(checkpoint: Checkpoint, noise: list[str]) -> list[Finding]:
    """In a body that is noise throughout, nothing has a place that it could be out of."""
    layers = [
        name for name, module in checkpoint.only("backbone").modules.items() if isinstance(module, Layer)
    ]
    if checkpoint.architecture.norm != "layer" or sum(name in noise for name in layers) >= 0.75 * len(layers):
        return []
    return [*attention_layout(checkpoint), *lost_positions(checkpoint), *merging_order(checkpoint)]


def as_warnings(findings: Iterable[Finding]) -> list[Finding]:
    """These findings for a job that can go on with any finite weights."""
    return [
        replace(finding, severity="warning")
        if finding.severity == "error" and finding.rule != "non-finite-weights"
        else finding
        for finding in findings
    ]


def _scan(checkpoint: Checkpoint) -> tuple[list[Extent], list[str], list[str]]:
    """Every tensor's extent, the layers whose weight is noise, and those whose weight is zero."""
    extents, noise, zero = [], [], []
    for name, tensor in checkpoint.tensors():
        if not tensor.is_float:
            continue
        values = tensor.load()
        extents.append(extent := Extent.of(tensor, values))
        module = checkpoint.modules[name]
        if not isinstance(module, Layer) or tensor is not module.weight or not extent.is_finite:
            continue
        if _may_stay_fresh(checkpoint, name, is_zero=extent.peak == 0):
            continue
        if extent.peak == 0:
            zero.append(name)
        elif (texture := Texture.of(values)) and texture.is_noise:
            noise.append(name)
    return extents, noise, zero


def _may_stay_fresh(checkpoint: Checkpoint, name: str, *, is_zero: bool) -> bool:
    """A body's layer that starts at zero holds no initial noise, and stays zero in the frozen stage."""
    slot = checkpoint.architecture.slots.get(name)
    if slot is None or not slot.stage or slot.spread != 0:
        return False
    return not is_zero or slot.stage == checkpoint.architecture.body.features()[0].name


def _measure_input(
    checkpoint: Checkpoint, extents: list[Extent], untrained: list[str], own_images: PatchStatistics | None
) -> tuple[Measurement, Measurement]:
    name = checkpoint.first_conv
    if not checkpoint.conventions.is_for_photos:
        unknown = Measurement.unknown("this check needs RGB photos, and the weights are for other images")
        return unknown, unknown
    stem = [tensor for owner, tensor in checkpoint.tensors() if layer_of(owner) == name]
    if name not in checkpoint.modules or len(checkpoint.modules[name].weight.shape) != 4:
        unknown = Measurement.unknown("the first layer is missing")
        return unknown, unknown
    if any(extent.tensor in stem and not extent.is_finite for extent in extents):
        unknown = Measurement.unknown("the first layer is not finite")
        return unknown, unknown
    order = measure_channel_order(checkpoint.modules[name].weight.load(), checkpoint.key_of(name))
    if name in untrained and len(untrained) < 5:
        return order, Measurement.unknown("the first layer is not the one that its norm was trained with")
    if cuts_patches(checkpoint):
        return order, measure_patch_gain(checkpoint)
    is_rgb = (order.verdict or checkpoint.conventions.order) == "RGB"
    return order, measure_input_scale(checkpoint, "RGB" if is_rgb else "BGR", own_images)
