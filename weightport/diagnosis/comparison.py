"""`verify --against`: where a converted file first differs from its source, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from weightport.diagnosis.causes import with_consequences
from weightport.diagnosis.effective import input_differences, kernel_of
from weightport.diagnosis.mistakes import DROPPED_STATISTICS
from weightport.diagnosis.outputs import Differences, output_differences
from weightport.diagnosis.running import layer_key
from weightport.diagnosis.search import Explanation, explain
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, NotChecked, rule
from weightport.pipeline.opening import Opened
from weightport.rules.input_scale import ScaleMeasurement, scale_fault
from weightport.rules.measurement import origin_of
from weightport.rules.norm_statistics import REPAIR
from weightport.rules.weights import check_weights

# Relative L2 errors. Below the second, a difference counts only if the weights show a reason for it.
_NOISE, _AGREES, _HARMLESS = 5e-5, 1e-3, 0.05
_IMAGES = 1  # a wrong tensor shows on any image


@dataclass(frozen=True)
class Comparison:
    """
    Attributes:
        source: as it was compared: the components that both have, with its input as measured if need be.
        causes: mistakes that have a rule of their own, such as channel-order.
        difference: the differs-from-source findings.
        is_settled: the causes account for the whole difference.
    """

    source: Checkpoint
    differences: Differences = field(default_factory=lambda: Differences({}, {}))
    causes: tuple[Finding, ...] = ()
    difference: tuple[Finding, ...] = ()
    is_settled: bool = False
    not_checked: tuple[NotChecked, ...] = ()

    def still_unchecked(self, skipped: Sequence[NotChecked]) -> tuple[NotChecked, ...]:
        """The examination's unmade checks, without those that the source stands in for, and our own."""
        answered = ("statistics-mismatch", *_CLAUSES) if self.differences.layers else ()
        return (*(skip for skip in skipped if skip.check not in answered), *self.not_checked)

    def merged_with(self, findings: Sequence[Finding]) -> list[Finding]:
        """The examination's findings with these. The source outranks what was measured without it."""
        by_rule = {finding.rule: finding for finding in findings if finding.severity != "note"}
        causes = [
            replace(own, severity="error", message=own.message.replace("probably ", ""), remedy=cause.remedy)
            if (own := by_rule.get(cause.rule))
            else cause
            for cause in self.causes
        ]
        others = [finding for finding in findings if finding.rule not in {cause.rule for cause in causes}]
        if self.is_settled:
            return [with_consequences(causes[0], self.difference), *causes[1:], *others]
        return [*self.difference, *causes, *others]


def compare(
    opened: Opened, original: Opened, squares: Sequence[np.ndarray], device: torch.device
) -> Comparison:
    """Both must be complete."""
    components = [set(map(names.component_of, o.checkpoint.modules)) for o in (opened, original)]
    shared = components[0] & components[1]
    ours, (source, notes) = opened.checkpoint.only(*shared), _with_measured_input(original)
    source = source.only(*shared)
    lone = [name for name in names.COMPONENTS if name in (components[0] ^ components[1]) - {"classifier"}]
    skipped = (NotChecked("differs-from-source", f"only one file has: {', '.join(lone)}"),) * bool(lone)
    if misfit := list(_other_architecture(ours, source)):
        return Comparison(source, difference=tuple(misfit), not_checked=skipped)

    differences = output_differences(ours, source, squares[:_IMAGES], device)
    explanation = explain(ours, source)
    causes = tuple(_causes(opened, ours, source, explanation))
    residual = None
    if explanation.reasons or causes:
        residual = _error_once_explained(ours, source, explanation, squares[:_IMAGES], device)
    found = tuple(differs_from_source(ours, source, differences, explanation, causes, residual))
    if not any(finding.severity == "error" for finding in found):
        causes = ()
    is_settled = (
        bool(causes) and not explanation.unexplained and set(explanation.reasons) <= {DROPPED_STATISTICS}
    )
    return Comparison(source, differences, causes, (*found, *notes), is_settled, skipped)


