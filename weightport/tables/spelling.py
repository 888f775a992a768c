"""Canonical names to a layout's keys."""

from functools import lru_cache
from typing import NamedTuple

from weightport.model import names
from weightport.model.architecture import Traits
from weightport.model.family import Body
from weightport.model.shapes import layer_of
from weightport.named_tensors.forms import PLAIN, Form
from weightport.tables.table import Row, Table


class Speller(NamedTuple):
    """Spells the names of one architecture. Some layouts put numbers of its `body` into their names."""

    table: Table
    traits: Traits
    body: Body

    def keys(self, name: str, kind: str, field: str, *, grouped: bool = False) -> tuple[list[str], Form]:
        """Several for a join, and none where the layout has no place for it.

        Args:
            grouped: this layer's norm is a GroupNorm.
        """
        traits = self.traits | {"group"} if grouped else self.traits
        found = self._row(name, traits)
        if found is None and name.endswith(".norm") and self.table.norm_shares_name(kind):
            found = self._row(layer_of(name), traits)
        leaf = self.table.leaf(kind, field)
        if found is None or leaf is None:
            return [], PLAIN
        row, parsed = found[0], names.parse(name)
        numbers = self.body.derived_numbers(parsed[1].get("s", 0) if parsed else 0) | found[1]
        modules = [spellings[0].fill(numbers) for spellings in row.theirs]
        if names.is_norm(name) and self.table.is_bare_group_norm(modules[0]):
            leaf = self.table.leaf("conv", field) or leaf
        keys = [leaf.before + _joined(module, leaf.after) + self.table.suffix for module in modules]
        return keys, row.form_of(kind, field)

    def _row(self, name: str, traits: Traits) -> tuple[Row, dict[str, int]] | None:
        fitting = [(row, numbers) for row, numbers in rows_for(self.table, name) if row.when <= traits]
        return max(fitting, key=lambda pair: (*pair[0].rank, sorted(pair[0].when)), default=None)


@lru_cache(maxsize=64)  # a module's tensors are spelt one after another
def rows_for(table: Table, name: str) -> list[tuple[Row, dict[str, int]]]:
    return [(row, numbers) for row in table.rows if (numbers := row.ours.read(name)) is not None]


def _joined(module: str, leaf: str) -> str:
    """A name that ends in an underscore takes its leaves without a dot, as `in_proj_weight` does."""
    return module + (leaf.removeprefix(".") if module.endswith("_") else leaf)
