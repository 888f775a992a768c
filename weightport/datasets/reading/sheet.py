"""Delimited text as spreadsheets save it: any usual delimiter, title rows, local spellings of numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from weightport.datasets.reading.text import UnreadableFile, number, quoted, read_text

_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 50
_LONGEST_CELL = 2**26
_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_SPACES_IN_NUMBER = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(\D|$))")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """
    Attributes:
        header: in lower case, letters and digits only; empty for a sheet without one.
        rows: the line number and stripped cells of each row that is not blank.
    """

    path: str
    delimiter: str
    header: list[str]
    rows: list[Row]

    def number_reader(self, cells: Iterable[tuple[int, str]]) -> Callable[[str], float]:
        """Settles from all these (line, cell) pairs whether 1,234 is a thousand or one and a bit."""
        decimal: set[str] = set()
        doubtful: dict[str, tuple[int, str]] = {}
        for line, cell in cells:
            marks = [mark for mark in ".," if mark in cell]
            if len(marks) == 2:
                decimal.add(max(marks, key=cell.rindex))
            elif marks and _GROUPED[marks[0]].fullmatch(cell):
                doubtful.setdefault(marks[0], (line, cell))
            elif marks and cell[-1].isdecimal():
                decimal.add(marks[0])
        if not decimal and (mark := "," if "," in doubtful else "." * (self.delimiter == ";")) in doubtful:
            line, cell = doubtful[mark]
            raise UnreadableFile(
                self.path,
                f"has {quoted(cell)} in line {line}, where {mark!r} could mark thousands or decimals",
                "Save it with commas between the cells, a decimal point, and no thousands separators.",
            )
        thousands = {".": ",", ",": "."}[next(iter(decimal))] if len(decimal) == 1 else None

        def read(cell: str) -> float:
            cell = _SPACES_IN_NUMBER.sub("", cell)
            if thousands and thousands in cell:
                cell = cell.replace(thousands, "")
            return number(cell)

        return read


def read_sheet(
    path: str, is_header: Callable[[list[str]], bool], is_data: Callable[[list[str]], bool]
) -> Sheet | None:
    """None unless some delimiter shows a header, or a first row of data, near the top."""
    text = read_text(path).replace("\0", "")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    for recognise in (lambda cells: is_header(_simplified(cells)), None):
        for delimiter in _DELIMITERS:
            for n, (_, cells) in enumerate(islice(_rows(text[:200_000], delimiter), _ROWS_BEFORE_HEADER)):
                if (recognise or is_data)(cells):
                    header = _simplified(cells) if recognise else []
                    rows = islice(_rows(text, delimiter), n + bool(header), None)
                    return Sheet(
                        path, delimiter, header, [row for row in rows if _is_content(row[1], cells, header)]
                    )
    return None


def _is_content(cells: list[str], first: list[str], header: list[str]) -> bool:
    """Not a comment, nor the header again, as in files that were joined."""
    return not (header and cells == first) and not (cells[0].startswith("#") and len(cells) < len(first))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [_plain(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _plain(cell: str) -> str:
    cell = cell.strip().lstrip("\ufeff")
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell  # Excel's "keep as text"


def _simplified(cells: list[str]) -> list[str]:
    """`X min (px)` is `xmin`."""
    return [re.sub(r"[(\[](px|pixels?)[)\]]|[\W_]", "", cell.lower()) for cell in cells]
