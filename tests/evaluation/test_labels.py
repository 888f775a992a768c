"""What `predict --labels` writes loads again, as the same objects."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.path import Path as Polygon
from PIL import Image
from pycocotools.coco import COCO

import weightport
from tests.support.cli import run
from tests.support.networks import tiny_detector
from tests.support.runs import write_detector
from weightport.datasets.loading import evaluation_data
from weightport.datasets.masks import Patch
from weightport.export.outlines import outline

SMALL = {"max_size": 200, "proposals_after_nms": 30, "max_detections": 4}


@pytest.fixture
def photos(data):
    """Two share a name, and one is stored on its side."""
    for folder in "ab":
        Path("photos", folder).mkdir(parents=True)
    Path("photos/a/x.png").write_bytes((data / "train" / "500.png").read_bytes())
    Path("photos/b/x.png").write_bytes((data / "train" / "502.png").read_bytes())
    (turned := Image.Exif())[274] = 6
    Image.open(data / "train" / "501.png").save("photos/turned.jpg", exif=turned)
    return "photos"


@pytest.mark.parametrize("format", ["coco", "yolo"])
@pytest.mark.parametrize(
    "kind", [{"boxes": "inclusive"}, {"heads": ("mask",)}, {"heads": ("keypoint",)}], ids=str
)
def test_the_labels_load_again_as_what_was_drawn(format, kind, photos):
    weights = write_detector(Path("w.safetensors"), tiny_detector(**SMALL | kind))
    result = weightport.predict(weights, photos, labels=format, min_score=0.1)
    moved = result.dataset.rename("elsewhere")

    loaded = evaluation_data(moved, image_size="native")
    dataset = loaded.dataset
    assert [finding.rule for finding in loaded.findings if finding.severity == "error"] == []
    assert dataset.classes == ("cat", "dog", "bird")
    by_stem = {one.picture.stem: one for one in result.predictions}
    assert len(dataset) == len(by_stem) == 3
    for index, image in enumerate(dataset.images):
        prediction, objects = by_stem[Path(image.name).stem], dataset.objects_of(index)
        drawn = [one for one in prediction.detections if one.score >= 0.1]
        assert Path(image.path).read_bytes() == prediction.image.read_bytes()
        assert image.size == (prediction.width, prediction.height)
        assert drawn and objects.labels.tolist() == [one.label for one in drawn]
        if drawn[0].mask:
            for ours, one in zip(dataset.masks_of(index), drawn, strict=True):
                mask = one.mask_pixels()
                assert not mask.any() or (ours != mask).sum() <= (
                    0.05 * mask.sum() if format == "yolo" else 0
                )
        else:
            shift = [0, 0, 1, 1] if "boxes" in kind else 0
            np.testing.assert_allclose(objects.boxes, np.add([one.box for one in drawn], shift), atol=0.01)
        if drawn[0].keypoints:
            expected = np.array([one.keypoints for one in drawn])[..., :2]
            np.testing.assert_allclose(objects.keypoints[..., :2], expected, atol=0.01)
    if format == "coco":
        assert len(COCO(moved / "annotations.json").anns) == len(dataset.objects)


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_images_in_which_nothing_is_sure_stay_in_the_dataset(format, photos, weights):
    result = weightport.predict(weights, photos, labels=format, min_score=1)
    dataset = evaluation_data(result.dataset).dataset
    assert (len(dataset), len(dataset.objects)) == (3, 0)


def test_labels_are_not_replaced_unasked_or_mixed_with_older_ones(photos, weights):
    command = "predict", weights, photos, "-o", "out", "--labels"
    assert run(*command, "yolo").exit_code == 0
    assert "already exists" in run(*command, "yolo").output
    assert run(*command, "yolo", "--force").exit_code == 0
    assert "holds other files" in run(*command, "coco", "--force").output


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=7)))
def test_one_polygon_holds_the_centres_of_a_masks_pixels_and_no_others(pixels):
    polygon = outline(Patch(3, 5, pixels))
    rows, columns = np.indices(pixels.shape).reshape(2, -1)
    centres = np.column_stack([columns + 3.501, rows + 5.5017])  # off the bridges
    inside = Polygon(polygon).contains_points(centres) if pixels.any() else np.zeros(pixels.size, bool)
    assert inside.tolist() == pixels.ravel().tolist()
