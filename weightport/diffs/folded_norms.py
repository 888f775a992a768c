"""Recognises a batch norm's weight and bias once its statistics are folded into them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from weightport.diffs.pairs import Item, Pairing, grouped
from weightport.diffs.values import rounding_of

_ROLES = ("weight", "bias", "mean", "variance")
_USUAL_EPS = (1e-5, 1e-3, 1e-6, 1e-4, 2e-5, 1.001e-5, 0)


def mark_folded_norms(pairing: Pairing) -> None:
    """Names or neighbours have paired them as changed, which would hide that they compute the same."""
    changed = [(at, pair) for at, pair in enumerate(pairing.pairs) if pair.relation == "changed"]
    ends = [(at, pairing.a[pair.a[0]], pairing.b[pair.b[0]]) for at, pair in changed]
    for side in (pairing.a, pairing.b):
        partners = {x if side is pairing.a else y: (at, y if side is pairing.a else x) for at, x, y in ends}
        for items in grouped(side.values(), lambda item: item.name.module).values() if partners else ():
            norm = {item.name.role: item for item in items}
            if all(role in norm for role in _ROLES) and norm["weight"] in partners:
                folded = {role: partners[norm[role]][1] for role in _ROLES[:2] if norm[role] in partners}
                for role, error in _errors(norm, folded):
                    at = partners[norm[role]][0]
                    pairing.pairs[at] = replace(
                        pairing.pairs[at],
                        relation="scaled",
                        distance=error,
                        detail="a folded norm",
                        unrelated=False,
                    )


def _errors(norm: Mapping[str, Item], folded: Mapping[str, Item]) -> Iterator[tuple[str, float]]:
    items = [*(norm[role] for role in _ROLES), *folded.values()]
    if len({item.tensor.size for item in items}) > 1:
        return
    weight, bias, mean, variance, *found = (item.tensor.float64().ravel() for item in items)
    scales = (weight / np.sqrt(variance + eps) for eps in _USUAL_EPS)
    scale = min(scales, key=lambda scale: float(np.linalg.norm(scale - found[0])))
    bound = 4 * max(rounding_of(item.tensor.dtype) for item in items)
    for role, expected, values in zip(folded, (scale, bias - mean * scale), found, strict=False):
        if not (error := float(np.linalg.norm(expected - values) / np.linalg.norm(values))) <= bound:
            return
        yield role, error
