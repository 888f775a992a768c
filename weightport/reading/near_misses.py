"""For a file that almost matches a layout: which unread key is which missing one under another name."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher

import numpy as np

from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.drafting.layers import Layer, layers_of
from weightport.named_tensors.drafting.witnesses import numbers_of
from weightport.named_tensors.folding import starred
from weightport.reading.accounting import Accounting

_LEAST_LIKENESS = 0.6
_MOST_COMPARED = 40_000
_MOST_SHOWN = 4


def renamed_keys(file: TensorFile, accounting: Accounting) -> tuple[str, ...]:
    """A line for each pattern of names. Nothing, unless they explain most of what is missing."""
    unread = {file.tensors[path].key: file.tensors[path] for path in accounting.unread}
    pairs = dict(_pairs(accounting.missing, unread))
    if 2 * len(pairs) <= len(accounting.missing):
        return ()
    patterns = defaultdict(list)
    for key in (key for key in accounting.missing if key in pairs):
        patterns[_layer_pattern(key), _layer_pattern(pairs[key])].append(key)
    lines = [
        f"{first} may be the unread {pairs[first]}{f', and likewise {len(more)} more' * bool(more)}."
        for first, *more in patterns.values()
    ]
    return (
        *lines[:_MOST_SHOWN],
        "If so, `weightport map CKPT KNOWN --as-mapping -o TABLE` drafts a table for --mapping, where KNOWN "
        "is any checkpoint of this network that weightport reads.",
    )


def _layer_pattern(key: str) -> str:
    return starred(key.rpartition(".")[0] or key)


def _pairs(missing: Collection[str], unread: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """The likest names first. No shape is known for a missing key, so only a layer's kind can be compared."""
    wanted = layers_of({key: Tensor.of(np.empty(0), key) for key in missing})
    given = layers_of(unread)
    if len(wanted) * len(given) > _MOST_COMPARED:
        return
    scored = [(score, a, b) for a in wanted for b in given if (score := _likeness(a, b)) >= _LEAST_LIKENESS]
    taken: set[Layer] = set()
    for _, ours, theirs in sorted(scored, key=lambda one: -one[0]):
        if ours not in taken and theirs not in taken:
            taken |= {ours, theirs}
            if len(ours.tensors) == len(theirs.tensors) == 1:
                yield ours.main.key, theirs.main.key
            else:
                yield from (
                    (t.key, theirs.tensors[r].key) for r, t in ours.tensors.items() if r in theirs.tensors
                )


def _likeness(missing: Layer, unread: Layer) -> float:
    shared = min(len(numbers_of(missing)), len(numbers_of(unread)), 2)
    if numbers_of(missing)[:shared] != numbers_of(unread)[:shared]:
        return 0
    if "mean" in missing.tensors and len(unread.main.shape) > 1:
        return 0
    ours, theirs = (".".join(map(str, layer.path)) for layer in (missing, unread))
    same_roles = missing.tensors.keys() == unread.tensors.keys() - {"counter"}
    return SequenceMatcher(None, ours, theirs).ratio() + 0.1 * same_roles
