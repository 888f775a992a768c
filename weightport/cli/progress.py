"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from weightport.cli.terminal import Terminal, to_stderr, width_of
from weightport.model.findings import Finding
from weightport.model.results import Step
from weightport.model.words import printable

if TYPE_CHECKING:
    import rich.console
    import rich.progress

SECONDS_BETWEEN_LINES = 10
_BAR = 12
_BAR_AND_TIME = _BAR + 14  # with the gaps between the columns


class ProgressDisplay:
    def __init__(self, brief: bool = False) -> None:
        self._brief = brief
        self.findings_shown: list[Finding] = []
        self._terminal = Terminal(self._write, width=width_of(sys.stderr))
        self._bar: rich.progress.Progress | None = None
        self._bar_rows: dict[str, rich.progress.TaskID] = {}
        self._starts: dict[str, tuple[float, int]] = {}
        self._last_line = time.monotonic()

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, event: Step | Finding | str) -> None:
        if isinstance(event, str):
            self._terminal.line(event)
        elif isinstance(event, Finding):
            self._terminal.findings([_shortened(event) if self._brief else event])
            self.findings_shown.append(event)
        elif self._console.is_terminal:
            self._move_bar(event)
        else:
            self._print_line(event)

    @cached_property
    def _console(self) -> "rich.console.Console":
        """Made on the first step, because the quick commands have none and rich is slow to import."""
        from rich.console import Console

        return Console(stderr=True, highlight=False, markup=False, emoji=False)

    def _write(self, text: str) -> None:
        if self._bar is None:
            to_stderr(text)
            return
        from rich.text import Text

        self._console.print(Text.from_ansi(text), soft_wrap=True)  # above the bar

    def _move_bar(self, step: Step) -> None:
        from rich import progress
        from rich.table import Column

        if self._bar is None:
            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=_BAR, table_column=Column(no_wrap=True)),
                progress.MofNCompleteColumn(table_column=Column(no_wrap=True)),
                progress.TimeRemainingColumn(table_column=Column(no_wrap=True)),
                progress.TextColumn("{task.fields[detail]}", markup=False),
                console=self._console,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.start()
        if step.task not in self._bar_rows:
            row = self._bar.add_task(printable(step.task), completed=step.done, detail="")
            self._bar_rows[step.task] = row
        row = self._bar_rows[step.task]
        room = self._console.width - len(step.task) - 2 * len(str(step.total)) - _BAR_AND_TIME
        detail = _whole_items(printable(step.detail), room)
        self._bar.update(row, completed=step.done, total=step.total, detail=detail)
        if step.done >= step.total:
            self._bar.remove_task(self._bar_rows.pop(step.task))

    def _print_line(self, step: Step) -> None:
        now = time.monotonic()
        began, done_before = self._starts.setdefault(step.task, (now, step.done))
        if step.done >= step.total:
            del self._starts[step.task]
            return
        if now - self._last_line < SECONDS_BETWEEN_LINES or step.done <= done_before:
            return
        self._last_line = now
        left = timedelta(seconds=round((now - began) / (step.done - done_before) * (step.total - step.done)))
        self._terminal.line(f"{step.task} {step.done}/{step.total}  {left} left  {step.detail}".rstrip())


def _shortened(finding: Finding) -> Finding:
    """A note is one line, and a warning keeps its place and its remedy."""
    if finding.severity == "note":
        return Finding.note(finding.rule, where="", message=finding.message)
    return replace(finding, evidence=(), items=(), consequences=())


def _whole_items(detail: str, room: int) -> str:
    """As many as fit of the items, which have two spaces between them. The first matter most."""
    return detail if len(detail) <= room else detail[: max(room + 2, 0)].rpartition("  ")[0]
