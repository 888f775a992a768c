"""Tell a file that was trained on from its source from a damaged copy of it.

Training moves every layer after the frozen ones a little, and moves a layer's filters in related directions.
Damage moves a few layers far, or moves every value by itself, as noise and quantisation do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from statistics import median

import numpy as np

from weightport.diagnosis.against.effective import Scaling, kernel_of, relative_error
from weightport.diagnosis.against.mistakes import layer_mistakes, norm_mistakes
from weightport.diagnosis.against.search import Explanation
from weightport.diagnosis.running import layer_key
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.words import counted

_RELATED, _NEARLY_EQUAL = 0.5, 0.98  # cosines; above the second no known mistake could hide
_SHARE_MOVED = 0.9  # of the layers after the first that moved, since a few may get no gradient
_LEAST_COHERENCE = 4  # noise and quantisation gave 1.0 to 1.2, and training 29 and more
_MOST_GAIN = 3
_FILTERS_COMPARED = 64


@dataclass(frozen=True)
class Descent:
    """
    Attributes:
        cosines: of each layer whose filters moved, with the source's.
        damaged: the layers that training does not explain, each with a clause.
    """

    cosines: dict[str, float]
    damaged: dict[str, str]


def descent(ours: Checkpoint, source: Checkpoint, explanation: Explanation) -> Descent | None:
    """None unless the layers as a whole have moved as training moves them."""
    slots = source.architecture.slots
    kept = [name for name in source.modules if name in ours.modules and slots[name].rows != "class"]
    kept = [name for name in kept if names.component_of(name) != "classifier"]
    layers = [name for name in kept if slots[name].kind in ("conv", "deconv", "linear")]
    with np.errstate(all="ignore"):
        pairs = ((name, *_kernels(ours, source, name)) for name in layers if name in explanation.unexplained)
        moves = {name: _move(one, other) for name, one, other in pairs if one.shape == other.shape}
        moves = {name: move for name, move in moves.items() if move}
        later = list(dropwhile(lambda name: name not in moves, layers))
        if len(moves) < max(_SHARE_MOVED * len(later), 2):
            return None
        cosines, coherences = zip(*moves.values(), strict=True)
        if median(cosines) < _RELATED or median(coherences) < _LEAST_COHERENCE:
            return None
        clauses = {name: _damage(ours, source, name) for name in explanation.unexplained if name in kept}
    clauses |= {name: reason for reason, some in explanation.reasons.items() for name in some}
    damaged = {name: clauses[name] for name in source.architecture.in_order(clauses) if clauses[name]}
    return Descent(dict(zip(moves, cosines, strict=True)), damaged)


@rule("fine-tuned-descendant")
def fine_tuned_descendant(ours: Checkpoint, found: Descent) -> Iterator[Finding]:
    """The file is not a copy of the source, but was trained on from it. That is no fault.

    Every layer after the frozen ones is still close to the source's, the filters of a layer have moved in
    related directions, which noise and quantisation do not do, and no layer is nearer to a known mistake than
    to the source. Layers with a row for each class are not compared. A small mistake, such as another eps,
    is hidden by the training: to audit a conversion, compare it with the very file that was converted.
    """
    first, cosines = layer_key(ours, next(iter(found.cosines))), found.cosines.values()
    moved = (
        f"{counted(len(cosines), 'layer')}, from {first} on, moved as training moves them "
        f"(cosine with the source's: median {median(cosines):.4f}, least {min(cosines):.4f})."
    )
    if not found.damaged:
        message = "This file was fine-tuned from the source, so their outputs rightly differ."
        yield Finding.note("fine-tuned-descendant", where="", message=message, evidence=(moved,))
        return
    keys = [layer_key(ours, name) for name in found.damaged]
    yield Finding.error(
        "differs-from-source",
        where=keys[0],
        message=f"This file was fine-tuned from the source, but training does not explain {keys[0]}. "
        f"Reason: {next(iter(found.damaged.values()))}.",
        evidence=(moved,),
        items=tuple(
            f"{key}: {why}" for key, why in zip(keys, found.damaged.values(), strict=True) if keys[1:]
        ),
        remedy="Convert the fine-tuned checkpoint again, with `weightport convert`.",
    )


def _scaling(checkpoint: Checkpoint, name: str) -> Scaling:
    modules, eps = checkpoint.modules, checkpoint.conventions.norm_eps
    if names.is_norm(name):
        return Scaling.of(None, modules[name], eps)
    return Scaling.of(modules[name], modules.get(f"{name}.norm"), eps)


def _kernels(ours: Checkpoint, source: Checkpoint, name: str) -> tuple[np.ndarray, np.ndarray]:
    """With their norms folded in, and the first layer's as it acts on RGB pixels of 0-255."""

    def folded(checkpoint: Checkpoint) -> np.ndarray:
        kernel = (kernel_of(checkpoint.modules[name]).T * _scaling(checkpoint, name).gain.astype("f4")).T
        if name != checkpoint.first_conv:
            return kernel
        given = checkpoint.conventions.input
        return (kernel / np.array(given.pixel_std)[:, None, None])[:, :: 1 if given.order == "RGB" else -1]

    return folded(ours), folded(source)


