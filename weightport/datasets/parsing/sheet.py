"""Read CSV as spreadsheets save it: any usual delimiter, title rows, local spellings of numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from weightport.datasets.parsing.text import UnreadableFile, number, quoted
from weightport.images import is_image_name

_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 50
_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_SPACES_IN_NUMBER = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(\D|$))")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """
    Attributes:
        header: in lower case, letters and digits only; empty for a sheet without one.
        rows: the first line's number and stripped cells of each row that is not blank.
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
        if self.delimiter != ";":  # only where cells are parted by semicolons do points mark thousands
            doubtful.pop(".", None)
        if doubtful and not decimal:
            mark, (line, cell) = next(iter(doubtful.items()))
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


def parse_sheet(
    path: str, text: str, is_header: Callable[[list[str]], bool], is_data: Callable[[list[str]], bool]
) -> Sheet | None:
    """None unless some delimiter shows a header, or a first row of data, near the top."""
    text = text.replace("\0", "")
    tops = {delimiter: _rows(text[:200_000], delimiter, _ROWS_BEFORE_HEADER) for delimiter in _DELIMITERS}
    for delimiter, top in tops.items():
        for line, cells in top:
            if is_header(header := _simplified(cells)):
                rows = _body(path, text, delimiter, line, len(cells))
                # Files that were joined repeat their header.
                return Sheet(path, delimiter, header, [row for row in rows if row[1] != cells])
    for delimiter, top in tops.items():
        for line, cells in top:
            if is_data(cells):
                # A title as wide as the data is a header in other words, and may give another order.
                if any(at < line and len(row) == len(cells) and not _names_image(row) for at, row in top):
                    return None
                return Sheet(path, delimiter, [], _body(path, text, delimiter, line, len(cells)))
    return None


def _body(path: str, text: str, delimiter: str, first_line: int, columns: int) -> list[Row]:
    """Without comments, and without the titles above `first_line`."""
    rows = _rows(text, delimiter)
    last_line, last_cells = rows[-1]
    if "\n" in last_cells[-1] and not text.rstrip(f"{delimiter} \r\n").endswith('"'):
        raise UnreadableFile(path, f"has a quote in line {last_line} that is never closed")
    return [
        (line, cells)
        for line, cells in rows
        if (line >= first_line or _names_image(cells))
        and not (cells[0].startswith("#") and len(cells) < columns)
    ]


def _names_image(cells: list[str]) -> bool:
    return any(map(is_image_name, cells))


def _rows(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    limit = csv.field_size_limit(2**31 - 1)  # VIA keeps a whole polygon in one cell
    try:
        for row in reader:
            cells = [_plain(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((line, cells))
            if len(rows) == most:
                break
            line = reader.line_num + 1
    finally:
        csv.field_size_limit(limit)  # it holds for the whole process
    return rows


def _plain(cell: str) -> str:
    cell = cell.strip().lstrip("\ufeff")
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell  # Excel's "keep as text"


def _simplified(cells: list[str]) -> list[str]:
    """`X min (px)` is `xmin`."""
    return [re.sub(r"[(\[](px|pixels?)[)\]]|[\W_]", "", cell.lower()) for cell in cells]
