"""Tables from YAML: the built-in ones, and a user's own."""

from dataclasses import replace
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from weightport import mappings
from weightport.documents import compose_yaml, read_text
from weightport.model import names
from weightport.model.errors import WeightportError
from weightport.model.words import did_you_mean
from weightport.tables.loading_facts import READERS, load_facts
from weightport.tables.nodes import Entry
from weightport.tables.patterns import Pattern
from weightport.tables.table import EXTRA, TRAITS, Leaf, Row, Table, Traits

VERSION = 1
FOLDER = Path(mappings.__file__).parent
_LAYER_FIELDS = ("weight", "bias")
_LEAF_FIELDS = {
    "conv": _LAYER_FIELDS,
    "deconv": _LAYER_FIELDS,
    "linear": _LAYER_FIELDS,
    "batchnorm": (*_LAYER_FIELDS, "mean", "var"),
    "affine": _LAYER_FIELDS,
    "groupnorm": _LAYER_FIELDS,
}
_TEXTS = ("title", "format", "config", "suffix")
_LISTS = {"signs": None, "group_norm_signs": None, "passes": None, "drops": names.COMPONENTS[1:]}
_NAMED_LISTS = {"ignore": None, "other_bodies": None, "other_heads": None}
_EMBEDDED = ("classes", "config", "mean", "std")
_KEYS = (
    "version",
    "extends",
    "leaves",
    "modules",
    "include",
    "when",
    "embedded",
    *_TEXTS,
    *_LISTS,
    *_NAMED_LISTS,
    *READERS,
)


def builtin_document(name: str) -> Entry:
    return _document(FOLDER / f"{name}.yaml", trusted=True)


@cache
def _builtin_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml") if path.stem != "wrappers")


@cache
def builtin_table(name: str) -> Table:
    return _table(name, builtin_document(name))


def builtin_layouts() -> dict[str, Table]:
    """The built-in tables that describe whole files. Those without a title are parts of others."""
    return {table.name: table for table in map(builtin_table, _builtin_names()) if table.title}


def load_table(path: Path) -> Table:
    """A user's table, named after its file."""
    document = _document(path, trusted=False)
    table = _table(path.stem, document)
    if not table.has_kind("conv"):
        document.fail("The table has no `leaves` for conv, such as conv: {weight: .weight, bias: .bias}.")
    if not table.rows:
        document.fail("The table has no rows: give `modules`, `include` or `extends`.")
    _refuse_overlaps(table)
    return replace(table, path=path)


def _document(path: Path, *, trusted: bool) -> Entry:
    node = compose_yaml(path.read_text("utf-8") if trusted else read_text(path), str(path), trusted=trusted)
    return Entry(str(path), "a table", node or yaml.MappingNode("", []), 1)


def _table(name: str, document: Entry) -> Table:
    version = document.entries().get("version")
    if version is None or version.value() != VERSION:
        (version or document).fail(f"This weightport reads tables that start with `version: {VERSION}`.")
    parts = document.entries(_KEYS)
    base = (
        builtin_table(parts["extends"].text(_builtin_names()))
        if "extends" in parts
        else Table("", (), (), ())
    )
    rows = [replace(row, included=True) for row in base.rows]
    blocks = [*base.blocks, (Traits(), load_facts(parts))]
    modules = parts["modules"].entries() if "modules" in parts else {}
    rows += _rows(modules, parts.get("include"), Traits())
    for condition, block in parts["when"].entries().items() if "when" in parts else ():
        when, inside = _traits(condition, block), block.entries()
        own = {key: entry for key, entry in inside.items() if key not in (*READERS, "include")}
        rows += _rows(own, inside.get("include"), when)
        blocks.append((when, load_facts(inside)))

    stated: dict[str, Any] = {key: parts[key].text() for key in _TEXTS if key in parts}
    stated |= {key: parts[key].texts(choices) for key, choices in _LISTS.items() if key in parts}
    for key, known in (_NAMED_LISTS | {"embedded": _EMBEDDED}).items():
        if key in parts:
            stated[key] = {**getattr(base, key), **_named_lists(parts[key], known)}
    leaves = _leaves(parts["leaves"]) if "leaves" in parts else base.leaves
    anonymous = replace(base, name=name, title="", format="", signs=())
    return replace(anonymous, rows=tuple(rows), leaves=leaves, blocks=tuple(blocks), **stated)


def _named_lists(entry: Entry, known: tuple[str, ...] | None) -> dict[str, tuple[str, ...]]:
    if entry.is_mapping or known:
        return {name: part.texts() for name, part in entry.entries(known).items()}
    return {f"matching {pattern}": (pattern,) for pattern in entry.texts()}


