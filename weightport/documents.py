"""Decode the text files that users save, and parse YAML into nodes that keep their line numbers."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from weightport.model.errors import WeightportError, error_about
from weightport.model.findings import Finding
from weightport.model.words import counted

MAX_BYTES = 4 << 20
# Latin-1 takes the five bytes that Windows-1252 lacks. So one always fits, and no guess is ever made.
WESTERN = ("windows-1252", "latin-1")


class Decoded(NamedTuple):
    """`text` ends its lines with LF. `code_page` is the encoding that was taken; empty for Unicode."""

    text: str
    code_page: str = ""


def decode(data: bytes, *preferred: str) -> Decoded:
    """In the first encoding that fits: that of a byte-order mark, `preferred`, Unicode, Western Windows."""
    from bs4 import UnicodeDammit  # slow to import, and most conversions read no text of the user's

    if not data.strip(b"\xef\xbb\xbf\xff\xfe"):  # it would log a warning for a file without text
        return Decoded("")
    found = UnicodeDammit(data, user_encodings=[*preferred, json.detect_encoding(data), *WESTERN])
    text, encoding = found.unicode_markup or "", found.original_encoding or ""
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), "" if "utf" in encoding else encoding)


def encoding_note(code_pages: Mapping[str, str], evidence: tuple[str, ...] = ()) -> Finding:
    """For files that are not Unicode, given with the encoding that was taken for each."""
    return Finding.note(
        "text-encoding",
        where=next(iter(code_pages)),
        message=f"{counted(len(code_pages), 'file', 'is/are')} not Unicode, "
        f"and will be read as {' or '.join(dict.fromkeys(code_pages.values()))}.",
        remedy="If any name comes out wrong, save the file as UTF-8.",
        evidence=evidence,
        items=tuple(f"{file}: {encoding}" for file, encoding in code_pages.items()),
    )


def encoding_notes(paths: Iterable[Path]) -> Iterator[Finding]:
    """For tables and configs that `read_text` has accepted."""
    taken = {str(path): decode(path.read_bytes()).code_page for path in paths if path.is_file()}
    if code_pages := {file: encoding for file, encoding in taken.items() if encoding}:
        yield encoding_note(code_pages)


def read_text(path: Path) -> str:
    """A user's table or config."""
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise error_about(path, f"{cause}.", "Check the path.")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise WeightportError(f"{path}: {error.strerror}.", "Check its permissions.", str(path)) from error
    if len(data) > MAX_BYTES:
        raise error_about(
            path,
            f"is larger than {MAX_BYTES >> 20} MiB, the limit for a table or a config.",
            "Check that this is the right file.",
        )
    return decode(data).text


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
        raise error_about(
            origin, f"cannot be read as YAML: {cause}.", "Check that this is the right file."
        ) from error


def line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def scalar_of(node: yaml.ScalarNode) -> Any:
    """A scalar's value. Unlike PyYAML, this reads 1e-5 as a number."""
    kind = node.tag.rpartition(":")[2]
    if kind == "null":
        return None
    if kind == "bool":
        return node.value.lower() in ("true", "yes", "on")
    if not node.style and node.value.lstrip("+-.")[:1].isdigit():
        for number in (int, float):
            try:
                return number(node.value)
            except ValueError:
                continue
    return node.value
