"""`load` gives what `predict` does, however the image is given."""

from dataclasses import replace
from pathlib import Path

import bs4
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.transforms.functional import normalize, pil_to_tensor, to_tensor

import weightport
from tests.support.networks import tiny_detector
from tests.support.runs import write_detector
from weightport.diagnosis.generated import generated_image
from weightport.model.tensors import Tensor


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    write_detector(folder / "model.safetensors")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    generated_image(7).resize((90, 70)).save(folder / "turned.png", exif=exif)
    return folder


@pytest.fixture(scope="module")
def predicted(folder):
    result = weightport.predict(
        folder / "model.safetensors", folder / "turned.png", output=folder / "out", image_size=64
    )
    return result.predictions[0].detections


@pytest.fixture(scope="module")
def detector(folder):
    return weightport.load(folder / "model.safetensors", image_size=64, device="cpu")


def upright(path):
    return Image.open(path).rotate(-90, expand=True).convert("RGB")


@pytest.mark.parametrize(
    "given",
    [
        str,
        Image.open,
        lambda path: np.asarray(upright(path)),
        lambda path: np.asarray(upright(path).convert("RGBA")),
        lambda path: np.asarray(upright(path)).astype(float),
        lambda path: pil_to_tensor(upright(path)),
        lambda path: to_tensor(upright(path)).requires_grad_(),
    ],
)
def test_any_kind_of_image_gives_the_detections_of_predict(
    folder, detector, predicted, given, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    found = detector(given(folder / "turned.png"))
    assert len(found) == len(predicted) > 1
    assert (found.classes.tolist(), found.names) == (
        [d.label for d in predicted],
        [d.name for d in predicted],
    )
    np.testing.assert_allclose(found.boxes, [d.box for d in predicted], atol=1e-3)
    np.testing.assert_allclose(found.scores, [d.score for d in predicted], atol=1e-5)
    np.testing.assert_allclose(found.keypoints, [d.keypoints for d in predicted], atol=1e-3)
    np.testing.assert_array_equal(found.masks, [d.mask_pixels() for d in predicted], strict=True)
    assert not list(Path().iterdir())


def test_a_list_or_a_batch_gives_a_list(folder, detector):
    pixels = to_tensor(upright(folder / "turned.png"))
    one, lists = detector(pixels), [detector([pixels, 255 * pixels]), detector(torch.stack([pixels] * 2))]
    for found in (found for several in lists for found in several):
        np.testing.assert_allclose(found.boxes, one.boxes, atol=1e-2)
    assert (list(map(len, lists)), detector([])) == ([2, 2], [])


def test_the_module_is_the_one_that_detects(folder):
    detector = weightport.load(folder / "model.safetensors", image_size=64)
    pixels = pil_to_tensor(upright(folder / "turned.png"))
    before = detector(pixels)
    np.testing.assert_array_equal(detector.module([pixels], 64)[0].scores, before.scores)
    detector.module.train()
    np.testing.assert_array_equal(detector(pixels).scores, before.scores)
    assert all(layer.training for layer in detector.module.modules())
    with torch.no_grad():
        next(detector.module.parameters()).mul_(2)
    assert detector(pixels).scores.tolist() != before.scores.tolist()


def test_nothing_found_gives_empty_arrays(folder):
    found = weightport.load(folder / "model.safetensors", image_size=64, min_score=1)(folder / "turned.png")
    assert (found.boxes.shape, found.masks.shape, found.names) == ((0, 4), (0, 90, 70), [])
    assert "0 objects" in found._repr_html_()


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.zeros((3, 40, 50), np.uint8), "wrong axis"),
        (torch.zeros(40, 50, 3), "wrong axis"),
        (np.zeros((40, 50, 5), np.uint8), "has 5 bands"),
        (np.zeros((0, 50, 3), np.uint8), "no pixels"),
        (np.zeros(5), "no image"),
        (normalize(torch.rand(3, 40, 50), 0.45, 0.22), "normalised already"),
        ("absent.jpg", "does not exist"),
        (".", "is a folder"),
    ],
)
def test_a_mistaken_image_is_refused(detector, image, words):
    with pytest.raises(weightport.WeightportError, match=words):
        detector(image)


def test_a_notebook_shows_the_picture_and_the_objects(folder, detector):
    found = detector(folder / "turned.png")
    page = bs4.BeautifulSoup(found._repr_html_(), "html.parser")
    assert page.img["src"].startswith("data:image/jpeg")
    assert [row.td.text for row in page.find_all("tr")[1:]] == found.names
    assert found.names[0] in repr(found)
    assert "R-CNN" in repr(detector)


def test_confident_detections_that_the_limit_cuts_off_are_reported_as_in_predict(tmp_path, folder):
    usual = tiny_detector(proposals_after_nms=50, max_detections=2)
    scores = usual.modules["box.scores"]
    bias = np.zeros(scores.bias.shape, np.float32)
    bias[0] = 50  # every region is surely of the first class
    sure = usual.with_modules({"box.scores": replace(scores, bias=Tensor.of(bias))})
    weights, image = write_detector(tmp_path / "sure.safetensors", sure), folder / "turned.png"
    predicted = weightport.predict(weights, image, output=tmp_path / "out", image_size=64)
    for result in (predicted, weightport.load(weights, image_size=64)(image)):
        assert "detection-limits" in [finding.rule for finding in result.findings]
