"""The census sorts a few of torchvision's models, and notices what it is there to notice."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

import weightport
from benchmarks.census import baseline, drawing, page, taking
from benchmarks.census.building import list_zoo
from benchmarks.census.cache import Index
from benchmarks.census.cases import Case, Fault, Outcome
from benchmarks.census.judging import judge
from benchmarks.census.recording import record
from benchmarks.census.sorting import sort
from benchmarks.census.zoos import all_zoos
from tests.support.recordings import FOLDER
from weightport import ChecksFailed, Finding, WeightportError

ZOO = all_zoos()["torchvision"]
DETECTOR, CLASSIFIER, STRANGER = "fasterrcnn_resnet50_fpn", "resnet18", "shufflenet_v2_x0_5"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("census") / "torchvision"
    list_zoo(ZOO, folder, [[DETECTOR], ["resnet0", CLASSIFIER], [STRANGER], ["resnet1"]])
    index = Index.read(folder)
    assert list(index.unbuilt) == ["resnet1"]
    record(ZOO, index.models[0])
    return {model.name: model for model in index.models}


@pytest.fixture(scope="module")
def taken(models):
    """The cases by name, and what the detector was judged on."""
    judged = {}

    def spy(model, *arguments):
        judged[model.name] = arguments
        return judge(model, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(taking, "judge", spy)
        cases = {case.model.name: case for case in taking.take(ZOO, list(models.values()))}
    return cases, *judged[DETECTOR]


def test_each_model_is_sorted_and_counted(taken):
    cases = taken[0]
    assert {name: case.outcome for name, case in cases.items()} == {
        DETECTOR: Outcome.RIGHT,
        CLASSIFIER: Outcome.NOT_COMPARED,
        STRANGER: Outcome.REFUSED,
    }
    assert "/" not in cases[STRANGER].reason
    assert "| All | 3 | 1 | 1 | 0 | 0 | 1 | 0 | 0 |" in page.counts({"zoo": (list(cases.values()), {})})


@pytest.mark.parametrize(("field", "change"), [("boxes", 0.5), ("scores", 0.01), ("classes", 1)])
def test_a_wrong_detection_fails_unless_a_warning_says_so(models, taken, field, change):
    _, conversion, (ours, theirs) = taken
    wrong = ours | {field: ours[field].copy()}
    wrong[field][3] += change
    warned = replace(conversion, findings=(Finding.warning("unread-options", where="", message="nms"),))

    assert judge(models[DETECTOR], conversion, (wrong, theirs)).fault is Fault.WRONG
    assert judge(models[DETECTOR], warned, (wrong, theirs)).outcome is Outcome.WARNED
    assert judge(models[DETECTOR], warned, (ours, theirs)).fault is Fault.FALSE_ALARM


def test_a_misread_size_fails_although_the_probe_is_not_resized(models, taken):
    _, conversion, detections = taken
    misread = replace(conversion, conventions=conversion.conventions.updated({"min_size": 600}))
    assert judge(models[DETECTOR], misread, detections).fault is Fault.WRONG


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (KeyError("head"), Fault.CRASH),
        (WeightportError("model.pth is damaged: it ends early."), Fault.CALLED_DAMAGED),
        (ChecksFailed([Finding.error("missing-tensors", where="", message="")]), Fault.CALLED_DAMAGED),
        (WeightportError("It has other heads.", "Add --only backbone."), Fault.FALSE_OFFER),
    ],
)
def test_a_crash_or_an_unfair_refusal_fails(models, monkeypatch, tmp_path, error, fault):
    def convert(*_, **__):
        raise error

    monkeypatch.setattr(weightport, "convert", convert)
    assert sort(models[CLASSIFIER], tmp_path).fault is fault


def test_fewer_right_than_the_baseline_fails(models, taken, tmp_path):
    cases, path = taken[0], tmp_path / "baseline.tsv"
    baseline.record(list(cases.values()), path)
    fewer = cases | {DETECTOR: Case(models[DETECTOR], Outcome.NOT_COMPARED)}

    assert list(baseline.shortfalls(list(cases.values()), path)) == []
    (shortfall,) = baseline.shortfalls(list(fewer.values()), path)
    assert DETECTOR in shortfall


def test_weights_are_drawn_as_the_recordings_are(tmp_path):
    rows = drawing.first_rows({"conv.weight": ((4, 3, 3, 3), "float32"), "bn.weight": ((4,), "float32")})
    drawing.write_rows(path := tmp_path / "weights.tsv", rows)
    expected = runpy.run_path(str(FOLDER / "weights.py"))["generate"](path, 0)
    for key, row in drawing.read_rows(path).items():
        np.testing.assert_allclose(drawing.draw(key, row), expected[key], rtol=1e-6)
