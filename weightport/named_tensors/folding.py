"""Folds names that differ only in their numbers into patterns, such as `blocks.{b}: layer{b+1}`."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from weightport.named_tensors.patterns import Pattern, PatternIndex

_NUMBER = re.compile(r"(?<![0-9])(0|[1-9][0-9]{0,5})(?![0-9])")
_MOST_FACTOR, _MOST_OFFSET = 16, 999
_NEIGHBOURS = 8
_Names = tuple[str, ...]  # the left-hand name, then the right-hand ones
_Numbers = tuple[int, ...]


class Folded(NamedTuple):
    """`names` are patterns. `members` are the places of the rows that they stand for."""

    names: _Names
    members: tuple[int, ...]


class _Fold(NamedTuple):
    """Rows whose numbers are those of the first plus multiples of `steps`, one step for each variable."""

    members: tuple[int, ...]
    steps: tuple[_Numbers, ...] = ()


def split_numbers(name: str) -> tuple[_Names, _Numbers]:
    """`layer1.0.conv` as (("layer", ".", ".conv"), (1, 0))."""
    pieces = _NUMBER.split(name)
    return tuple(pieces[::2]), tuple(map(int, pieces[1::2]))


def starred(name: str) -> str:
    """`layer*.*.conv`, for a summary."""
    return "*".join(split_numbers(name)[0])


def fold_rows(rows: Sequence[_Names], kinds: Sequence[Hashable], others: Collection[str]) -> list[Folded]:
    """Patterns that give exactly `rows` in both directions, where a row with fewer variables wins.

    Args:
        kinds: only rows of equal kinds are folded together.
        others: right-hand names that no pattern may take.
    """
    folder = _Folder(rows)
    groups: dict[Hashable, list[int]] = {}
    for at, kind in enumerate(kinds):
        groups.setdefault((folder.texts[at], kind), []).append(at)
    folds = [fold for group in groups.values() for fold in folder.folds(group)]
    while faulty := folder.faulty(folds, others):
        folds = [
            part for at, f in enumerate(folds) for part in (_narrowed(f, folder) if at in faulty else [f])
        ]
    return [
        Folded(folder.patterns(fold), fold.members) for fold in sorted(folds, key=lambda f: min(f.members))
    ]


class _Folder:
    def __init__(self, rows: Sequence[_Names]) -> None:
        split = [list(map(split_numbers, row)) for row in rows]
        self.rows = rows
        self.texts = [tuple(texts for texts, _ in row) for row in split]
        self.numbers = [tuple(number for _, numbers in row for number in numbers) for row in split]

    def folds(self, group: list[int]) -> Iterator[_Fold]:
        """Greedily, from the row with the lowest numbers."""
        group = sorted(group, key=self.numbers.__getitem__)
        sides = np.cumsum([0, *(len(texts) - 1 for texts in self.texts[group[0]])]).tolist()
        by_left = {self.numbers[row][: sides[1]]: row for row in group}
        matrix, free = np.array([self.numbers[row] for row in group]), np.ones(len(group), bool)
        least = 2 if len(group) <= 64 else 3  # among many, two rows line up by chance
        for place, seed in enumerate(group):
            if not free[place]:
                continue
            own = self.numbers[seed]
            near = [
                (*own[:c], own[c] + n, *own[c + 1 : sides[1]]) for c in range(sides[1]) for n in (1, 2, 3)
            ]
            tried = [*(by_left[left] for left in near if left in by_left), *group[place + 1 :][:_NEIGHBOURS]]
            candidates = dict.fromkeys(s for row in tried for s in _steps(own, self.numbers[row], sides))
            steps, taken = _best_steps(matrix - own, free, list(candidates)) if candidates else ((), [])
            if len(taken) < least:
                steps, taken = (), [place]
            free[taken] = False
            yield _Fold(tuple(group[at] for at in taken), steps)

    def patterns(self, fold: _Fold) -> _Names:
        texts, own = self.texts[fold.members[0]], self.numbers[fold.members[0]]
        spelt, letters = list(map(str, own)), list[str]()
        for step in sorted(fold.steps, reverse=True):
            columns = [column for column, factor in enumerate(step) if factor]
            letters.append(letter := _letter(texts[0][columns[0]], letters))
            value = _value(own, step)
            for c in columns:
                factor, offset = f"{step[c]}*" * (step[c] > 1), own[c] - step[c] * value
                spelt[c] = f"{{{factor}{letter}{f'{offset:+}' * bool(offset)}}}"
        numbers = iter(spelt)
        return tuple(first + "".join(next(numbers) + text for text in rest) for first, *rest in texts)

    def faulty(self, folds: Sequence[_Fold], others: Collection[str]) -> set[int]:
        """The folds to narrow, because some name would get other rows than its own."""
        names = [self.patterns(fold) for fold in folds]
        faulty, exceptions = set[int](), Counter[int]()
        for side in (slice(1, None), slice(1)):
            owners: dict[str, set[int]] = {name: set() for name in others if side.start}
            for at, fold in enumerate(folds):
                for name in (name for row in fold.members for name in self.rows[row][side]):
                    owners.setdefault(name, set()).add(at)
            patterned = (at for at, fold in enumerate(folds) if fold.steps)
            index = PatternIndex((Pattern.parse(name), at) for at in patterned for name in names[at][side])
            own_rows = {at: {self.rows[row] for row in f.members} for at, f in enumerate(folds) if f.steps}
            for name, own in owners.items():
                given = [
                    (at, tuple(Pattern.parse(n).spell(v) for n in names[at])) for at, v in index.read(name)
                ]
                strays = {at for at, row in given if all(row) and row not in own_rows[at]}
                exceptions.update(strays)
                level = min((len(folds[at].steps) for at in own), default=math.inf)
                faulty |= {at for at in own if len(folds[at].steps) > level}
                for stray in (at for at in strays if len(folds[at].steps) <= level):
                    faulty.add(min((stray, *own), key=lambda at: len(folds[at].members)))
        return faulty | {at for at, count in exceptions.items() if count > 2 * len(folds[at].members)}


def _value(numbers: _Numbers, step: _Numbers) -> int:
    """Of a step's variable. It counts as the first name with the least factor does."""
    column = step.index(min(filter(None, step)))
    return numbers[column] // step[column]


