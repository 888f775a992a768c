"""Pairs tensors that were scaled or trained further, by the correlation of their values."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from weightport.diffs.layouts import flipped_forms, laid_out, plain_forms
from weightport.diffs.pairs import Item, Pairing, grouped
from weightport.diffs.samples import cross_ratios, nearest, profiles, sample_of, squeezed
from weightport.diffs.values import Likeness, is_related, likeness
from weightport.named_tensors.forms import Form

# The least correlations. A network's vectors resemble one another more than its matrices do.
_LEAST = {"matrix": 0.5, "vector": 0.9}
_TO_OVERRULE_A_NAME = {"matrix": 0.9, "vector": 0.99}
_MOST_SAMPLES = 1 << 15  # in memory at once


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
    _add(pairing, similar(*pairing.free(distinct=True), moved=False))


def pair_similar_moved(pairing: Pairing) -> None:
    _add(pairing, similar(*pairing.free(distinct=True), moved=True))


def _add(pairing: Pairing, matches: Iterator[Match]) -> None:
    for a, b, form, like in matches:
        pairing.add([a], [b], [form], like)


def similar(a: Sequence[Item], b: Sequence[Item], *, moved: bool) -> Iterator[Match]:
    """Samples propose, best first, and all the values decide. `moved` tries every plain layout too."""
    named = {item.bare_key: item for item in b}
    namesakes = {x: y for x in a if (y := named.get(x.bare_key)) and x.shape == y.shape}
    has_namesake, taken = {*namesakes, *namesakes.values()}, set[Item]()
    # A namesake that is nearly as good as the best wins.
    candidates = sorted(
        _candidates(a, b, namesakes, moved), key=lambda c: -c.score - 0.02 * (namesakes.get(c.a) is c.b)
    )
    for score, x, y, form in candidates:
        kind = "matrix" if len(squeezed(y.shape)) > 1 else "vector"
        overrules = namesakes.get(x) is not y and (x in has_namesake or y in has_namesake)
        least = (_TO_OVERRULE_A_NAME if overrules else _LEAST)[kind]
        rivals = 1 if namesakes.get(x) is y else len(a) * len(b)
        if x in taken or y in taken or not is_related(score, len(y.sample), 0.8 * least, int(rivals**0.5)):
            continue
        like = likeness(laid_out(form, x.tensor.load(), y.shape), y.tensor.load())
        if like.kind != "changed" or is_related(like.correlation, y.tensor.size, least, rivals):
            taken |= {x, y}
            yield Match(x, y, form, like)


def _candidates(
    a: Sequence[Item], b: Sequence[Item], namesakes: dict[Item, Item], moved: bool
) -> Iterator[_Candidate]:
    shapes = grouped(grouped(a, lambda item: item.shape).values(), lambda items: items[0].tensor.size)
    for shape, theirs in grouped(b, lambda item: item.shape).items():
        samples = _stacked([item.sample for item in theirs])
        measures = [profiles, cross_ratios] if len(squeezed(shape)) > 1 else [profiles]
        targets = [measure(samples) for measure in measures]
        places = {item: at for at, item in enumerate(theirs)}
        for own in shapes.get(theirs[0].tensor.size, ()):
            forms = _forms(own[0].shape, shape, moved)
            step = _MOST_SAMPLES // max(len(forms), 1)
            for items in (own[start : start + step] for start in range(0, len(own) if forms else 0, step)):
                seen = _stacked([s for item in items for s in _samples(item, forms, shape, moved)])
                for measure, target in zip(measures, targets, strict=True):
                    rows = measure(seen)
                    found = list(nearest(rows, target))
                    for row in range(len(rows)):
                        if (at := places.get(namesakes.get(items[row // len(forms)]))) is not None:  # type: ignore[arg-type]
                            found.append((row, at, abs(float(rows[row] @ target[at]))))
                    # Cross ratios are few, and count only where they are all but equal.
                    least = 0.4 if measure is profiles else 0.98
                    for row, at, score in (one for one in found if one[2] >= least):
                        yield _Candidate(score, items[row // len(forms)], theirs[at], forms[row % len(forms)])


def _forms(a: tuple[int, ...], b: tuple[int, ...], moved: bool) -> list[Form]:
    plain = plain_forms(a, b)
    in_place = plain[:1] if squeezed(a) == squeezed(b) else ()
    return [*plain[len(in_place) :], *flipped_forms(a, b)] if moved else list(in_place)


def _samples(item: Item, forms: Sequence[Form], shape: tuple[int, ...], moved: bool) -> list[np.ndarray]:
    if not moved:
        return [item.sample]
    values = item.tensor.load()
    return [sample_of(laid_out(form, values, shape)) for form in forms]


def _stacked(samples: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([sample.real.astype(np.float64) for sample in samples])
