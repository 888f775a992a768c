"""Print lines, tables and findings. Text from a user's file is never taken as markup or an escape code."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TextIO

import click

from weightport.cli.wrapping import table_lines, wrapped
from weightport.model.display import details
from weightport.model.findings import Finding, NotChecked, worst_first
from weightport.model.words import printable

_NARROWEST = 40
_COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}


def to_stdout(text: str) -> None:
    click.echo(text, sys.stdout, color=_wants_colour())


def to_stderr(text: str) -> None:
    click.echo(text, sys.stderr, color=_wants_colour())


def _wants_colour() -> bool | None:
    """None leaves it to whether the stream is a terminal."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return bool(os.environ.get("FORCE_COLOR")) or None


def _styled(text: str, style: str) -> str:
    """`style` is a colour, bold or dim, or several of them."""
    words = set(style.split())
    colour = next(iter(words - {"bold", "dim"}), None)
    bold, dim = ("bold" in words) or None, ("dim" in words) or None
    return click.style(text, fg=colour, bold=bold, dim=dim, reset=bool(words))


def width_of(stream: TextIO) -> int | None:
    """None for a file or a pipe, whose reader is better served by whole lines."""
    return max(shutil.get_terminal_size().columns, _NARROWEST) if stream.isatty() else None


class Terminal:
    """With a `width`, long lines are broken between words."""

    def __init__(
        self, write: Callable[[str], None], already_shown: Collection[Finding] = (), width: int | None = None
    ) -> None:
        self._write, self._already_shown, self._width = write, already_shown, width

    def line(self, text: str = "", style: str = "", hanging: int = 0) -> None:
        for line in self._fitted(text, hanging):
            self._write(_styled(line, style))

    def _fitted(self, text: str, hanging: int) -> list[str]:
        return wrapped(printable(text), self._width, hanging) if self._width else [printable(text)]

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def table(self, rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: int = 2) -> None:
        """Aligned columns. Nothing is cut short, whatever the terminal's width."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows) if row]
        for number, lines in enumerate(table_lines(cells, self._width and self._width - indent)):
            for line in lines:
                self._write(_styled(" " * indent + line, "dim" if header and number == 0 else ""))

    def section(self, heading: str, rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
        """A table under a heading; nothing if it has no rows."""
        if rows := list(rows):
            self.heading(heading)
            self.table(rows, header)

    def findings(self, findings: Iterable[Finding]) -> None:
        for finding in worst_first(findings):
            if finding not in self._already_shown:
                self._finding(finding)

    def not_checked(self, skipped: Sequence[NotChecked]) -> None:
        self.section("Not checked", ((skip.check, skip.reason) for skip in skipped))

    def _finding(self, finding: Finding) -> None:
        label = finding.severity if finding.rule == "cannot-run" else f"{finding.severity}[{finding.rule}]"
        first, *rest = self._fitted(f"{label}: {finding.message}", hanging=4)
        self._write(_styled(f"{label}:", _COLOURS[finding.severity]) + first.removeprefix(f"{label}:"))
        for line in rest:
            self._write(line)
        for line in details(finding, " (--json lists them all)"):
            self._indented(line)
        # A remedy has line breaks of its own, which cannot be told from those in a name that it repeats.
        has_broken_name = "\n" in "".join((finding.where, finding.message, *finding.evidence, *finding.items))
        for line in filter(None, [finding.remedy] if has_broken_name else finding.remedy.split("\n")):
            self._indented(line, "green")

    def _indented(self, text: str, style: str = "") -> None:
        self.line(f"  {text}", style, hanging=2)