def _cosine(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The mean over filters, so that a norm's new statistics change nothing. Dead ones do not count."""
    one, other = (kernel.reshape(len(kernel) if kernel.ndim > 1 else 1, -1) for kernel in (ours, theirs))
    lengths = np.linalg.norm(one, axis=1).clip(1e-30)
    return float(
        np.nan_to_num(
            (np.einsum("ij,ij->i", one, other) / lengths).sum() / np.linalg.norm(other, axis=1).sum()
        )
    )


def _move(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float] | None:
    """The cosine, and how much more alike the filters' moves are than random ones. None if none turned."""
    rows = np.linspace(0, len(ours) - 1, min(len(ours), _FILTERS_COMPARED)).astype(int)
    one, other = (kernel[rows].reshape(len(rows), -1).astype(np.float64) for kernel in (ours, theirs))
    along = np.einsum("ij,ij->i", one, other) / np.einsum("ij,ij->i", other, other).clip(1e-300)
    moves = one - along[:, None] * other
    lengths = np.linalg.norm(moves, axis=1)
    turned = lengths > 1e-6 * np.linalg.norm(one, axis=1)
    if turned.sum() < 2:
        return None
    directions = moves[turned] / lengths[turned, None]
    products = (directions @ directions.T)[np.triu_indices(len(directions), 1)]
    is_pruned = (one == 0).mean() > (other == 0).mean() + 0.05
    return _cosine(ours, theirs), 0 if is_pruned else float(np.mean(products**2) * one.shape[1])


def _damage(ours: Checkpoint, source: Checkpoint, name: str) -> str:
    """Empty if training explains the layer and its norm."""
    if ours.modules[name].weight.shape != source.modules[name].weight.shape:
        return "its shape is not the source's"
    return (
        _kernel_damage(ours, source, name)
        or _norm_damage(ours, source, name)
        or _gain_damage(ours, source, name)
    )


def _kernel_damage(ours: Checkpoint, source: Checkpoint, name: str) -> str:
    one, other = kernel_of(ours.modules[name]), kernel_of(source.modules[name])
    if names.is_norm(name) or not other.any():
        return ""
    if name == source.first_conv:
        one, other = _kernels(ours, source, name)
        if one.shape[1] == 3 and _cosine(one, other[:, ::-1]) > _cosine(one, other):
            return "the channel order is flipped"
    if (cosine := _cosine(one, other)) >= _NEARLY_EQUAL:
        return ""
    own = kernel_of(ours.modules[name])
    fits = [(_cosine(own, kernel_of(m.module)), m.reason) for m in layer_mistakes(source, name) if m.module]
    best, reason = max(fits, key=lambda fit: fit[0])
    if reason and best > max(cosine, _RELATED):
        return reason
    return "" if cosine >= _RELATED else f"its weights are unrelated to the source's (cosine {cosine:.2f})"


def _norm_damage(ours: Checkpoint, source: Checkpoint, name: str) -> str:
    """A known mistake counts if it fits far better than none does."""
    layer = None if names.is_norm(name) else source.modules[name]
    if (norm := name if layer is None else f"{name}.norm") not in source.modules:
        return ""
    lengths = [np.ones(1) if layer is None else _lengths(side, name) for side in (ours, source)]

    def effect(scaling: Scaling, length: np.ndarray) -> np.ndarray:
        return np.concatenate([scaling.gain * length, scaling.shift])

    own, eps = effect(_scaling(ours, name), lengths[0]), source.conventions.norm_eps
    fits = [
        (relative_error(effect(Scaling.of(layer, slip.module, eps), lengths[1]), own), slip.reason)
        for slip in norm_mistakes(source, norm, ours.conventions.norm_eps)
    ]
    error, reason = min(fits, key=lambda fit: np.nan_to_num(fit[0], nan=np.inf))
    return reason if error < fits[0][0] / 3 else ""


def _lengths(checkpoint: Checkpoint, name: str) -> np.ndarray:
    kernel = kernel_of(checkpoint.modules[name])
    std = np.mean(checkpoint.conventions.input.pixel_std) if name == checkpoint.first_conv else 1
    return np.linalg.norm(kernel.reshape(len(kernel), -1), axis=1) / std


def _gain_damage(ours: Checkpoint, source: Checkpoint, name: str) -> str:
    if source.architecture.slots[name].kind not in ("conv", "deconv", "linear"):
        return ""
    one, other = map(np.linalg.norm, _kernels(ours, source, name))
    if (
        source.architecture.slots[name].takes_box_weights
        or not other
        or 1 / _MOST_GAIN < one / other < _MOST_GAIN
    ):
        return ""
    return f"its output is {one / other:.2g} times as large as the source's"
