"""Whether norms without statistics had them folded in, or lost them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from weightport.diagnosis.causes import is_damaged, without
from weightport.diagnosis.probes import Run
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding
from weightport.model.modules import Affine, BatchNorm
from weightport.rules.measurement import Measurement
from weightport.rules.norm_statistics import has_measured_statistics, repair_remedy

# Of `_centring`. Folded norms score 0.45 or more, and those that lost their statistics about 0.
_CENTRED = 0.2
_FEWEST_CHANNELS = 16
_EARLY = 10  # norms; fine-tuning leaves them alone


def folded_norms(checkpoint: Checkpoint) -> list[str]:
    """The backbone's batch norms, if none of them has statistics."""
    modules = checkpoint.only("backbone").modules
    norms = {name: norm for name, norm in modules.items() if isinstance(norm, Affine | BatchNorm)}
    return [] if any(map(has_measured_statistics, norms.values())) else list(norms)


def judge_folded(
    checkpoint: Checkpoint, run: Run, symptoms: Sequence[Finding], findings: list[Finding], scale: Measurement
) -> tuple[list[Finding], Measurement]:
    """Settle, from a run on the expected input, what the weights left open for want of statistics."""
    if not folded_norms(checkpoint):
        return findings, scale
    score = _centring(checkpoint, run)
    if score is not None and score >= _CENTRED:
        if symptoms:
            return findings, scale
        if any(finding.rule == "input-scale" for finding in findings):
            scale = replace(scale, confidence="confident")
        return list(map(_given_a_normal_run, findings)), scale

    rules = {finding.rule for finding in findings}
    # An untrained network with room for statistics has simply not measured any yet.
    is_explained = is_damaged(findings) and any(checkpoint.batch_norms())
    if is_explained or rules & {"lost-norm-statistics", "non-finite-weights"}:
        return findings, scale
    if lost := list(_lost(checkpoint, score, symptoms)):
        unknown = Measurement.unknown("the norm statistics that would show it are lost")
        return [*without(findings, "input-scale"), *lost], unknown
    return findings, scale


def _given_a_normal_run(finding: Finding) -> Finding:
    if finding.rule == "input-scale":
        evidence = (*finding.evidence, "With the expected input, every layer behaves normally.")
        return replace(finding.confirmed(), evidence=evidence)
    if finding.rule == "lost-norm-statistics":
        return Finding.note(
            finding.rule,
            where=finding.where,
            message="The norms hold no statistics, and the network runs as if they had been folded in.",
            remedy="To say so: --set norm=folded",
        )
    return finding


def _centring(checkpoint: Checkpoint, run: Run) -> float | None:
    """How well the norms' biases cancel the mean of their input: a rank correlation, typical of the layers.

    A folded bias is `bias - mean * weight`, so it opposes the mean that arrives. An unfolded one knows
    nothing of it. None if the biases are constant, or no layer is finite.
    """
    scores = []
    for name in folded_norms(checkpoint)[1:]:  # the stem's input is centred already
        norm = checkpoint.modules[name]
        if name not in run.inputs or norm.bias is None:
            continue
        bias, arriving = norm.bias.float64(), norm.weight.float64() * run.inputs[name].mean
        if len(bias) >= _FEWEST_CHANNELS and np.isfinite(arriving).all() and np.ptp(bias) > 0:
            scores.append(np.corrcoef(_ranks(bias), _ranks(-arriving))[0, 1])
    return float(max(np.median(scores[:_EARLY]), np.median(scores))) if scores else None


def _lost(checkpoint: Checkpoint, score: float | None, symptoms: Sequence[Finding]) -> Iterator[Finding]:
    """lost-norm-statistics, for a file whose layout does not show it."""
    norms = folded_norms(checkpoint)
    grave = [s for s in symptoms if s.rule in ("exploding-activations", "collapsed-activations")]
    if not grave and score is None:
        return
    evidence = [f"The {len(norms)} norms, from {checkpoint.key_of(norms[0])} on, have no mean or variance."]
    if score is not None:
        evidence.append(
            f"Folded biases would cancel the mean of their input (correlation 0.45 or more). "
            f"These do not ({score:.2f})."
        )
    yield Finding.hedged(
        "lost-norm-statistics",
        "error" if grave else "warning",
        "The batch norms' running statistics were",
        "dropped, not folded into their weights.",
        where=grave[0].where if grave else checkpoint.key_of(norms[0]),
        evidence=tuple(evidence),
        remedy=repair_remedy(checkpoint),
    )


def _ranks(values: np.ndarray) -> np.ndarray:
    return values.argsort(kind="stable").argsort()
