"""Deep and many-banded images, from check-data through finetune to predict and ONNX."""

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image
from safetensors.numpy import load_file

import weightport
from tests.support.bands import last_band_only, thermal, write_yolo
from tests.support.cli import rules_of, run, run_json
from tests.support.networks import tiny_detector
from tests.support.places import RESNET18
from tests.support.runs import QUICK, assert_same_weights, write_detector
from weightport import ChecksFailed, WeightportError
from weightport.datasets.loading import check_dataset
from weightport.reading.opening import open_checkpoint


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    small = tiny_detector(proposals_after_nms=30, max_detections=5, min_score=0.01)
    return write_detector(tmp_path_factory.mktemp("start") / "start.safetensors", small)


def rules(result, *severities):
    found = {f.rule for f in result.findings if f.severity in (severities or ("error", "warning"))}
    return found - {"untrained-weights"}  # as the small network's are


def assert_onnx_agrees_with_predict(weights, image, values, folder):
    """`values` are the file's own, (height, width, bands)."""
    found = weightport.predict(weights, image, output=folder / "predicted", min_score=0).predictions[0]
    weightport.convert(weights, "onnx", folder / "model.onnx")
    given = {"image": values.transpose(2, 0, 1)[None].astype(np.float32)}
    boxes, scores = onnxruntime.InferenceSession(folder / "model.onnx").run(["boxes", "scores"], given)
    assert len(scores) > 1
    np.testing.assert_allclose(scores, [one.score for one in found.detections][: len(scores)], atol=1e-3)
    np.testing.assert_allclose(boxes[0], found.detections[0].box, atol=0.05)


def test_a_thermal_dataset_has_one_scale_which_travels_with_the_weights(tmp_path, start):
    data = thermal(tmp_path / "data")
    note = next(f for f in weightport.check_data(data).findings if f.rule == "intensity-scale")
    assert "2990 is black and 4200 is white" in note.message
    assert {np.asarray(image.open())[:9].max() for image in check_dataset(data).dataset.images} == {4}

    trained = weightport.finetune(start, data, output=tmp_path / "run", **QUICK | {"steps": 2})
    assert open_checkpoint(trained.best).checkpoint.conventions.intensity_range == (2990, 4200)
    image = data / "images/1.png"  # alone, it would end at 4000
    assert_onnx_agrees_with_predict(
        trained.best, image, np.asarray(Image.open(image))[..., None].repeat(3, 2), tmp_path
    )
    assert rules(weightport.evaluate(trained.best, data, split="val", output=tmp_path / "scores")) == set()

    Image.new("L", (64, 64)).save(tmp_path / "eight.png")
    Image.fromarray(np.full((64, 64), 30000, np.uint16)).save(tmp_path / "hot.png")
    for name in ("eight.png", "hot.png"):
        assert "intensity-scale" in rules(
            weightport.predict(trained.best, tmp_path / name, output=tmp_path / name[:3])
        )


def test_weights_without_a_scale_get_one_for_all_the_images(tmp_path, start):
    result = weightport.predict(
        start, thermal(tmp_path / "data", 2) / "images", output=tmp_path / "out", min_score=1
    )
    backgrounds = [np.asarray(Image.open(one.picture))[:8].mean() for one in result.predictions]
    assert backgrounds == pytest.approx([3000 * 255 / 16383] * 2, abs=1)
    assert "intensity-scale" in rules(result, "note")


def test_a_fourth_band_is_used_or_its_loss_is_reported(tmp_path, start):
    data = last_band_only(tmp_path / "data", 4, ".png")
    assert rules(weightport.check_data(data)) == {"dropped-band"}
    assert rules(weightport.check_data(data, in_channels=4)) == set()
    assert "dropped-band" in rules(weightport.verify(start, calib=data / "images", images=2))
    assert "dropped-band" in rules(weightport.predict(start, data / "images/0.png", output=tmp_path / "p"))
    quick = QUICK | {"steps": 1}
    assert "dropped-band" in rules(weightport.finetune(start, data, output=tmp_path / "three", **quick))
    three = tmp_path / "three/weights/best.safetensors"
    assert "dropped-band" in rules(weightport.evaluate(three, data, split="val", output=tmp_path / "e"))
    assert rules(weightport.finetune(start, data, output=tmp_path / "four", in_channels=4, **quick)) == set()


