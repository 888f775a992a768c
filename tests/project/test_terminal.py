import os

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from weightport.cli.progress import ProgressDisplay
from weightport.cli.terminal import Terminal, to_stdout
from weightport.cli.wrapping import table_lines, wrapped
from weightport.model.findings import Finding
from weightport.model.results import Step


def test_a_narrow_terminal_keeps_the_count_and_the_time_left_beside_long_losses(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    with ProgressDisplay() as display:
        display(Step("training", 120, 300, "  ".join(f"loss_{number} 0.123" for number in range(12))))
    shown = capsys.readouterr().err
    (line,) = {
        line.strip()
        for line in Text.from_ansi(shown.replace("\r", "\n")).plain.splitlines()
        if "loss" in line
    }
    assert len(line) <= 80 and line.endswith("120/300 -:--:-- loss_0 0.123  loss_1 0.123  loss_2 0.123")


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


words = st.lists(st.text("abc-/.", min_size=1, max_size=20), max_size=30).map(" ".join)


@given(
    st.integers(1, 5).flatmap(lambda n: st.lists(st.lists(words, min_size=n, max_size=n), min_size=1)),
    st.sampled_from([78, 98]),
)
def test_a_table_fits_the_width_and_loses_no_word(cells, width):
    for row, lines in zip(cells, table_lines(cells, width), strict=True):
        assert " ".join(lines).split() == " ".join(row).split()
        assert max(map(len, lines), default=0) <= width


def test_a_command_stays_in_one_piece_on_a_line_of_its_own():
    command = "weightport repair a-file-with-a-long-name.pkl --calib PHOTOS -o OUT"
    assert wrapped(f"  If there is none, rebuild the statistics: {command}", 50) == [
        "  If there is none, rebuild the statistics:",
        f"    {command}",
    ]


def test_a_finding_is_wrapped_for_a_terminal_and_whole_for_a_pipe():
    finding, narrow, piped = Finding.note("rare", where="", message="word " * 29 + "end."), [], []
    Terminal(narrow.append, width=80).findings([finding])
    Terminal(piped.append).findings([finding])
    assert [len(click.unstyle(line)) for line in narrow] == [76, 78, 13] and len(piped) == 1
