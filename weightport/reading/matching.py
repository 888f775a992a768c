"""Which key of a file is which tensor, according to one table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from weightport.model import names
from weightport.model.architecture import Traits, from_names
from weightport.model.families import BODIES
from weightport.named_tensors.forms import PLAIN, Form
from weightport.named_tensors.globs import first_rule, glob_matcher
from weightport.named_tensors.patterns import Pattern
from weightport.tables.rows import is_canonical
from weightport.tables.spelling import rows_for
from weightport.tables.table import Leaf, Row, Table

COUNTERS = "batch counters"
_NORM_KINDS = ("batchnorm", "affine", "groupnorm", "channelnorm")


class Placement(NamedTuple):
    """The canonical tensor that a key goes into.

    Attributes:
        kinds: of module that the key allows.
        piece: which of a join's tensors the key is.
    """

    module: str
    field: str
    kinds: frozenset[str]
    form: Form = PLAIN
    piece: int = 0


@dataclass
class Match:
    """One table's reading of the keys under one prefix. Every mapping is by the key's full path in the file.

    Attributes:
        places: one for each key, or one for each part of a key that is split.
        dropped: the name of the rule that drops each key.
        relative: each key under the prefix, as the table sees it.
    """

    table: Table
    prefix: str
    traits: Traits = frozenset()
    places: dict[str, tuple[Placement, ...]] = field(default_factory=dict)
    counters: dict[str, tuple[Placement, ...]] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    relative: dict[str, str] = field(default_factory=dict)

    def placed(self) -> Iterator[tuple[str, Placement]]:
        return ((path, place) for path, places in self.places.items() for place in places)

    def modules(self) -> set[str]:
        return {place.module for _, place in self.placed()}

    def readings(self) -> dict[str, str]:
        """What each key was read as, in words."""
        return {path: ", ".join(f"{p.module}.{p.field}" for p in some) for path, some in self.places.items()}

    def unread_matching(self, patterns: Iterable[str]) -> list[str]:
        matcher, read = glob_matcher(tuple(patterns)), self.places.keys() | self.dropped.keys()
        return [path for path, key in self.relative.items() if path not in read and matcher(key)]


def find_prefixes(table: Table, keys: Collection[str]) -> Counter[str]:
    """Each prefix under which the table may describe a network, with the number of landmarks there."""
    leaves = [leaf for leaf in table.leaves if (leaf.kind, leaf.field) == ("conv", "weight")]
    bodies = [body for body in BODIES if table.body in ("", body.NAME)]
    endings = tuple(
        dict.fromkeys(
            leaf.before + theirs.fill({"last_block": 0} | numbers) + leaf.after
            for name in table.landmarks or dict.fromkeys(name for body in bodies for name in body.LANDMARKS)
            for row, numbers in rows_for(table, name)
            for theirs in row.theirs[0]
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
        elif readings := reader.readings(key) or reader.readings("_.".join(key.rsplit("_", 1))):
            options[path] = readings
    certain = {readings[0].module for readings in options.values() if len({r.module for r in readings}) == 1}
    traits = from_names(certain).traits
    for path, readings in options.items():
        places = _choose(readings, traits)
        if places[0].field == "counter":
            match.counters[path], match.dropped[path] = places, COUNTERS
        else:
            match.places[path] = places
    match.traits = from_names(match.modules()).traits
    return match


class _Candidate(NamedTuple):
    module: str
    leaf: Leaf
    row: Row
    piece: int


class _KeyReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._leaves: dict[tuple[str, str], list[Leaf]] = {}
        for leaf in table.leaves:
            self._leaves.setdefault((leaf.before, leaf.after), []).append(leaf)
        self._beside_conv = {kind for kind in _NORM_KINDS if table.norm_shares_name(kind)}
        # By their text, if they have no numbers: a timm model's table has hundreds of those.
        self._spellings: dict[str | None, list[tuple[str, Pattern, Row, int]]] = defaultdict(list)
        for row in table.rows:
            for piece, spellings in enumerate(row.theirs):
                for pattern in spellings:
                    text = pattern.text if pattern.text == pattern.start else None
                    self._spellings[text].append((pattern.start, pattern, row, piece))
        self._modules = cache(self._find_modules)

    def readings(self, key: str) -> list[_Candidate]:
        return [
            _Candidate(placed, leaf, row, piece)
            for (before, after), leaves in self._leaves.items()
            if key.endswith(after) and key.startswith(before)
            for module, row, piece in self._modules(key[len(before) : len(key) - len(after)])
            for leaf in self._leaves_of(module, key, leaves)
            if (placed := self._place(module, leaf.kind))
        ]

    def _leaves_of(self, module: str, key: str, leaves: list[Leaf]) -> list[Leaf]:
        if names.is_norm(module) and self._table.is_bare_group_norm(key):
            return [leaf._replace(kind="groupnorm") for leaf in leaves if leaf.kind == "conv"]
        return leaves

    def _find_modules(self, theirs: str) -> list[tuple[str, Row, int]]:
        found = (
            (row.ours.fill(numbers), row, piece)
            for start, pattern, row, piece in (*self._spellings.get(theirs, ()), *self._spellings[None])
            if theirs.startswith(start) and (numbers := pattern.read(theirs)) is not None
        )
        return [candidate for candidate in found if is_canonical(candidate[0])]

    def _place(self, module: str, kind: str) -> str | None:
        """The module that a leaf of this kind belongs to, when found at `module`'s name."""
        if names.is_norm(module):
            return module if kind in _NORM_KINDS else None
        if module.startswith(names.EXTRA):
            return None if kind in _NORM_KINDS else module
        if kind in self._beside_conv and names.kind_of(module) == "conv":
            return f"{module}.norm"
        return module if names.kind_of(module) == kind else None


def _choose(candidates: list[_Candidate], traits: Traits) -> tuple[Placement, ...]:
    """Rows whose condition holds come first. The others still read, so that a hole is named as one."""
    ranked = sorted(
        candidates, key=lambda c: (c.row.when <= traits | {"group"}, c.row.rank, c.module), reverse=True
    )
    best = {candidate.row.form.part: candidate for candidate in reversed(ranked)}
    chosen = (
        ranked[:1] if ranked[0].row.form.part is None else [c for part, c in best.items() if part is not None]
    )
    return tuple(_placement(candidate, candidates) for candidate in chosen)


def _placement(best: _Candidate, candidates: list[_Candidate]) -> Placement:
    alike = [c for c in candidates if (c.module, c.leaf.field) == (best.module, best.leaf.field)]
    kinds = frozenset(candidate.leaf.kind for candidate in alike)
    if "groupnorm" in kinds and all("group" in candidate.row.when for candidate in alike):
        kinds = frozenset({"groupnorm"})
    form = best.row.form_of(best.leaf.kind, best.leaf.field)
    return Placement(best.module, best.leaf.field, kinds, form, best.piece)
