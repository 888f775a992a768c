"""What Linux can prove of running on Windows."""

import sys

import pytest

import weightport
from tests.support.pretend_windows import pretend_windows
from tests.support.runs import QUICK
from tests.training.test_resume import stopped
from weightport import files
from weightport.model.results import Step
from weightport.model.shell import quote
from weightport.training.run_folder import create_run

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(autouse=True)
def windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    with pretend_windows():
        yield
    assert list(tmp_path.rglob("*.part")) == []


def test_runs_take_the_next_free_name(tmp_path):
    (tmp_path / "runs" / "finetune2").mkdir(parents=True)
    names = [create_run(None, "settings").path.name for _ in range(2)]

    assert names == ["finetune", "finetune3"]
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == [
        "finetune",
        "finetune2",
        "finetune3",
    ]


def test_a_run_resumes_and_replaces_the_weights_that_it_read(weights, data, tmp_path):
    assert weightport.finetune(resume=stopped(weights, data, tmp_path / "run", done=1, steps=3)).steps == 3


def test_a_spreadsheet_that_is_left_open_does_not_end_the_run(weights, data, tmp_path):
    held, news = [], []

    def look(event):
        news.append(str(event))
        if isinstance(event, Step) and (event.task, event.done) == ("training", 2):
            held.append((tmp_path / "run" / "results.csv").open())

    result = weightport.finetune(
        weights, data, output="run", progress=look, **QUICK | {"steps": 2, "task": "box"}
    )
    held[0].close()

    assert result.steps == 2 and any("results.csv: it is open in a program" in line for line in news)


def test_a_file_that_is_open_for_a_moment_is_waited_for_and_one_that_stays_open_is_named(
    tmp_path, monkeypatch
):
    files.write_text(path := tmp_path / "notes.txt", "old")
    with path.open() as held:
        with pytest.raises(weightport.WeightportError, match=r"notes\.txt: it is open in a program"):
            files.write_text(path, "new")
        monkeypatch.setattr(files.time, "sleep", lambda seconds: held.close())
        files.write_text(path, "new")

    assert path.read_text() == "new"


@pytest.mark.parametrize("container", ["safetensors", "pth", "npz", "pkl"])
def test_converted_files_take_their_names_and_are_replaced(weights, container):
    for _ in range(2):
        result = weightport.convert(weights, container, f"copy.{container}", keep_names=True, force=True)
    assert weightport.diff(weights, result.outputs[0]).to_json()["only_a"] == []


@pytest.mark.parametrize(
    ("word", "quoted"),
    [(r"C:\runs\a-1", r"C:\runs\a-1"), (r"my runs\a&b", r'"my runs\a&b"'), ("it's $(x)", "'it''s $(x)'")],
)
def test_a_path_in_a_printed_command_is_quoted_for_its_shells(word, quoted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert quote(word) == quoted
