"""Print lines, tables and findings. Text from a user's file is never taken as markup or an escape code."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence

import click

from weightport.model.findings import SEVERITIES, Finding, NotChecked
from weightport.model.words import printable

EXAMPLES_SHOWN = 3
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
    return click.style(printable(text), fg=colour, bold=bold, dim=dim, reset=bool(words))


class Terminal:
    """Lines are never wrapped, which leaves commands and paths in one piece, ready to copy."""

    def __init__(self, write: Callable[[str], None], already_shown: Collection[Finding] = ()) -> None:
        self._write, self._already_shown = write, already_shown

    def line(self, text: str = "", style: str = "") -> None:
        self._write(_styled(text, style))

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def table(self, rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: int = 2) -> None:
        """Aligned columns. Nothing is cut short, whatever the terminal's width."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows) if row]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            self.line(" " * indent + text.rstrip(), "dim" if header and number == 0 else "")

    def section(self, heading: str, rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
        """A table under a heading; nothing if it has no rows."""
        if rows := list(rows):
            self.heading(heading)
            self.table(rows, header)

    def findings(self, findings: Iterable[Finding]) -> None:
        """Errors first."""
        for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
            if finding not in self._already_shown:
                self._finding(finding)

    def not_checked(self, skipped: Sequence[NotChecked]) -> None:
        self.section("Not checked", ((skip.check, skip.reason) for skip in skipped))

    def _finding(self, finding: Finding) -> None:
        label = finding.severity if finding.rule == "cannot-run" else f"{finding.severity}[{finding.rule}]"
        self._write(_styled(f"{label}: ", _COLOURS[finding.severity]) + printable(finding.message))
        if finding.where and finding.where not in finding.message:
            self._indented(f"at {finding.where}")
        for line in finding.evidence:
            self._indented(line)
        for item in finding.items[:EXAMPLES_SHOWN]:
            self._indented(f"- {item}")
        if len(finding.items) > EXAMPLES_SHOWN:
            self._indented(f"- and {len(finding.items) - EXAMPLES_SHOWN} more (--json lists them all)")
        for consequence in finding.consequences:
            self._indented(f"as a result [{consequence.rule}]: {consequence.message}")
        # A remedy has line breaks of its own, which cannot be told from those in a name that it repeats.
        has_broken_name = "\n" in "".join((finding.where, finding.message, *finding.evidence, *finding.items))
        for line in filter(None, [finding.remedy] if has_broken_name else finding.remedy.split("\n")):
            self._indented(line, "green")

    def _indented(self, text: str, style: str = "") -> None:
        self.line(f"  {text}", style)
