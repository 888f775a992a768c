"""What every command promises about the files that it writes and the text that it prints."""

import csv
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import torchvision

import weightport
from tests.support.cli import run
from tests.support.runs import write_dataset, write_detector
from weightport import files
from weightport.containers import refusals
from weightport.containers.reading import read_tensors
from weightport.model.errors import WeightportError

FAKE = "x\nerror[fake]: one\rerror[fake]: two\u2028error[fake]: three\x1b[2J"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and /dev/full")


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    write_detector(folder / "detector.safetensors")
    safetensors.torch.save_file(torchvision.models.resnet18().state_dict(), folder / "body.safetensors")
    write_dataset(folder / "data")
    return folder


@pytest.mark.parametrize(
    "outputs",
    [("w.pkl", "w.pkl"), ("w.pkl", "w.pickle")],
    ids=["the same weights", "the same config"],
)
def test_of_two_converts_that_race_for_a_name_one_succeeds(given, tmp_path, monkeypatch, outputs):
    both_checked, check = Barrier(2, timeout=60), files.check_outputs

    def check_then_wait(*arguments, **options):
        check(*arguments, **options)
        both_checked.wait()

    monkeypatch.setattr(sys.modules[weightport.convert.__module__], "check_outputs", check_then_wait)
    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(weightport.convert, given / "body.safetensors", "detectron2-pkl", tmp_path / name)
            for name in outputs
        ]

    (winner,), (loser,) = ([job for job in jobs if bool(job.exception()) == lost] for lost in (False, True))
    assert "already exists" in str(loser.exception())
    assert set(tmp_path.iterdir()) == set(winner.result().outputs)


@linux_only
@pytest.mark.parametrize("output", ["/proc/weightport/out", "new/" + "n" * 300, None])
@pytest.mark.parametrize(
    "command",
    [
        "convert {0}/body.safetensors --to onnx -o",
        "convert {0}/body.safetensors --to npz --keep-names -o",
        "verify {0}/body.safetensors --report",
        "repair {0}/body.safetensors --calib {0}/data -o",
        "check-data {0}/data --report",
        "check-data {0}/data --fix -o",
        "finetune {0}/body.safetensors --data {0}/data -o",
        "evaluate {0}/detector.safetensors --data {0}/data -o",
        "predict {0}/detector.safetensors {0}/data -o",
        "demo -o",
    ],
)
def test_an_output_that_cannot_be_written_is_found_before_the_work(
    given, command, output, monkeypatch, tmp_path
):
    def started(*arguments, **options):
        pytest.fail("the work had started")

    monkeypatch.setattr(torch.nn.Module, "__init__", started)
    monkeypatch.setattr(files, "replacing_all", started)
    monkeypatch.chdir(tmp_path if output else "/proc")
    *arguments, flag = command.format(given).split()
    needs_a_name = flag == "--report" or arguments[0] in ("repair", "check-data")

    result = run(*arguments, *([flag, output or "out"] if output or needs_a_name else []))

    assert result.exit_code == 2
    assert "Could not write" in result.stderr or "Could not make" in result.stderr
    assert list(tmp_path.iterdir()) == []


@linux_only
def test_outputs_that_are_written_together_may_lie_in_different_new_folders(tmp_path):
    paths = [tmp_path / "tables" / "t.yaml", tmp_path / "pages" / "r.html"]
    with files.replacing_all(paths, force=False) as temporaries:
        for temporary in temporaries:
            temporary.write_text("whole")
    assert [path.read_text() for path in paths] == ["whole", "whole"]


def test_a_dry_run_needs_no_place_to_write(given, monkeypatch):
    monkeypatch.chdir("/proc")

    assert not weightport.convert(given / "body.safetensors", "detectron2-pkl", dry_run=True).written


def test_a_name_in_a_script_of_wide_characters_can_be_written(given, tmp_path):
    output = tmp_path / ("𠮷" * 61 + ".pkl")

    assert weightport.convert(given / "body.safetensors", "detectron2-pkl", output).outputs[0].exists()


@pytest.mark.parametrize("force", [False, True])
def test_a_config_in_the_way_is_explained(given, tmp_path, force):
    mine = tmp_path / "mine.yaml"
    weightport.convert(given / "body.safetensors", "detectron2-pkl", tmp_path / "mine.pkl")
    source, before = tmp_path / "mine.pkl" if force else given / "body.safetensors", mine.read_bytes()

    with pytest.raises(
        WeightportError, match=r"mine\.yaml .*\nIt is where the config that goes with .*mine\.pth"
    ):
        weightport.convert(source, "detectron2-pth", tmp_path / "mine.pth", force=force)

    assert mine.read_bytes() == before


