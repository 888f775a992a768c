"""`pair_tensors`: the steps of pairing, from the surest evidence to the weakest."""

import time
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from weightport.diffs import exact, folded_norms, joins, neighbours, similar
from weightport.diffs.names import natural_order
from weightport.diffs.pairs import Item, Pair, Pairing
from weightport.model.results import Progress, Step, silent
from weightport.model.tensors import Tensor

_QUIET_SECONDS = 2  # a progress bar takes longer to import than small files take to pair
# Steps that need no further reading come early, so that the usual files are read only twice.
_STEPS = (
    exact.pair_same_values,
    exact.pair_casts_in_place,
    similar.pair_similar_in_place,
    exact.pair_moved_casts,
    joins.pair_parts,
    similar.pair_similar_moved,
    joins.pair_changed_parts,
    neighbours.pair_siblings_of_parts,
    neighbours.pair_by_neighbours,
    similar.pair_similar_vectors,
    neighbours.pair_other_twins,
    neighbours.pair_copies,
    folded_norms.mark_folded_norms,
)


def pair_tensors(a: Mapping[str, Tensor], b: Mapping[str, Tensor], progress: Progress = silent) -> list[Pair]:
    """In the order of the network's depth, as far as the files show it."""
    began = time.monotonic()

    def report(task: str, done: int, total: int) -> None:
        if time.monotonic() > began + _QUIET_SECONDS:
            progress(Step(task, done, total))

    sides: tuple[dict[str, Item], dict[str, Item]] = {}, {}
    with np.errstate(all="ignore"):
        for items, tensors in zip(sides, (a, b), strict=True):
            for key, tensor in tensors.items():
                items[key] = Item.read(key, tensor, len(items))
                report("Reading", sum(map(len, sides)), len(a) + len(b))
        pairing = Pairing(*sides)
        for done, step in enumerate(_STEPS):
            report("Pairing", done, len(_STEPS))
            step(pairing)
        report("Pairing", len(_STEPS), len(_STEPS))
    own, theirs = map(_order_of_layers, (a, b))
    if theirs > own:
        return sorted(pairing.pairs, key=lambda pair: pairing.b[pair.b[0]].place)
    return sorted(
        pairing.pairs, key=lambda pair: pairing.a[pair.a[0]].place if own else natural_order(pair.a[0])
    )


def _order_of_layers(tensors: Mapping[str, Tensor]) -> int:
    """How much a file's order looks like a network's. Keras groups its layers by kind, and so scores less."""
    if neighbours.is_sorted(list(tensors)):
        return 0
    return 1 + sum(x != y for x, y in pairwise(len(tensor.shape) > 1 for tensor in tensors.values()))
