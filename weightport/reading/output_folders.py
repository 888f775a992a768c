"""The config that a framework's trainer leaves in its output folder, under another name than the weights'."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from weightport.containers.paths import last_checkpoint
from weightport.documents import read_text
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.shell import quote

_MOST_FILES = 50  # that are looked into, in a folder full of scripts


class _Habits(NamedTuple):
    """Patterns for the trainer's names, for a line of any model's config, and for a line of its dump."""

    weights: str
    configs: str
    model_line: str
    dump_line: str


_DETECTRON2 = _Habits(r"model_(final|best|\d{7})\.pth", "config.yaml", r"^(MODEL|model):", "")
_HABITS = {
    "detectron2": _DETECTRON2,
    "meshrcnn": _DETECTRON2,
    "mmdet": _Habits(
        r"((best_.+_)?(epoch|iter)_\d+|latest)\.pth", "*.py", r"^model = dict\(", r"^work_dir = "
    ),
}


def folder_configs(weights: Path, framework: str) -> tuple[Path | None, list[Path]]:
    """The config that surely belongs to the weights, if one does, and all in their folder that may."""
    if (habits := _HABITS.get(framework)) is None:
        return None, []
    texts = {path: _text(path) for path in sorted(weights.parent.glob(habits.configs))[:_MOST_FILES]}
    found = [path for path, text in texts.items() if re.search(habits.model_line, text, re.MULTILINE)]
    dumps = [path for path in found if re.search(habits.dump_line, texts[path], re.MULTILINE)]
    is_trainers = (
        re.fullmatch(habits.weights, weights.name) or last_checkpoint(weights.parent) == weights.name
    )
    return dumps[0] if is_trainers and len(dumps) == 1 else None, found


def _text(path: Path) -> str:
    try:
        return read_text(path) if path.is_file() else ""
    except WeightportError:
        return ""


@rule("config-nearby")
def config_nearby(source: str, configs: list[Path]) -> Iterator[Finding]:
    """The checkpoint's folder holds a config that may be its own, and that was not used.

    Detectron2 leaves `config.yaml` in its output folder, and MMDetection a Python file in its `work_dir`.
    Such a config is used when it is the only one, and the weights still have the name that the trainer gave
    them. Otherwise it may belong to another model, so anchors, image size and the rest stay assumed.
    """
    if configs:
        yield Finding.note(
            "config-nearby",
            where=str(configs[0]),
            message=f"{' or '.join(map(str, configs[:5]))} may be the config of {source}, and was not used.",
            remedy=f"If it is, add --config {quote(str(configs[0]))}",
        )
