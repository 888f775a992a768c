"""The threshold travels with the weights, the page is safe, and batches change nothing."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from bs4 import BeautifulSoup

import weightport
from tests.support.cli import run, run_json
from tests.support.networks import scene, tiny_detector
from tests.support.one_stage import tiny_one_stage
from tests.support.runs import QUICK, write_dataset, write_detector
from weightport.api import evaluate as evaluating
from weightport.detector.network import Detector
from weightport.evaluation.batching import detect_all
from weightport.evaluation.detections import ImageDetections
from weightport.training import loop


def labels_as_detections(detector, dataset, indices, tasks, batch_size=None):
    """Every object at 0.81, and again at 0.21 as another class. In the first image, that one scores 0.9."""
    for index in indices:
        own = dataset.objects_of(index)
        scores = torch.tensor([0.81, 0.21 if index else 0.9]).repeat_interleave(len(own)).numpy()
        classes = torch.tensor([own.labels.tolist(), [2] * len(own)]).flatten().numpy()
        yield ImageDetections(index, torch.tensor(own.boxes).repeat(2, 1).numpy(), scores, classes)


def test_finetune_stores_a_threshold_that_every_command_then_uses(data, weights, monkeypatch):
    monkeypatch.setattr(loop, "detect_each", labels_as_detections)
    trained = weightport.finetune(weights, data, output="run", **QUICK | {"steps": 1, "task": "box"})
    assert trained.threshold == 0.43  # the middle of 0.05 to 0.81, since no bird is labelled
    assert weightport.inspect("run").threshold == 0.43

    analysis = weightport.evaluate("run", data).analysis
    assert (analysis.threshold, analysis.threshold_source) == (0.43, "weights")
    assert run_json("predict", "run", data / "val")[1]["threshold"] == 0.43
    assert run_json("predict", "run", data / "val", "--min-score", 0.5)[1]["threshold"] == 0.5
    assert weightport.predict("run", data / "val", min_score=0.5).min_score == 0.5

    converted = weightport.convert("run", "safetensors").outputs[0]
    assert weightport.inspect(converted).threshold == 0.43
    again = weightport.finetune("run", data, **QUICK | {"steps": 1, "task": "box"})
    assert weightport.inspect(again.last).threshold is None, "it held for the weights before"


def test_no_threshold_is_chosen_on_training_images(weights, monkeypatch):
    monkeypatch.setattr(loop, "detect_each", labels_as_detections)
    trained = weightport.finetune(
        weights, write_dataset(Path("one"), {"train": 1}), **QUICK | {"steps": 1, "task": "box"}
    )
    assert (trained.has_val, trained.threshold) == (False, None)


def test_a_stored_threshold_changes_the_pictures_and_not_the_json(data):
    plain = write_detector(Path("plain.safetensors"), tiny_detector(max_size=200))
    before = weightport.predict(plain, data / "val").predictions[0]
    weightport.convert(plain, "safetensors", "low.safetensors", threshold=before.detections[-1].score)
    after = weightport.predict("low.safetensors", data / "val").predictions[0]
    assert after.detections == before.detections
    assert after.picture.read_bytes() != before.picture.read_bytes()


@pytest.mark.parametrize("threshold", ["0", "1.5", "nan"])
def test_a_threshold_that_is_no_score_is_refused(threshold, data, weights):
    for command in (("evaluate", weights, "--data", data), ("convert", weights, "--to", "safetensors")):
        result = run(*command, "--threshold", threshold)
        assert (result.exit_code, "--threshold cannot be" in result.output) == (2, True)


def test_the_page_loads_nothing_and_keeps_class_names_as_text(monkeypatch):
    names = ("<script>alert(1)</script>", '"><img src=x>', "=1+1")
    data = write_dataset(Path("data"), {"val": 6}, classes=dict(zip(names, (1, 2, 3), strict=True)))
    document = json.loads((data / "val.json").read_text())
    weights = write_detector(Path("w.safetensors"), replace(tiny_detector(), class_names=names))
    truth = evaluating.evaluation_data(data).dataset
    monkeypatch.setattr(
        evaluating, "detect_each", lambda _, __, *rest: labels_as_detections(None, truth, *rest)
    )
    del document["annotations"][3]
    (data / "val.json").write_text(json.dumps(document))

    result = weightport.evaluate(weights, data, threshold=0.5)

    page = BeautifulSoup(result.report.read_text(encoding="utf-8"), "html.parser")
    assert not page.find_all(["script", "link", "iframe"])
    assert all(picture["src"].startswith("data:image/") for picture in page.find_all("img"))
    assert all(link["href"].startswith("#") and page.find(id=link["href"][1:]) for link in page.find_all("a"))
    assert set(names) <= {cell.text for cell in page.find_all("td")}
    assert f"{names[0]} without a label" in page.select_one(".suspects").text
    assert [caption.text for caption in page.select(".worst b")] == ["val/502.png", "val/500.png"]
    assert (result.folder / "confusion.csv").read_text().count("'=1+1") == 2  # its row and its column
    assert "val/502.png" in (result.folder / "suspects.csv").read_text()


@pytest.mark.parametrize(
    "checkpoint",
    [
        tiny_detector(heads=("mask",), min_size=0, proposals_after_nms=40, max_detections=8),
        tiny_detector(min_size=0, tile=64, proposals_after_nms=40, max_detections=8),
        tiny_one_stage("retinanet", min_size=0, max_detections=8),
    ],
    ids=["masks", "tiles", "one-stage"],
)
def test_a_batch_gives_each_image_what_it_gets_alone(checkpoint):
    sizes = [(70, 90), (100, 70), (96, 65), (128, 96), (70, 90), (40, 200)]
    images, detector, batches = (
        [scene(n, size)[0] for n, size in enumerate(sizes)],
        Detector(checkpoint, fast=True),
        [],
    )
    alone = [detector.detect([image], min_score=0.0)[0] for image in images]
    stages = detector.stages
    detector.stages = lambda pixels: batches.append(len(pixels)) or stages(pixels)

    together = list(detect_all(detector, enumerate(images), None, 0.0, batch_size=3))

    assert max(batches) == 3
    assert [number for number, _ in together] == list(range(len(sizes)))
    for one, (_, other) in zip(alone, together, strict=True):
        assert len(one) and one.classes.tolist() == other.classes.tolist()
        torch.testing.assert_close(other.boxes, one.boxes, atol=1e-3, rtol=0)
        torch.testing.assert_close(other.scores, one.scores, atol=1e-5, rtol=0)
        torch.testing.assert_close(other.mask_probabilities, one.mask_probabilities, atol=1e-4, rtol=0)


def test_an_unreadable_image_does_not_take_its_batch_with_it(data, weights):
    Path("broken.png").write_text("no image")
    images = [data / "train" / "500.png", "broken.png", data / "train" / "501.png"]
    result = weightport.predict(weights, images, batch_size=4)
    assert [one.image.name for one in result.predictions] == ["500.png", "501.png"]
    assert "skipped-images" in [finding.rule for finding in result.findings]
