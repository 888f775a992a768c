"""A config's list of a cascade's stages, read as the options of one head."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from weightport.configs.config import UNKNOWN, Config, Line
from weightport.model.convention_values import same_value

UNEVEN = "uneven_stages"
_LEFT_OUT = "left at its default"


def stages_of(config: Config, section: str) -> list[str]:
    """The keys of the list's items, such as "model.roi_head.bbox_head.0"; none if it is not a list."""
    pattern = re.compile(rf"{re.escape(section)}\.\d+(?=\.)")
    return list(dict.fromkeys(found[0] for found in map(pattern.match, config.lines) if found))


def as_one_head(config: Config, section: str, head: str, joined: Mapping[str, Any]) -> dict[str, Line]:
    """The first stage's options under `head`, and under `UNEVEN` each in which a later stage differs.

    Args:
        joined: the options whose lists are joined end to end instead, each with its default.
    """
    stages, lines = stages_of(config, section), {}
    own = (key.removeprefix(f"{s}.") for s in stages for key in config.lines if key.startswith(f"{s}."))
    for option in dict.fromkeys((*own, *(joined if stages else ()))):
        keys = [f"{stage}.{option}" for stage in stages]
        where = next((config.where(key) for key in keys if key in config.lines), config.origin)
        first, *later = (config.lines.get(key, Line(joined.get(option, _LEFT_OUT), where)) for key in keys)
        if option in joined:
            parts = [line.value for line in (first, *later)]
            are_lists = all(isinstance(part, list | tuple) for part in parts)
            values = [number for part in parts for number in part] if are_lists else UNKNOWN
            lines[f"{head}.{option}"] = Line(values, where, keys[0])
            continue
        if keys[0] in config.lines:
            lines[f"{head}.{option}"] = replace(first, spelling=first.spelling or keys[0])
        for key, line in zip(keys[1:], later, strict=True):
            if not same_value(line.value, first.value):
                lines[f"{UNEVEN}.{key}"] = replace(line, spelling=key)
    return lines
