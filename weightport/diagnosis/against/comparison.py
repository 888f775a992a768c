"""`verify --against`: where a converted file first differs from its source, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from weightport.diagnosis.against.descent import descent, fine_tuned_descendant
from weightport.diagnosis.against.difference import SETTING_REASONS, differs_from_source, other_architecture
from weightport.diagnosis.against.effective import input_differences
from weightport.diagnosis.against.mistakes import DROPPED_STATISTICS
from weightport.diagnosis.against.outputs import Differences, output_differences
from weightport.diagnosis.against.search import Explanation, explain
from weightport.diagnosis.against.transformers import dropped_layer_scale, in_one_form, mistaken_settings
from weightport.diagnosis.causes import with_consequences
from weightport.diagnosis.running import layer_key
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, NotChecked
from weightport.model.shapes import layer_of
from weightport.passes.boxes import change_anchor_offset, change_box_weights
from weightport.reading.flags import flags_for
from weightport.reading.opening import Opened
from weightport.rules.input_scale import scale_fault
from weightport.rules.measurement import origin_of
from weightport.rules.norm_statistics import repair_remedy
from weightport.rules.weights import check_weights

_IMAGES = 1  # a wrong tensor shows on any image


@dataclass(frozen=True)
class Comparison:
    """
    Attributes:
        source: as it was compared: the components that both have, with its input as measured if need be.
        difference: the differs-from-source finding, if there is one.
        causes: mistakes that have a rule of their own, such as channel-order.
        differences: empty if the two could not be run side by side.
        is_settled: the causes account for the whole difference.
        about_source: what its weights say about its own input.
        is_descendant: the file was trained on from the source, which so cannot stand in for any check.
    """

    source: Checkpoint
    difference: tuple[Finding, ...]
    differences: Differences = field(default_factory=lambda: Differences({}, {}))
    causes: tuple[Finding, ...] = ()
    is_settled: bool = False
    about_source: tuple[Finding, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    is_descendant: bool = False

    def merged_with(self, findings: Sequence[Finding], skipped: Sequence[NotChecked]) -> list[Finding]:
        """With the findings of an examination, which could not make the `skipped` checks."""
        own = {finding.rule: finding for finding in findings if finding.severity != "note"}
        causes = [
            replace(own[cause.rule].confirmed(), remedy=cause.remedy) if cause.rule in own else cause
            for cause in self.causes
        ]
        others = [finding for finding in findings if finding.rule not in {cause.rule for cause in causes}]
        unchecked = {skip.check for skip in skipped}
        others += [f for f in self.about_source if f.severity == "note" or f.rule in unchecked]
        if self.is_settled:
            return [with_consequences(causes[0], self.difference), *causes[1:], *others]
        return [*self.difference, *causes, *others]

    def still_unchecked(self, skipped: Sequence[NotChecked]) -> tuple[NotChecked, ...]:
        """The examination's unmade checks, without those that the source stands in for, and our own."""
        answered = (
            (
                "statistics-mismatch",
                "config-mismatch",
                "scrambled-features",
                "attention-heads",
                *SETTING_REASONS,
            )
            if self.differences.layers and not self.is_descendant
            else ()
        )
        hidden = NotChecked(
            "small mistakes, such as another eps", "training hides them; compare with an exact source"
        )
        unanswered = (skip for skip in skipped if skip.check not in answered)
        return (*unanswered, *self.not_checked, *[hidden] * self.is_descendant)


