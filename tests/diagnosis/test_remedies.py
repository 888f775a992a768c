"""A command that a remedy suggests names the user's file, whichever command gave the remedy."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

from tests.support.cli import run_json
from tests.support.networks import tiny_detector
from tests.support.runs import write_dataset
from weightport.model.tensors import Tensor
from weightport.writing.saving import save_checkpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, detector = tmp_path_factory.mktemp("remedies"), tiny_detector()
    blank = replace(detector.modules["res3.0.conv1.norm"], var=Tensor.of(np.zeros(16, np.float32)))
    save_checkpoint(detector.with_modules({"res3.0.conv1.norm": blank}), "safetensors", folder / "a CKPT b")
    write_dataset(folder / "data")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "inspect",
        "convert --to safetensors --dry-run",
        "verify --images 2",
        "predict data -o predicted --image-size 32",
        "evaluate --data data --image-size 32",
        "finetune --data data -o run --steps 1 --image-size 32",
    ],
    ids=lambda command: command.split()[0],
)
def test_the_suggested_repair_is_of_the_users_file(folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    name, *options = command.split()
    _, report = run_json(name, "a CKPT b", *options)
    (remedy,) = (found["remedy"] for found in report["findings"] if found["rule"] == "lost-norm-statistics")
    assert shlex.split(remedy.rpartition(": ")[2])[:3] == ["weightport", "repair", "a CKPT b"]
