"""The layouts and formats that one job can use: the built-in ones, and the user's table."""

from pathlib import Path
from typing import NamedTuple

from weightport.model.architecture import Traits
from weightport.model.errors import WeightportError
from weightport.model.options import PathArgument
from weightport.model.words import did_you_mean
from weightport.tables.loading import builtin_layouts, load_table
from weightport.tables.table import Table

ONNX = "onnx"
# The ending of a FORMAT, and the container that it names.
ENDINGS = {
    "safetensors": "safetensors",
    "pth": "torch",
    "pth-legacy": "torch-legacy",
    "pkl": "pickle",
    "npz": "npz",
    "params": "mxnet",
    "h5": "keras-h5",
}
_EXTENSIONS = {container: f".{ending.removesuffix('-legacy')}" for ending, container in ENDINGS.items()} | {
    "pickle-py3": ".pkl"
}


class OutputFormat(NamedTuple):
    """A layout in a container."""

    format: str
    table: Table
    container: str

    @property
    def extension(self) -> str:
        return extension_of(self.container)


def extension_of(container: str) -> str:
    return _EXTENSIONS[container]


def available_layouts(mapping: PathArgument | None = None) -> dict[str, Table]:
    """The user's table comes first, and hides a built-in one of the same name."""
    layouts = builtin_layouts()
    if mapping is None:
        return layouts
    table = load_table(Path(mapping))
    return {table.name: table} | {name: other for name, other in layouts.items() if name != table.name}


def layout_named(name: str, layouts: dict[str, Table]) -> Table:
    """By its own name or by its FORMAT's."""
    for table in layouts.values():
        if name in (table.name, table.format):
            return table
    raise WeightportError(f"There is no layout named {name}.", did_you_mean(name, layouts))


def native_container(table: Table) -> str | None:
    return table.facts(Traits()).container.get("format")


def find_target(format: str, layouts: dict[str, Table]) -> OutputFormat:
    """FORMAT is a table's own format or name, or `<layout>-<ending>` for any other container."""
    for table in layouts.values():
        native = native_container(table)
        stems = dict.fromkeys((table.name, table.format.rpartition("-")[0] or table.name))
        if native and format in (table.format, table.name, f"{table.name}.yaml"):
            return OutputFormat(table.format or table.name, table, native)
        for ending, container in ENDINGS.items():
            if any(format == f"{stem}-{ending}" for stem in stems):
                is_native = native and extension_of(native) == extension_of(container) and "-" not in ending
                return OutputFormat(format, table, native if native and is_native else container)
    if format in layouts:
        raise WeightportError(
            f"The layout {format} has no file format of its own.",
            f"Add one to its name, such as --to {format}-safetensors.",
        )
    if format in ENDINGS:
        raise WeightportError(
            f"{format} is only a file format, and does not say which framework's key names to write.",
            f"Write --to LAYOUT-{format}, such as torchvision-{format}, or add --keep-names.",
        )
    formats = [table.format or table.name for table in layouts.values() if native_container(table)]
    raise WeightportError(f"There is no format named {format}.", did_you_mean(format, [*formats, ONNX]))


def find_container(format: str, flag: str) -> str:
    """For --keep-names and --rename, where only FORMAT's ending counts."""
    endings = ENDINGS | {container: container for container in _EXTENSIONS} | {"pt": "torch"}
    for ending in sorted(endings, key=len, reverse=True):
        if format == ending or format.endswith(f"-{ending}"):
            return endings[ending]
    raise WeightportError(f"{flag} cannot write {format}.", did_you_mean(format, ENDINGS))


def own_format(table: Table, container: str) -> str:
    """The FORMAT that writes a file again as it was; the layout's usual one if its container is read-only."""
    ending = next((ending for ending, name in ENDINGS.items() if name == container), None)
    if ending and container != (native_container(table) or "").removesuffix("-py3"):
        return f"{table.name}-{ending}"
    return table.format or (table.name if native_container(table) else "safetensors")
