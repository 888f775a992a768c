"""Evidence on whether two pairs of layers are better as they are, or with their partners exchanged.

The four witnesses are names, kinds of layer, order and structure.
Each speaks for the pairs (1), against them (-1), or not at all (0).
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from weightport.named_tensors.drafting.layers import Layer
from weightport.named_tensors.drafting.words import Chain, Tokens, lexicon

Pair = tuple[Layer, Layer]  # the source's, and the target's
_LETTERS = tuple("abcde")  # as in conv_a and conv_b
_SHORTCUT_NUMBERS: dict[Tokens, int] = {(0, 2): 1, (0, 3): 1, (2, 0): -1, (3, 0): -1}


class Verdict(NamedTuple):
    """`firm` witnesses can settle a pairing. A `hint`, such as the order of two files, only breaks a tie."""

    firm: tuple[int, ...]
    hint: int

    @property
    def is_settled(self) -> bool:
        return 1 in self.firm and -1 not in self.firm

    @property
    def score(self) -> int:
        return 2 * sum(self.firm) + self.hint


class Order(NamedTuple):
    """`sign` is -1 if the first of two layers computes first, and 0 if nothing tells."""

    sign: int
    is_firm: bool = False


def order_of(one: Layer, other: Layer) -> Order:
    shared = _shared(one.path, other.path)
    mine, theirs = one.path[shared:], other.path[shared:]
    in_file = 0 if one.place is None or other.place is None else _sign(one.place - other.place)
    if sign := _by_numbers(mine, theirs) or _by_words(mine, theirs, lexicon().order):
        return Order(sign, in_file != -sign)
    return Order(_by_words(mine, theirs, lexicon().usual_order) or in_file)


def _by_numbers(mine: Tokens, theirs: Tokens) -> int:
    match mine[:1], theirs[:1]:
        case [int(first)], [int(second)]:
            return _sign(first - second)
        case [str(first)], [str(second)] if first in _LETTERS and second in _LETTERS:
            return _sign(ord(first) - ord(second))
    return 0


def _by_words(mine: Tokens, theirs: Tokens, chains: Sequence[Chain]) -> int:
    """Only by the words before a number: those after it order the layers of one block."""
    mine, theirs = (tuple(takewhile(lambda token: isinstance(token, str), own)) for own in (mine, theirs))
    for chain in chains:
        ranks = [next((chain[str(t)] for t in tokens if t in chain), None) for tokens in (mine, theirs)]
        if ranks[0] is not None and ranks[1] is not None and ranks[0] != ranks[1]:
            return _sign(ranks[0] - ranks[1])
    return 0


class Witnesses:
    """Structure is known from the pairs that are `settled`: a layer's neighbours go where it goes."""

    def __init__(self) -> None:
        self.settled: set[Pair] = set()
        self._below = Counter[tuple[Tokens, Tokens]]()  # settled pairs under a branch of each side

    def settle(self, pair: Pair) -> None:
        self.settled.add(pair)
        self._below.update((s, t) for s in _branches(pair[0]) for t in _branches(pair[1]))

    def on_exchange(self, pair: Pair, rival: Pair) -> Verdict:
        (a, b), (c, d) = pair, rival
        theirs, ours = order_of(a, c), order_of(b, d)
        order = theirs.sign * ours.sign
        (of_a, of_c), (of_b, of_d) = _parting(a, c), _parting(b, d)
        own = (pair in self.settled) + (rival in self.settled)
        straight = self._below[of_a, of_b] + self._below[of_c, of_d] - own
        crossed = self._below[of_a, of_d] + self._below[of_c, of_b]
        structure = (straight > 2 * crossed) - (crossed > 2 * straight)
        names, kinds = (_sign(f(a, b) + f(c, d) - f(a, d) - f(c, b)) for f in (_likeness, _same_kind))
        hint = _sign(_shortcut_first(a, c) * _shortcut_first(b, d)) or order
        return Verdict((names, kinds, structure, order * (theirs.is_firm and ours.is_firm)), hint)

    def on_replacing(self, pair: Pair, spare: Layer, side: int) -> Verdict:
        """With a layer of the source (side 0) or the target (1) that has no partner."""
        own, partner = pair[side], pair[1 - side]
        structure = 0
        for branch in reversed(_branches(partner)):
            near, far = (
                self._below[(branch, one) if side else (one, branch)] for one in _parting(own, spare)
            )
            if (near := near - (pair in self.settled)) or far:
                structure = (near > 2 * far) - (far > 2 * near)
                break
        names, kinds, numbers = (
            _sign(f(own, partner) - f(spare, partner)) for f in (_likeness, _same_kind, _same_numbers)
        )
        return Verdict((names, kinds, structure), numbers)

    def are_neighbours(self, pair: Pair) -> bool:
        """Whether another settled pair shares the innermost numbered block of each."""
        theirs, ours = (block_of(layer.path) for layer in pair)
        return bool(theirs and ours) and self._below[theirs, ours] > (pair in self.settled)


def _shortcut_first(one: Layer, other: Layer) -> int:
    """1 if the first of two layers looks like its block's shortcut. Keras gives that the number 0."""
    shared = _shared(one.path, other.path)
    mine, theirs = one.path[shared:], other.path[shared:]
    return ("shortcut" in mine) - ("shortcut" in theirs) or _SHORTCUT_NUMBERS.get(mine[:1] + theirs[:1], 0)


def _likeness(one: Layer, other: Layer) -> int:
    return len(one.words & other.words)


def _same_kind(one: Layer, other: Layer) -> int:
    return (one.kind[0] == other.kind[0]) + (one.kind[1] == other.kind[1])


def _same_numbers(one: Layer, other: Layer) -> int:
    return numbers_of(one)[:1] == numbers_of(other)[:1]


def numbers_of(layer: Layer) -> tuple[int, ...]:
    return tuple(token for token in layer.path if isinstance(token, int))


def block_of(path: Tokens) -> Tokens:
    return path[: max((at + 1 for at, token in enumerate(path[:-1]) if isinstance(token, int)), default=0)]


def _branches(layer: Layer) -> list[Tokens]:
    path = (*layer.path, "")  # so that a layer is a branch of its own beside those whose names go on
    return [path[:end] for end in range(1, len(path) + 1)]


def _parting(one: Layer, other: Layer) -> tuple[Tokens, Tokens]:
    """The largest branch of each that does not hold the other."""
    end = _shared(one.path, other.path) + 1
    return (*one.path, "")[:end], (*other.path, "")[:end]


def _shared(one: Tokens, other: Tokens) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)
