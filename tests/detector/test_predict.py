"""The predict command."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import weightport
from tests.support.cli import rules_of, run, run_json
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.recordings import PROBE, Recording, assert_same_detections
from weightport.model.modules import Conv
from weightport.writing.saving import save_checkpoint


def saved(checkpoint, name="model.safetensors"):
    return save_checkpoint(checkpoint, "safetensors", name).outputs[0]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos" / "more").mkdir(parents=True)
    shutil.copy(PROBE, "photos/a.png")
    Image.open(PROBE).convert("L").resize((90, 120)).save("photos/more/A.jpg")


@pytest.fixture
def model():
    return saved(tiny_detector(heads=("mask", "keypoint"), proposals_after_nms=50, max_detections=12))


def test_a_framework_s_file_gives_that_framework_s_boxes_and_masks(tmp_path):
    recording = Recording("detectron-mask-fpn")  # its boxes are inclusive, and come out so
    limits = {"max_detections": 12}
    result = weightport.predict(recording.save(tmp_path), PROBE, image_size="native", conventions=limits)
    assert result.ok
    assert "untrained-weights" in {finding.rule for finding in result.findings}
    detections = result.predictions[0].detections
    columns = zip(*((d.box, d.score, d.label, d.mask_pixels()) for d in detections), strict=True)
    ours = dict(zip(("boxes", "scores", "classes", "masks"), map(np.array, columns), strict=True))
    assert_same_detections(ours, recording.outputs)
    assert result.to_json()["boxes"] == "inclusive"


def test_a_folder_gives_a_picture_for_each_image_and_one_json_file(model, tmp_path):
    status, report = run_json("predict", model, "photos", "--min-score", 0.99)
    assert status == 0
    assert sorted(p.name for p in (tmp_path / "runs/predict").iterdir()) == [
        "A-2.jpg",
        "a.jpg",
        "predictions.json",
    ]
    assert (
        json.loads((tmp_path / "runs/predict/predictions.json").read_text())["predictions"]
        == report["predictions"]
    )
    for prediction, size in zip(report["predictions"], [(256, 192), (90, 120)], strict=True):
        assert Image.open(prediction["picture"]).size == (prediction["width"], prediction["height"]) == size
        assert len(prediction["detections"]) == 12  # the cut-off is for the pictures alone
        for detection in prediction["detections"]:
            assert detection["name"] == ("cat", "dog", "bird")[detection["class"]]
            assert detection["mask"]["size"] == [size[1], size[0]]
            x1, y1, x2, y2 = detection["box"]
            assert 0 <= x1 < x2 <= size[0] and 0 <= y1 < y2 <= size[1]
            assert all(x1 <= x <= x2 + 3 and y1 <= y <= y2 + 3 for x, y, _ in detection["keypoints"])


def test_only_detections_from_the_cut_off_are_drawn(model):
    photo, changes = np.asarray(Image.open(PROBE), float), []
    for min_score in (1, 0.05):
        picture = weightport.predict(model, PROBE, min_score=min_score).predictions[0].picture
        changes.append(np.mean(np.abs(np.asarray(Image.open(picture)) - photo) > 60))
    assert changes[0] < 0.005 < 0.02 < changes[1]


def test_nothing_is_replaced_unasked_and_an_input_never(model, tmp_path):
    assert run("predict", model, "photos", "-o", "out").exit_code == 0
    again = run("predict", model, "photos", "-o", "out")
    assert (again.exit_code, "--force" in again.output) == (2, True)
    assert run("predict", model, "photos", "-o", "out", "--force").exit_code == 0

    before = (tmp_path / "photos/more/A.jpg").read_bytes()
    onto_input = run("predict", model, "photos/more", "-o", "photos/more", "--force")
    assert (onto_input.exit_code, "is an input" in onto_input.output) == (2, True)
    assert (tmp_path / "photos/more/A.jpg").read_bytes() == before


def test_a_damaged_image_is_named_and_the_others_are_done(model, tmp_path):
    (tmp_path / "photos/cut.png").write_bytes(PROBE.read_bytes()[:300])
    _, report = run_json("predict", model, "photos")
    assert len(report["predictions"]) == 2
    assert [f["where"] for f in report["findings"] if f["rule"] == "skipped-images"] == ["photos/cut.png"]
    assert run("predict", model, "photos/cut.png").exit_code == 2


@pytest.mark.parametrize(
    ("factor", "status", "rule"), [(np.nan, 1, "non-finite-weights"), (1e38, 0, "non-finite-outputs")]
)
def test_non_finite_weights_stop_it_and_an_overflow_is_reported(factor, status, rule):
    checkpoint = tiny_detector()
    scaled = {
        name: Conv(checkpoint.modules[name].weight.then(lambda values: values * np.float32(factor)))
        for name in ("res3.0.conv1", "res3.0.conv2")
    }
    exit_code, report = run_json("predict", saved(checkpoint.with_modules(scaled)), PROBE)
    assert exit_code == status
    assert rule in rules_of(report)


def test_a_missing_tensor_stops_it():
    checkpoint = tiny_detector()
    del checkpoint.modules["res4.0.conv2.norm"]
    status, report = run_json("predict", saved(checkpoint), PROBE)
    assert (status, rules_of(report, "error")) == (1, {"missing-tensors"})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.png"], "does not exist"),
        (["photos", "--image-size", "big"], "not an image size"),
        (["photos", "--image-size", "0"], "not an image size"),
        (["photos", "--min-score", "50"], "from 0 to 1"),
        (["photos", "--min-score", "nan"], "from 0 to 1"),
        (["photos", "-o", "photos/a.png"], "not a folder"),
        (["photos"], "weightport finetune"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing_behind(arguments, words, tmp_path):
    result = run("predict", saved(tiny_backbone()), *arguments)
    assert (result.exit_code, words in result.output) == (2, True)
    assert not (tmp_path / "runs").exists()
