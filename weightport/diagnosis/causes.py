"""Group findings by cause: symptoms are shown under the fault that explains them."""

from collections.abc import Iterable
from dataclasses import replace

from weightport.diagnosis.running import layer_key
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, worst_first
from weightport.model.shapes import layer_of

_SYMPTOMS = {"exploding-activations", "collapsed-activations", "float16-overflow", "initial-loss"}
_DAMAGE = {*_SYMPTOMS, "statistics-mismatch"}
_BAD_VALUES = {*_DAMAGE, "differs-from-source"}
# The deepest causes come first.
_EXPLAINS = {
    "non-finite-weights": _BAD_VALUES,
    "swapped-statistics": _BAD_VALUES,
    "negative-variance": _BAD_VALUES,
    "lost-norm-statistics": _DAMAGE,
    "untrained-weights": {*_DAMAGE, "lost-positions"},
    **dict.fromkeys(("attention-layout", "attention-heads", "lost-positions", "merging-order"), _DAMAGE),
    "input-scale": _SYMPTOMS,
    "differs-from-source": _DAMAGE,
    "statistics-mismatch": _SYMPTOMS,
    "exploding-activations": {"float16-overflow", "initial-loss"},
    "collapsed-activations": {"initial-loss"},
}


def under_causes(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings that nothing else explains, worst first, each with its consequences.

    A finding is never put under a milder one, where it would not count.
    """
    remaining = list(findings)
    for rule, effects in _EXPLAINS.items():
        cause = next((found for found in remaining if found.rule == rule and found.severity != "note"), None)
        if cause is None:
            continue
        explained = [f for f in remaining if f.rule in effects and f.severity in (cause.severity, "warning")]
        remaining = [
            with_consequences(f, explained) if f is cause else f for f in remaining if f not in explained
        ]
    return tuple(worst_first(remaining))


def first_bad_layer(findings: Iterable[Finding], checkpoint: Checkpoint) -> str | None:
    """The key of the earliest layer that an error or a warning about the network points to."""
    places = {
        part.where
        for finding in findings
        for part in (finding, *finding.consequences)
        if part.severity != "note" and part.rule != "class-count"
    }
    for name, tensor in checkpoint.tensors():
        if tensor.key and tensor.key in places:
            return layer_key(checkpoint, layer_of(name))
    return None


def with_consequences(cause: Finding, consequences: Iterable[Finding]) -> Finding:
    flat = [part for found in consequences for part in (replace(found, consequences=()), *found.consequences)]
    return replace(cause, consequences=(*cause.consequences, *flat))


def is_damaged(findings: Iterable[Finding]) -> bool:
    """Whether there is an error that no other input would mend."""
    return any(f.severity == "error" and f.rule not in ("input-scale", "channel-order") for f in findings)


def without(findings: Iterable[Finding], rule: str) -> list[Finding]:
    return [finding for finding in findings if finding.rule != rule]
