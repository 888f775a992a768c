"""Rename tables: any network's tensors under other names, and back. See docs/table-forms.md."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weightport.model.tensors import Tensor
from weightport.named_tensors.entries import Entry, parse_document, read_document
from weightport.named_tensors.fills import FLOATS, read_dtype, read_fill
from weightport.named_tensors.forms import PLAIN, Form, Misfit, read_right_side, written
from weightport.named_tensors.globs import first_rule
from weightport.named_tensors.patterns import Pattern, PatternIndex


class Renamed(NamedTuple):
    """The result. Each key of the input is in exactly one of `used`, `dropped` and `unread`."""

    tensors: dict[str, Tensor]
    used: dict[str, list[str]]  # with the names that it went into
    dropped: dict[str, str]  # with its rule
    unread: list[str]


class _Row(NamedTuple):
    entry: Entry
    ours: Pattern
    theirs: list[list[Pattern]]
    form: Form
    fill: Tensor | None = None
    dtype: Entry | None = None


class _Match(NamedTuple):
    row: _Row
    piece: int
    ours: str
    theirs: list[str]
    tensor: Tensor


class RenameTable(NamedTuple):
    rows: list[_Row]
    ignore: dict[str, tuple[str, ...]]
    dtype: Entry | None

    def apply(self, tensors: Mapping[str, Tensor], reverse: bool = False) -> Renamed:
        """Loads only tied weights, so an overflow or unequal alternatives raise from a result's `load`."""
        result, origins = Renamed({}, {}, {}, []), dict[str, tuple[_Row, str]]()

        def add(name: str, tensor: Tensor, row: _Row, source: str) -> None:
            if name in origins and not (reverse and _are_equal(tensor, result.tensors[name])):
                row.entry.fail(f"{name} would come both from {source} and from {origins[name][1]}.")
            result.tensors[name], origins[name] = tensor, (row, f"{source} (line {row.entry.line})")

        for group in self._groups(tensors, reverse, result):
            (row, _, ours, theirs, _), keys = group[0], dict.fromkeys(match.tensor.key for match in group)
            made = _written(group) if reverse else [self._typed(_read(group), row)]
            for name, tensor in zip(theirs if reverse else [ours], made, strict=True):
                add(name, tensor, row, ", ".join(keys))
                for key in keys:
                    result.used.setdefault(key, []).append(name)
        for count, name, row in [] if reverse else self._fills(set(map(parent_of, origins))):
            if row.fill and (name not in origins or len(origins[name][0].ours.variables) >= count):
                add(name, replace(row.fill, key=name), row, "fill")
        return result

    def expanded(self, keys: Iterable[str], reverse: bool = False) -> set[tuple[str, tuple[str, ...], Form]]:
        """The left-hand name, right-hand names and form of each row that takes one of the keys."""
        index, nothing = self._index(reverse), Tensor.of(np.empty(0))
        kept = (key for key in keys if reverse or not first_rule(self.ignore, key))
        matches = (match for key in kept for match in _matches(index, replace(nothing, key=key)))
        return {(m.ours, tuple(m.theirs), m.row.form) for m in matches if not m.row.fill}

    def idle_rows(self, keys: Iterable[str], reverse: bool = False) -> list[Entry]:
        """The rows under `tensors` that match none of the keys."""
        index = self._index(reverse)
        busy = {row.entry.key for key in keys for (row, _), _ in index.read(key)}
        return [row.entry for row in self.rows if not row.fill and row.entry.key not in busy]

    def filled(self, names: Iterable[str]) -> set[str]:
        """What `fill` adds to the names that the rows gave."""
        return {name for _, name, _ in self._fills(set(map(parent_of, names)))}

    def _typed(self, tensor: Tensor, row: _Row) -> Tensor:
        entry = row.dtype or (self.dtype if tensor.is_float else None)
        return _cast(tensor, entry) if entry else tensor

    def _index(self, reverse: bool) -> PatternIndex[tuple[_Row, int]]:
        rights = ((p, (row, at)) for row in self.rows for at, piece in enumerate(row.theirs) for p in piece)
        return PatternIndex(((row.ours, (row, 0)) for row in self.rows) if reverse else rights)

    def _groups(self, tensors: Mapping[str, Tensor], reverse: bool, result: Renamed) -> list[list[_Match]]:
        """The inputs that are read or written together. All others are entered in `result`."""
        index = self._index(reverse)
        groups: dict[object, list[_Match]] = {}
        for key, tensor in tensors.items():
            matches = _matches(index, replace(tensor, key=key))
            filled = "filled in by the table" if matches and all(m.row.fill for m in matches) else None
            if rule := filled if reverse else first_rule(self.ignore, key):
                result.dropped[key] = rule
                continue
            if not matches:
                result.unread.append(key)
            parts = [match for match in matches if match.row.form.part is not None]
            if parts and not reverse:  # a split that cannot be written back has lost or doubled a part
                _written([match._replace(tensor=_read([match])) for match in parts])
            for match in (match for match in matches if not match.row.fill):
                place = match.theirs[0] if reverse and match in parts else (match.ours, match.row.entry.key)
                groups.setdefault(place, []).append(match)
        return list(groups.values())

    def _fills(self, parents: set[str]) -> list[tuple[int, str, _Row]]:
        """Each name to fill in, after the count of its variables and in that order."""
        fills = [row for row in self.rows if row.fill]
        index = PatternIndex((Pattern.parse(parent_of(r.ours.text)), r) for r in fills if r.ours.variables)
        found = [(0, row.ours.text, row) for row in fills if not row.ours.variables]
        found += [(len(n), row.ours.fill(n), row) for parent in parents for row, n in index.read(parent)]
        return sorted(found, key=lambda fill: fill[:2])


