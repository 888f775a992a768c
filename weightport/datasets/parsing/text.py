"""Read annotation files as text, JSON or XML, and parse the numbers and flags in them."""

import json
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from weightport.documents import Decoded, decode
from weightport.model.errors import WeightportError

MAX_BYTES = 4 * 2**30
_NOT_TEXT = (
    (b"PK\x03\x04", "is a zip archive or a spreadsheet; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "is a spreadsheet; save it as CSV"),
    (b"\x1f\x8b", "is compressed with gzip; unpack it"),
    (b"version https://git-lfs", "is a Git LFS pointer; run `git lfs pull`"),
)
_XML_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=.(?!(?i:utf))([\w-]+)")
_OPEN_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+\\?')
_EAST_ASIAN = re.compile("[\u3040-\ud7af]")


class UnreadableFile(WeightportError):
    """`cause` completes a sentence that begins with the file's name."""

    def __init__(self, path: str | Path, cause: str, remedy: str = "") -> None:
        super().__init__(f"{path} {cause}.", remedy or "Mend the file, or export it again.", str(path))
        self.args = (path, cause, remedy)  # what pickling passes back to __init__
        self.cause = cause


class TextReader:
    """`code_pages` has the encoding that was taken for each file so far that is not Unicode, by path."""

    def __init__(self) -> None:
        self.code_pages: dict[str, str] = {}

    def text(self, path: str) -> str:
        return self._recorded(path, decode(_read_bytes(path)))

    def lines(self, path: str) -> list[tuple[int, str]]:
        """Each line that is neither blank nor a comment, stripped, with its number."""
        lines = (line.strip().lstrip("\ufeff") for line in self.text(path).split("\n"))
        return [(n, line) for n, line in enumerate(lines, 1) if line == "#" or line[:1] not in ("", "#")]

    def json(self, path: str) -> Any:
        text = self.text(path)
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise UnreadableFile(path, _json_fault(text, error)) from error
        except (RecursionError, ValueError) as error:
            raise UnreadableFile(path, "is nested too deeply, or holds a number that is too long") from error

    def xml(self, path: str) -> Element:
        """With namespaces removed from the tags."""
        decoded = decode(data := _read_bytes(path))
        if declaration := _XML_ENCODING.match(data):
            # A declaration outlives a resave as UTF-8, but a short name in GBK can be valid UTF-8 by chance.
            declared = decode(data, declaration[1].decode())
            if decoded.code_page or (
                _EAST_ASIAN.search(declared.text) and not _EAST_ASIAN.search(decoded.text)
            ):
                decoded = declared
        text = re.sub(r"\A<\?xml[^>]*\?>", "", self._recorded(path, decoded).lstrip())
        try:
            root = ElementTree.fromstring(text)
        except ParseError as error:
            raise UnreadableFile(path, f"is not valid XML ({error})" if text else "is empty") from error
        except DefusedXmlException as error:
            raise UnreadableFile(path, "declares XML entities, which are never expanded") from error
        if "xmlns" in text:
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]
        return root

    def _recorded(self, path: str, decoded: Decoded) -> str:
        if decoded.code_page:
            self.code_pages[path] = decoded.code_page
        return decoded.text.rstrip("\x1a\x00")


def _read_bytes(path: str) -> bytes:
    if not os.path.isfile(path):
        raise UnreadableFile(path, "is not a regular file")
    if os.path.getsize(path) > MAX_BYTES:
        raise UnreadableFile(path, f"is larger than {MAX_BYTES >> 30} GiB, which is the limit", "Split it.")
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise UnreadableFile(
            path, f"could not be read: {error.strerror}", "Check its permissions."
        ) from error
    for start, cause in _NOT_TEXT:
        if data.startswith(start):
            raise UnreadableFile(path, cause, "Then run the command on the result.")
    return data


def number(value: Any) -> float:
    """From a JSON value or from text, with a decimal point or comma. Raises ValueError with the reason."""
    text = value.strip().replace("\u2212", "-") if isinstance(value, str) else value
    if isinstance(text, str) and "." not in text:
        text = text.replace(",", ".")
    try:
        return float(text)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{quoted(value)} is not a number") from None


def pixel_count(value: Any) -> int:
    """A stated width or height; 0 where there is none worth having."""
    if type(value) is int and 0 <= value < 2**31:
        return value
    try:
        return round(size) if 0 < (size := number(value)) < 2**31 else 0
    except ValueError:
        return 0


def is_true(value: Any) -> bool:
    """Raises ValueError for what is neither true nor false."""
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes", "y"):
        return True
    if word in ("0", "0.0", "false", "no", "n", "none", ""):
        return False
    raise ValueError(f"{quoted(value)} is neither 0 nor 1")


def plain_name(written: str) -> str:
    """Of a class or a keypoint: without spaces around it, and with accents composed (macOS parts them)."""
    return unicodedata.normalize("NFC", written.strip())


def quoted(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _json_fault(text: str, error: json.JSONDecodeError) -> str:
    start = text[:200].lstrip()
    if not start:
        return "is empty"
    if start.startswith("<"):
        return "holds HTML or XML, not JSON"
    if error.pos >= len(text.rstrip()) or _OPEN_STRING.fullmatch(text, error.pos):
        return "ends too early: it was cut short"
    rest = text[error.pos : error.pos + 20]
    place = f"is not valid JSON: at line {error.lineno}, column {error.colno}"
    with suppress(ValueError, RecursionError):
        json.loads(text[: error.pos])
        return f"{place}, more follows the first JSON value"
    if rest.startswith(("//", "/*", "#")):
        hint = "JSON has no comments"
    elif rest.startswith(("'", "\u201c", "\u201d")):
        hint = 'JSON needs straight double quotes (")'
    elif rest.startswith(("]", "}")) and text[max(0, error.pos - 200) : error.pos].rstrip().endswith(","):
        hint = "a comma stands before the closing bracket"
    else:
        hint = f"{error.msg.lower()} before {rest!r}"
    return f"{place}, {hint}"
