"""A mapping table, loaded: the facts about one layout."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from weightport.model import names
from weightport.model.conventions import Conventions
from weightport.model.settings import Setting
from weightport.named_tensors.patterns import Pattern

# What a `when:` block may ask for. "group" holds per layer: its own norm is a GroupNorm.
TRAITS = (
    "resnet",
    "preact",
    "vgg",
    "basic",
    "bottleneck",
    "classifier",
    "backbone",
    "detector",
    "fpn",
    "c4",
    "conv-head",
    "deep-rpn",
    "group",
)
Traits = frozenset[str]
# Modules that are not canonical, which one of the table's passes takes in on reading and makes on writing.
EXTRA = "extra."


def traits_of(module_names: Collection[str]) -> Traits:
    components = {names.component_of(name) for name in module_names}
    found = {"classifier"} & components
    if any(name.startswith("vgg") for name in module_names):
        found.add("vgg")
    else:
        found.add("preact" if any(name.endswith(".prenorm") for name in module_names) else "resnet")
        has_three = any(name.startswith("res") and name.endswith(".conv3") for name in module_names)
        found.add("bottleneck" if has_three else "basic")
    if components & {"fpn", "rpn", "box"}:
        found |= {"detector", "fpn" if "fpn" in components else "c4"}
    else:
        found.add("backbone")
    found |= {
        trait
        for trait, name in (("conv-head", "box.conv1"), ("deep-rpn", "rpn.conv2"))
        if name in module_names
    }
    return frozenset(found)


@dataclass(frozen=True)
class Row:
    """`theirs` are all read, and the first is written. A table's own rows outrank those that it includes."""

    ours: Pattern
    theirs: tuple[Pattern, ...]
    when: Traits
    where: str
    included: bool = False

    @property
    def rank(self) -> tuple[bool, int, int]:
        return not self.included, len(self.when), -len(self.ours.variables)


class Leaf(NamedTuple):
    """The text around a module's name that makes the key of one of its tensors."""

    kind: str
    field: str
    before: str
    after: str


@dataclass(frozen=True)
class Facts:
    """What a table says besides its rows. Each can differ by `when:` block."""

    container: Mapping[str, Any] = field(default_factory=dict)
    storage: Mapping[str, Any] = field(default_factory=dict)
    conventions: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Setting] = field(default_factory=dict)
    accepts: Mapping[str, list[Any]] = field(default_factory=dict)
    cautions: Mapping[str, str] = field(default_factory=dict)

    def overlaid(self, other: "Facts") -> "Facts":
        return Facts(**{name: {**value, **getattr(other, name)} for name, value in vars(self).items()})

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
    drops: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    path: Path | None = None  # of a user's own table

    def facts(self, traits: Traits) -> Facts:
        """The blocks that apply, the more specific over the less."""
        facts = Facts()
        for when, block in sorted(self.blocks, key=lambda entry: len(entry[0])):
            if when <= traits:
                facts = facts.overlaid(block)
        return facts

    def leaf(self, kind: str, field_name: str) -> Leaf | None:
        """The spelling that is written."""
        return next((leaf for leaf in self.leaves if (leaf.kind, leaf.field) == (kind, field_name)), None)

    def has_kind(self, kind: str) -> bool:
        return self.leaf(kind, "weight") is not None

    def norm_shares_name(self, kind: str) -> bool:
        """Whether such a norm can sit at its convolution's name, told apart by its leaves."""
        norm, conv = self.leaf(kind, "weight"), self.leaf("conv", "weight")
        return bool(norm and conv and (norm.before, norm.after) != (conv.before, conv.after))
