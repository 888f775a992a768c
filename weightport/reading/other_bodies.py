"""Names a body that no family describes, from a few of its keys."""

from collections.abc import Iterable
from fnmatch import filter as matching
from pathlib import Path

import yaml


def body_name(keys: Iterable[str]) -> str:
    """Such as "a Swin"; empty for an unknown one."""
    dotted = [f".{key}" for key in keys]
    for name, spellings in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8")).items():
        if any(all(matching(dotted, f"*{glob}") for glob in globs) for globs in spellings):
            return name
    return ""
