"""A job that is killed at any change that it makes to the disk leaves only whole files under their names."""

import os
import signal
import sys
from itertools import count

import pytest
import torch

import weightport
from tests.support.networks import tiny_detector
from tests.support.runs import write_dataset, write_detector
from tests.support.trained import saved, trained_arrays, without_statistics, write_photos
from weightport.api import repair

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]
_CHANGES = ("os.rename", "os.link", "os.remove", "os.mkdir")


def finishes(job, folder, last):
    """Run it in a child, which gets SIGKILL just before its `last` change to `folder`."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        return status == 0
    changes = count()

    def watch(event, arguments):
        is_change = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and str(folder) in str(arguments[0]) and next(changes) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        torch.set_num_threads(1)  # the parent's pool of threads is not in the child
        sys.addaudithook(watch)
        job()
        os._exit(0)
    finally:
        os._exit(1)


def assert_only_whole_files(job, folder):
    def visible():
        return {path: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}

    folder.mkdir()
    states = []
    for last in count():
        is_done = finishes(job, folder, last)
        states.append(visible())
        for path in folder.iterdir():
            path.unlink()
        if is_done:
            break
    assert len(states) > 4 and states[-1]
    assert all(state.items() <= states[-1].items() for state in states)


def test_check_data_fix(tmp_path):
    data, out = write_dataset(tmp_path / "data"), tmp_path / "out"
    assert_only_whole_files(lambda: weightport.check_data(data, fix=True, output=out / "clean.json"), out)


@pytest.mark.slow
def test_predict(tmp_path):
    weights = write_detector(tmp_path / "a.safetensors", tiny_detector(heads=("mask",), max_detections=3))
    photos, out = write_photos(tmp_path / "photos", 2), tmp_path / "out"
    assert_only_whole_files(
        lambda: weightport.predict(weights, photos, output=out, image_size=64, device="cpu"), out
    )


@pytest.mark.slow
def test_repair(tmp_path, monkeypatch):
    """Measuring the statistics changes nothing on the disk, so it is done once, and not in every child."""
    lost = saved(without_statistics(trained_arrays()), tmp_path / "lost.pth")
    photos, out = write_photos(tmp_path / "photos", 2), tmp_path / "out"

    def job(folder=out):
        weightport.repair(lost, calib=photos, output=folder / "a.pth", device="cpu")

    for name in ("examine", "rebuilt", "probe"):
        monkeypatch.setattr(repair, name, done_once(getattr(repair, name)))
    job(tmp_path)
    assert_only_whole_files(job, out)


def done_once(function):
    results = []

    def first_result(*arguments, **keywords):
        results[:] = results or [function(*arguments, **keywords)]
        return results[0]

    return first_result