def _traits(condition: str, block: Entry) -> Traits:
    for trait in condition.split():
        if trait not in TRAITS:
            block.fail(f"There is no condition named {trait}. {did_you_mean(trait, TRAITS)}")
    return frozenset(condition.split())


def _leaves(entry: Entry) -> tuple[Leaf, ...]:
    kinds = entry.entries(_LEAF_FIELDS)
    if "conv" in kinds:
        kinds = {"deconv": kinds["conv"], "linear": kinds["conv"]} | kinds
    leaves = []
    for kind, part in kinds.items():
        required = _LEAF_FIELDS[kind]
        fields = part.entries((*required, "counter") if kind == "batchnorm" else required)
        if absent := [name for name in required if name not in fields]:
            part.fail(f"{kind} needs a leaf for {' and '.join(absent)}.")
        if len({spelt.text() for spelt in fields.values()}) < len(fields):
            part.fail(f"Two leaves of {kind} are the same.")
        for name, spelt in fields.items():
            for text in spelt.alternatives():
                before, _, after = text.rpartition("*")
                leaves.append(Leaf(kind, name, before, after))
    return tuple(leaves)


def _rows(modules: dict[str, Entry], include: Entry | None, when: Traits) -> list[Row]:
    rows = [_row(entry, when) for entry in modules.values()]
    for name, entry in include.entries(_builtin_names()).items() if include else ():
        prefixes = entry.alternatives()
        for row in builtin_table(name).rows:
            theirs = tuple(pattern.under(prefix) for prefix in prefixes for pattern in row.theirs)
            rows.append(Row(row.ours, theirs, row.when | when, entry.where, included=True))
    return rows


def _row(entry: Entry, when: Traits) -> Row:
    try:
        ours, theirs = Pattern.parse(entry.key), tuple(map(Pattern.parse, entry.alternatives()))
    except ValueError as error:
        entry.fail(str(error))
    if "last_block" in entry.key or not is_canonical(ours.fill(dict.fromkeys(ours.variables, 2))):
        known = [*names.LAYERS, *(f"{layer}.norm" for layer in ("stem", "res{s}.{b}.conv{i}"))]
        entry.fail(
            f"{entry.key} is not a canonical module; ours go on the left. {did_you_mean(entry.key, known)}"
        )
    for pattern in theirs:
        if not pattern.text:
            entry.fail(f"{entry.key} has no name on the right.")
        if unshared := sorted(ours.variables ^ pattern.variables):
            entry.fail(f"{{{unshared[0]}}} must appear on both sides of {entry.key}: {pattern.text}.")
    return Row(ours, theirs, when, entry.where)


@lru_cache(maxsize=4096)
def is_canonical(name: str) -> bool:
    if name.startswith(EXTRA) or name == names.FINAL_NORM:
        return True
    parsed = names.parse(names.layer_of(name))
    if parsed is None:
        return False
    pattern, numbers = parsed
    named = dict(zip((piece[0] for piece in pattern.split("{")[1:]), numbers, strict=True))
    lowest_stage = 1 if pattern.startswith("vgg") else 2
    most_layers = 3 if pattern.startswith("res") else 64
    return (
        lowest_stage <= named.get("s", 2) <= 5
        and 1 <= named.get("i", 1) <= most_layers
        and named.get("b", 0) < 256
    )


def _examples(pattern: Pattern, values: tuple[int, ...]) -> dict[str, dict[str, int]]:
    """Names that the pattern gives, with the numbers that give each."""
    choices = product(values, repeat=min(len(pattern.variables), 3))
    numberings = (dict(zip(sorted(pattern.variables), c + (2,) * 64, strict=False)) for c in choices)
    return {pattern.fill(numbers): numbers for numbers in numberings}


def _refuse_overlaps(table: Table) -> None:
    """Two modules of one kind under one name could be written, but never read back."""
    spelt: dict[tuple[str, bool, Traits], dict[str, Row]] = {}
    for row in (row for row in table.rows if not row.included):
        for name, numbers in _examples(row.ours, (0, 1, 2, 3)).items():
            if is_canonical(name):
                theirs = row.theirs[0].fill({"last_block": 0} | numbers)
                spelt.setdefault((theirs, names.is_norm(name), row.when), {})[name] = row
    for (theirs, _, _), users in spelt.items():
        if len(users) > 1:
            (first, earlier), (second, later), *_ = users.items()
            raise WeightportError(
                f"{later.where}: {theirs} would be both {second} and {first} ({earlier.where}).",
                "Give each module a name of its own.",
                later.where,
            )
