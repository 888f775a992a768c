"""Tables from YAML: the built-in ones, and a user's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from weightport import mappings
from weightport.model import names
from weightport.model.architecture import Traits
from weightport.model.words import did_you_mean
from weightport.named_tensors.entries import Entry, read_document
from weightport.tables.loading_facts import READERS, load_facts
from weightport.tables.rows import names_parameter, own_name_rows, read_row, refuse_unreadable
from weightport.tables.table import CANONICAL, PARAMETER, TRAITS, Leaf, Row, Table

VERSIONS = (1, 2)
FOLDER = Path(mappings.__file__).parent
_LAYER_FIELDS = ("weight", "bias")
_LEAF_FIELDS = {
    "conv": _LAYER_FIELDS,
    "deconv": _LAYER_FIELDS,
    "linear": _LAYER_FIELDS,
    "batchnorm": (*_LAYER_FIELDS, "mean", "var"),
    "affine": _LAYER_FIELDS,
    "groupnorm": _LAYER_FIELDS,
    "channelnorm": _LAYER_FIELDS,
    "layernorm": _LAYER_FIELDS,
}
_FORM_KEYS = {"name", "join", "split"}
_TEXTS = ("title", "format", "config", "suffix", "timm_keys", "twins")
_LISTS = {
    "signs": None,
    "group_norm_signs": None,
    "bare_group_norms": None,
    "passes": None,
    "drops": names.COMPONENTS[1:],
}
_NAMED_LISTS = {"ignore": None, "other_bodies": None, "other_heads": None}
_EMBEDDED = ("classes", "config", "mean", "std")
_KEYS = (
    "version",
    "extends",
    "leaves",
    "modules",
    "tensors",
    "include",
    "when",
    "embedded",
    *_TEXTS,
    *_LISTS,
    *_NAMED_LISTS,
    *READERS,
)


@cache
def _builtin_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml") if path.stem != "wrappers")


@cache
def _part_names() -> list[str]:
    """As FAMILY/LAYOUT: what a layout's table says of one family of bodies."""
    return sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.yaml"))


@cache
def builtin_table(name: str) -> Table:
    table = _table(name, read_document(FOLDER / f"{name}.yaml", trusted=True), is_builtin=True)
    parts = dict(table.parts)
    for family in (part.partition("/")[0] for part in _part_names() if part.endswith(f"/{name}")):
        parts[family] = (*parts.get(family, ()), partial(builtin_table, f"{family}/{name}"))
    return replace(table, parts=parts)


def _inherited(load: Callable[[], Table]) -> Table:
    part = load()
    return replace(part, rows=tuple(replace(row, included=row.included + 2) for row in part.rows), signs=())


@cache
def family_hints() -> dict[str, tuple[str, ...]]:
    return read_document(FOLDER / "wrappers.yaml", trusted=True).entries()["hints"].named_lists()


@cache
def builtin_layouts() -> dict[str, Table]:
    """The built-in tables that describe whole files. Those without a title are parts of others."""
    return {table.name: table for table in map(builtin_table, _builtin_names()) if table.title}


def load_table(path: Path) -> Table:
    """A user's table, named after its file."""
    document = read_document(path, trusted=False)
    table = _table(path.stem, document, is_builtin=False)
    if not table.has_kind("conv"):
        document.fail("The table has no `leaves` for conv, such as conv: {weight: .weight, bias: .bias}.")
    if not (table.rows or table.parts):
        document.fail("The table has no rows: give `modules`, `include` or `extends`.")
    refuse_unreadable(table)
    return replace(table, path=path)


def _table(name: str, document: Entry, *, is_builtin: bool) -> Table:
    version = document.entries().get("version")
    if version is None or version.value() not in VERSIONS:
        (version or document).fail(
            "This weightport reads tables that start with `version: 1` or `version: 2`."
        )
    has_forms = version.value() > 1
    parts = document.entries(_KEYS)
    base = (
        builtin_table(parts["extends"].text(_builtin_names()))
        if "extends" in parts
        else Table("", (), (), ())
    )
    rows = [replace(row, included=True) for row in base.rows]
    blocks = [*base.blocks, (Traits(), load_facts(parts))]
    modules = parts["modules"].entries() if "modules" in parts else {}
    rows += own_name_rows() if is_builtin and name == CANONICAL else []
    rows += _rows(modules, parts, Traits(), has_forms)
    for condition, block in parts["when"].entries().items() if "when" in parts else ():
        when, inside = _traits(condition, block), block.entries()
        own = {key: entry for key, entry in inside.items() if key not in (*READERS, "include", "tensors")}
        rows += _rows(own, inside, when, has_forms)
        blocks.append((when, load_facts(inside)))

    if not is_builtin and any(facts.build or facts.builds_only for _, facts in blocks[len(base.blocks) :]):
        document.fail("`build` and `builds_only` are for built-in tables. Name one's config with `config`.")
    stated: dict[str, Any] = {key: parts[key].text() for key in _TEXTS if key in parts}
    stated |= {key: parts[key].texts(choices) for key, choices in _LISTS.items() if key in parts}
    for key, known in (_NAMED_LISTS | {"embedded": _EMBEDDED}).items():
        if key in parts:
            stated[key] = {**getattr(base, key), **_named_lists(parts[key], known)}
    leaves = _leaves(parts["leaves"]) if "leaves" in parts else base.leaves
    if PARAMETER not in leaves and any(map(names_parameter, rows)):
        leaves += (PARAMETER,)
    inherited = {family: tuple(partial(_inherited, p) for p in some) for family, some in base.parts.items()}
    anonymous = replace(base, name=name, title="", format="", signs=(), parts=inherited)
    return replace(anonymous, rows=tuple(rows), leaves=leaves, blocks=tuple(blocks), **stated)


def _named_lists(entry: Entry, known: tuple[str, ...] | None) -> dict[str, tuple[str, ...]]:
    return (
        {name: part.texts() for name, part in entry.entries(known).items()} if known else entry.named_lists()
    )


def _traits(condition: str, block: Entry) -> Traits:
    for trait in condition.split():
        if trait not in TRAITS:
            block.fail(f"There is no condition named {trait}. {did_you_mean(trait, TRAITS)}")
    return frozenset(condition.split())


def _leaves(entry: Entry) -> tuple[Leaf, ...]:
    kinds = entry.entries(_LEAF_FIELDS)
    if "conv" in kinds:
        kinds = dict.fromkeys(("deconv", "linear", "layernorm"), kinds["conv"]) | kinds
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


def _rows(modules: dict[str, Entry], parts: dict[str, Entry], when: Traits, has_forms: bool) -> list[Row]:
    tensors = parts["tensors"].entries() if "tensors" in parts else {}
    formed = (entry for entry in modules.values() if entry.is_mapping and set(entry.entries()) & _FORM_KEYS)
    for entry in () if has_forms else (*tensors.values(), *formed):
        entry.fail("This row needs `version: 2` at the top of the table.")
    rows = [read_row(entry, when, has_forms) for entry in modules.values()]
    rows += [read_row(entry, when, has_forms, is_tensor=True) for entry in tensors.values()]
    includable = [*_builtin_names(), *_part_names()]
    for name, entry in parts["include"].entries(includable).items() if "include" in parts else ():
        prefixes = entry.alternatives()
        for row in builtin_table(name).rows:
            theirs = tuple(tuple(one.under(p) for p in prefixes for one in piece) for piece in row.theirs)
            rows.append(Row(row.ours, theirs, row.when | when, entry.where, row.form, included=True))
    return rows
