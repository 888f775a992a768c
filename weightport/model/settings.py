"""How a framework's config spells a convention."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SPELLINGS = (
    "plain",
    "unit",
    "nested",
    "reversed",
    "inverse",
    "per-level",
    "doubling",
    "wrapped",
    "scales",
    "scales-from-p3",
    "octaves",
    "fours",
    "one-or-three",
)


@dataclass(frozen=True)
class Setting:
    """
    Attributes:
        keys: dotted paths in the config. All are written; the first is read.
        values: the convention's values and their spellings. Any other value cannot be expressed.
        spelling: one of `SPELLINGS`, for numbers. A mean or std is on the 0-255 scale unless "unit".
        default: what the framework takes when the key is absent, where the table's convention is not it.
        takes_zero: 0 means there what it means here. Few frameworks take a `min_size` of 0 for no resizing.
    """

    keys: tuple[str, ...]
    values: Mapping[Any, Any] = field(default_factory=dict)
    spelling: str = "plain"
    default: Any = None
    takes_zero: bool = True
