import os

import pytest

from weightport.cli.progress import ProgressDisplay
from weightport.cli.terminal import Terminal, to_stdout
from weightport.model.findings import Finding
from weightport.model.results import Step


def test_a_narrow_terminal_keeps_the_count_and_the_time_left_beside_long_losses(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    with ProgressDisplay() as display:
        display(Step("training", 120, 300, "  ".join(f"loss_{number} 0.123" for number in range(12))))
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("120/300", "-:--:--", "loss_11"))


def test_a_line_of_news_is_shown_whole_while_the_bar_runs(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, value)
    news = "[red]" + "long " * 20 + "\x1b[2J"
    with ProgressDisplay() as display:
        display(Step("training", 1, 300))
        display(news)
    assert news.replace("\x1b", "\\x1b") in capsys.readouterr().err


@pytest.mark.parametrize(
    ("environment", "shown"),
    [
        ({}, "done\n"),
        ({"FORCE_COLOR": "1"}, "\x1b[32m\x1b[1mdone\x1b[0m\n"),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, "done\n"),
    ],
)
def test_colour_is_for_terminals_unless_the_user_says_otherwise(environment, shown, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", environment)
    Terminal(to_stdout).line("done", "bold green")
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize(("name", "lines"), [("cat", 3), ("cat\nRun this instead.", 2)])
def test_only_a_remedys_own_line_breaks_start_lines(name, lines):
    shown = []
    finding = Finding.note("rare", where="", message=f"{name} is rare.", remedy=f"Add {name}.\nOr drop it.")
    Terminal(shown.append).findings([finding])
    assert len("\n".join(shown).splitlines()) == lines