@rule("differs-from-source")
def differs_from_source(
    ours: Checkpoint,
    source: Checkpoint,
    differences: Differences,
    explanation: Explanation,
    causes: Sequence[Finding],
    residual: float | None,
) -> Iterator[Finding]:
    """The file does not compute what the checkpoint given with `--against` computes.

    Both run on the same image, each with its own conventions, and the place given is the first layer whose
    output differs by more than 0.1%. Known mistakes are then made on the source until its layers become the
    file's: statistics dropped, a kernel transposed, channels flipped, another scale, eps or stride placement,
    two tensors swapped.

    Differences that a correct conversion can leave are a note, or a warning above 5%: rounding to half
    precision, another padding, and a pixel mean folded into the first layer, which changes the image's
    border. So are the differences between two frameworks' detectors, which are measured as agreement of
    detections.
    """
    largest = max(differences.layers.values())
    bound = _NOISE if largest <= _AGREES and (explanation.layers or causes) else _AGREES
    measured = [name for name, error in differences.layers.items() if error > bound]
    unmeasured = [name for name in explanation.layers if name not in differences.layers]
    if not measured and not unmeasured:
        return
    first = (measured or unmeasured)[0]
    key = layer_key(ours, first)
    stage, error = list(differences.stages.items())[-1]
    effect = f", and {stage} by {_share(error)}" if error > _AGREES else ""
    if not (explanation.layers or causes):
        yield from _lesser_difference(ours, source, explanation, key, f"{stage} by {_share(error)}", error)
        return

    reasons = [_reason(ours, reason, layers, explanation) for reason, layers in explanation.reasons.items()]
    reasons += [_CLAUSES[cause.rule] for cause in causes if cause.rule in _CLAUSES]
    evidence = [f"Found: {reason}." for reason in reasons] if reasons[1:] or explanation.unexplained else []
    if explanation.unexplained:
        evidence.append(_resemblance(ours, source, explanation.unexplained))
    elif residual is not None and residual <= _HARMLESS:
        evidence.append(f"With the same done to the source, the two agree to {residual:.1g}.")
    amount = (
        f" by {_share(differences.layers[first])}"
        if np.isfinite(differences.layers.get(first, np.inf))
        else ""
    )
    why = f" Reason: {reasons[0]}." if len(reasons) == 1 and not explanation.unexplained else ""
    yield Finding(
        "differs-from-source",
        "error" if unmeasured or largest > _AGREES else "warning",
        where=key,
        message=f"The first layer that differs from the source is {key}{amount}{effect}.{why}",
        evidence=tuple(evidence),
        items=tuple(layer_key(ours, name) for name in explanation.layers) if explanation.layers[1:] else (),
        remedy="Convert again from the source, with `weightport convert`.",
    )


_CLAUSES = {
    "channel-order": "the channel order is flipped",
    "input-scale": "the input has another scale or mean",
    "stride-placement": "the stride is in the other convolution",
}


def _causes(
    opened: Opened, ours: Checkpoint, source: Checkpoint, explanation: Explanation
) -> Iterator[Finding]:
    if layers := explanation.reasons.get(DROPPED_STATISTICS):
        yield Finding.error(
            "lost-norm-statistics",
            where=layer_key(ours, layers[0]),
            message=f"The running statistics were dropped, not folded in, in {len(layers)} of the norms.",
            remedy=REPAIR,
        )
    given, needed = ours.conventions.input, explanation.needed
    stem = ours.key_of(ours.first_conv)
    for kind in input_differences(given, needed, explanation.tolerance) if needed else ():
        assert needed is not None
        excess = float(np.mean(needed.pixel_std) / np.mean(given.pixel_std))
        yield Finding.error(
            "channel-order" if kind == "order" else "input-scale",
            where=stem,
            message=f"The weights expect {needed.order} input, but are given {given.order}."
            if kind == "order"
            else f"The input is {scale_fault(excess)} for these weights.",
            evidence=(
                f"Given:    {given}; {origin_of(ours, 'order', 'range', 'mean', 'std')}",
                f"Expected: {needed}, on which {stem} computes what the source's first layer does",
            ),
            remedy=opened.advice(**vars(needed)),
        )
    here, there = ours.conventions.stride_in, source.conventions.stride_in
    if here != there and ours.architecture.block == "bottleneck":
        yield Finding.error(
            "stride-placement",
            where=ours.key_of("res3.0.conv1"),
            message=f"The source has the stride in the {there} ({origin_of(source, 'stride_in')}), "
            f"and this file in the {here} ({origin_of(ours, 'stride_in')}).",
            remedy=opened.advice(stride_in=there),
        )


