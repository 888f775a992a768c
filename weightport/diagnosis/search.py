"""Explaining a converted file: the mistakes that turn the source's layers into its layers."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from weightport.diagnosis.effective import (
    EXACT,
    Scaling,
    kernel_of,
    needed_input,
    relative_error,
    rounding_of,
    row_factors,
    tidied,
)
from weightport.diagnosis.mistakes import Mistake, layer_mistakes, norm_mistakes
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import InputConvention
from weightport.model.modules import Module

# A file with this many unexplained layers holds other weights, and searching the rest would only take time.
_PATIENCE = 6
_UNSCALED_DELTAS = "the box deltas were copied without rescaling them to this file's box weights"


@dataclass
class Explanation:
    """
    Attributes:
        reasons: each mistake, with the layers in which it was made.
        unexplained: layers that differ for no known reason.
        partners: for a layer that holds another's tensors, that other.
        mistaken: the source's modules with those mistakes made.
        needed: the input that the file's first layer needs in order to match, if any does.
        rounding: the narrow type that the weights went through.
    """

    reasons: dict[str, list[str]] = field(default_factory=dict)
    unexplained: list[str] = field(default_factory=list)
    partners: dict[str, str] = field(default_factory=dict)
    mistaken: dict[str, Module] = field(default_factory=dict)
    needed: InputConvention | None = None
    rounding: str = ""
    tolerance: float = EXACT

    @property
    def layers(self) -> list[str]:
        """All that differ, in computing order."""
        differing = {name for layers in (self.unexplained, *self.reasons.values()) for name in layers}
        return sorted(differing, key=names.computing_order)


def explain(ours: Checkpoint, source: Checkpoint) -> Explanation:
    """Compare each layer of the components that both have, with its norm folded in."""
    found = Explanation()
    with np.errstate(all="ignore"):
        for name in _units(source):
            if name not in ours.modules:
                continue
            patient = len(found.unexplained) < _PATIENCE
            match = min(_matches(ours, source, name, found, patient), key=lambda m: m[0], default=None)
            if match is None:
                found.unexplained.append(name)
                continue
            for module_name, mistake in match[1].items():
                if mistake.reason and mistake.module is not None:
                    found.reasons.setdefault(mistake.reason, []).append(name)
                    found.mistaken[module_name] = mistake.module
                if mistake.partner:
                    found.partners[name] = names.layer_of(mistake.partner)
    return found


def _units(checkpoint: Checkpoint) -> list[str]:
    """The layers, and the norms that follow no layer."""
    modules = checkpoint.modules
    return [name for name in modules if not (name.endswith(".norm") and names.layer_of(name) in modules)]


def _matches(
    ours: Checkpoint, source: Checkpoint, name: str, found: Explanation, patient: bool
) -> Iterator[tuple[float, dict[str, Mistake]]]:
    """Each set of mistakes, by module, that reproduces our layer, with its error."""
    is_norm = names.is_norm(name)
    norm_name = name if is_norm else f"{name}.norm"
    layer = None if is_norm else ours.modules[name]
    scaling = Scaling.of(layer, ours.modules.get(norm_name), ours.conventions.norm_eps)
    kernel = np.ones((len(scaling.gain), 1), np.float32) if layer is None else kernel_of(layer)
    lengths = np.linalg.norm(kernel.reshape(len(kernel), -1), axis=1)
    if name == "box.deltas":
        scaling = scaling.times(_weight_ratios(source, ours, len(lengths)))

    for change in [Mistake("", None)] if is_norm else _layer_changes(ours, source, name):
        if change.reason and not patient:
            return
        theirs = kernel if change.module is None else kernel_of(change.module)
        if not change.reason and layer is not None and (rounding := rounding_of(kernel, theirs))[0]:
            found.rounding, found.tolerance = rounding
        is_first = name == source.first_conv
        factors = np.ones(len(kernel)) if is_first else row_factors(kernel, theirs, found.tolerance)
        if factors is None:
            continue
        matched = False
        for slip in norm_mistakes(source, norm_name, ours.conventions.norm_eps):
            target = Scaling.of(change.module, slip.module, source.conventions.norm_eps)
            if target.gain.shape != scaling.gain.shape:
                return
            if is_first:
                error = (
                    0.0
                    if _input_explains(ours, source, (kernel, scaling), (theirs, target), found)
                    else np.inf
                )
            else:
                weights = lengths / np.where(factors == 0, 1, np.abs(factors))
                error = max(
                    relative_error(scaling.gain * factors * weights, target.gain * weights),
                    relative_error(scaling.shift, target.shift),
                )
            if error <= found.tolerance:
                matched = True
                yield error, {name: change, norm_name: slip}
                if is_first or not slip.reason:
                    return
        if matched:
            return


def _layer_changes(ours: Checkpoint, source: Checkpoint, name: str) -> Iterator[Mistake]:
    yield from layer_mistakes(source, name)
    layer = source.modules[name]
    if name == "box.deltas" and layer.bias is not None:
        ratios = _weight_ratios(source, ours, layer.weight.shape[0])
        weight, bias = layer.weight.then(lambda w: w * ratios[:, None]), layer.bias.then(lambda b: b * ratios)
        yield Mistake(_UNSCALED_DELTAS, type(layer)(weight, bias))  # type: ignore[call-arg]


def _weight_ratios(source: Checkpoint, ours: Checkpoint, rows: int) -> np.ndarray:
    """Multiplies our box deltas into the source's units."""
    return np.resize(np.divide(source.conventions.box_weights, ours.conventions.box_weights), rows)


def _input_explains(
    ours: Checkpoint,
    source: Checkpoint,
    layer: tuple[np.ndarray, Scaling],
    target: tuple[np.ndarray, Scaling],
    found: Explanation,
) -> bool:
    needed = needed_input(layer, target, source.conventions.input, found.tolerance)
    if needed is not None:
        found.needed = tidied(needed, (ours.conventions.input, source.conventions.input), found.tolerance)
    return needed is not None
