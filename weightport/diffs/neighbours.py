"""Pairs what values leave open, such as zero biases and retrained layers, by names and nearby pairs."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from weightport.diffs.joins import add_parts
from weightport.diffs.layouts import laid_out, plain_forms
from weightport.diffs.names import Name, differing_starts, natural_order
from weightport.diffs.pairs import Item, Pairing, grouped
from weightport.diffs.samples import squeezed
from weightport.diffs.values import Likeness, is_related, likeness
from weightport.named_tensors.forms import Form

_REACH = 4  # paired modules on either side
_MOST_RIVALS = 24
_LEAST_SAMPLE = 32
_MOST_IN_A_MODULE = 12


def is_sorted(keys: Sequence[str]) -> bool:
    """Then a file's order says nothing. safetensors sorts within each type."""
    return sum(one > other for one, other in pairwise(keys)) <= len(keys) // 30


def pair_siblings_of_parts(pairing: Pairing) -> None:
    """The biases of joined layers follow their weights."""
    modules = [grouped(side, lambda item: item.name.module) for side in pairing.free()]
    for pair in [pair for pair in pairing.pairs if pair.a[1:] or pair.b[1:]]:
        known = [pairing.a[key] for key in pair.a], [pairing.b[key] for key in pair.b]
        siblings = [[modules[side].get(item.name.module, []) for item in known[side]] for side in (0, 1)]
        for role in dict.fromkeys(item.name.role for item in siblings[0][0]):
            a, b = (
                [x for near in side for x in near if x.is_free and x.name.role == role] for side in siblings
            )
            if (len(set(a)), len(set(b))) == (len(a), len(b)) == (len(pair.a), len(pair.b)):
                any(add_parts(pairing, a, b, form, "neighbours") for form in _vector_forms(a, b))


def _vector_forms(a: list[Item], b: list[Item]) -> list[Form]:
    if not all(item.shape and item.tensor.size for item in (*a, *b)):
        return []
    own = (-1, *b[0].shape[1:])
    return [Form(), Form(shapes=((-1, *a[0].shape[1:]), own))]


class _Surroundings:
    """For one side: which pairs lie near a module, by its name and by the file's order."""

    def __init__(self, items: Sequence[Item], pairs: dict[str, int]) -> None:
        self.pairs = pairs
        self.modules = grouped(items, lambda item: item.name.module)
        self.is_ordered = not is_sorted([item.key for item in items])
        # A module is known by its largest tensor that has a pair.
        paired = ([item for item in own if item.key in pairs] for own in self.modules.values())
        anchors = [max(own, key=lambda item: item.tensor.size) for own in paired if own]
        self.by_place = sorted(anchors, key=lambda item: item.place)
        self.by_name = sorted(anchors, key=lambda item: natural_order(item.name.module))
        self.names = [natural_order(item.name.module) for item in self.by_name]
        self._nearest: dict[str, float] = {}
        self._near: dict[str, dict[int, float]] = {}

    def near(self, item: Item) -> dict[int, float]:
        """A unit vector over the pairs, largest for the nearest."""
        if item.name.module not in self._near:
            at = bisect(self.names, natural_order(item.name.module))
            before = bisect(self.by_place, item.place, key=lambda anchor: anchor.place)
            previous = self.by_place[before - 1 : before] if self.is_ordered else []
            weights = {
                self.pairs[anchor.key]: 3.0 ** (_nearness(item.name, anchor.name) + (anchor in previous))
                for anchor in (*self.by_name[max(at - _REACH, 0) : at + _REACH], *previous)
            }
            length = math.hypot(*weights.values())
            self._nearest[item.name.module] = math.log(max(weights.values(), default=1), 3)
            self._near[item.name.module] = {n: w / length for n, w in weights.items() if w > 0.1 * length}
        return self._near[item.name.module]

    def remoteness(self, item: Item) -> float:
        """How many words part it from the nearest pair, once `near` has been asked."""
        return min(max(len(item.name.tokens) - self._nearest[item.name.module], 0), 4)

    def own_pairs(self, item: Item) -> set[int]:
        siblings = self.modules[item.name.module]
        return (
            {self.pairs[x.key] for x in siblings if x.key in self.pairs}
            if len(siblings) <= _MOST_IN_A_MODULE
            else set()
        )

    def is_norm(self, item: Item) -> bool:
        """A module of vectors alone, which has something in common with a paired one."""
        siblings = self.modules[item.name.module] if self._nearest[item.name.module] else []
        return 1 < len(siblings) <= _MOST_IN_A_MODULE and all(len(squeezed(x.shape)) < 2 for x in siblings)


def _nearness(name: Name, other: Name) -> float:
    """The words that they start with alike, and more if they end in one number, as bn2 and conv2 do."""
    pairs = zip(name.tokens[:32], other.tokens, strict=False)
    shared = next(
        (at for at, (x, y) in enumerate(pairs) if x != y), min(len(name.tokens), len(other.tokens), 32)
    )
    ends = [tokens[-1] for tokens in (name.tokens[shared:], other.tokens[shared:]) if tokens]
    return (
        shared
        + (len(ends) == 2 and ends[0] == ends[1] and ends[0].isdigit())
        + 2 * (name.module == other.module)
    )


def pair_by_neighbours(pairing: Pairing) -> None:
    a, b = pairing.free()
    if not (a and b):
        return
    for _, _, x, y, by, needs_support in sorted(_candidates(pairing, a, b), key=lambda one: one[:2]):
        if x.is_free and y.is_free:
            form, like = _measured(pairing, x, y)
            if (
                not needs_support
                or like.kind != "changed"
                or is_related(like.correlation, x.tensor.size, 0.5)
            ):
                pairing.add([x], [y], [form], like, by)