def test_thirteen_deep_bands_go_all_the_way(tmp_path, start):
    data = last_band_only(tmp_path / "data", 13, dtype=np.uint16)
    status, report = run_json("check-data", data, "--report", tmp_path / "data.html", "--image-size", 64)
    assert (status, rules_of(report, "note")) == (0, {"band-count", "intensity-scale"})
    with pytest.raises(ChecksFailed, match="weights that take 3 bands"):
        weightport.finetune(start, data, output=tmp_path / "refused", **QUICK)
    assert not (tmp_path / "refused").exists()

    trained = weightport.finetune(
        start, data, output=tmp_path / "run", in_channels=13, **QUICK | {"steps": 2}
    )
    conventions = open_checkpoint(trained.best).checkpoint.conventions
    values = (tifffile.imread(data / "images/0.tif") - 90.0) / 150
    assert conventions.mean == pytest.approx(values.mean((0, 1)), abs=2e-3)
    assert conventions.std == pytest.approx(values.std((0, 1)), abs=2e-3)
    kernel = load_file(trained.last)["stem.weight"]
    assert not np.allclose(kernel[:, 11], kernel[:, 12])  # they began alike, and have learnt

    assert_onnx_agrees_with_predict(
        trained.best, data / "images/0.tif", tifffile.imread(data / "images/0.tif"), tmp_path
    )
    checked = weightport.verify(trained.best, data=data, images=2, report=tmp_path / "verify.html")
    assert checked.first_step and not rules(checked) & {"band-count", "input-scale", "initial-loss"}
    Image.new("RGB", (64, 64), "teal").save(tmp_path / "photo.png")
    with pytest.raises(WeightportError, match=r"photo\.png has 3 bands, and the weights take 13"):
        weightport.predict(trained.best, tmp_path / "photo.png", output=tmp_path / "photo")


def test_a_given_mean_and_std_are_stored_and_a_restart_makes_the_same_start(tmp_path, start):
    data, given = last_band_only(tmp_path / "data", 2), {"range": 1, "mean": (0.3, 0.6), "std": (0.1, 0.2)}
    trained = weightport.finetune(
        start, data, output=tmp_path / "run", in_channels=2, **given, **QUICK | {"steps": 1}
    )
    stored = open_checkpoint(trained.best).checkpoint.conventions
    assert (stored.mean, stored.std) == (given["mean"], given["std"])
    (tmp_path / "again").mkdir()
    (tmp_path / "again/args.yaml").write_bytes((tmp_path / "run/args.yaml").read_bytes())
    assert_same_weights(weightport.finetune(resume=tmp_path / "again").last, trained.last)


def test_images_with_different_bands_are_an_error(tmp_path):
    images = {f"{n}.tif": np.full((32, 32, 5 + (n == 2)), n, np.uint8) for n in range(3)}
    result = run("check-data", write_yolo(tmp_path / "data", images))
    assert result.exit_code == 1
    assert "2.tif has 6 bands" in " ".join(result.output.split())


@pytest.mark.slow
def test_objects_that_only_the_last_band_shows_are_learnt(tmp_path, rng):
    data = tmp_path / "data"
    images = {f"{n}.tif": rng.integers(900, 1100, (96, 96, 6)).astype(np.uint16) for n in range(40)}
    corners = rng.integers(0, 64, (40, 2))
    for values, (x, y) in zip(images.values(), corners, strict=True):
        values[y : y + 32, x : x + 32, -1] = 1400
    write_yolo(data, images)
    for n, (x, y) in enumerate((corners + 16) / 96):
        (data / f"labels/{n}.txt").write_text(f"0 {x} {y} {1 / 3} {1 / 3}\n")
    trained = weightport.finetune(RESNET18, data, output=tmp_path / "run", in_channels=6, steps=80, rois=32)
    assert trained.metrics["box"]["AP50"] > 90
    assert rules(weightport.verify(trained.best, calib=data / "images")) == set()
    assert rules(weightport.verify(trained.best)) == set()