def compare(
    opened: Opened, original: Opened, squares: Sequence[np.ndarray], device: torch.device
) -> Comparison:
    """Both must be complete."""
    here, there = (set(map(names.component_of, side.checkpoint.modules)) for side in (opened, original))
    ours, source = (side.checkpoint.only(*here & there) for side in (opened, original))
    lone = [name for name in names.COMPONENTS if name in (here ^ there) - {"classifier"}]
    skipped = (NotChecked("differs-from-source", f"only one file has: {', '.join(lone)}"),) if lone else ()
    whole = in_one_form(opened.checkpoint, original.checkpoint)
    if unlike := tuple(other_architecture(*whole)) or tuple(dropped_layer_scale(ours, source)):
        return Comparison(source, unlike, not_checked=skipped)
    ours, source = (side.only(*here & there) for side in whole)

    source, about_source = _with_measured_input(ours, source)
    source, squares = _in_units_of(ours, source), squares[:_IMAGES]
    differences = output_differences(ours, source, squares, device)
    explanation = explain(ours, source)
    causes = tuple(_causes(opened, ours, source, explanation))
    if not mistaken_settings(ours, source) and (trained := descent(ours, source, explanation)):
        found = tuple(fine_tuned_descendant(ours, trained))
        return Comparison(
            source, found, differences, causes, False, about_source, skipped, is_descendant=True
        )
    residual = None
    if (explanation.reasons or causes) and not explanation.unexplained:
        fed, mistaken = _once_explained(ours, source, explanation)
        residual = max(output_differences(fed, mistaken, squares, device).stages.values())
    when_larger = None
    shifts_differ = ours.conventions.window_shift != source.conventions.window_shift
    if shifts_differ and not (explanation.layers or causes):  # only small maps show that
        doubled = [square.repeat(2, 0).repeat(2, 1) for square in squares]
        when_larger = max(output_differences(ours, source, doubled, device).stages.values())
    found = tuple(differs_from_source(ours, source, differences, explanation, causes, residual, when_larger))
    if not any(finding.severity == "error" for finding in found):
        causes = ()
    has_other_reasons = explanation.unexplained or set(explanation.reasons) - {DROPPED_STATISTICS}
    is_settled = bool(causes) and not has_other_reasons
    return Comparison(source, found, differences, causes, is_settled, about_source, skipped)


def _in_units_of(ours: Checkpoint, source: Checkpoint) -> Checkpoint:
    """A one-stage head's box outputs are compared, and a conversion may rightly scale and shift them."""
    weights = ours.conventions.box_weights
    if source.architecture.slot_with(weighted=True) and ours.architecture.slot_with(weighted=True):
        source = change_box_weights(source, weights)
    return change_anchor_offset(source, ours.conventions.anchor_offset)


def _with_measured_input(ours: Checkpoint, source: Checkpoint) -> tuple[Checkpoint, tuple[Finding, ...]]:
    """A source's input is often only its layout's default, which its own weights may contradict."""
    checks = check_weights(
        source.only("backbone"), lambda **values: f"Convert the source again, with {flags_for(values)}"
    )
    if checks.expected == source.conventions.input:
        return source, ()
    first = {name: module for name, module in source.modules.items() if layer_of(name) == source.first_conv}
    stem = explain(ours, replace(source, modules=first))
    is_alike = stem.needed and not input_differences(ours.conventions.input, stem.needed, stem.tolerance)
    if is_alike or any(source.conventions.source_of(name) != "assumed" for name in vars(checks.expected)):
        doubts = (finding for finding in checks.findings if finding.rule in SETTING_REASONS)
        return source, tuple(replace(f, message=f"In the source: {f.message}") for f in doubts)
    note = Finding.note(
        "input-scale",
        where=source.key_of(source.first_conv),
        message=f"The source was run on the input that its weights show: {checks.expected}.",
        remedy="To state another: --against-input PRESET",
    )
    return replace(source, conventions=source.conventions.with_input(checks.expected)), (note,)


def _causes(
    opened: Opened, ours: Checkpoint, source: Checkpoint, explanation: Explanation
) -> Iterator[Finding]:
    if layers := explanation.reasons.get(DROPPED_STATISTICS):
        yield Finding.error(
            "lost-norm-statistics",
            where=layer_key(ours, layers[0]),
            message=f"The running statistics were dropped, not folded in, in {len(layers)} of the norms.",
            remedy=repair_remedy(ours),
        )
    given = ours.conventions.input
    needed = explanation.needed or given
    stem = ours.key_of(ours.first_conv)
    for kind in input_differences(given, needed, explanation.tolerance):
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
    if here != there and (strided := ours.architecture.slot_with(may_stride=True)):
        yield Finding.error(
            "stride-placement",
            where=ours.key_of(strided.name),
            message=f"The source has the stride in the {there} ({origin_of(source, 'stride_in')}), "
            f"and this file in the {here} ({origin_of(ours, 'stride_in')}).",
            remedy=opened.advice(stride_in=there),
        )


def _once_explained(
    ours: Checkpoint, source: Checkpoint, found: Explanation
) -> tuple[Checkpoint, Checkpoint]:
    """The file on the input that it needs, and a source with the same mistakes."""
    conventions = source.conventions.updated({"stride_in": ours.conventions.stride_in})
    fed = replace(ours, conventions=ours.conventions.with_input(found.needed or ours.conventions.input))
    return fed, replace(source.with_modules(found.mistaken), conventions=conventions)