def _matches(index: PatternIndex[tuple[_Row, int]], tensor: Tensor) -> list[_Match]:
    """The rows with the fewest variables that take the tensor, in an order that is not the table's."""
    found: dict[int, list[_Match]] = {}
    for (row, at), numbers in index.read(tensor.key):
        match = _Match(row, at, row.ours.spell(numbers), [p[0].spell(numbers) for p in row.theirs], tensor)
        if match.ours and all(match.theirs) and match not in found.setdefault(len(numbers), []):
            found[len(numbers)].append(match)
    return sorted(found[min(found)], key=lambda m: (m.row.form.part or 0, m.ours, m.theirs)) if found else []


def _read(group: list[_Match]) -> Tensor:
    row, _, ours, theirs, first = group[0]
    pieces = [[match.tensor for match in group if match.piece == at] for at in range(len(theirs))]
    if absent := [name for name, piece in zip(theirs, pieces, strict=True) if not piece]:
        row.entry.fail(f"{ours} cannot be joined: {first.key} is there, but not {' or '.join(absent)}.")
    try:
        return row.form.read([_one_of(row.entry, *piece) for piece in pieces])
    except Misfit as misfit:
        row.entry.fail(f"{misfit}.")


def _written(group: list[_Match]) -> list[Tensor]:
    try:
        return written([(match.row.form, match.tensor) for match in group])
    except Misfit as misfit:
        group[0].row.entry.fail(f"{misfit}.")


def _are_equal(one: Tensor, other: Tensor) -> bool:
    is_alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return is_alike and one.load().tobytes() == other.load().tobytes()


def _one_of(entry: Entry, first: Tensor, *others: Tensor) -> Tensor:
    def checked(values: np.ndarray) -> np.ndarray:
        for t in others:
            if not _are_equal(t, Tensor.of(values)):
                entry.fail(f"{first.key} and {t.key} are alternatives, but they are not equal.")
        return values

    return first.then(checked) if others else first


def _cast(tensor: Tensor, entry: Entry) -> Tensor:
    if tensor.dtype == (dtype := read_dtype(entry)):
        return tensor

    def load() -> np.ndarray:
        before = tensor.load()
        with np.errstate(all="ignore"):
            values, rounds = before.astype(dtype), dtype.name in FLOATS
            if (lost := np.isinf(values) & np.isfinite(before) if rounds else values != before).any():
                fault = f"is too large for {dtype}" if rounds else f"{dtype} cannot hold"
                entry.fail(f"{tensor.key} holds {float(before[lost][0]):g}, which {fault}.")
        return values

    return Tensor(tensor.key, tensor.shape, dtype, load)


def parent_of(name: str) -> str:
    return name[: max(name.rfind("."), name.rfind("/"), 0)]


def load_rename_table(path: Path) -> RenameTable:
    return _table(read_document(path, trusted=False))


def parse_rename_table(text: str, origin: str) -> RenameTable:
    """For text that `table_text` wrote."""
    return _table(parse_document(text, origin, trusted=True))


def _table(document: Entry) -> RenameTable:
    if (version := document.entries().get("version")) is None or version.value() != 2:
        (version or document).fail("A rename table starts with `version: 2`.")
    parts = document.entries(("version", "tensors", "ignore", "dtype", "fill"))
    rows, fills = (parts[key].entries().values() if key in parts else () for key in ("tensors", "fill"))
    if not rows:
        parts.get("tensors", document).fail("The table has no rows: give `tensors`.")
    if dtype := parts.get("dtype"):
        dtype.text(FLOATS)
    ignore = parts["ignore"].named_lists() if "ignore" in parts else {}
    return RenameTable([*map(_row, rows), *map(_fill, fills)], ignore, dtype)


def _row(entry: Entry) -> _Row:
    ours, (names, form) = _pattern(entry, entry.key), read_right_side(entry, "dtype")
    theirs = [[_pattern(entry, text) for text in piece] for piece in names]
    for pattern in (pattern for piece in theirs for pattern in piece):
        if unshared := sorted(ours.variables ^ pattern.variables):
            entry.fail(f"{{{unshared[0]}}} must appear on both sides of {entry.key}: {pattern.text}.")
    if dtype := entry.entries().get("dtype") if entry.is_mapping else None:
        read_dtype(dtype)
    return _Row(entry, ours, theirs, form, dtype=dtype)


def _pattern(entry: Entry, text: str) -> Pattern:
    if not text or "|" in text:
        entry.fail("The left side of a row must be one name.")
    if re.search(r"\{[^{}]*(\blast_block\b|:caffe)", text.replace(" ", "")):
        entry.fail(f"{text} needs a known network, which a rename table does not have.")
    try:
        return Pattern.parse(text)
    except ValueError as error:
        entry.fail(str(error))


def _fill(entry: Entry) -> _Row:
    if (name := _pattern(entry, entry.key)).variables != Pattern.parse(parent_of(entry.key)).variables:
        entry.fail(f"The variables of {entry.key} must come before its last . or /.")
    return _Row(entry, name, [], PLAIN, read_fill(entry).tensor())
