"""A mapping table, loaded: the facts about one layout."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from weightport.model import names
from weightport.model.architecture import FAMILIES, Traits
from weightport.model.conventions import Conventions
from weightport.model.families import BODIES
from weightport.model.modules import BY_KIND
from weightport.model.settings import Setting
from weightport.named_tensors.forms import PLAIN, Form
from weightport.named_tensors.globs import glob_matcher
from weightport.named_tensors.patterns import Pattern

CANONICAL = "canonical"  # the name of weightport's own layout
# What a `when:` block may ask for. "group" holds per layer: its own norm is a GroupNorm.
TRAITS = (
    *dict.fromkeys(trait for family in FAMILIES for trait in (family.NAME, *family.TRAITS)),
    *("classifier", "backbone", "detector", "group"),
)

_BODY_NAMES = frozenset(body.NAME for body in BODIES)
_FURTHEST = 100  # a part that is inherited outranks an inherited row for all bodies
_AFTER_BODY = names.COMPONENTS[1:]


@dataclass(frozen=True)
class Row:
    """A table's own rows outrank those that it includes.

    Attributes:
        theirs: for each of their modules (several in a join), its spellings. The first is written.
        included: 0 for a table's own row, and more the further away it is stated.
    """

    ours: Pattern
    theirs: tuple[tuple[Pattern, ...], ...]
    when: Traits
    where: str
    form: Form = PLAIN
    included: int = 0

    @property
    def rank(self) -> tuple[int, int, int]:
        return -self.included, len(self.when), -len(self.ours.variables)

    def form_of(self, kind: str, field_name: str) -> Form:
        """For one tensor of a module. The row's own form is that of a layer's weight."""
        if self.form == PLAIN or field_name == "counter":
            return PLAIN
        return self.form if field_name == "weight" and kind in BY_KIND else self.form.of_vector()


class BuildKey(NamedTuple):
    """A key of a config that says which body to build.

    Attributes:
        text: its value, in which `$body.depth` stands for that attribute. None leaves the key out.
        values: the config's spelling of each value.
        default: the framework's own. A user's config is checked on the keys that have one.
        omit: a value that need not be written.
    """

    text: Any
    values: Mapping[str, Any]
    default: Any
    omit: Any


class Leaf(NamedTuple):
    """The text around a module's name that makes the key of one of its tensors."""

    kind: str
    field: str
    before: str
    after: str


PARAMETER = Leaf("parameter", "weight", "", "")  # a row under `tensors` names its whole key


@dataclass(frozen=True)
class Facts:
    """What a table says besides its rows. Each can differ by `when:` block."""

    container: Mapping[str, Any] = field(default_factory=dict)
    storage: Mapping[str, Any] = field(default_factory=dict)
    conventions: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)
    accepts: Mapping[str, list[Any]] = field(default_factory=dict)
    cautions: Mapping[str, str] = field(default_factory=dict)
    build: Mapping[str, BuildKey] = field(default_factory=dict)
    builds_only: Mapping[str, list[Any]] = field(default_factory=dict)
    adapts: Mapping[str, bool] = field(default_factory=dict)
    refuses: Mapping[str, bool] = field(default_factory=dict)

    def overlaid(self, other: "Facts") -> "Facts":
        """A value of None takes an entry away."""
        merged = {name: {**value, **getattr(other, name)} for name, value in vars(self).items()}
        return Facts(
            **{name: {k: v for k, v in one.items() if v is not None} for name, one in merged.items()}
        )

    @property
    def defaults(self) -> Conventions:
        return Conventions().updated(self.conventions)


@dataclass(frozen=True, eq=False)
class Table:
    """See docs/mapping-tables.md for each field."""

    name: str
    rows: tuple[Row, ...]
    leaves: tuple[Leaf, ...]
    blocks: tuple[tuple[Traits, Facts], ...]
    title: str = ""
    format: str = ""
    config: str = ""
    suffix: str = ""
    ignore: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    other_bodies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    other_heads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    embedded: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    signs: tuple[str, ...] = ()
    group_norm_signs: tuple[str, ...] = ()
    bare_group_norms: tuple[str, ...] = ()
    drops: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    timm_keys: str | None = None
    twins: str = ""
    landmarks: tuple[str, ...] = ()  # in place of the families', where the rows are made for one body
    path: Path | None = None  # of a user's own table
    # By family, what loads each part that the table has for that body.
    parts: Mapping[str, tuple[Callable[[], "Table"], ...]] = field(default_factory=dict)
    body: str = ""  # the family whose parts it has taken in

    def for_traits(self, traits: Collection[str]) -> "Table":
        """With its parts for this network's body. They are read only now, so that other files do not wait."""
        family = next((name for name in self.parts if name in traits), None)
        return _with_parts(self, family) if family else self

    def facts(self, traits: Traits) -> Facts:
        """The blocks that apply, the more specific over the less."""
        facts = Facts()
        for when, block in sorted(self.for_traits(traits).blocks, key=lambda entry: len(entry[0])):
            if when <= traits:
                facts = facts.overlaid(block)
        return facts

    def leaf(self, kind: str, field_name: str) -> Leaf | None:
        """The spelling that is written."""
        return next((leaf for leaf in self.leaves if (leaf.kind, leaf.field) == (kind, field_name)), None)

    def is_bare_group_norm(self, theirs: str) -> bool:
        """Whether a norm of that name is a GroupNorm that stands alone, with a convolution's leaves."""
        return bool(self.bare_group_norms and glob_matcher(self.bare_group_norms)(theirs))

    def has_kind(self, kind: str) -> bool:
        return self.leaf(kind, "weight") is not None

    def norm_shares_name(self, kind: str) -> bool:
        """Whether such a norm can sit at its convolution's name, told apart by its leaves."""
        norm, conv = self.leaf(kind, "weight"), self.leaf("conv", "weight")
        return bool(norm and conv and (norm.before, norm.after) != (conv.before, conv.after))


@cache
def _with_parts(table: Table, family: str) -> Table:
    """The rows for other bodies go, for their names mean something else here."""
    own = Traits({family})
    rows = [row for row in table.rows if row.ours.text.startswith(("body.", *_AFTER_BODY))]
    rows = [
        replace(row, included=row.included and _FURTHEST) for row in rows if not row.when & _BODY_NAMES - own
    ]
    table = replace(table, rows=tuple(rows), body=family)
    for part in (load() for load in table.parts[family]):
        named: dict[str, Any] = {
            name: {**getattr(table, name), **getattr(part, name)}
            for name in ("ignore", "other_bodies", "other_heads")
        }
        table = replace(
            table,
            rows=(*table.rows, *(replace(row, when=row.when | own) for row in part.rows)),
            leaves=tuple(dict.fromkeys((*table.leaves, *part.leaves))),
            blocks=(*table.blocks, *((when | own, facts) for when, facts in part.blocks)),
            signs=(*table.signs, *part.signs),
            passes=(*table.passes, *part.passes),
            **named,
        )
    return replace(table, parts={})
