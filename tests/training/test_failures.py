"""Each way in which a loss goes wrong stops the run and is named as what it is."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.support.networks import tiny_detector
from tests.support.runs import QUICK, write_detector
from weightport import ChecksFailed, WeightportError, finetune
from weightport.model.tensors import Tensor
from weightport.training.history import History
from weightport.training.job import Job
from weightport.training.loss_failures import is_stuck_high

pytestmark = pytest.mark.usefixtures("no_plots")


def failure_of(weights, data, run, **options):
    with pytest.raises(ChecksFailed) as caught:
        finetune(weights, data, output=run, **QUICK | {"task": "box"} | options)
    return caught.value.findings


def scaled(checkpoint, **factors):
    changed = {}
    for name, factor in factors.items():
        module = checkpoint.modules[name.replace("_", ".")]
        weight = Tensor.of(module.weight.load() * np.float32(factor))
        changed[name.replace("_", ".")] = replace(module, weight=weight)
    return checkpoint.with_modules(changed)


@pytest.mark.parametrize("factor", [1e12, 1e38])
def test_a_bad_loss_at_step_0_blames_the_weights_and_not_the_rate(data, tmp_path, factor):
    weights = write_detector(tmp_path / "bad.safetensors", scaled(tiny_detector(), stem=factor))

    (finding,) = failure_of(weights, data, tmp_path / "run")

    assert (finding.rule, finding.where) == ("bad-first-loss", "step 0")
    assert not (tmp_path / "run" / "weights").exists()


def test_a_dry_run_finds_a_bad_first_loss_too(data, tmp_path):
    source = write_detector(tmp_path / "bad.safetensors", scaled(tiny_detector(), stem=1e12))
    with pytest.raises(ChecksFailed) as failure:
        finetune(source, data, dry_run=True, **QUICK)
    assert failure.value.findings[0].rule == "bad-first-loss"


def test_exploding_weights_are_refused_before_a_folder_is_made(data, tmp_path):
    weights = write_detector(tmp_path / "bad.safetensors", scaled(tiny_detector(), res3_0_conv1=1e12))

    findings = failure_of(weights, data, tmp_path / "run", verify=True)

    assert "exploding-activations" in {item["rule"] for f in findings for item in f.json_objects()}
    assert not (tmp_path / "run").exists()


def test_divergence_blames_the_rate_and_keeps_good_weights_and_the_batch(weights, data, tmp_path):
    run = tmp_path / "run"

    error, warning = failure_of(weights, data, run, lr=5.0, steps=40, warmup=10)

    assert (error.rule, warning.rule) == ("diverged", "learning-rate")
    assert "--lr 0.0025" in error.remedy
    assert max(np.abs(values).max() for values in load_file(run / "weights/last.safetensors").values()) < 5
    batch = json.loads((run / "failure/batch.json").read_text())
    assert (f"step {batch['step']}", len(batch["images"])) == (error.where, 2)
    assert (run / "failure/batch.jpg").exists()


def test_resuming_a_diverged_run_cannot_replace_its_last_good_weights(weights, data, tmp_path):
    run = tmp_path / "run"
    failure_of(weights, data, run, lr=5.0, steps=40, warmup=10, save_every=1)
    good = (run / "weights/last.safetensors").read_bytes()

    with pytest.raises(WeightportError, match=r"start a new run from .*last\.safetensors"):
        finetune(resume=run)

    assert (run / "weights/last.safetensors").read_bytes() == good


def test_a_ruinous_last_update_is_not_handed_over_as_a_result(weights, data, tmp_path):
    error, _ = failure_of(weights, data, tmp_path / "run", lr=1e4, steps=1)

    assert error.rule == "diverged"
    kept, source = load_file(tmp_path / "run/weights/last.safetensors"), load_file(weights)
    assert all(np.array_equal(values, source[name]) for name, values in kept.items())


@pytest.mark.parametrize("batch_size", [1, 5])  # met after some good steps, and at step 0
def test_one_bad_annotation_is_named(weights, data, tmp_path, monkeypatch, batch_size):
    """The data checks drop every bad target, so this one is spoilt after them."""
    load = Job.example

    def spoilt(job, pick, rows=None):
        example = load(job, pick, rows)
        masks = example.target.masks.float()
        masks[torch.from_numpy(job.train.objects.ids[example.rows] == 5011)] = torch.inf
        return replace(example, target=replace(example.target, masks=masks))

    monkeypatch.setattr(Job, "example", spoilt)

    (finding,) = failure_of(weights, data, tmp_path / "run", task="mask", batch_size=batch_size)

    assert finding.rule == "bad-annotation"
    assert "501.png, annotation 5011" in finding.where
    assert finding.items == ()


def test_an_overflow_that_float32_does_not_have_blames_float16(data, tmp_path):
    checkpoint = scaled(tiny_detector(), box_fc1=1e5, box_scores=1e-5, box_deltas=1e-5)
    weights = write_detector(tmp_path / "large.safetensors", checkpoint)

    (finding,) = failure_of(weights, data, tmp_path / "run", precision="float16")

    assert finding.rule == "half-precision"
    assert "--precision float32" in finding.remedy


def test_a_skipped_float16_step_is_never_silent(weights, data, tmp_path, monkeypatch):
    monkeypatch.setattr("weightport.training.precision.FIRST_LOSS_SCALE", 2.0**30)
    news = []

    options = QUICK | {"task": "box", "steps": 2, "precision": "float16"}
    result = finetune(weights, data, output=tmp_path / "run", progress=news.append, **options)

    (note,) = (finding for finding in result.findings if finding.rule == "skipped-steps")
    assert note.items == ("step 0", "step 1")
    assert "Step 0 made no update: its float16 gradient overflowed." in news


def test_a_loss_that_stays_high_is_a_runaway_and_one_spike_is_not():
    def after(losses):
        history = History()
        for loss in losses:
            history.add_step({"class": loss})
        return is_stuck_high(history)

    assert after([3] + [80] * 20)
    assert not after([3] * 20 + [900, 3])
    assert not after([40] + [80] * 20)
