"""Writes a rename table from one row for each tensor, with repeated blocks folded into patterns."""

import glob
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from weightport.model.errors import WeightportError
from weightport.model.words import printable
from weightport.named_tensors.fills import Fill
from weightport.named_tensors.folding import fold_names, fold_rows, split_numbers
from weightport.named_tensors.forms import PLAIN, Form
from weightport.named_tensors.globs import glob_matcher
from weightport.named_tensors.rename_table import parent_of, parse_rename_table

_BARE_KEY = re.compile(r"[A-Za-z_][\w./{}*+-]*", re.ASCII)
_BARE_ITEM = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)
_YAML_WORDS = ("null", "true", "false", "yes", "no", "on", "off")


class Row(NamedTuple):
    """How one tensor of the target is made.

    Attributes:
        sources: one key, or the pieces of a join in order.
        comment: for the end of the line. Only rows with equal comments fold, so it should name no key.
        dtype: the target's type, where the table's own `dtype` would not give it.
    """

    target: str
    sources: tuple[str, ...]
    form: Form = PLAIN
    comment: str = ""
    dtype: str = ""


def table_text(
    rows: Sequence[Row],
    *,
    ignore: Mapping[str, Collection[str]] | None = None,
    unread: Collection[str] = (),
    fill: Mapping[str, Fill] | None = None,
    dtype: str = "",
    heading: Sequence[str] = (),
) -> str:
    """The YAML of a table that expands to exactly these rows, in both directions.

    Args:
        ignore: the source's keys to drop, under the reason for it.
        unread: the source's other keys, which the table must neither read nor drop.
        heading: lines of comment for the top.
    """
    ignore, fill = {rule: keys for rule, keys in (ignore or {}).items() if keys}, fill or {}
    sources = dict.fromkeys(key for row in rows for key in row.sources)
    targets = [row.target for row in rows]
    _check_names([*targets, *sources, *fill])
    lines = [*(f"# {printable(line)}".rstrip() for line in heading), "version: 2"]
    lines += [f"dtype: {dtype}"] * bool(dtype) + ["tensors:  # the target's name: the source's"]
    lines += row_lines(rows, unread)
    lines += ["fill:"] * bool(fill) + list(_fill_lines(fill, targets))
    lines += ignore_lines(ignore, [*sources, *unread])
    text = "\n".join(lines) + "\n"
    _check_expansion(text, rows, fill, [*sources, *unread], [key for keys in ignore.values() for key in keys])
    return text


def row_lines(rows: Sequence[Row], unread: Collection[str] = ()) -> Iterator[str]:
    for names, members in fold_rows([(r.target, *r.sources) for r in rows], [r[2:] for r in rows], unread):
        row = rows[members[0]]
        comment = f"  # {printable(row.comment)}" * bool(row.comment)
        yield f"  {_key(names[0])} {_right_side(names[1:], row)}{comment}"


def ignore_lines(ignore: Mapping[str, Collection[str]], kept: Sequence[str]) -> Iterator[str]:
    yield from ["ignore:"] * any(ignore.values())
    for rule, globs in ((rule, _globs(keys, kept)) for rule, keys in ignore.items() if keys):
        items = "".join(f"\n    - {flow_text(one)}" for one in globs)
        yield f"  {_key(rule)}{f' {flow_text(globs)}' if len(globs) <= 3 else items}"


def _check_names(names: Sequence[str]) -> None:
    if odd := [name for name in names if re.search(r"[{}|]|^\s|\s$|^$", name)]:
        raise WeightportError(
            f"A table cannot name the tensor {odd[0]!r}: its names hold no {{, }}, | or outer spaces.",
            "Rename that tensor in its own framework.",
            odd[0],
        )


def _check_expansion(
    text: str, rows: Sequence[Row], fill: Mapping[str, Fill], keys: Sequence[str], ignored: Sequence[str]
) -> None:
    """By the code that will apply the table."""
    table = parse_rename_table(text, "the new table")
    expected = {(row.target, row.sources, row.form) for row in rows}
    targets = [row.target for row in rows]
    for found in (table.expanded([*keys, *ignored]), table.expanded([*targets, *fill], reverse=True)):
        if wrong := found ^ expected:
            raise AssertionError(f"The folded table differs from its rows at {min(row[0] for row in wrong)}.")
    if wrong_fills := table.filled(targets) ^ set(fill):
        raise AssertionError(f"The folded table differs from its rows at {min(wrong_fills)}.")


def _right_side(names: Sequence[str], row: Row) -> str:
    if row.form == PLAIN and not row.dtype:
        return _text(names[0], _BARE_KEY)
    return flow_text(row.form.spelt(names) | ({"dtype": row.dtype} if row.dtype else {}))


def _fill_lines(fill: Mapping[str, Fill], targets: Sequence[str]) -> Iterator[str]:
    """A pattern fills under every parent that it matches, and only under those that rows give."""
    parents = set(map(parent_of, targets))
    groups: dict[tuple[str, Fill], list[str]] = {}
    for name, one in fill.items():
        groups.setdefault((name.removeprefix(parent_of(name)), one), []).append(parent_of(name))
    for (leaf, one), own in groups.items():
        patterns = fold_names([parent for parent in own if parent in parents], parents - set(own))
        for parent in (*patterns, *(parent for parent in own if parent not in parents)):
            yield f"  {_key(parent + leaf)} {flow_text(one._asdict())}"


def _globs(keys: Collection[str], kept: Sequence[str]) -> list[str]:
    """For each key the widest of `parent.*`, `layer*.name` and the key itself that drops nothing kept."""
    prefixes = {key[: end.end()] for key in kept for end in re.finditer("[./]", key)}
    is_safe: dict[str, bool] = {}
    found: dict[str, list[str]] = {}
    for key in keys:
        starts = (key[: end.end()] for end in re.finditer("[./]", key))
        if start := next((start for start in starts if start not in prefixes), ""):
            numbered = "*".join(map(glob.escape, split_numbers(start)[0])) + "*"
            choices = [numbered, glob.escape(start) + "*"]
        else:
            choices = ["*".join(map(glob.escape, split_numbers(key)[0])), glob.escape(key)]
        if choices[0] not in is_safe:
            is_safe[choices[0]] = not any(map(glob_matcher((choices[0],)), kept))
        found.setdefault(choices[0] if is_safe[choices[0]] else choices[1], []).append(key)
    return [pattern if len(own) > 1 else glob.escape(own[0]) for pattern, own in found.items()]


def _key(name: str) -> str:
    text = _text(name, _BARE_KEY if " " not in name else re.compile("[a-z]+( [a-z]+)*"))
    return f"{text}:" if len(text) < 1000 else f"? {text}\n  :"  # YAML limits the length of a simple key


def _text(text: str, bare: re.Pattern[str]) -> str:
    if bare.fullmatch(text) and text.lower() not in _YAML_WORDS:
        return text
    escaped = (c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(text, ensure_ascii=False))
    return "".join(escaped)


def flow_text(value: Any) -> str:
    if isinstance(value, str):
        return _text(value, _BARE_ITEM)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {flow_text(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(flow_text, value)) + "]" if isinstance(value, Sequence) else repr(value)
