"""`formats`: the layouts that can be read and written."""

from dataclasses import dataclass, replace
from typing import Any

from weightport.model.architecture import Traits
from weightport.model.results import Result
from weightport.tables.layouts import ONNX, available_layouts


@dataclass(frozen=True)
class Layout:
    """`format` is what `convert --to` takes; None for a layout that is only read."""

    name: str
    format: str | None
    description: str
    assumed_input: str


@dataclass(frozen=True, kw_only=True)
class Formats(Result):
    layouts: tuple[Layout, ...]

    def json_fields(self) -> dict[str, Any]:
        return {"layouts": [vars(layout) for layout in self.layouts]}


def formats() -> Formats:
    """List the built-in layouts."""
    layouts = {
        name: Layout(name, table.format or None, table.title, str(table.facts(Traits()).defaults.input))
        for name, table in available_layouts().items()
    }
    layouts[ONNX] = replace(layouts[ONNX], format=ONNX)  # its table only reads; the exporter writes
    return Formats(layouts=tuple(layouts.values()))
