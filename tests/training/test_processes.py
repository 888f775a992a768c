"""Several processes, all on this machine's loopback."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.support.places import ROOT
from tests.support.runs import CPU, LOOPBACK, QUICK, assert_same_weights, torchrun, write_dataset
from tests.training.gradient_process import CASES, computed
from weightport import ChecksFailed, WeightportError, finetune
from weightport.model.results import Step
from weightport.training import processes as launching
from weightport.training.ranks import Ranks

pytestmark = pytest.mark.usefixtures("no_plots")
OPTIONS = QUICK | {"task": "mask", "recipe": "sgd", "steps": 4}


@pytest.fixture(scope="module")
def of_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    write_dataset(folder / "full")
    write_dataset(folder / "sparse", {"train": 2, "val": 2}, empty=(0,))
    command = [sys.executable, "-m", "tests.training.gradient_process"]
    processes = [
        subprocess.Popen([*command, str(rank), folder], cwd=ROOT, env=os.environ | LOOPBACK)
        for rank in (0, 1)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return folder, torch.load(folder / "results.pt")


@pytest.mark.parametrize("case", CASES)
def test_two_processes_give_the_gradient_of_one(of_two, case):
    folder, results = of_two

    for (losses, gradients, objects), (alone, expected, _) in zip(
        results[case], computed(folder, case, Ranks(CPU)), strict=True
    ):
        assert losses == pytest.approx(alone, rel=1e-5)
        for name, gradient in gradients.items():
            assert (gradient - expected[name]).norm() <= 1e-4 * expected[name].norm() + 1e-6, name
        assert (0 in objects) == (case == "one process without objects")


def assert_close_to_one_process(run, weights, data, tmp_path):
    alone = finetune(weights, data, output=tmp_path / "alone", **OPTIONS)
    torch.testing.assert_close(
        load_file(run / "weights/last.safetensors"), load_file(alone.last), atol=1e-5, rtol=0
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_devices_2_ends_where_one_process_does_and_leaves_the_environment_alone(weights, data, tmp_path):
    visible = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "GLOO_SOCKET_IFNAME")}

    result = finetune(weights, data, output=tmp_path / "run", devices=2, **OPTIONS)

    assert result.settings["devices"] == 2
    assert {name: os.environ.get(name) for name in visible} == visible
    assert_close_to_one_process(result.run, weights, data, tmp_path)


@pytest.mark.slow
def test_two_processes_stop_together_and_resume_exactly(weights, data, tmp_path):
    def interrupt(event):
        if isinstance(event, Step) and (event.task, event.done) == ("training", 1):
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        finetune(weights, data, output=tmp_path / "run", devices=2, progress=interrupt, **OPTIONS)

    resumed = finetune(resume=tmp_path / "run")

    assert_same_weights(
        resumed.last, finetune(weights, data, output=tmp_path / "whole", devices=2, **OPTIONS).last
    )


@pytest.mark.slow
def test_two_processes_explain_a_divergence_and_do_not_hang(weights, data, tmp_path):
    with pytest.raises(ChecksFailed, match="learning rate"):
        finetune(weights, data, output=tmp_path / "run", devices=2, **OPTIONS | {"lr": 5.0, "steps": 40})


@pytest.mark.slow
def test_a_lost_process_is_reported_and_the_run_resumes(weights, data, tmp_path, monkeypatch):
    started, start = [], launching._start_worker
    monkeypatch.setattr(launching, "_start_worker", lambda *a: started.append(start(*a)) or started[-1])

    def kill_the_other(event):
        if isinstance(event, Step) and (event.task, event.done) == ("training", 2):
            started[0].kill()

    with pytest.raises(WeightportError, match="process 1 ended"):
        finetune(weights, data, output=tmp_path / "run", devices=2, progress=kill_the_other, **OPTIONS)

    assert finetune(resume=tmp_path / "run", devices=1).steps == 4


@pytest.mark.slow
def test_torchrun_makes_one_run_and_prints_one_result(weights, data, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items() if name != "verify"]
    job = ["-m", "weightport", "finetune", weights, "--data", data, "--no-verify", "--json", *flags]

    printed = torchrun("--nproc-per-node=2", "--master-addr=127.0.0.1", *job, cwd=tmp_path)

    assert json.loads(printed)["settings"]["devices"] == 2
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["finetune"]
    assert_close_to_one_process(tmp_path / "runs/finetune", weights, data, tmp_path)
