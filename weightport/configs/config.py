"""A framework's config, flattened to dotted keys that remember their lines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from weightport.model.errors import WeightportError

MAX_VALUES = 200_000
MAX_FILES = 100


class _Unknown:
    def __repr__(self) -> str:
        return "<computed by code>"


# The value of an expression that could only be found by running the config.
UNKNOWN = _Unknown()


@dataclass(frozen=True)
class Line:
    """A value, and where it was last set, as `file:line`.

    Attributes:
        spelling: the config's own key, for a line that a framework's `tidy` has copied under another.
    """

    value: Any
    where: str
    spelling: str = ""


@dataclass(frozen=True)
class Config:
    """
    Attributes:
        origin: the file, or for a config inside a checkpoint, the file and the key.
        other_files: its bases, or the other configs of its model folder.
        absent_bases: base files that were not found. An absent key may then be set in one of them.
        stamp: the record that weightport leaves in the configs it writes, as JSON text.
    """

    origin: str
    lines: Mapping[str, Line]
    framework: str = ""
    absent_bases: tuple[str, ...] = ()
    stamp: str | None = None
    other_files: tuple[str, ...] = ()

    def get(self, key: str, default: Any = None) -> Any:
        """The key's value; `default` where it is surely absent; else UNKNOWN."""
        if key in self.lines:
            return self.lines[key].value if is_known(self.lines[key].value) else UNKNOWN
        parents = (key.rsplit(".", depth)[0] for depth in range(1, key.count(".") + 1))
        hidden = any(parent in self.lines and not is_known(self.lines[parent].value) for parent in parents)
        return UNKNOWN if hidden or self.absent_bases else default

    def where(self, key: str) -> str:
        return self.lines[key].where if key in self.lines else self.origin

    def own(self, key: str) -> str:
        """The key as the config spells it, unless the value has another form there."""
        line = self.lines.get(key)
        is_renamed = line and line.spelling and self.lines.get(line.spelling, line).value == line.value
        return line.spelling if line and is_renamed else key

    def has_section(self, *sections: str) -> bool:
        return any(key.startswith(sections) for key in self.lines)


def is_known(value: Any) -> bool:
    return all(map(is_known, value)) if isinstance(value, list | tuple) else value is not UNKNOWN


class Budget:
    """Stops a small file from unfolding, through aliases or bases, into an endless one."""

    def __init__(self, origin: str) -> None:
        self._origin, self._values, self._files = origin, MAX_VALUES, MAX_FILES

    def spend(self, values: int = 1, files: int = 0) -> None:
        self._values, self._files = self._values - values, self._files - files
        if self._values < 0 or self._files < 0:
            raise WeightportError(
                f"{self._origin} unfolds to more than {MAX_VALUES:,} values or {MAX_FILES} base files.",
                "Look for a base or an alias that leads back to itself.",
                self._origin,
            )


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as dictionaries within dictionaries. Tuples become lists."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, last = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = as_lists(value)
    return tree


def as_lists(value: Any) -> Any:
    return [as_lists(item) for item in value] if isinstance(value, list | tuple) else value
