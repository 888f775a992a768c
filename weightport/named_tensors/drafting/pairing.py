"""Pairs layers of equal shape, and says which pairs are guesses.

A pair is sure only if the evidence of `witnesses.py` rules out every other partner of that shape.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cmp_to_key
from itertools import zip_longest

import numpy as np

from weightport.named_tensors.drafting.fusing import Signature, signature
from weightport.named_tensors.drafting.layers import Layer
from weightport.named_tensors.drafting.same_names import pairs_by_name
from weightport.named_tensors.drafting.witnesses import (
    Pair,
    Verdict,
    Witnesses,
    block_of,
    numbers_of,
    order_of,
)
from weightport.named_tensors.drafting.words import lexicon
from weightport.named_tensors.folding import starred

# Past this many layers of one shape, each is compared only with those that it could be mistaken for.
_MOST_RIVALS = 64
_NEAR = 8
_MOST_ROUNDS = 12


def pair_layers(sources: Sequence[Layer], targets: Sequence[Layer], once: bool = False) -> dict[Pair, str]:
    """Each pair, with the reason to doubt it, if any. For `once`, see `draft`."""
    witnesses, named = Witnesses(), pairs_by_name(sources, targets)
    for pair in named:
        witnesses.settle(pair)
    taken = {layer for pair in named for layer in pair}
    alike: dict[Signature, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
    for side, layers in enumerate((sources, targets)):
        for layer in (layer for layer in layers if layer not in taken):
            alike[signature(layer)][side].append(layer)
    groups = [_Alike(*own, witnesses) for sides in alike.values() if all(sides) for own in _by_kind(*sides)]
    for _ in range(_MOST_ROUNDS):
        if not sum(group.improve_and_settle() for group in sorted(groups, key=len)):
            break
    doubts = {pair: doubt for group in groups for pair, doubt in group.doubts(once)}

    paired = taken | {layer for pair in doubts for layer in pair}
    is_partial = bool(named) or any(layer not in paired and layer.main.is_float for layer in targets)
    is_loose = any(_is_loose(side, paired, min(len(sources), len(targets))) for side in (sources, targets))
    counts = Counter(map(signature, (*sources, *targets)))  # a shape that each has once is no accident
    for pair in (pair for pair, doubt in doubts.items() if not doubt):
        is_akin = pair[0].words & pair[1].words or witnesses.are_neighbours(pair)
        if is_loose:
            doubts[pair] = "many layers have no partner, so the networks may differ"
        elif _are_opposed(*pair) or (is_partial and not is_akin and counts[signature(pair[0])] > 2):
            doubts[pair] = "only the shape is alike"
    return dict.fromkeys(named, "") | doubts


def _by_kind(sources: list[Layer], targets: list[Layer]) -> list[tuple[list[Layer], list[Layer]]]:
    """Norms apart from layer scales, say, if each side has as many of each."""
    kinds: dict[tuple[bool, ...], tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
    for side, layers in enumerate((sources, targets)):
        for layer in layers:
            kinds[layer.kind][side].append(layer)
    return list(kinds.values()) if all(len(a) == len(b) for a, b in kinds.values()) else [(sources, targets)]


def _are_opposed(one: Layer, other: Layer) -> bool:
    """Such as a pooler and a classifier that are the last of their shape on each side."""
    found = ((one.words & words, other.words & words) for words in lexicon().exclusive)
    return any(mine and theirs and not mine & theirs for mine, theirs in found)


def _is_loose(layers: Sequence[Layer], paired: set[Layer], fewest: int) -> bool:
    """Few layers are paired, or many of their neighbours are not. A head or a backbone apart is no sign."""
    count = sum(layer in paired for layer in layers)
    blocks = {block_of(layer.path) for layer in layers if layer in paired} - {()}
    between = sum(x not in paired and x.main.is_float and block_of(x.path) in blocks for x in layers)
    return 2 * count <= fewest or 3 * between > count


def _hold_the_same(one: Layer | None, other: Layer | None) -> bool:
    """Between two norms that are equal bit for bit, there is nothing to choose."""
    if not (one and other) or one.tensors.keys() != other.tensors.keys() or len(one.main.shape) > 1:
        return False
    return all(np.array_equal(t.load(), other.tensors[role].load()) for role, t in one.tensors.items())


def _in_order(one: Layer, other: Layer) -> int:
    return order_of(one, other).sign


class _Alike:
    """The layers of one shape. Entry i of the source is paired with entry i of the target; None pads."""

    def __init__(self, sources: list[Layer], targets: list[Layer], witnesses: Witnesses) -> None:
        both = list(zip_longest(*(sorted(side, key=cmp_to_key(_in_order)) for side in (sources, targets))))
        self._sources: list[Layer | None] = [source for source, _ in both]
        self._targets: list[Layer | None] = [target for _, target in both]
        self._witnesses = witnesses

    def __len__(self) -> int:
        return len(self._sources)

    def improve_and_settle(self) -> int:
        """Returns the number of pairs that were newly settled."""
        settled = self._witnesses.settled
        if not (open_ := [at for at in range(len(self)) if self._pair(at) not in settled]):
            return 0
        is_open, targets = set(open_), self._targets
        for _ in range(_MOST_ROUNDS):
            before, rivals = list(targets), self._rivals()
            for at in open_:
                for other in (other for other in rivals[at] if other > at and other in is_open):
                    if (verdict := self._verdict(at, other)) and verdict.score < 0:
                        targets[at], targets[other] = targets[other], targets[at]
            if targets == before:
                break
        rivals = self._rivals()
        sure = [pair for at in open_ if (pair := self._pair(at)) and self._unsettled(at, rivals[at]) is None]
        for pair in sure:
            self._witnesses.settle(pair)
        return len(sure)

    def doubts(self, once: bool) -> Iterator[tuple[Pair, str]]:
        """Asked again of every pair, since what was settled later may speak against it."""
        for at, rivals in enumerate(self._rivals()):
            if pair := self._pair(at):
                if (other := self._unsettled(at, rivals, once)) is None:
                    yield pair, ""
                elif source := self._sources[other]:
                    yield pair, f"{starred(source.name)} fits too"
                elif target := self._targets[other]:
                    yield pair, f"it fits {starred(target.name)} too"

    def _pair(self, at: int) -> Pair | None:
        source, target = self._sources[at], self._targets[at]
        return (source, target) if source and target else None

    def _unsettled(self, at: int, rivals: Sequence[int], once: bool = False) -> int | None:
        """The nearest rival that is not ruled out."""
        nearest = sorted(rivals, key=lambda other: abs(other - at))
        open_ = (other for other in nearest if (v := self._verdict(at, other)) and not v.is_settled)
        return next(
            (o for o in open_ if not (once and _hold_the_same(*(self._sources[i] for i in (at, o))))), None
        )

    def _verdict(self, at: int, other: int) -> Verdict | None:
        pair, rival = self._pair(at), self._pair(other)
        if pair and rival:
            return self._witnesses.on_exchange(pair, rival)
        spare = other if pair else at
        source, target = self._sources[spare], self._targets[spare]
        if (whole := pair or rival) and (layer := source or target):
            return self._witnesses.on_replacing(whole, layer, side=int(source is None))
        return None

    def _rivals(self) -> list[list[int]]:
        """Among many: its neighbours, those with its numbers, and those whose name is not repeated."""
        count = len(self)
        if count <= _MOST_RIVALS:
            return [[other for other in range(count) if other != at] for at in range(count)]
        rivals = [set(range(max(at - _NEAR, 0), min(at + _NEAR + 1, count))) for at in range(count)]
        odd = [at for at in range(count) if not self._pair(at)]
        for side in (self._sources, self._targets):
            by_numbers, by_name = defaultdict(list), defaultdict(list)
            for at, layer in ((at, layer) for at, layer in enumerate(side) if layer):
                by_numbers[numbers_of(layer)].append(at)
                by_name[starred(layer.name)].append(at)
            for group in by_numbers.values():
                for at in group:
                    rivals[at].update(group[:_MOST_RIVALS])
            odd[:0] = (group[0] for group in by_name.values() if len(group) < _NEAR)
        for at in odd[:_MOST_RIVALS]:
            rivals[at].update(range(count))
            for others in rivals:
                others.add(at)
        return [sorted(others - {at}) for at, others in enumerate(rivals)]