def _limit_file_size():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


@linux_only
@pytest.mark.parametrize("to", ["detectron2-pkl", "torchvision-pth", "h5 --keep-names", "npz --keep-names"])
def test_a_full_disk_leaves_nothing_behind(given, tmp_path, to):
    command = [sys.executable, "-m", "weightport", "convert", given / "body.safetensors", "--to", *to.split()]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=_limit_file_size)

    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "Could not write" in done.stderr
    assert "Traceback" not in done.stderr


@linux_only
def test_a_terminated_command_leaves_nothing_behind(given, tmp_path):
    stalled = (
        "import time, weightport.writing.saving as saving; from weightport.cli.main import main;"
        "saving.write_tensors = lambda *a, **k: time.sleep(60); main()"
    )
    command = [sys.executable, "-c", stalled, "convert", given / "body.safetensors", "--to", "detectron2-pkl"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob(".body*.part")):
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)

    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])


@linux_only
@pytest.mark.parametrize("arguments", ["formats", "formats --json", "--help", "nonsense --json"])
def test_a_full_standard_output_gives_no_traceback(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "weightport", *arguments.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert done.returncode == 2
    assert done.stderr.startswith("error: Could not print the result: No space left on device.")
    assert len(done.stderr.splitlines()) == 2


@pytest.mark.slow
def test_an_h5_of_20000_tensors_is_read_again(tmp_path):
    arrays = {f"layer{n}/kernel": np.full(1, n, "f4") for n in range(20_000)}
    safetensors.numpy.save_file(arrays, tmp_path / "many")

    (output,) = weightport.convert(tmp_path / "many", "h5", tmp_path / "w.h5", keep_names=True).outputs

    assert sorted(t.load()[0] for t in read_tensors(output).tensors.values()) == list(range(20_000))


@pytest.mark.parametrize(("to", "limit"), [("h5", "MAX_HDF5_OBJECTS"), ("pth", "MAX_PICKLE_STEPS")])
def test_a_copy_that_could_not_be_read_again_is_not_written(given, tmp_path, monkeypatch, to, limit):
    monkeypatch.setattr(refusals, limit, 20)

    with pytest.raises(WeightportError, match=r"could not read it again\. It is past a safety limit"):
        weightport.convert(given / "body.safetensors", to, tmp_path / "copy", keep_names=True)

    assert list(tmp_path.iterdir()) == []


def _assert_no_faked_line(text):
    assert "error[fake]" in text
    assert "\x1b" not in text
    assert not [line for line in text.splitlines() if line.lstrip().startswith("error[fake]")]


@pytest.mark.parametrize("command", ["inspect --keys", "convert --to torchvision-pth --dry-run"])
def test_a_key_cannot_fake_a_line(given, tmp_path, command):
    weightport.convert(given / "body.safetensors", "torchvision-pth", tmp_path / "w.pth")
    torch.save(torch.load(tmp_path / "w.pth") | {FAKE: torch.full((2,), torch.nan)}, tmp_path / "odd.pth")

    _assert_no_faked_line(run(*command.split(), tmp_path / "odd.pth").output)


@pytest.fixture(scope="module")
def odd_run(given, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("odd"), os.umask(0o002)
    write_dataset(folder / "data", classes={FAKE: 1, "plain": 2, "other": 3})
    try:
        options = ["--data", folder / "data", "--steps", 2, "--image-size", 64, "-o", folder / "run"]
        return folder / "run", run("finetune", given / "detector.safetensors", *options).output
    finally:
        os.umask(before)


def test_a_class_name_cannot_fake_a_line_in_the_terminal_or_a_csv(odd_run):
    folder, printed = odd_run
    table = (folder / "per_class.csv").read_bytes().decode()

    _assert_no_faked_line(printed + run("check-data", folder.parent / "data").output)
    _assert_no_faked_line(table)
    assert len(table.splitlines()) == len(list(csv.reader(table.splitlines()))) == 4


@linux_only
def test_a_runs_files_get_the_usual_permissions(odd_run):
    paths = [odd_run[0], *odd_run[0].rglob("*")]

    assert odd_run[0] / "state.safetensors" in paths
    assert [p for p in paths if p.stat().st_mode & 0o777 != (0o775 if p.is_dir() else 0o664)] == []
