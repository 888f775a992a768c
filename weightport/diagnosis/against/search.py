"""Explaining a converted file: the mistakes that turn the source's layers into its layers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from weightport.diagnosis.against.effective import (
    EXACT,
    Scaling,
    kernel_of,
    needed_input,
    relative_error,
    rounding_of,
    row_factors,
    tidied,
)
from weightport.diagnosis.against.mistakes import Mistake, layer_mistakes, norm_mistakes
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import InputConvention
from weightport.model.modules import Module
from weightport.model.shapes import layer_of

# A file with this many unexplained layers holds other weights, and searching the rest would only take time.
_PATIENCE = 6
_UNSCALED_DELTAS = "the box deltas were copied without rescaling them to this file's box weights"


@dataclass
class Explanation:
    """
    Attributes:
        layers: all that differ, in computing order.
        reasons: each mistake, with the layers in which it was made.
        unexplained: layers that differ for no known reason.
        partners: for a layer that holds another's tensors, that other.
        mistaken: the source's modules with those mistakes made.
        needed: the input that the file's first layer needs in order to match, if any does.
        rounding: the narrow type that the weights went through.
    """

    layers: list[str] = field(default_factory=list)
    reasons: dict[str, list[str]] = field(default_factory=dict)
    unexplained: list[str] = field(default_factory=list)
    partners: dict[str, str] = field(default_factory=dict)
    mistaken: dict[str, Module] = field(default_factory=dict)
    needed: InputConvention | None = None
    rounding: str = ""
    tolerance: float = EXACT


def explain(ours: Checkpoint, source: Checkpoint) -> Explanation:
    """Compare each layer of the components that both have, with its norm folded in."""
    found = Explanation()
    with np.errstate(all="ignore"):
        for name in _units(source):
            if name not in ours.modules:
                continue
            match = _match(ours, source, name, found)
            if match is None or any(mistake.reason and mistake.module for mistake in match.values()):
                found.layers.append(name)
            if match is None:
                found.unexplained.append(name)
                continue
            for module_name, mistake in match.items():
                if mistake.reason and mistake.module is not None:
                    found.reasons.setdefault(mistake.reason, []).append(name)
                    found.mistaken[module_name] = mistake.module
                if mistake.partner:
                    found.partners[name] = layer_of(mistake.partner)
    return found


def _units(checkpoint: Checkpoint) -> list[str]:
    """The layers, and the norms that follow no layer."""
    modules = checkpoint.modules
    return [name for name in modules if not (name.endswith(".norm") and layer_of(name) in modules)]


def _match(ours: Checkpoint, source: Checkpoint, name: str, found: Explanation) -> dict[str, Mistake] | None:
    """The mistakes, by module, that turn the source's layer into ours. None if no known ones do."""
    is_norm = names.is_norm(name)
    norm_name = name if is_norm else f"{name}.norm"
    layer = None if is_norm else ours.modules[name]
    scaling = Scaling.of(layer, ours.modules.get(norm_name), ours.conventions.norm_eps)
    kernel = np.ones((len(scaling.gain), 1), np.float32) if layer is None else kernel_of(layer)
    if _takes_box_weights(source, name):
        scaling = scaling.times(_weight_ratios(source, ours, name, len(kernel)))
    changes = [Mistake("", None)] if is_norm else _layer_changes(ours, source, name)

    def input_error(their_kernel: np.ndarray, theirs: Scaling) -> float:
        """0 if some input makes our first layer compute what theirs does. That input goes into `found`."""
        their_input = source.conventions.input
        needed = needed_input((kernel, scaling), (their_kernel, theirs), their_input, found.tolerance)
        if needed is None:
            return np.inf
        found.needed = tidied(needed, (ours.conventions.input, their_input), found.tolerance)
        return 0

    for change in changes if len(found.unexplained) < _PATIENCE else islice(changes, 1):
        theirs = kernel if change.module is None else kernel_of(change.module)
        if theirs.shape != kernel.shape:
            return None
        if not change.reason and (rounding := rounding_of(kernel, theirs))[0]:
            found.rounding, found.tolerance = rounding
        if name == source.first_conv:
            error_of = partial(input_error, theirs)
        elif (factors := row_factors(kernel, theirs, found.tolerance)) is not None:
            lengths = np.linalg.norm(theirs.reshape(len(theirs), -1), axis=1)
            error_of = partial(_scaling_error, Scaling(scaling.gain * factors, scaling.shift), lengths)
        else:
            continue
        fitting = []
        for slip in norm_mistakes(source, norm_name, ours.conventions.norm_eps):
            error = error_of(Scaling.of(change.module, slip.module, source.conventions.norm_eps))
            if error <= found.tolerance:
                fitting.append((error, slip))
                if not slip.reason or not error:
                    break
        if fitting:
            return {name: change, norm_name: min(fitting, key=lambda pair: pair[0])[1]}
    return None


def _layer_changes(ours: Checkpoint, source: Checkpoint, name: str) -> Iterator[Mistake]:
    yield from layer_mistakes(source, name)
    layer = source.modules[name]
    if _takes_box_weights(source, name) and layer.bias is not None:
        ratios = _weight_ratios(source, ours, name, layer.weight.shape[0])
        weight, bias = layer.weight.then(lambda w: (w.T * ratios).T), layer.bias.then(lambda b: b * ratios)
        yield Mistake(_UNSCALED_DELTAS, replace(layer, weight=weight, bias=bias))


def _takes_box_weights(checkpoint: Checkpoint, name: str) -> bool:
    return checkpoint.architecture.slots[name].takes_box_weights


def _weight_ratios(source: Checkpoint, ours: Checkpoint, name: str, rows: int) -> np.ndarray:
    """Multiplies our box deltas into the source's units."""
    return np.resize(np.divide(source.box_weights_of(name), ours.box_weights_of(name)), rows)


def _scaling_error(ours: Scaling, lengths: np.ndarray, theirs: Scaling) -> float:
    """Each gain counts by the length of its filter, so that dead channels count for nothing."""
    return max(
        relative_error(ours.gain * lengths, theirs.gain * lengths), relative_error(ours.shift, theirs.shift)
    )
