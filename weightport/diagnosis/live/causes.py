"""Says why two layers' outputs differ: by their settings, their weights, or what ran just before them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from weightport.diagnosis.live.layers import JUMP, Step, error_between
from weightport.diagnosis.live.tracing import Call, Trace
from weightport.diffs.pairs import Pair

# Attributes, under the cause that a difference in them is.
_SETTINGS = {
    "eps": ("eps",),
    "padding": ("padding", "padding_mode", "output_padding", "ceil_mode", "count_include_pad"),
    "stride": ("stride", "dilation"),
    "activation": ("approximate", "negative_slope", "alpha", "beta", "min_val", "max_val", "nonlinearity"),
    "setting": (
        *("kernel_size", "groups", "num_groups", "num_heads", "batch_first", "dim", "output_size"),
        *("mode", "align_corners", "scale_factor", "track_running_stats", "scale"),
    ),
}
_OTHER_NAMES = {"eps": ("variance_epsilon", "epsilon"), "num_heads": ("num_attention_heads", "n_heads")}
_ACTIVATIONS = ("relu", "gelu", "silu", "swish", "mish", "elu", "tanh", "sigmoid", "softplus")
# Functions that only move values. Two right implementations seldom use the same ones.
_MOVES = (
    *(
        "view",
        "reshape",
        "permute",
        "transpose",
        "contiguous",
        "flatten",
        "unflatten",
        "squeeze",
        "unsqueeze",
    ),
    *("get", "getitem", "to", "type_as", "expand", "clone", "detach", "unbind", "chunk", "split", "t", ""),
)


class Cause(NamedTuple):
    """`kind` is a word, and `text` a clause. `theirs` and `mine` name the place."""

    kind: str
    text: str
    theirs: str
    mine: str


def differing_settings(theirs: nn.Module | None, mine: nn.Module | None) -> Iterator[tuple[str, str]]:
    if theirs is None or mine is None:
        return
    if theirs.training != mine.training and (_depends_on_mode(theirs) or _depends_on_mode(mine)):
        training, other = ("theirs", "mine") if theirs.training else ("mine", "theirs")
        yield "train mode", f"{training} is in train mode and {other} is not"
    for kind, names in _SETTINGS.items():
        for name in names:
            x, y = _setting(theirs, name), _setting(mine, name)
            if x is not None and y is not None and x != y:
                yield kind, f"{name} is {x!r} in theirs and {y!r} in mine"


def _depends_on_mode(module: nn.Module) -> bool:
    dropout = getattr(module, "dropout", 0)
    drops = "drop" in type(module).__name__.lower() or "Stochastic" in type(module).__name__
    return (
        drops
        or getattr(module, "running_mean", None) is not None
        or (isinstance(dropout, float) and dropout > 0)
    )


def _setting(module: nn.Module, name: str) -> Any:
    value = next(
        (vars(module)[key] for key in (name, *_OTHER_NAMES.get(name, ())) if key in vars(module)), None
    )
    if isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        return value[0] if len(set(value)) == 1 else tuple(value)
    return value if isinstance(value, int | float | str) else None


def cause_of(
    step: Step, agreeing: Sequence[Step], traces: tuple[Trace, Trace], pairs: Sequence[Pair], noise: float
) -> Cause:
    """`agreeing` are the steps before it."""
    place = step.theirs.name, step.mine.name
    is_fed_alike = step.given <= max(noise, min(step.made, 1) / JUMP**2)
    if is_fed_alike and step.mine.module is not None:
        return Cause(*next(_in_the_layer(step)), *place)
    before = [one for one in agreeing if step.mine.follows(one.mine) and one.made <= JUMP * noise]
    starts = (before[-1].theirs.place, before[-1].mine.place) if before else (-1, -1)
    theirs, mine = (
        [call for call in trace.calls[start + 1 : end.place] if call.name and end.follows(call)]
        for trace, start, end in zip(traces, starts, step[:2], strict=True)
    )
    after = f"after {before[-1].mine.name}" if before else "before it"
    causes = (
        *_in_a_layer_between(theirs, mine, noise),
        *(Cause(*found, *place) for found in _in_what_is_between(theirs, mine, step, traces, pairs)),
    )
    return causes[0] if causes else Cause("unknown", f"something differs in what is computed {after}", *place)


def _in_the_layer(step: Step) -> Iterator[tuple[str, str]]:
    theirs, mine = step.theirs, step.mine
    yield from differing_settings(theirs.module, mine.module)
    for pair in (pair for pair in step.weights if not pair.keeps_values and pair.size > 1):
        yield "weights", _weights_text(pair)
    paired = {key for pair in step.weights for key in (*pair.a, *pair.b)}
    for side, call in (("mine", mine), ("theirs", theirs)):
        for key in (key for key in call.weights if key not in paired and "num_batches" not in key):
            yield "weights", f"the values of {key} are only in {side}"
    for pair in (pair for pair in step.weights if pair.relation in ("transposed", "permuted", "flipped")):
        yield "weights", _weights_text(pair)
    for pair in (pair for pair in step.weights if _leaf(pair.a[0]) != _leaf(pair.b[0])):
        if len(pair.a) == len(pair.b) and type(theirs.module) is type(mine.module):
            yield "weights", f"{pair.b[0]} holds their {pair.a[0]}"
    if type(theirs.module) is not type(mine.module):
        yield "kind of layer", f"theirs is {_described(theirs)} and mine is {_described(mine)}"
    yield "unknown", "its input, weights and settings agree, so its code or another argument differs"


def _leaf(key: str) -> str:
    return key.rpartition(".")[2]


def _weights_text(pair: Pair) -> str:
    own, theirs = " + ".join(pair.b), " + ".join(pair.a)
    if pair.unrelated:
        return f"{own} is unrelated to their {theirs}, as if it had not been loaded"
    return f"{own} is their {theirs}, {pair.relation}" + f" by {pair.distance:.2g}" * (
        pair.relation == "changed"
    )


def _in_a_layer_between(theirs: Sequence[Call], mine: Sequence[Call], noise: float) -> Iterator[Cause]:
    """Two layers, such as activations or pools, that take the same and give different values."""

    def is_held(values: np.ndarray | None, calls: Sequence[Call]) -> bool:
        return any(
            error_between(other, values) <= noise for call in calls for other in (call.given, call.made)
        )

    theirs, mine = ([call for call in side if call.module is not None] for side in (theirs, mine))
    kinds = [{type(call.module) for call in side} for side in (theirs, mine)]
    for y in (call for call in mine if not is_held(call.made, theirs)):
        for x in (call for call in theirs if error_between(call.given, y.given) <= noise):
            for found in differing_settings(x.module, y.module):
                yield Cause(*found, x.name, y.name)
            # Where each kind is on its side alone, one stands for the other.
            if (
                type(x.module) not in kinds[1]
                and type(y.module) not in kinds[0]
                and not is_held(x.made, mine)
            ):
                kind = "activation" if _is_activation(x) or _is_activation(y) else "kind of layer"
                yield Cause(kind, f"theirs is {_described(x)} and mine is {_described(y)}", x.name, y.name)


def _in_what_is_between(
    theirs: Sequence[Call],
    mine: Sequence[Call],
    step: Step,
    traces: tuple[Trace, Trace],
    pairs: Sequence[Pair],
) -> Iterator[tuple[str, str]]:
    for side, calls in (("theirs", theirs), ("mine", mine)):
        for call in calls:
            if (
                call.name.startswith("dropout(")
                and "training=True" in call.name
                and "p=0.0," not in call.name
            ):
                yield "train mode", f"{side} applies dropout before it, as in train mode"
    yield from _in_loose_parameters(mine, pairs)
    names = (call.name.rpartition(".")[0] for call in step[:2])
    parents = [trace.root.get_submodule(name) for trace, name in zip(traces, names, strict=True)]
    for kind, text in differing_settings(*parents):
        yield kind, f"in the module that holds it, {text}"
    own, other = (Counter(filter(None, map(_function, calls))) for calls in (mine, theirs))
    if only := [*(other - own), *(own - other)]:
        kind = "padding" if any(name.startswith("pad(") for name in only) else "functions"
        kind = (
            "activation"
            if any(word in name.partition("(")[0] for name in only for word in _ACTIVATIONS)
            else kind
        )
        x, y = (", ".join(list(side)[:4]) or "nothing" for side in (other - own, own - other))
        yield kind, f"before it, theirs computes {x} where mine computes {y}"


def _in_loose_parameters(mine: Sequence[Call], pairs: Sequence[Pair]) -> Iterator[tuple[str, str]]:
    """Those that belong to no layer, such as positions and layer scales."""
    of_key = {key: pair for pair in pairs for key in pair.b}
    for key in (key for call in mine for key in call.reads):
        if key not in of_key:
            yield "weights", f"the values of {key} are only in mine"
        elif not of_key[key].keeps_values:
            yield "weights", _weights_text(of_key[key])


def _function(call: Call) -> str:
    """A function that changes values; or a layer with weights that the other side lacks."""
    if call.module is not None:
        return _described(call) if call.weights else ""
    is_idle = call.name.startswith("dropout(") and "training=False" in call.name
    return "" if is_idle or call.name.partition("(")[0] in _MOVES else call.name.replace("iadd(", "add(")


def _is_activation(call: Call) -> bool:
    return any(word in type(call.module).__name__.lower() for word in _ACTIVATIONS)


def _described(call: Call) -> str:
    return f"{type(call.module).__name__}({call.module.extra_repr() if call.module is not None else ''})"
