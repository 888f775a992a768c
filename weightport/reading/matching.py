"""Which key of a file is which tensor, according to one table."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from weightport.model import names
from weightport.model.modules import Conv
from weightport.named_tensors.globs import first_rule, glob_matcher
from weightport.tables.loading import is_canonical
from weightport.tables.spelling import KINDS, rows_for
from weightport.tables.table import EXTRA, Leaf, Row, Table, Traits, traits_of

# Any one of these finds a network in a file, so a hole does not hide it.
_LANDMARKS = ("stem", "res2.0.conv1", "res3.0.conv2", "res4.1.conv1", "vgg1.0", "vgg3.0")
COUNTERS = "batch counters"
_NORM_KINDS = ("batchnorm", "affine", "groupnorm")


class Slot(NamedTuple):
    """A canonical tensor, and the kinds of module that its key allows."""

    module: str
    field: str
    kinds: frozenset[str]


@dataclass
class Match:
    """One table's reading of the keys under one prefix. Every mapping is by the key's full path in the file.

    Attributes:
        dropped: the name of the rule that drops each key.
        relative: each key under the prefix, as the table sees it.
    """

    table: Table
    prefix: str
    traits: Traits = frozenset()
    slots: dict[str, Slot] = field(default_factory=dict)
    counters: dict[str, Slot] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    relative: dict[str, str] = field(default_factory=dict)

    def unread_matching(self, patterns: Iterable[str]) -> list[str]:
        matcher = glob_matcher(tuple(patterns))
        return [path for path, key in self.relative.items() if path not in self.slots and matcher(key)]


def find_prefixes(table: Table, keys: Collection[str]) -> Counter[str]:
    """Each prefix under which the table may describe a network, with the number of landmarks there."""
    leaves = [leaf for leaf in table.leaves if (leaf.kind, leaf.field) == ("conv", "weight")]
    endings = tuple(
        dict.fromkeys(
            leaf.before + theirs.fill({"last_block": 0} | numbers) + leaf.after
            for name in _LANDMARKS
            for row, numbers in rows_for(table, name)
            for theirs in row.theirs
            if not theirs.text.isdecimal()  # any nn.Sequential has such a layer
            for leaf in leaves
        )
    )
    bare = (key.removesuffix(table.suffix) for key in keys)
    prefixes = (k.removesuffix(e) for k in bare if k.endswith(endings) for e in endings if k.endswith(e))
    return Counter(prefix for prefix in prefixes if prefix[-1:] in ("", ".", "/"))


def match_table(table: Table, prefix: str, keys: Mapping[str, str]) -> Match:
    """`keys` gives each path of the file without the wrappers that say nothing."""
    match = Match(table, prefix)
    match.relative = {
        path: key[len(prefix) :].removesuffix(table.suffix)
        for path, key in keys.items()
        if key.startswith(prefix)
    }
    reader = _KeyReader(table)
    options = {}
    for path, key in match.relative.items():
        if rule := first_rule(table.ignore, key):
            match.dropped[path] = rule
        elif readings := reader.readings(key):
            options[path] = readings
    certain = {readings[0].module for readings in options.values() if len({r.module for r in readings}) == 1}
    traits = traits_of(certain)
    for path, readings in options.items():
        slot = _choose(readings, traits)
        if slot.field == "counter":
            match.counters[path], match.dropped[path] = slot, COUNTERS
        else:
            match.slots[path] = slot
    match.traits = traits_of({slot.module for slot in match.slots.values()})
    return match


class _Reading(NamedTuple):
    module: str
    leaf: Leaf
    row: Row


class _KeyReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._beside_conv = {kind for kind in _NORM_KINDS if table.norm_shares_name(kind)}
        self._spellings = [(pattern.start, pattern, row) for row in table.rows for pattern in row.theirs]
        self._modules = cache(self._find_modules)

    def readings(self, key: str) -> list[_Reading]:
        return [
            _Reading(placed, leaf, row)
            for leaf in self._table.leaves
            if key.endswith(leaf.after) and key.startswith(leaf.before)
            for module, row in self._modules(key[len(leaf.before) : len(key) - len(leaf.after)])
            if (placed := self._place(module, leaf.kind))
        ]

    def _find_modules(self, theirs: str) -> list[tuple[str, Row]]:
        found = (
            (row.ours.fill(numbers), row)
            for start, pattern, row in self._spellings
            if theirs.startswith(start) and (numbers := pattern.read(theirs)) is not None
        )
        return [(name, row) for name, row in found if is_canonical(name)]

    def _place(self, module: str, kind: str) -> str | None:
        """The module that a leaf of this kind belongs to, when found at `module`'s name."""
        if names.is_norm(module):
            return module if kind in _NORM_KINDS else None
        if module.startswith(EXTRA):
            return None if kind in _NORM_KINDS else module
        layer = layer_type(module)
        if kind in self._beside_conv and layer is Conv:
            return f"{module}.norm"
        return module if KINDS[layer] == kind else None


def layer_type(name: str) -> type:
    parsed = names.parse(name)
    assert parsed, f"{name} is not a canonical layer"
    return names.LAYERS[parsed[0]]


def _choose(readings: list[_Reading], traits: Traits) -> Slot:
    """Rows whose condition holds come first. The others still read, so that a hole is named as one."""
    best = max(readings, key=lambda r: (r.row.when <= traits | {"group"}, r.row.rank, r.module))
    alike = [r for r in readings if (r.module, r.leaf.field) == (best.module, best.leaf.field)]
    kinds = frozenset(reading.leaf.kind for reading in alike)
    if "groupnorm" in kinds and all("group" in reading.row.when for reading in alike):
        kinds = frozenset({"groupnorm"})
    return Slot(best.module, best.leaf.field, kinds)
