"""Fit prose and tables to a terminal's width, and leave commands and names in one piece, ready to copy."""

import re
import textwrap
from collections.abc import Sequence

_COMMAND = re.compile(r"(?:^|(?<=: ))weightport [a-z-]+ (?!.*\.$)")
_NARROWEST = 28  # of a column of prose
_GAP = "  "


def wrapped(text: str, width: int, hanging: int = 0) -> list[str]:
    """Later lines keep the first one's indent, and `hanging` more. A command at the end gets its own line."""
    if len(text) <= width:
        return [text]
    body = text.lstrip(" ")
    indent = " " * (len(text) - len(body))
    prose, command = (
        (body[: found.start()], body[found.start() :]) if (found := _COMMAND.search(body)) else (body, "")
    )
    lines = textwrap.wrap(
        prose,
        width,
        initial_indent=indent,
        subsequent_indent=indent + " " * hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines + [indent + _GAP * bool(prose) + command] * bool(command)


def table_lines(cells: Sequence[Sequence[str]], width: int | None) -> list[list[str]]:
    """The lines of each row. The last column wraps, and where that is not enough, the first gets a line."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    start = sum(widths[:-1]) + len(_GAP) * len(widths[:-1])
    heads = [
        "".join(cell.ljust(own) + _GAP for cell, own in zip(row[:-1], widths, strict=False)) for row in cells
    ]
    if width is None or not cells or start + widths[-1] <= width:
        return [[(head + row[-1]).rstrip()] for head, row in zip(heads, cells, strict=True)]
    if len(widths) == 1 or width - start >= _NARROWEST:
        lasts = (wrapped(row[-1], width - start) for row in cells)
        return [
            [(head + first).rstrip(), *(" " * start + line for line in rest)]
            for head, (first, *rest) in zip(heads, lasts, strict=True)
        ]
    others = table_lines([row[1:] for row in cells], width - len(_GAP))
    return [
        [*filter(None, wrapped(row[0], width)), *(_GAP + line for line in lines if line)]
        for row, lines in zip(cells, others, strict=True)
    ]
