"""Tables and configs as text and as YAML nodes, which keep their line numbers and construct nothing."""

import codecs
from pathlib import Path
from typing import Any

import yaml

from weightport.model.errors import WeightportError

MAX_BYTES = 4 << 20
_WORDS = {"true": True, "yes": True, "on": True}


def read_text(path: Path) -> str:
    """The file's text, however an editor saved it."""
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise WeightportError(f"{path} {cause}.", "Check the path.", str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise WeightportError(f"{path}: {error.strerror}.", "Check its permissions.", str(path)) from error
    if len(data) > MAX_BYTES:
        raise WeightportError(
            f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a table or a config.",
            "Check that this is the right file.",
            str(path),
        )
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def compose_yaml(text: str, origin: str, *, trusted: bool = False) -> yaml.Node | None:
    """Parse one YAML document. Only our own files get the C parser, which deep nesting can crash."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader) if trusted else yaml.SafeLoader
    try:
        return yaml.compose(text, Loader=loader)
    except yaml.MarkedYAMLError as error:
        where = f"{origin}:{error.problem_mark.line + 1}" if error.problem_mark else origin
        raise WeightportError(
            f"{where}: not valid YAML: {error.problem}.",
            "Indent with spaces, and put quotes around a value that starts with { or * or holds ': '.",
            where,
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else "it is not text"
        raise WeightportError(
            f"{origin} cannot be read as YAML: {cause}.", "Check that this is the right file.", origin
        ) from error


def line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def scalar_of(node: yaml.ScalarNode) -> Any:
    """A scalar's value. Unlike PyYAML, this reads 1e-5 as a number."""
    kind = node.tag.rpartition(":")[2]
    if kind == "null":
        return None
    if kind == "bool":
        return _WORDS.get(node.value.lower(), False)
    if not node.style and node.value.lstrip("+-.")[:1].isdigit():
        for number in (int, float):
            try:
                return number(node.value)
            except ValueError:
                continue
    return node.value