def _lesser_difference(
    ours: Checkpoint, source: Checkpoint, explanation: Explanation, key: str, effect: str, error: float
) -> Iterator[Finding]:
    """The weights are the source's, so this is the rounding, the border, or a setting of the body."""
    here, there = ours.conventions, source.conventions
    reasons = [f"the weights were rounded to {explanation.rounding}"] * bool(explanation.rounding)
    if here.padding != there.padding:
        reasons.append(f"the padding is {here.padding}, where the source's is {there.padding}")
    if not np.allclose(sorted(here.input.pixel_mean), sorted(there.input.pixel_mean), atol=0.01):
        reasons.append(
            "another pixel mean was folded into the first layer, which is exact but for the border"
        )
    expected = bool(reasons)
    if ours.architecture.norm == "group":
        settings = [
            name for name in ("norm_groups", "norm_eps") if getattr(here, name) != getattr(there, name)
        ]
        reasons += [f"{n} is {getattr(here, n)}, where the source's is {getattr(there, n)}" for n in settings]
    yield Finding(
        "differs-from-source",
        "error" if not expected else "warning" if error > _HARMLESS else "note",
        where=key,
        message=f"The weights match the source's, but the outputs differ from {key} on: {effect}.",
        evidence=tuple(f"Reason: {reason}." for reason in reasons),
    )


def _other_architecture(ours: Checkpoint, source: Checkpoint) -> Iterator[Finding]:
    kinds = [(c.architecture.body_name, c.architecture.blocks) for c in (ours, source)]
    if kinds[0] != kinds[1]:
        yield Finding.error(
            "differs-from-source",
            where=ours.key_of(ours.first_conv),
            message=f"This is a {kinds[0][0]}, and the source a {kinds[1][0]}: they are different networks.",
            remedy="Give --against the checkpoint that this file was converted from.",
        )


def _with_measured_input(original: Opened) -> tuple[Checkpoint, tuple[Finding, ...]]:
    """The source, with the input that its weights show if its own is only its layout's default."""
    source = original.checkpoint
    checks = check_weights(source.only("backbone"), original.advice)
    stated = any(source.conventions.source_of(name) != "assumed" for name in vars(checks.expected))
    guessed = isinstance(checks.scale, ScaleMeasurement) and checks.scale.folded and checks.scale.expected
    if stated or guessed or checks.expected == source.conventions.input:
        return source, ()
    note = Finding.note(
        "input-scale",
        where=source.key_of(source.first_conv),
        message=f"The source was run on the input that its weights show: {checks.expected}.",
        remedy="To state another: --against-input PRESET",
    )
    return replace(source, conventions=source.conventions.with_input(checks.expected)), (note,)


def _error_once_explained(
    ours: Checkpoint,
    source: Checkpoint,
    explanation: Explanation,
    squares: Sequence[np.ndarray],
    device: torch.device,
) -> float:
    """The largest error that is left between the file and a source with the same mistakes."""
    conventions = source.conventions.updated({"stride_in": ours.conventions.stride_in})
    mistaken = replace(source.with_modules(explanation.mistaken), conventions=conventions)
    fed = replace(ours, conventions=ours.conventions.with_input(explanation.needed or ours.conventions.input))
    return max(output_differences(fed, mistaken, squares, device).stages.values())


def _reason(ours: Checkpoint, reason: str, layers: list[str], explanation: Explanation) -> str:
    first = layers[0]
    if (partner := explanation.partners.get(first)) and partner in ours.modules and "layers'" in reason:
        return f"{reason} ({layer_key(ours, first)} and {layer_key(ours, partner)})"
    return f"{reason} ({f'{len(layers)} layers' if layers[1:] else layer_key(ours, first)})"


def _resemblance(ours: Checkpoint, source: Checkpoint, layers: list[str]) -> str:
    first = layers[0]
    start = f"No known mistake explains {layer_key(ours, first)}" + f" and {len(layers) - 1} more" * bool(
        layers[1:]
    )
    one, other = (kernel_of(checkpoint.modules[first]).astype(np.float64) for checkpoint in (ours, source))
    if one.shape != other.shape:
        return f"{start}: its shape is {one.shape}, and the source's {other.shape}."
    with np.errstate(all="ignore"):
        cosine = np.nan_to_num(np.vdot(one, other) / (np.linalg.norm(one) * np.linalg.norm(other)))
    if cosine > 1 - 1e-9:
        return f"{start}: its weight is the source's, but its bias or its norm is not."
    kind = "close to the source's, as after more training" if cosine > 0.5 else "unrelated to the source's"
    return f"{start}: its weights are {kind} (cosine {cosine:.4f})."


def _share(error: float) -> str:
    if not np.isfinite(error):
        return "an infinite amount"
    return (
        f"{error:.2g} times its size"
        if error >= 10
        else f"{100 * error:.2g}%"
        if error < 0.1
        else f"{error:.0%}"
    )
