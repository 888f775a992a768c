"""Folders that torch.distributed.checkpoint itself saves."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import torchvision

from tests.support.cli import rules_of, run, run_json
from weightport.containers.reading import read_tensors
from weightport.model.errors import WeightportError

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("dcp"), torchvision.models.resnet18().state_dict()
    state = {"model": model, "optimizer": {"state": {"fc.bias": {"exp_avg": torch.ones(1000)}}}, "epoch": 7}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, thread_count=2))
    return folder, model


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("sharded_save.py")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    subprocess.run([*launch, "--local-addr=127.0.0.1", script, folder], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("named", ["", ".metadata", "__0_0.distcp", "__0_1.distcp"])
def test_the_folder_is_read_whole_whichever_part_of_it_is_named(training, named, tmp_path):
    folder, model = training

    assert (
        run("convert", folder / named, "--keep-names", "--to", "safetensors", "-o", tmp_path / "w").exit_code
        == 0
    )

    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "w"), dict(model), rtol=0, atol=0)


def test_its_network_is_recognised_and_its_plain_values_are_kept(training):
    status, report = run_json("inspect", training[0])

    assert (status, report["layout"]) == (0, "torchvision")
    assert read_tensors(training[0]).metadata == {"epoch": 7}


@pytest.mark.parametrize("name", ["together", "apart"])
def test_tensors_sharded_across_ranks_are_joined(two_ranks, name):
    ours = {t.key: torch.from_numpy(t.load()) for t in read_tensors(two_ranks / name).tensors.values()}

    torch.testing.assert_close(ours, torch.load(two_ranks / "whole.pth"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "lost", "words"),
    [
        ("together", ".metadata", "hidden file .metadata, is missing"),
        ("together", "__1_0.distcp", "needs the shard __1_0.distcp"),
        ("apart", "__1.metadata", "Copy the files of every rank"),
    ],
)
def test_a_missing_part_is_named(two_ranks, tmp_path, name, lost, words):
    shutil.copytree(two_ranks / name, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))

    for source in (tmp_path / "copy", tmp_path / "copy/__0_0.distcp"):
        with pytest.raises(WeightportError, match=words):
            read_tensors(source)


def test_a_renamed_shard_does_not_pass_for_a_whole_checkpoint(training, tmp_path):
    shutil.copy(training[0] / "__0_1.distcp", tmp_path / "w.pth")

    _, report = run_json("convert", tmp_path / "w.pth", "--keep-names", "--to", "npz", "--dry-run")

    assert "unread-tensors" in rules_of(report)
