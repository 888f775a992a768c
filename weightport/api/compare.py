"""`compare`: run two live modules on one input, and name the first layer whose outputs differ."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn

from weightport.containers.in_memory import read_object
from weightport.diagnosis.live.causes import Cause, cause_of, differing_settings
from weightport.diagnosis.live.layers import JUMP, Step, lasting, paired_layers, paired_outputs
from weightport.diagnosis.live.tracing import Trace, trace
from weightport.diffs.pairing import pair_tensors
from weightport.diffs.pairs import Pair
from weightport.model.display import Section, as_text
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, NotChecked, rule
from weightport.model.results import Result
from weightport.model.words import counted, number

_NOISE = 1e-6  # weights that were computed in float32, and code that computes in it whatever it is given
_TOLERANCE = 1e-4
_REMEDIES = {
    "train mode": "Call .eval() on both.",
    "weights": "weightport.diff(theirs, mine) lists every tensor.",
}


@dataclass(frozen=True)
class LayerPair:
    """`error` is the relative L2 error of the output; infinite where shapes or NaNs differ."""

    theirs: str
    mine: str
    error: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    """
    Attributes:
        error: the largest of the outputs' errors.
        first: the first layer with a difference that no later layer undoes; None if the modules agree.
        cause: the likely one, as a word such as "eps", "padding", "activation", "train mode" or "weights".
        layers: those that have weights, in the order in which mine ran.
    """

    error: float
    first: LayerPair | None
    cause: str | None
    layers: tuple[LayerPair, ...]

    def json_fields(self) -> dict[str, Any]:
        first, layers = self.first and asdict(self.first), list(map(asdict, self.layers))
        return {"error": self.error, "first": first, "cause": self.cause, "layers": layers}

    def __repr__(self) -> str:
        return as_text(self._headline(), [self._not_checked()], self.findings)

    def _headline(self) -> str:
        verdict = "agree" if self.ok else "differ"
        if self.first:
            verdict = f"first differ at {self.first.mine} ({self.cause})"
        paired = counted(len(self.layers), "layer")
        return f"The modules {verdict}. Their outputs differ {_by(self.error)}; {paired} paired."

    def _sections(self) -> list[Section]:
        rows = [(layer.theirs, layer.mine, number(layer.error, ".2g")) for layer in self.layers]
        start = next((at for at, layer in enumerate(self.layers) if layer.error > _NOISE), 0)
        return [
            Section(
                "", rows[max(start - 3, 0) : start + 5] if self.first else [], ("theirs", "mine", "error")
            )
        ]


def compare(theirs: nn.Module, mine: nn.Module, example: Any) -> Comparison:
    """Run both modules on `example`, pair their layers, and name the first that differs, with a likely cause.

    Neither module is changed. Each runs in the mode that it is in.

    Args:
        example: the input; a tuple for several arguments, or a dict for keywords.
    """
    theirs, mine = _unwrapped(theirs, "theirs"), _unwrapped(mine, "mine")
    tensors = [read_object(module).tensors if module.state_dict() else {} for module in (theirs, mine)]
    pairs = pair_tensors(tensors[0], tensors[1])
    traces, noise, skipped = _traces(theirs, mine, example)
    layers, outputs = paired_layers(*traces, pairs, noise), paired_outputs(*traces)
    if not outputs:
        raise WeightportError(
            "A module gave no tensors.", "Wrap it in one that returns a tensor, tuple or dict."
        )
    if (count := len(traces[0].ends)) != (own := len(traces[1].ends)):
        skipped += (
            NotChecked("outputs that only one module gives", f"theirs gives {count}, and mine {own}"),
        )
    error = max(step.made for step in outputs)
    is_close = error <= max(_TOLERANCE, JUMP * noise)
    first = _first_difference([*layers, *outputs], traces, pairs, noise, is_close)
    return Comparison(
        findings=tuple(_modules_differ(first, error, is_close)),
        not_checked=skipped,
        error=error,
        first=first and LayerPair(first[1].theirs, first[1].mine, first[0].made),
        cause=first and first[1].kind,
        layers=tuple(LayerPair(step.theirs.name, step.mine.name, step.made) for step in layers),
    )


def _by(error: float) -> str:
    return f"by {error:.2g}" if math.isfinite(error) else "in shape, or in values that are not finite"


def _unwrapped(module: nn.Module, side: str) -> nn.Module:
    if isinstance(module, torch.jit.ScriptModule):
        raise WeightportError(f"{side} is TorchScript, whose layers take no hooks.", "Give the plain module.")
    if not isinstance(module, nn.Module):
        raise TypeError(f"compare takes two nn.Modules, and {side} is a {type(module).__name__}.")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module, side)
    return _unwrapped(module._orig_mod, side) if hasattr(module, "_orig_mod") else module  # type: ignore[arg-type]


def _traces(
    theirs: nn.Module, mine: nn.Module, example: Any
) -> tuple[tuple[Trace, Trace], float, tuple[NotChecked, ...]]:
    """In float64 if both can, where rounding cannot hide a wrong eps; and the error that is rounding."""
    types = [{p.dtype for p in module.parameters() if p.is_floating_point()} for module in (theirs, mine)]
    rounding = max((torch.finfo(dtype).eps for dtype in types[0] | types[1]), default=0.0)
    coarse = max(JUMP * _NOISE, 2 * rounding)
    skipped = (
        NotChecked("the smallest differences", "a module does not run, or runs otherwise, in float64"),
    )
    try:
        wide = trace(theirs, example, in_float64=True), trace(mine, example, in_float64=True)
    except (RuntimeError, TypeError, ValueError, AssertionError):
        return (_run(theirs, "theirs", example), _run(mine, "mine", example)), coarse, skipped
    if (error := _output_error(wide)) > JUMP * coarse:  # which must be the modules' doing, and not float64's
        plain = _run(theirs, "theirs", example), _run(mine, "mine", example)
        if _output_error(plain) < min(error / JUMP, JUMP * coarse):
            return plain, coarse, skipped
    return wide, max(_NOISE, 2 * rounding * (types[0] != types[1])), ()


def _output_error(traces: tuple[Trace, Trace]) -> float:
    return max((step.made for step in paired_outputs(*traces)), default=0.0)


def _run(module: nn.Module, side: str, example: Any) -> Trace:
    try:
        return trace(module, example, in_float64=False)
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        remedy = "Give an input that both take: a tensor, a tuple of arguments, or a dict of keywords."
        raise WeightportError(f"{side} does not run on the example: {error}", remedy) from error


def _first_difference(
    steps: Sequence[Step], traces: tuple[Trace, Trace], pairs: Sequence[Pair], noise: float, is_close: bool
) -> tuple[Step, Cause] | None:
    agreeing: list[Step] = []
    for step, inherited in lasting(steps, noise):
        # A setting that differs explains even an error that could pass for rounding.
        is_explained = any(differing_settings(step.theirs.module, step.mine.module))
        if step.made > max(noise / 1000 if is_explained else noise, JUMP * inherited):
            cause = cause_of(step, agreeing, traces, pairs, noise)
            if not (is_close and cause.kind in ("unknown", "functions")):
                return step, cause
        agreeing.append(step)
    return None


@rule("modules-differ")
def _modules_differ(first: tuple[Step, Cause] | None, error: float, is_close: bool) -> Iterator[Finding]:
    """Two modules that `weightport.compare` ran on one input do not compute the same.

    It names the first layer whose output differs far more than those that feed it, unless a later layer
    undoes the difference, as after a folded norm. The cause is the first difference found in that layer's
    settings and weights, or in what ran just before it. Mend it and compare again: one fault hides the next.
    """
    if first:
        step, cause = first
        shapes = [getattr(call.made, "shape", None) for call in step[:2]]
        has_other_shape = math.isinf(step.made) and shapes[0] != shapes[1]
        size = (
            f"is {shapes[0]} in theirs and {shapes[1]} in mine"
            if has_other_shape
            else f"differs {_by(step.made)}"
        )
        yield Finding.error(
            "modules-differ",
            where=cause.mine,
            message=f"The modules first differ at {cause.mine}"
            + f" (their {cause.theirs})" * (cause.theirs != cause.mine)
            + f": {cause.text}.",
            evidence=(
                f"The result of {step.mine.name} {size}."
                if step.mine.module is not None
                else f"The output {size}.",
            ),
            remedy=_REMEDIES.get(cause.kind, ""),
        )
    elif not is_close:
        message = f"The outputs differ {_by(error)}. The error grows gradually, and no one layer causes it."
        yield Finding.error(
            "modules-differ", where="the output", message=message, remedy=_REMEDIES["weights"]
        )
