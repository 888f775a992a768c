import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.support.runs import QUICK, assert_same_weights, settings_for
from tests.training.test_resume import OPTIONS, assert_same_run, stopped
from weightport import evaluate, finetune
from weightport.evaluation.scoring import score
from weightport.training import loop
from weightport.training.averaging import WeightAverage
from weightport.training.early_stopping import unused_patience

pytestmark = pytest.mark.usefixtures("no_plots")


def test_the_average_is_torchs_with_the_same_decays():
    def decayed(average, value, updates):
        return average + (value - average) * 9 / (9 + updates)

    network = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    ours = WeightAverage(network, with_statistics=True)
    theirs = torch.optim.swa_utils.AveragedModel(network, avg_fn=decayed, use_buffers=True)
    theirs.update_parameters(network)
    for step in range(20):
        network(torch.randn(4, 3))
        network[0].weight.data += torch.randn(2, 3)
        ours.update(step)
        theirs.update_parameters(network)
    latest = network[0].weight.clone()

    with ours.in_place():
        torch.testing.assert_close(network[0].weight, theirs.module[0].weight)
        torch.testing.assert_close(network[1].running_var, theirs.module[1].running_var)
    assert torch.equal(network[0].weight, latest)


def test_averaging_changes_best_and_leaves_training_as_it_was(weights, data, tmp_path):
    options = QUICK | {"task": "box", "val_every": 2, "lr": 0.002, "recipe": "adamw"}
    plain = finetune(weights, data, output=tmp_path / "plain", ema=False, **options)
    averaged = finetune(weights, data, output=tmp_path / "averaged", ema=True, **options)

    assert_same_weights(plain.last, averaged.last)
    best, other = load_file(averaged.best), load_file(plain.best)
    assert any(not np.array_equal(best[name], other[name]) for name in best)
    assert evaluate(averaged.best, data, output=tmp_path / "scores").metrics["box"] == averaged.metrics["box"]


@pytest.mark.parametrize(("phase", "done"), [("training", 5), ("scoring", 1)])
def test_an_augmented_and_averaged_run_resumes_bit_for_bit(weights, data, tmp_path, phase, done):
    options = {"augment": "scale,colour,overhead", "ema": True, "norms": "trained"}
    unbroken = finetune(weights, data, output=tmp_path / "unbroken", **OPTIONS | options).run

    run = finetune(resume=stopped(weights, data, tmp_path / "run", phase, done, **options)).run

    assert_same_run(run, unbroken)


@pytest.fixture
def scripted_scores(monkeypatch):
    """The best comes second, after which a worse one is not yet the end."""
    values = iter([1.0, 3.0, 2.0, 2.5, 9.0])

    def scripted(*arguments):
        scores = score(*arguments)
        scores.metrics["box"]["AP"] = next(values)
        return scores

    monkeypatch.setattr(loop, "score", scripted)


@pytest.mark.usefixtures("scripted_scores")
def test_patience_counts_across_a_resume_and_the_stopped_run_is_finished(weights, data, tmp_path):
    run = stopped(weights, data, tmp_path / "run", done=7, steps=20, val_every=2, patience=2)

    result, said = finetune(resume=run), []
    again = finetune(resume=run, progress=said.append)

    assert (result.steps, result.best_step, again.steps) == (8, 4, 8)
    assert "stopped-early" in [finding.rule for finding in result.findings]
    assert any("stopped early, at step 8" in str(line) for line in said)


@pytest.mark.parametrize(
    ("patience", "has_val", "warnings"),
    [(0, False, 0), (3, True, 0), (4, True, 1), (300, True, 1), (1, False, 1)],
)
def test_patience_that_can_never_act_is_reported(train, patience, has_val, warnings):
    settings = settings_for(train, steps=50, val_every=10, patience=patience)
    assert len(list(unused_patience(settings, has_val))) == warnings
