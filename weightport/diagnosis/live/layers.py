"""Pairs the layers of two traces, and finds the first pair whose outputs differ."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from weightport.diagnosis.live.tracing import Call, Trace
from weightport.diffs.layouts import laid_out, plain_forms
from weightport.diffs.pairs import Pair, grouped
from weightport.diffs.samples import sample_of

JUMP = 10  # rounding grows slowly from layer to layer, and a fault at once
_LAYOUT_ERROR = 0.3  # from which two outputs may be the same values in another order


class Step(NamedTuple):
    """Two calls, and the relative errors of what went in and came out. Infinite where shapes do not fit.

    Attributes:
        weights: the pairs that hold their tensors.
        same_weights: both have all the same values, in the same order.
    """

    theirs: Call
    mine: Call
    given: float
    made: float
    weights: tuple[Pair, ...] = ()
    same_weights: bool = True


def error_between(theirs: np.ndarray | None, mine: np.ndarray | None) -> float:
    """In the layout that fits best, so that channels first equals channels last."""
    if theirs is None or mine is None:
        return 0.0 if theirs is mine else math.inf
    forms = plain_forms(mine.shape, theirs.shape)
    if not forms or not theirs.size:
        return 0.0 if forms else math.inf
    wanted = sample_of(theirs)
    form = min(forms, key=lambda form: _error(wanted, sample_of(laid_out(form, mine, theirs.shape))))
    return min(_error(theirs, laid_out(one, mine, theirs.shape)) for one in {forms[0], form})


def _error(theirs: np.ndarray, mine: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(theirs)
        if not is_finite.all():
            if not np.array_equal(theirs[~is_finite], mine[~is_finite], equal_nan=True):
                return math.inf
            theirs, mine = theirs[is_finite], mine[is_finite]
        error = float(np.linalg.norm(mine - theirs))
        error /= float(np.linalg.norm(theirs)) or error or 1
    return error if math.isfinite(error) else math.inf


def _error_of_parts(theirs: np.ndarray | None, mine: np.ndarray | None) -> float:
    """Where one is a fused layer's output, against the part of it that fits best."""
    if theirs is None or mine is None or theirs.size == mine.size or not (theirs.size and mine.size):
        return error_between(theirs, mine)
    part, whole = sorted((theirs, mine), key=np.size)
    errors = [math.inf]
    for axis in {whole.ndim - 1, min(1, whole.ndim - 1)}:
        length, rest = divmod(whole.shape[axis] * part.size, whole.size)
        starts = (
            () if rest else {*range(0, whole.shape[axis] - length + 1, length), whole.shape[axis] - length}
        )
        errors += [error_between(whole.take(range(at, at + length), axis), part) for at in starts]
    return min(errors)


def paired_layers(theirs: Trace, mine: Trace, pairs: Sequence[Pair], noise: float) -> list[Step]:
    """Layers with weights, in the order in which mine ran."""
    own, others = ([call for call in trace.calls if call.weights] for trace in (mine, theirs))
    by_key = grouped(((key, call) for call in others for key in call.weights), lambda one: one[0])
    holding = grouped(((key, pair) for pair in pairs for key in pair.b), lambda one: one[0])
    runs = grouped(own, lambda call: call.name)
    weights = {call: [pair for key in call.weights for _, pair in holding.get(key, ())] for call in own}

    def partners(call: Call, by_value: bool) -> list[Call]:
        """A layer that runs several times is paired run by run."""
        keys = (key for pair in weights[call] if (pair.paired_by == "value") == by_value for key in pair.a)
        layers = grouped(dict.fromkeys(c for key in keys for _, c in by_key.get(key, ())), lambda c: c.name)
        run = runs[call.name].index(call)
        return [calls[run] for calls in layers.values() if run < len(calls)]

    found = {call: partners(call, True) for call in own}
    taken = {partner for calls in found.values() for partner in calls}
    for call in (call for call in own if not found[call]):
        # Fresh norms are all alike, and unloaded weights like none. What they were given tells them apart.
        free = [other for other in others if other not in taken and _sizes(other) == _sizes(call)]
        named = [other for other in partners(call, False) if other not in taken]
        fed = (
            other for other in (*named, *free[:8]) if error_between(other.given, call.given) <= JUMP * noise
        )
        found[call] = [partner] if (partner := next(fed, next(iter(named or free), None))) else []
        taken.update(found[call])
    last = {partner: call for call in own for partner in found[call]}
    steps = []
    for call in own:
        # Of q, k, v and their projection, only the last gives what a whole attention layer does.
        fitting = [p for p in found[call] if last[p] is call or _size(p) != _size(call)]
        if fitting:
            steps.append(_step(fitting, call, weights[call]))
    return steps


def _size(call: Call) -> int:
    return 0 if call.made is None else call.made.size


def _sizes(call: Call) -> list[int]:
    return sorted(value.numel() for value in call.module.parameters()) if call.module is not None else []


def _step(partners: Sequence[Call], call: Call, weights: Sequence[Pair]) -> Step:
    error = _error_of_parts if any(pair.a[1:] or pair.b[1:] for pair in weights) else error_between
    made, partner = min(((error(other.made, call.made), other) for other in partners), key=lambda one: one[0])
    given = min(error_between(other.given, call.given) for other in partners)
    is_same = len(weights) == len(call.weights) and all(
        p.keeps_values and p.relation != "permuted" for p in weights
    )
    return Step(partner, call, given, made, tuple(weights), is_same)


def paired_outputs(theirs: Trace, mine: Trace) -> list[Step]:
    """By name, or else by position. Where one side has fewer, each takes the other's that fits it best."""
    others, own = list(theirs.ends.values()), list(mine.ends.values())
    if theirs.ends.keys() == mine.ends.keys():
        own = [mine.ends[path] for path in theirs.ends]
    if len(others) == len(own):
        best = [(error_between(x.made, y.made), x, y) for x, y in zip(others, own, strict=True)]
    else:
        errors = [(error_between(x.made, y.made), x, y) for x in others for y in own]
        side = 1 if len(others) < len(own) else 2
        best = [min(fits, key=lambda one: one[0]) for fits in grouped(errors, lambda one: one[side]).values()]
    return [Step(x, y, error, error) for error, x, y in best]


def lasting(steps: Sequence[Step], noise: float) -> Iterator[tuple[Step, float]]:
    """The steps whose difference no later one undoes, each with the largest such error that led to it.

    A convolution with a folded norm differs from the plain one, and the next layer's input agrees again.
    """
    kept: list[Step] = []
    for at, step in enumerate(steps):
        later = [min(other.given, other.made) for other in steps[at + 1 :] if other.mine.follows(step.mine)]
        may_be_undone = step.made > _LAYOUT_ERROR or not step.same_weights
        undone = max(JUMP * noise, 1e-4 * min(step.made, 1)) if may_be_undone else 1e-9 * step.made
        if step.made <= noise or min(later, default=math.inf) > min(undone, step.made / JUMP):
            yield step, max((other.made for other in kept if step.mine.follows(other.mine)), default=0.0)
            kept.append(step)
