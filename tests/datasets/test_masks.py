import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from pycocotools.cocoeval import COCOeval

from tests.datasets import scenes
from weightport.datasets.ground_truth import ground_truth
from weightport.datasets.loading import check_dataset
from weightport.datasets.masks import RunLengths, decode_mask, run_length_box


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), st.integers(1, 40))
def test_run_lengths_decode_as_pycocotools_encoded_them(cells, zoom):
    plane = np.asfortranarray(np.kron(cells, np.ones((zoom, zoom), np.uint8)))
    rle = coco_mask.encode(plane)
    mask = RunLengths(*plane.shape, rle["counts"].decode())
    np.testing.assert_array_equal(decode_mask(mask, mask.width, mask.height), plane)
    x, y, width, height = coco_mask.toBbox(rle)
    expected = [x, y, x + width, y + height] if plane.any() else [np.nan] * 4
    np.testing.assert_array_equal(run_length_box(mask.runs(), mask.height), expected)


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_ground_truth_scored_against_itself_gives_100_though_ids_start_at_0(tmp_path, kind):
    document = scenes.coco_document(masks=True)
    for entry in document["annotations"]:
        entry |= {"id": entry["id"] // 3, "keypoints": [*entry["bbox"][:2], 2]}
    dataset = check_dataset(scenes.coco(tmp_path, document)).dataset
    truth = ground_truth(dataset)
    found = [
        {key: entry[key] for key in ("image_id", "category_id", "bbox", "segmentation", "keypoints")}
        | {"score": 1}
        for entry in document["annotations"]
    ]
    scorer = COCOeval(truth, truth.loadRes(found), kind)
    scorer.params.kpt_oks_sigmas = np.array(dataset.skeleton.sigmas)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)
