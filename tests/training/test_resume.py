"""However a run is stopped, resuming it ends in the bits of an unbroken one."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.runs import QUICK, assert_same_weights, write_dataset
from weightport import WeightportError, finetune
from weightport.model.results import Step
from weightport.training.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_plots")
OPTIONS = QUICK | {"task": "box", "val_every": 4, "save_every": 3}


def stopped(weights, data, run, phase="training", done=2, number=signal.SIGTERM, **options):
    def signal_once(event):
        if isinstance(event, Step) and (event.task, event.done) == (phase, done):
            os.kill(os.getpid(), number)

    with pytest.raises(KeyboardInterrupt):
        finetune(weights, data, output=run, progress=signal_once, **OPTIONS | options)
    return run


def assert_same_run(run, unbroken):
    def results(folder):
        with (folder / "results.csv").open() as file:
            return [row | {"seconds": None} for row in csv.DictReader(file)]

    for name in ("last", "best"):
        assert_same_weights(run / f"weights/{name}.safetensors", unbroken / f"weights/{name}.safetensors")
    assert results(run) == results(unbroken)


@pytest.fixture(scope="module")
def unbroken(weights, data, tmp_path_factory):
    return finetune(weights, data, output=tmp_path_factory.mktemp("unbroken"), **OPTIONS).run


@pytest.mark.parametrize(
    ("number", "phase", "done", "saved_at"),
    [
        (signal.SIGINT, "training", 1, 2),
        (signal.SIGTERM, "training", 4, 4),
        (signal.SIGTERM, "scoring", 1, 4),
    ],
)
def test_a_signal_saves_first(weights, data, unbroken, tmp_path, number, phase, done, saved_at):
    before, news = signal.getsignal(number), []
    run = stopped(weights, data, tmp_path / "run", phase, done, number)

    finetune(resume=run, progress=news.append)

    assert f"Resuming {run} at step {saved_at} of 6." in news
    assert_same_run(run, unbroken)
    assert signal.getsignal(number) == before


@pytest.mark.parametrize(
    "options", [{"recipe": "sgd", "task": "mask"}, {"norms": "trained", "accumulate": 2, "batch_size": 4}]
)
def test_other_settings_resume_exactly_too(weights, data, tmp_path, options):
    whole = finetune(weights, data, output=tmp_path / "whole", **OPTIONS | options).run

    finetune(resume=stopped(weights, data, tmp_path / "run", **options))

    assert_same_run(tmp_path / "run", whole)


def test_the_folder_resumes_as_it_stands_before_each_write_of_weights_or_state(
    weights, data, unbroken, tmp_path, monkeypatch
):
    """What kill -9 would leave at those moments, temporary file and all."""
    run, moments, rename = tmp_path / "run", [], Path.replace

    def copying_first(temporary, path):
        if path.suffix == ".safetensors":
            moments.append(shutil.copytree(run, tmp_path / f"moment{len(moments)}"))
        return rename(temporary, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying_first)
        finetune(weights, data, output=run, **OPTIONS)

    assert len(moments) >= 9
    for moment in moments:
        finetune(resume=moment)
        assert_same_run(moment, unbroken)
        assert list(moment.rglob("*.part")) == []
    events = EventAccumulator(str(moments[3])).Reload().Scalars("loss/total")
    assert [event.step for event in events] == [1, 2, 3, 4, 5, 6]


def test_kill_9_leaves_a_run_that_resumes_from_another_folder(weights, data, tmp_path):
    options = OPTIONS | {"steps": 20, "val_every": 20}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if name != "verify"]
    relative = [os.path.relpath(weights, tmp_path), "--data", os.path.relpath(data, tmp_path)]
    command = [sys.executable, "-m", "weightport", "finetune", *relative, "--no-verify", "-o", "run", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "run/state.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    finetune(resume=tmp_path / "run")

    assert_same_run(tmp_path / "run", finetune(weights, data, output=tmp_path / "whole", **options).run)


def test_resuming_a_finished_run_changes_nothing(unbroken):
    def files():
        return {
            path: path.read_bytes() for path in unbroken.rglob("*") if path.is_file() and path.name != ".lock"
        }

    before = files()

    result = finetune(resume=unbroken / "weights" / "last.safetensors")

    assert (result.steps, files()) == (6, before)


def test_starting_from_a_run_s_weights_starts_a_new_schedule(unbroken, data, tmp_path):
    options = OPTIONS | {"steps": 2, "lr": 1e-4, "warmup": 2}
    run = finetune(unbroken / "weights/last.safetensors", data, output=tmp_path / "run", **options).run

    with (run / "results.csv").open() as file:
        first = next(csv.DictReader(file))
    assert (first["step"], float(first["lr"])) == ("1", pytest.approx(1e-7))


def nudge_a_mask(objects):
    objects[0]["segmentation"][0][0] += 0.5


@pytest.mark.parametrize("change", [list.pop, nudge_a_mask])
def test_changed_labels_are_not_resumed_on(weights, tmp_path, change):
    data = write_dataset(tmp_path / "data")
    run = stopped(weights, data, tmp_path / "run")
    labels = json.loads((data / "train.json").read_text())
    change(labels["annotations"])
    (data / "train.json").write_text(json.dumps(labels))

    with pytest.raises(WeightportError, match="have changed"):
        finetune(resume=run)


def test_best_is_never_chosen_between_scores_on_different_validation_labels(weights, tmp_path):
    data = write_dataset(tmp_path / "data")
    run = stopped(weights, data, tmp_path / "run", val_every=1)
    labels = json.loads((data / "val.json").read_text())
    labels["annotations"].pop()
    (data / "val.json").write_text(json.dumps(labels))

    with pytest.raises(WeightportError, match="validation images or labels"):
        finetune(resume=run)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("steps: 6", "steps: 60", "the run so far had 6"),
        ("version: 3", "version: 4", "has version 4"),
        ("steps: 6", "steps: many", "steps cannot be 'many'"),
        ("steps: 6", "steps: 0", "steps cannot be 0"),
        ("steps: 6", "epochs: 6", "epochs is unknown"),
        ("steps: 6", "steps: [6", "not the settings of a run"),
    ],
)
def test_an_edited_args_file_is_explained(unbroken, tmp_path, old, new, complaint):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "args.yaml").write_text((run / "args.yaml").read_text().replace(old, new, 1))

    with pytest.raises(WeightportError, match=complaint):
        finetune(resume=run)


def test_a_damaged_state_is_explained(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    os.truncate(run / "state.safetensors", 5000)

    with pytest.raises(WeightportError, match=r"state\.safetensors is damaged"):
        finetune(resume=run)


def test_resume_takes_no_other_settings(unbroken):
    with pytest.raises(WeightportError, match="cannot take --lr"):
        finetune(resume=unbroken, lr=0.1)


def test_a_run_in_progress_cannot_be_resumed_beside_itself(unbroken):
    with RunFolder(unbroken).held(), pytest.raises(WeightportError, match="another process"):
        finetune(resume=unbroken)
