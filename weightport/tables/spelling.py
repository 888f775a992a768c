"""Canonical names to a layout's keys."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from weightport.model import names
from weightport.model.modules import Affine, BatchNorm, Conv, Deconv, GroupNorm, Linear
from weightport.tables.table import Row, Table, Traits

KINDS: dict[type, str] = {
    Conv: "conv",
    Deconv: "deconv",
    Linear: "linear",
    BatchNorm: "batchnorm",
    Affine: "affine",
    GroupNorm: "groupnorm",
}


class Speller(NamedTuple):
    """Spells the names of one architecture, whose `blocks` per stage some layouts put in their names."""

    table: Table
    traits: Traits
    blocks: Sequence[int]

    def key(self, name: str, kind: str, field: str, *, grouped: bool = False) -> str | None:
        """None where the layout has no place for it. `grouped`: this layer's norm is a GroupNorm."""
        traits = self.traits | {"group"} if grouped else self.traits
        module = self._module(name, traits)
        if module is None and name.endswith(".norm") and self.table.norm_shares_name(kind):
            module = self._module(names.layer_of(name), traits)
        leaf = self.table.leaf(kind, field)
        return (
            None if module is None or leaf is None else leaf.before + module + leaf.after + self.table.suffix
        )

    def _module(self, name: str, traits: Traits) -> str | None:
        fitting = [(row, numbers) for row, numbers in rows_for(self.table, name) if row.when <= traits]
        if not fitting:
            return None
        row, numbers = max(fitting, key=lambda pair: (*pair[0].rank, sorted(pair[0].when)))
        return row.theirs[0].fill(self._derived(name) | numbers)

    def _derived(self, name: str) -> dict[str, int]:
        parsed = names.parse(names.layer_of(name))
        stage = parsed[1][0] if parsed and parsed[1] else 0
        count = self.blocks[stage - 2] if 0 <= stage - 2 < len(self.blocks) else 1
        return {"stage": stage, "last_block": count - 1, "depth": 3 * sum(self.blocks) + 2}


@lru_cache(maxsize=64)  # a module's tensors are spelt one after another
def rows_for(table: Table, name: str) -> list[tuple[Row, dict[str, int]]]:
    return [(row, numbers) for row in table.rows if (numbers := row.ours.read(name)) is not None]
