"""Opens a config, whatever its syntax, and tells whose it is."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from weightport.configs.config import Budget, Config, Line
from weightport.configs.framework import STAMP_COMMENT, STAMP_KEY, framework_named
from weightport.documents import read_text
from weightport.model.errors import WeightportError

# The start of one KEY=VALUE, as tensorpack takes them on its command line. A line may hold several.
_ARGUMENT = re.compile(r"""(?<!\S)(['"]?)([A-Za-z][\w.]*) *=""")


def read_config(paths: Sequence[Path], frameworks: Iterable[str]) -> Config:
    """Several files are one config, as a model folder's are. Its `framework` is empty if none knows it."""
    parts = [parse_config(read_text(path), str(path), path.suffix.lower(), path.parent) for path in paths]
    lines = {key: line for part in parts for key, line in part.lines.items()}
    files = (*parts[0].other_files, *(part.origin for part in parts[1:]))
    return recognised(replace(parts[0], lines=lines, other_files=files), frameworks)


def recognised(config: Config, frameworks: Iterable[str]) -> Config:
    for name in frameworks:
        framework = framework_named(name)
        if framework.recognises(config):
            return replace(framework.tidy(config), framework=name)
    return config


def parse_config(text: str, origin: str, extension: str, folder: Path | None) -> Config:
    try:
        config = _parse(text, origin, extension, folder)
    except RecursionError as error:
        raise WeightportError(
            f"{origin} is nested too deeply, or refers to itself.", "Correct the config.", origin
        ) from error
    stamps = (line.removeprefix(STAMP_COMMENT) for line in text.split("\n") if line.startswith(STAMP_COMMENT))
    stamp = next(stamps, config.get(STAMP_KEY))
    return replace(config, stamp=stamp if isinstance(stamp, str) else None)


def _parse(text: str, origin: str, extension: str, folder: Path | None) -> Config:
    if extension == ".json":
        return _parse_json(text, origin)
    if extension == ".py":
        from weightport.configs.python_syntax import parse_python

        return parse_python(text, origin, folder)
    from weightport.configs.yaml_syntax import literal, parse_yaml

    rows = [(n, row.strip()) for n, row in enumerate(text.split("\n"), 1) if row.strip()[:1] not in ("", "#")]
    if extension != ".cfg" and not (rows and _ARGUMENT.match(rows[0][1])):
        return parse_yaml(text, origin, folder)
    lines = {}
    for number, row in rows:
        _, *parts = _ARGUMENT.split(re.sub(r"\s+(#.*|\\)$", "", row))
        if not parts:
            where = f"{origin}:{number}"
            raise WeightportError(f"{where} is not of the form KEY=VALUE.", "Correct that line.", where)
        for quote, key, value in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            lines[key] = Line(literal(value.strip().removesuffix(quote)), f"{origin}:{number}")
    return Config(origin, lines)


def _parse_json(text: str, origin: str) -> Config:
    try:
        root = json.loads(text)
    except ValueError as error:
        raise WeightportError(
            f"{origin} is not valid JSON: {error}.", "Correct the config.", origin
        ) from error
    lines: dict[str, Line] = {}
    budget = Budget(origin)

    def flatten(prefix: str, branch: dict[str, Any]) -> None:
        for key, value in branch.items():
            budget.spend()
            if isinstance(value, dict) and key not in ("id2label", "label2id"):
                flatten(f"{prefix}{key}.", value)
            else:
                lines[prefix + key] = Line(value, origin)

    flatten("", root if isinstance(root, dict) else {})
    return Config(origin, lines)
