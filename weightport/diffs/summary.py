"""Folds pairs and unpaired tensors into a few lines, by branches of names and by their numbers."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from weightport.diffs.names import natural_order, read_name, shared_start
from weightport.diffs.pairs import RELATIONS, Pair, grouped
from weightport.model.words import counted
from weightport.named_tensors.folding import split_numbers

_MOST_UNMERGED = 24  # lines; up to so many, each changed block shows its own distance
_MOST_RUNS, _MOST_DEPTH = 4, 32
Shapes = Mapping[str, tuple[int, ...]]
_Branch = tuple[str, list[int]]  # a key, or a start of keys and a star; and the places of its members


class Line(NamedTuple):
    """`b` is empty where the names are those of `a`. `distance` is the median, and the largest."""

    relation: str
    a: str
    b: str
    pairs: int
    distance: str
    note: str


def branches(keys: Sequence[str], holds: Callable[[str, list[int]], bool]) -> list[_Branch]:
    """The largest branches of the tree of names for which `holds(start, members)`, and the keys left over."""

    def walk(members: list[int], depth: int) -> Iterator[_Branch]:
        start = _branch_of([keys[at] for at in members])
        if len(members) == 1 or depth > _MOST_DEPTH:
            yield from ((keys[at], [at]) for at in members)
        elif holds(start, members):
            yield f"{start}*", members
        else:
            part = re.compile("[^./]*[./]?")
            children = grouped(members, lambda at: part.findall(keys[at], len(start))[0])
            for child in children.values():
                yield from walk(child, depth + 1 if len(children) > 1 else _MOST_DEPTH + 1)

    return list(walk(list(range(len(keys))), 0)) if keys else []


def _branch_of(keys: Sequence[str]) -> str:
    start = shared_start(keys)
    return start[: max(start.rfind("."), start.rfind("/")) + 1]


def is_small(keys: Sequence[str], start: str, members: list[int]) -> bool:
    """Whether a branch is a small enough share of the network to be shown as one."""
    return len(members) <= len(keys) / 2 or not any(
        re.search("[./]", keys[at][len(start) :]) for at in members
    )


def pair_lines(pairs: Sequence[Pair]) -> list[Line]:
    """Counters of batches that moved get one line, so that they do not break up the others."""
    moved = grouped(pairs, lambda pair: pair.relation == "changed" and read_name(pair.a[0]).role == "counter")
    lines = _folded(moved.get(False, []))
    if counters := moved.get(True):
        lines.append(Line("changed", "*.num_batches_tracked", "", len(counters), "", "counters"))
    return lines


def _folded(pairs: Sequence[Pair]) -> list[Line]:
    keys = [pair.a[0] for pair in pairs]
    plain = [[_plain(side[0]) for side in (pair.a, pair.b)] for pair in pairs]

    def holds(start: str, members: list[int]) -> bool:
        """One relation, and one change of names, so that a swap of two layers is never folded away."""
        if len({_kind(pairs[at]) for at in members}) > 1:
            return False
        rests = [(plain[at][1], plain[at][0][len(start) :]) for at in members]
        if not all(b.endswith(rest) for b, rest in rests) or len({b.removesuffix(r) for b, r in rests}) > 1:
            return False
        return pairs[members[0]].relation != "changed" or is_small(keys, start, members)

    found = [
        (_labels(label, own := [pairs[at] for at in members]), own)
        for label, members in branches(keys, holds)
    ]

    def merged(keeps_changes: bool) -> list[list[tuple[tuple[str, str], list[Pair]]]]:
        def key(branch: tuple[tuple[str, str], list[Pair]]) -> object:
            labels, (first, *_) = branch
            is_kept = keeps_changes and first.relation == "changed"
            return _kind(first), labels if is_kept else tuple(split_numbers(label)[0] for label in labels)

        return list(grouped(found, key).values())

    groups = merged(True) if len(merged(True)) <= _MOST_UNMERGED else merged(False)
    return [_line([labels for labels, _ in group], [p for _, own in group for p in own]) for group in groups]


def _plain(key: str) -> str:
    """With the leaf as its role, since gamma for weight is no news."""
    name = read_name(key)
    return f"{name.module}.{name.role}" if name.role and name.module else key


def _kind(pair: Pair) -> object:
    return pair.relation, len(pair.a), len(pair.b), pair.paired_by == "copy"


def _labels(label: str, pairs: list[Pair]) -> tuple[str, str]:
    a, b = (
        [*map(_starred, zip(*keys, strict=True))] for keys in ([p.a for p in pairs], [p.b for p in pairs])
    )
    own, theirs = _together([label, *a[1:]]), _together(b)
    return own, "" if own == theirs or all(pair.a == pair.b for pair in pairs) else theirs


def _starred(keys: Sequence[str]) -> str:
    return f"{_branch_of(keys) or re.sub('[^_]*$', '', shared_start(keys))}*" if keys[1:] else keys[0]


def _together(keys: Sequence[str]) -> str:
    """`attn.(q + k + v).weight`."""
    if len(keys) == 1:
        return keys[0]
    start = _branch_of(keys)
    end = _branch_of([key[len(start) :][::-1] for key in keys])[::-1]
    parts = [key[len(start) :].removesuffix(end) for key in keys]
    return f"{start}({' + '.join(parts if len(parts) < 5 else [*parts[:2], '...', parts[-1]])}){end}"


def _line(labels: Sequence[tuple[str, str]], pairs: Sequence[Pair]) -> Line:
    a, b = (_numbered(side) for side in zip(*labels, strict=True))
    # A counter of batches moves by any amount, and says nothing of the weights.
    weights = [pair for pair in pairs if pair.size > 1] or pairs
    distances = [pair.distance for pair in weights if not np.isnan(pair.distance)]
    shown = (
        dict.fromkeys(f"{value:.2g}" for value in (np.median(distances), max(distances)))
        if any(distances)
        else {}
    )
    notes = Counter(note for pair in pairs for note in _notes(pair))
    texts = [note if count == len(pairs) else f"{note} ({count:,})" for note, count in notes.most_common(3)]
    return Line(pairs[0].relation, a, b, len(pairs), ", at most ".join(shown), "; ".join(texts))


def _notes(pair: Pair) -> Iterator[str]:
    yield from filter(
        None, [pair.detail, "unrelated" * pair.unrelated, "a copy" * (pair.paired_by == "copy")]
    )


def _numbered(labels: Sequence[str]) -> str:
    """Names that differ only in numbers, as `layer{1-4}.conv{1,3}`."""
    (first, *texts), _ = split_numbers(labels[0])
    columns = zip(*(split_numbers(label)[1] for label in labels), strict=True)
    return first + "".join(_numbers(column) + text for column, text in zip(columns, texts, strict=True))


def _numbers(column: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for number in dict.fromkeys(column):
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    texts = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    text = ",".join(texts if len(texts) <= _MOST_RUNS else [*texts[:2], "...", texts[-1]])
    return text if text.isdigit() else f"{{{text}}}"


def lone_lines(lone: Sequence[str], shapes: Shapes) -> list[tuple[str, str]]:
    """For tensors that are on one side only: names, and a count or a shape."""
    keys, is_lone = sorted(shapes, key=natural_order), set(lone).__contains__
    found = branches(
        keys, lambda _, members: 2 < len(members) < len(keys) and all(is_lone(keys[at]) for at in members)
    )
    kept = (branch for branch in found if is_lone(keys[branch[1][0]]))
    lines = []
    for group in grouped(kept, lambda branch: split_numbers(branch[0])[0]).values():
        own = [shapes[keys[at]] for _, members in group for at in members]
        lines.append((_numbered([label for label, _ in group]), extent(own) if own[1:] else str(own[0])))
    return lines


def extent(shapes: Collection[tuple[int, ...]]) -> str:
    return f"{counted(len(shapes), 'tensor')}, {counted(sum(map(math.prod, shapes)), 'value')}"


def totals(pairs: Sequence[Pair], only_b: Sequence[str], shapes: Shapes) -> list[tuple[str, int, float]]:
    """For each relation: how many of B's tensors, and what share of its values."""
    relations = {key: "unrelated" if pair.unrelated else pair.relation for pair in pairs for key in pair.b}
    relations |= dict.fromkeys(only_b, "only in B")
    found = {
        name: [math.prod(shapes[key]) for key in keys]
        for name, keys in grouped(shapes, relations.get).items()
    }
    whole = sum(map(sum, found.values())) or 1
    names = (*RELATIONS, "unrelated", "only in B")
    return [(name, len(found[name]), sum(found[name]) / whole) for name in names if found.get(name)]


def percent(share: float) -> str:
    """Never 100% or 0% for what is only nearly so."""
    return ">99.9%" if 0.999 < share < 1 else "<0.1%" if 0 < share < 0.001 else f"{100 * share:.3g}%"
