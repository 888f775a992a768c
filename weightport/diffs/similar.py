"""Pairs tensors that were scaled or trained further, by the correlation of their values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from weightport.diffs.layouts import flipped_forms, laid_out, plain_forms
from weightport.diffs.pairs import Item, Pairing, grouped
from weightport.diffs.samples import cross_ratios, nearest, profiles, sample_of, squeezed
from weightport.diffs.values import Likeness, is_related, likeness
from weightport.named_tensors.forms import Form

# The least correlations. The norms of a trained network resemble one another, and its matrices do not.
_MATRIX, _VECTOR, _VECTOR_OVER_NEIGHBOURS = 0.5, 0.9, 0.99
_MATRIX_OVER_A_NAME = 0.9
_EQUAL_RATIOS = 0.98  # cross ratios are few, and count only where they are all but equal
_MOST_SAMPLES = 1 << 13  # in memory at once


class Match(NamedTuple):
    a: Item
    b: Item
    form: Form
    like: Likeness


class _Candidate(NamedTuple):
    score: float
    a: Item
    b: Item
    form: Form


def pair_similar_in_place(pairing: Pairing) -> None:
    _add(pairing, similar(*pairing.free(distinct=True), moved=False, vectors=_VECTOR_OVER_NEIGHBOURS))


def pair_similar_moved(pairing: Pairing) -> None:
    _add(pairing, similar(*pairing.free(distinct=True), moved=True, vectors=_VECTOR_OVER_NEIGHBOURS))


def pair_similar_vectors(pairing: Pairing) -> None:
    """Those for which no neighbour spoke."""
    a, b = ([item for item in side if _is_vector(item)] for side in pairing.free(distinct=True))
    _add(pairing, similar(a, b, moved=False))


def _add(pairing: Pairing, matches: Iterator[Match]) -> None:
    for a, b, form, like in matches:
        pairing.add([a], [b], [form], like)


def _is_vector(item: Item) -> bool:
    return len(squeezed(item.shape)) < 2


def similar(
    a: Sequence[Item], b: Sequence[Item], *, moved: bool, vectors: float = _VECTOR
) -> Iterator[Match]:
    """Samples propose, best first, and all the values decide.

    Args:
        moved: try the transposed and flipped layouts, and not the plain one.
        vectors: the least correlation for vectors of different names.
    """
    named = {item.bare_key: item for item in b}
    namesakes = {x: y for x in a if (y := named.get(x.bare_key)) and x.shape == y.shape}
    has_namesake, taken = {*namesakes, *namesakes.values()}, set[Item]()

    def rank(candidate: _Candidate) -> float:
        """A namesake that is nearly as good as the best wins."""
        return -candidate.score - 0.02 * (namesakes.get(candidate.a) is candidate.b)

    for score, x, y, form in sorted(_candidates(a, b, namesakes, moved), key=rank):
        if namesakes.get(x) is y:
            least, rivals = _VECTOR if _is_vector(y) else _MATRIX, 1
        elif x in has_namesake or y in has_namesake:
            least, rivals = _VECTOR_OVER_NEIGHBOURS if _is_vector(y) else _MATRIX_OVER_A_NAME, len(a) * len(b)
        else:
            least, rivals = vectors if _is_vector(y) else _MATRIX, len(a) * len(b)
        if x in taken or y in taken or not is_related(score, len(y.sample), 0.8 * least, int(rivals**0.5)):
            continue
        own, theirs = x.tensor.load(), y.tensor.load()
        like = likeness(laid_out(form, own, y.shape), theirs)
        if like.kind == "changed" and like.distance > 0.1 and not _is_vector(y):
            form, like = _better_layout(own, theirs, form, like)
        if like.kind != "changed" or is_related(like.correlation, y.tensor.size, least, rivals):
            taken |= {x, y}
            yield Match(x, y, form, like)


def _better_layout(a: np.ndarray, b: np.ndarray, form: Form, like: Likeness) -> tuple[Form, Likeness]:
    """A kernel resembles itself with its colours reversed, or turned, so a likeness may be a wrong one."""
    forms = list(dict.fromkeys((form, *plain_forms(a.shape, b.shape), *flipped_forms(a.shape, b.shape))))
    samples = _stacked([sample_of(b), *(sample_of(laid_out(one, a, b.shape)) for one in forms)])
    plain, ratios = (np.abs(rows[1:] @ rows[0]) for rows in (profiles(samples), cross_ratios(samples)))
    best = forms[ratios.argmax() if ratios.max() >= _EQUAL_RATIOS else plain.argmax()]
    other = like if best == form else likeness(laid_out(best, a, b.shape), b)
    return (best, other) if other.kind != "changed" or other.correlation > like.correlation else (form, like)


def _candidates(
    a: Sequence[Item], b: Sequence[Item], namesakes: Mapping[Item, Item], moved: bool
) -> Iterator[_Candidate]:
    by_size = grouped(grouped(a, lambda item: item.shape).values(), lambda items: items[0].tensor.size)
    for shape, theirs in grouped(b, lambda item: item.shape).items():
        samples = _stacked([item.sample for item in theirs])
        measures = {profiles: 0.8 * _MATRIX} | (
            {} if _is_vector(theirs[0]) else {cross_ratios: _EQUAL_RATIOS}
        )
        targets = {measure: measure(samples) for measure in measures}
        places = {item: at for at, item in enumerate(theirs)}
        for own in by_size.get(theirs[0].tensor.size, ()):
            for tried, seen in _batches(own, shape, moved):
                named = [
                    (row, places[namesakes[x]])
                    for row, (x, _) in enumerate(tried)
                    if namesakes.get(x) in places
                ]
                for measure, least in measures.items():
                    rows, target = measure(seen), targets[measure]
                    found = [*nearest(rows, target), *((r, at, abs(rows[r] @ target[at])) for r, at in named)]
                    yield from (
                        _Candidate(s, tried[r][0], theirs[at], tried[r][1])
                        for r, at, s in found
                        if s >= least
                    )


def _batches(
    items: Sequence[Item], shape: tuple[int, ...], moved: bool
) -> Iterator[tuple[list[tuple[Item, Form]], np.ndarray]]:
    """Items of one shape in each form to try, and their samples once they are so laid out."""
    own = items[0].shape
    forms = list(plain_forms(own, shape)[:1] if squeezed(own) == squeezed(shape) else ())
    if moved:
        forms = [*plain_forms(own, shape)[len(forms) :], *flipped_forms(own, shape)]
    step = _MOST_SAMPLES // max(len(forms), 1)
    for batch in (items[start : start + step] for start in range(0, len(items) if forms else 0, step)):
        arrays = (item.tensor.load() for item in batch)
        laid = (sample_of(laid_out(form, values, shape)) for values in arrays for form in forms)
        samples = list(laid) if moved else [item.sample for item in batch]
        yield [(item, form) for item in batch for form in forms], _stacked(samples)


def _stacked(samples: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([sample.real.astype(np.float64) for sample in samples])
