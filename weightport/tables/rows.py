"""A table's rows: read from YAML, and checked against the canonical names and against each other."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from weightport.model import names
from weightport.model.architecture import Traits
from weightport.model.errors import WeightportError
from weightport.model.shapes import NORM_SUFFIXES
from weightport.model.words import did_you_mean
from weightport.named_tensors.entries import Entry
from weightport.named_tensors.forms import PLAIN, read_right_side
from weightport.named_tensors.patterns import Pattern
from weightport.tables.table import CANONICAL, Row, Table


def is_canonical(name: str) -> bool:
    return name.startswith(names.EXTRA) or names.parse(name) is not None


def own_name_rows() -> Iterator[Row]:
    """Those of the canonical layout, which calls each module that a family declares by its own name."""
    for declared in names.NAMES:
        for suffix in ("", *NORM_SUFFIXES) if declared.kind == "conv" else ("",):
            pattern = Pattern.parse(declared.pattern + suffix)
            yield Row(pattern, ((pattern,),), Traits(), CANONICAL)


def read_row(entry: Entry, when: Traits, has_forms: bool, *, is_tensor: bool = False) -> Row:
    texts, form = read_right_side(entry) if has_forms else ([entry.alternatives()], PLAIN)
    try:
        ours, theirs = Pattern.parse(entry.key), tuple(tuple(map(Pattern.parse, piece)) for piece in texts)
    except ValueError as error:
        entry.fail(str(error))
    row = Row(ours, theirs, when, entry.where, form)
    if "last_block" in entry.key or not _example(row.ours.text):
        known = [row.ours.text for row in own_name_rows()]
        entry.fail(
            f"{entry.key} is not a canonical module. weightport's names go on the left, and yours on the "
            f"right. {did_you_mean(entry.key, known)}"
        )
    if names_parameter(row) != is_tensor and not entry.key.startswith(names.EXTRA):
        entry.fail(f"{entry.key} belongs under `{'modules' if is_tensor else 'tensors'}`.")
    if names.kind_of(_example(row.ours.text)) == "deconv" and form.of_vector() != PLAIN:
        entry.fail(
            f"{entry.key} has its outputs on axis 1, so it cannot be joined, split or reordered by rows."
        )
    for pattern in (pattern for piece in theirs for pattern in piece):
        if not pattern.text:
            entry.fail(f"{entry.key} has no name on the right.")
        if unshared := sorted(ours.variables ^ pattern.variables):
            entry.fail(f"{{{unshared[0]}}} must appear on both sides of {entry.key}: {pattern.text}.")
    return row


def names_parameter(row: Row) -> bool:
    return names.kind_of(_example(row.ours.text)) == "parameter"


@lru_cache(maxsize=1024)  # the tables have most of their canonical names in common
def _example(text: str) -> str:
    """A canonical name that the pattern gives; empty if there is none."""
    pattern = Pattern.parse(text)
    filled = (pattern.fill(dict.fromkeys(pattern.variables, number)) for number in (2, 3, 1, 0))
    return next(filter(is_canonical, filled), "")


def refuse_unreadable(table: Table) -> None:
    """Two modules of one kind under one name could never be read back, and nor could a part of a split."""
    spelt: dict[tuple[str, bool, Traits], dict[int | None, dict[str, Row]]] = {}
    for row in (row for row in table.rows if not row.included):
        for choice in product(range(4), repeat=min(len(row.ours.variables), 3)):
            numbers = dict(zip(sorted(row.ours.variables), choice + (2,) * 64, strict=False))
            for piece in row.theirs if is_canonical(name := row.ours.fill(numbers)) else ():
                place = piece[0].fill({"last_block": 0} | numbers), names.is_norm(name), row.when
                spelt.setdefault(place, {}).setdefault(row.form.part, {})[name] = row
    for (theirs, _, _), parts in spelt.items():
        everyone = {name: row for users in parts.values() for name, row in users.items()}
        for users in (everyone,) if None in parts else parts.values():
            if len(users) > 1:
                (first, earlier), (second, later), *_ = users.items()
                message = f"{later.where}: {theirs} would be both {second} and {first} ({earlier.where})."
                raise WeightportError(message, "Give each module a name of its own.", later.where)
        row = next(iter(everyone.values()))
        if None not in parts and {(other.form.sizes, len(parts)) for other in everyone.values()} != {
            (row.form.sizes, row.form.count)
        }:
            message = f"{row.where}: {theirs} has {row.form.count} parts, and its rows do not take each once."
            raise WeightportError(
                message, "Give each part one row, and each row the same `parts`.", row.where
            )
