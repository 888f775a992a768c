"""`finetune --dry-run`, and the lines with which a real run opens."""

from pathlib import Path

import pytest
import yaml

from tests.support.cli import run, run_json
from tests.support.runs import QUICK
from weightport import ChecksFailed, WeightportError, finetune
from weightport.training import estimate
from weightport.training.learner import Learner

pytestmark = pytest.mark.usefixtures("no_plots")
SMALL = ("--image-size", 64, "--rois", 16, "--no-verify", "--device", "cpu")


@pytest.fixture(autouse=True)
def few_steps(monkeypatch, tmp_path):
    monkeypatch.setattr(estimate, "_LEAST_SECONDS", 0)
    monkeypatch.chdir(tmp_path)


def test_a_dry_run_writes_nothing_and_gives_the_settings_of_the_real_run(weights, data):
    status, report = run_json("finetune", weights, "--data", data, "--steps", 2, "--dry-run", *SMALL)
    assert (status, report["outputs"], list(Path().iterdir())) == (0, [], [])

    _, real = run_json("finetune", weights, "--data", data, "--steps", 2, *SMALL)

    assert (report["settings"], report["findings"]) == (real["settings"], real["findings"])
    assert report["origins"]["steps"] == "from --steps"


def test_the_estimate_counts_every_step_and_evaluation(weights, data, monkeypatch):
    monkeypatch.setattr(estimate, "_timed", lambda work: (1.0, work()))
    monkeypatch.setattr(estimate.torch, "get_num_threads", lambda: 1)

    found = finetune(weights, data, dry_run=True, **QUICK | {"steps": 1000, "val_every": 400}).estimate

    # Loading and computing; and detecting, scoring, saving and recording.
    assert (found.seconds_per_step, found.seconds_per_evaluation) == (2, 4)
    assert found.seconds == pytest.approx(1000 * 2 + 3 * 4, abs=30)


def test_a_mask_head_is_timed_with_the_regions_that_a_trained_rpn_would_give_it(weights, data, monkeypatch):
    counts, compute = set(), Learner.compute_gradient

    def counting(learner, batch):
        counts.update(len(example.target.boxes) for example in batch.passes[0])
        return compute(learner, batch)

    monkeypatch.setattr(Learner, "compute_gradient", counting)
    finetune(weights, data, dry_run=True, **QUICK | {"task": "mask", "rois": 32})

    assert counts == {12, 16}  # for one object, and the most that are sampled for two


def test_strict_refuses_a_limit_on_detections_that_is_under_the_number_of_objects(weights, data):
    with pytest.raises(ChecksFailed) as refusal:
        finetune(weights, data, dry_run=True, strict=True, conventions={"max_detections": 1}, **QUICK)

    assert [f.rule for f in refusal.value.findings if f.severity == "warning"] == ["detection-limits"]


def test_a_dry_run_refuses_what_the_run_would(weights, data, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "file").touch()
    with pytest.raises(WeightportError, match="not an empty folder"):
        finetune(weights, data, output="used", dry_run=True, **QUICK)
    with pytest.raises(ChecksFailed) as refusal:
        finetune(weights, data, dry_run=True, strict=True, lr=0.5, **QUICK)
    assert "learning-rate" in [finding.rule for finding in refusal.value.findings]
    with pytest.raises(WeightportError, match="cannot take --dry-run"):
        finetune(resume="used", dry_run=True)


def test_the_terminal_leads_with_the_estimate(weights, data):
    lines = run("finetune", weights, "--data", data, "--dry-run", *SMALL).stdout.splitlines()
    assert lines[0].startswith("On cpu, this run would take about") and "GiB" in lines[0]
    assert any(line.split()[:2] == ["image-size", "64"] for line in lines)


def test_a_run_opens_briefly_and_args_yaml_has_the_rest(weights, data):
    said = run("finetune", weights, "--data", data, "--steps", 2, "--lr", 0.02, "-o", "run", *SMALL).stderr
    opening = said[: said.index("args.yaml")]

    assert len(opening.splitlines()) <= 12
    assert "warning[learning-rate]" in opening and "Leave --lr out" in opening
    kept = {found["rule"]: found for found in yaml.safe_load(Path("run/args.yaml").read_text())["findings"]}
    assert any("new classes" in line or "carried over" in line for line in kept["new-layers"]["evidence"])