def _steps(own: _Numbers, other: _Numbers, sides: Sequence[int]) -> Iterator[_Numbers]:
    """The way from one row to another, if one variable that stands in each of their names can go it."""
    whole = tuple(b - a for a, b in zip(own, other, strict=True))
    if min(whole, default=0) < 0 or not all(any(whole[a:b]) for a, b in pairwise(sides)):
        return
    for step in (whole, tuple(factor // math.gcd(*whole) for factor in whole)):
        offsets = (
            number - factor * _value(own, step) for number, factor in zip(own, step, strict=True) if factor
        )
        if max(step) <= _MOST_FACTOR and max(map(abs, offsets)) <= _MOST_OFFSET:
            yield step


def _best_steps(
    moves: np.ndarray, free: np.ndarray, candidates: list[_Numbers]
) -> tuple[tuple[_Numbers, ...], list[int]]:
    def reached(steps: Iterable[_Numbers]) -> list[int]:
        rest = moves
        for step in map(np.array, steps):
            rest = rest - np.outer(moves[:, step.argmax()] // step.max(), step)
        return np.flatnonzero(free & ~rest.any(axis=1)).tolist()

    steps: tuple[_Numbers, ...] = ()
    taken = reached(steps)
    while candidates:
        best = max(candidates, key=lambda step: len(reached((*steps, step))))
        if len(more := reached((*steps, best))) <= len(taken):
            break
        steps, taken = (*steps, best), more
        candidates = [step for step in candidates if not np.dot(step, best)]
    return steps, taken


def _narrowed(fold: _Fold, folder: _Folder) -> Iterator[_Fold]:
    """One fold for each value of the variable that has the fewest."""

    def parts(step: _Numbers) -> list[list[int]]:
        found: dict[int, list[int]] = {}
        for row in fold.members:
            found.setdefault(_value(folder.numbers[row], step), []).append(row)
        return list(found.values())

    fixed = min(fold.steps, key=lambda step: len(parts(step)))
    for rows in parts(fixed):
        varying = (s for s in fold.steps if len({_value(folder.numbers[row], s) for row in rows}) > 1)
        yield _Fold(tuple(rows), tuple(varying))


def _letter(before: str, taken: Collection[str]) -> str:
    """The initial of the word before the number, where that is free."""
    word = "".join(re.findall("[a-z]+", before.lower())[-1:])
    choices = (*word[:1], *"ijkmn", *ascii_lowercase)
    return next((letter for letter in choices if letter not in taken), "v" * len(taken))


def fold_names(names: Sequence[str], others: Collection[str]) -> list[str]:
    """Patterns that give all of `names` and none of `others`."""
    groups: dict[_Names, list[_Numbers]] = {}
    for texts, numbers in map(split_numbers, names):
        groups.setdefault(texts, []).append(numbers)
    avoided: dict[_Names, list[_Numbers]] = {}
    for texts, numbers in map(split_numbers, others):
        avoided.setdefault(texts, []).append(numbers)
    return [p for texts, rows in groups.items() for p in _name_patterns(texts, rows, avoided.get(texts, []))]


def _name_patterns(texts: _Names, rows: list[_Numbers], avoided: list[_Numbers]) -> Iterator[str]:
    values = [dict.fromkeys(column) for column in zip(*rows, strict=True)]
    varying = [column for column, found in enumerate(values) if len(found) > 1]
    avoided = [row for row in avoided if all(n in values[c] or c in varying for c, n in enumerate(row))]
    if avoided and varying:
        column = min(varying, key=lambda c: (len(values[c]), -c))
        parts: dict[int, tuple[list[_Numbers], list[_Numbers]]] = {
            value: ([], []) for value in values[column]
        }
        for side, members in enumerate((rows, avoided)):
            for row in (row for row in members if row[column] in parts):
                parts[row[column]][side].append(row)
        for part in parts.values():
            yield from _name_patterns(texts, *part)
        return
    letters: dict[int, str] = {}
    for column in varying:
        letters[column] = _letter(texts[column], letters.values())
    spelt = [f"{{{letters[c]}}}" if c in letters else str(number) for c, number in enumerate(rows[0])]
    yield texts[0] + "".join(number + text for number, text in zip(spelt, texts[1:], strict=True))