def _candidates(
    pairing: Pairing, a: list[Item], b: list[Item]
) -> Iterator[tuple[float, int, Item, Item, str, bool]]:
    """With their scores negated, how they would be paired, and whether their values must bear that out."""
    sides = (pairing.a, lambda pair: pair.a), (pairing.b, lambda pair: pair.b)
    own, theirs = (
        _Surroundings(
            list(items.values()), {key: n for n, pair in enumerate(pairing.pairs) for key in keys(pair)}
        )
        for items, keys in sides
    )
    named, starts = {item.bare_key: item for item in b}, _renamed_starts(pairing)
    around = grouped(((n, y) for y in b for n in theirs.near(y)), lambda one: (one[0], one[1].tensor.size))
    for x in a:
        namesakes = [named[key] for key in (x.bare_key, _renamed(x.bare_key, starts)) if key in named]
        groups = (around.get((n, x.tensor.size), ()) for n in own.near(x))
        others = (y for group in groups if len(group) <= _MOST_RIVALS for _, y in group)
        for y in dict.fromkeys((*namesakes, *others)):
            are_twins, is_named = x.twins is not None and x.twins == y.twins, y in namesakes
            roles = {x.name.role, y.name.role}
            if not _fit(x, y, are_twins) or (len(roles - {""}) > 1 and not is_named):
                continue
            near = sum(weight * theirs.near(y).get(n, 0) for n, weight in own.near(x).items())
            homes = own.own_pairs(x), theirs.own_pairs(y)
            is_home, has_role = bool(homes[0] & homes[1]), len(roles) == 1 and "" not in roles
            is_norm = not any(homes) and near > 0.7 and own.is_norm(x) and theirs.is_norm(y)
            is_sure = are_twins or is_named or (has_role and (is_home or is_norm))
            if is_sure or (near > 0.3 and not (x.is_constant or y.is_constant)):
                words = set(x.name.tokens), set(y.name.tokens)
                alike = len(words[0] & words[1]) / (len(words[0] | words[1]) or 1)
                score = 2 * near + 2 * is_home + 1.5 * is_named + (has_role + alike) / 2
                score += 2 * _resemblance(x, y)
                score -= (own.remoteness(x) + theirs.remoteness(y)) / 4
                yield -score, x.place + y.place, x, y, "name" if is_named else "neighbours", not is_sure


def _resemblance(x: Item, y: Item) -> float:
    """The correlation of their samples, where that says anything. Being twins counts a little."""
    if x.twins or y.twins or squeezed(x.shape) != squeezed(y.shape) or len(x.sample) < _LEAST_SAMPLE:
        return (x.twins is not None and x.twins == y.twins) / 4
    return max(float(x.profile @ y.profile), 0)


def _fit(x: Item, y: Item, are_twins: bool) -> bool:
    if are_twins and not x.is_constant:
        return True
    is_alike = sorted(squeezed(x.shape)) == sorted(squeezed(y.shape))
    return bool(plain_forms(x.shape, y.shape)) and (is_alike or min(len(x.shape), len(y.shape)) == 1)


def _renamed_starts(pairing: Pairing) -> dict[str, str]:
    """What the pairs so far show of the renaming, such as `backbone.` for no prefix."""
    keys = ((pairing.a[pair.a[0]].bare_key, pairing.b[pair.b[0]].bare_key) for pair in pairing.pairs)
    counts = Counter(filter(None, (differing_starts(*two) for two in keys)))
    return {old: new for (old, new), _ in reversed(counts.most_common())}


def _renamed(key: str, starts: dict[str, str]) -> str:
    ends = [0, *(mark.end() for mark in re.finditer("[./]", key))]
    return next((starts[key[:end]] + key[end:] for end in reversed(ends) if key[:end] in starts), key)


def _measured(pairing: Pairing, x: Item, y: Item) -> tuple[Form, Likeness]:
    if x.twins == y.twins and x.twins in pairing.twin_forms:
        return pairing.twin_forms[x.twins]
    form = plain_forms(x.shape, y.shape)[0]
    return form, likeness(laid_out(form, x.tensor.load(), y.shape), y.tensor.load())


def pair_other_twins(pairing: Pairing) -> None:
    """Twins that nothing nearby speaks for go in order, if their names do not contradict it."""
    twins = [[item for item in side if item.twins] for side in pairing.free()]
    twins = [sorted(side, key=lambda item: natural_order(item.key)) for side in twins]
    for keeps_role in (True, False):
        a, b = (grouped((x for x in side if x.is_free), partial(_kind_of_twin, keeps_role)) for side in twins)
        for x, y in (two for kind, own in a.items() for two in zip(own, b.get(kind, ()), strict=False)):
            if (keeps_role or not (x.name.role and y.name.role)) and _fit(x, y, True):
                form, like = _measured(pairing, x, y)
                if like.kind in ("equal", "cast"):
                    pairing.add([x], [y], [form], like, "order")


def _kind_of_twin(keeps_role: bool, item: Item) -> object:
    return item.twins, item.is_constant and (*sorted(squeezed(item.shape)), keeps_role and item.name.role)


def pair_copies(pairing: Pairing) -> None:
    """Tied weights, which one library stores once and another under each name."""
    pairs = (
        (pairing.a[pair.a[0]], pairing.b[pair.b[0]]) for pair in pairing.pairs if pair.relation != "changed"
    )
    originals = {x.twins: (x, y) for x, y in pairs if x.twins == y.twins and x.twins in pairing.twin_forms}
    for side, items in enumerate(pairing.free()):
        for item in (item for item in items if item.twins in originals):
            x, y = originals[item.twins]
            form, like = pairing.twin_forms[item.twins]
            pairing.add([x if side else item], [item if side else y], [form], like, "copy")
