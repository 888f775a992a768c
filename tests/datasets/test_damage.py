"""However an annotation file is damaged, the answer is findings or a message, and what is kept is usable."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import scenes
from weightport import WeightportError, check_data
from weightport.datasets.ground_truth import ground_truth
from weightport.datasets.loading import check_dataset

ODD_VALUES = [
    None,
    "",
    "x",
    "\0",
    "\ud800",
    -1,
    0,
    1e308,
    10**400,
    math.nan,
    True,
    [],
    [[]],
    [None],
    [1],
    {},
    {"a": 1},
]
ODD_TEXTS = ["", " ", "-", ",", ";", '"', "\n", "\0", "nan", "inf", "1e999", "²", "x", "<", "[", "9" * 30]


def survives(root):
    try:
        checked = check_dataset(root)
        check_data(root, fix=True, output=root.parent / "clean.json", force=True)
    except WeightportError:
        return
    if all(finding.severity != "error" for finding in checked.findings):
        dataset = checked.dataset
        assert np.isfinite(dataset.objects.boxes).all()
        assert (dataset.objects.boxes[:, 2:] > dataset.objects.boxes[:, :2]).all()
        assert len(ground_truth(dataset).anns) == sum(len(dataset.masks_of(n)) for n in range(len(dataset)))


def slots(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from slots(inner)


def rich_coco(root):
    document = scenes.coco_document({"a.jpg": scenes.SCENE["a.jpg"]}, masks=True)
    document["categories"][0] |= {"keypoints": ["p"], "skeleton": [[1, 1]], "flip_idx": [0], "sigmas": [0.1]}
    document["annotations"][0] |= {"keypoints": [12, 22, 2], "num_keypoints": 1, "area": 3000}
    document["annotations"][1]["segmentation"] = {"size": [160, 200], "counts": [20000, 10000, 2000]}
    return scenes.coco(root, document)


@pytest.mark.parametrize("export", [rich_coco, scenes.labelme, scenes.via])
def test_any_value_in_any_place(tmp_path, export):
    path = export(tmp_path / "pets")
    original = path.read_text()

    @given(st.data())
    def damaged(data):
        document = json.loads(original)
        holder, key = data.draw(st.sampled_from(list(slots(document))))
        holder[key] = data.draw(st.sampled_from(ODD_VALUES))
        path.write_text(json.dumps(document))
        survives(tmp_path / "pets")

    damaged()


def yolo_config(root):
    scenes.yolo(root)
    return root / "data.yaml"


@pytest.mark.parametrize(
    "export", [scenes.voc, scenes.yolo, yolo_config, scenes.csv, scenes.cvat, scenes.via_csv]
)
def test_any_text_in_any_place(tmp_path, export):
    path = export(tmp_path / "pets")
    original = path.read_text()

    @given(st.integers(0, len(original)), st.integers(0, 6), st.sampled_from(ODD_TEXTS))
    def damaged(start, length, text):
        path.write_text(original[:start] + text + original[start + length :])
        survives(tmp_path / "pets")

    damaged()
