"""Scores on crowded images, and on images that the weights have seen."""

import io
import shutil
from contextlib import redirect_stdout

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import weightport
from tests.support.bands import write_yolo
from tests.support.networks import tiny_detector
from tests.support.runs import QUICK, write_dataset, write_detector
from weightport.datasets.loading import evaluation_data
from weightport.evaluation.detections import ImageDetections
from weightport.evaluation.matching import SparseCocoEval
from weightport.evaluation.scoring import score
from weightport.reading.opening import open_checkpoint

GRID = "".join(f"0 {(x + 0.5) / 15} {(y + 0.5) / 15} 0.06 0.06\n" for x in range(15) for y in range(15))
ONE_STEP = QUICK | {"steps": 1, "task": "box"}


def noise(count, side=64):
    return {
        f"{n}.png": np.random.default_rng(n).integers(0, 255, (side, side, 3), np.uint8) for n in range(count)
    }


def findings(result, rule):
    return [finding for finding in result.findings if finding.rule == rule]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return write_detector(
        tmp_path_factory.mktemp("start") / "start.safetensors", tiny_detector(proposals_after_nms=30)
    )


def test_perfect_detections_of_225_objects_score_100(tmp_path):
    data = write_yolo(tmp_path, noise(2, 320), GRID)
    dataset = evaluation_data(data).dataset
    perfect = [
        ImageDetections(n, dataset.objects_of(n).boxes, np.linspace(1, 0.5, 225), np.zeros(225, int))
        for n in range(2)
    ]
    metrics = score(dataset, perfect, ["box"]).metrics["box"]
    assert (metrics["AP"], metrics["AP50"], metrics["AR400"], metrics["AR100"]) == (100, 100, 100, 44.444)
    (note,) = findings(weightport.check_data(data), "detection-limits")
    assert "225 objects" in note.message and "max_detections is 400, not 100" in note.evidence


boxes = st.lists(
    st.tuples(*[st.sampled_from([0, 8, 16])] * 2, *[st.sampled_from([24, 32, 40])] * 2), max_size=8
)


@given(boxes, boxes, st.randoms(use_true_random=False))
def test_the_matching_is_that_of_pycocotools(truths, found, random):
    """The boxes are from a few values, so that overlaps and scores tie."""
    common = {"image_id": 1, "category_id": 1}
    annotations = [
        {"id": n, "bbox": list(box), "area": box[2] * box[3], "iscrowd": random.random() < 0.2, **common}
        for n, box in enumerate(truths, 1)
    ]
    results = [{"bbox": list(box), "score": random.choice([0.3, 0.6, 0.9]), **common} for box in found]
    outcomes = []
    for kind in (COCOeval, SparseCocoEval):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": 1}],
            "categories": [{"id": 1}],
            "annotations": annotations,
        }
        with redirect_stdout(io.StringIO()):
            truth.createIndex()
            evaluation = kind(truth, truth.loadRes(results) if results else COCO(), "bbox")
            evaluation.params.maxDets = [1, 6]
            evaluation.evaluate()
            evaluation.accumulate()
        outcomes.append(evaluation.eval)
    for name in ("precision", "recall"):
        np.testing.assert_array_equal(outcomes[0][name], outcomes[1][name])


def test_the_limits_follow_the_data_and_travel_with_the_weights(tmp_path, start):
    data = write_yolo(tmp_path / "data", noise(3), GRID)
    run = weightport.finetune(start, data, output=tmp_path / "run", **ONE_STEP)
    stored = open_checkpoint(run.best).checkpoint.conventions
    assert (stored.max_detections, stored.proposals_after_nms) == (400, 800)
    assert findings(run, "detection-limits")[0].severity == "note"
    held = weightport.evaluate(run.best, data, output=tmp_path / "held", conventions={"max_detections": 50})
    assert (held.max_detections, findings(held, "detection-limits")[0].severity) == (50, "warning")


def test_evaluate_scores_what_was_held_out_wherever_the_images_now_lie(tmp_path, start):
    data = write_yolo(tmp_path / "data", noise(7))
    run = weightport.finetune(start, data, output=tmp_path / "run", seed=3, **ONE_STEP)
    moved = shutil.copytree(data, tmp_path / "moved")
    for path in [*moved.glob("*/*.*")]:
        path.rename(path.with_stem(f"new{path.stem}"))
    result = weightport.evaluate(run.best, moved, output=tmp_path / "held")
    assert (result.images, result.split, result.metrics) == (1, "val", run.metrics)
    assert not findings(result, "scored-on-training-images")
    assert weightport.evaluate(run.best, moved, split="val", output=tmp_path / "val").metrics == run.metrics

    weightport.convert(run.best, "safetensors", tmp_path / "copy.safetensors")
    result = weightport.evaluate(tmp_path / "copy.safetensors", moved, split="all", output=tmp_path / "all")
    (warning,) = findings(result, "scored-on-training-images")
    assert (result.images, len(warning.items), warning.severity) == (7, 6, "warning")


def test_images_of_earlier_runs_stay_known(tmp_path, start):
    first = write_dataset(tmp_path / "first", {"train": 2, "val": 1})
    other = write_dataset(tmp_path / "other", {"train": 2}, seed=1)
    run = weightport.finetune(start, first, output=tmp_path / "run", **ONE_STEP)
    again = weightport.finetune(
        run.best, other, val=first / "train.json", output=tmp_path / "again", **ONE_STEP
    )
    assert findings(again, "scored-on-training-images")
    result = weightport.evaluate(again.best, first / "train.json", output=tmp_path / "scores")
    assert len(findings(result, "scored-on-training-images")[0].items) == 2
