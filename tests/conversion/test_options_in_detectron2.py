"""The lists of options against real Detectron2: its defaults, its dumps and its detections."""

import json

import numpy as np
import pytest

import weightport
from tests.support.frameworks import SCRIPTS, run_config
from tests.support.listings import open_arrays
from tests.support.peers import run_in
from tests.support.recordings import PROBE, Recording, as_arrays, assert_same_detections, probe
from tests.support.stock_configs import STOCK, alarms, arrays_of, opened_with, recorded, write_config
from weightport.detector.network import Detector
from weightport.reading.opening import open_checkpoint

pytestmark = pytest.mark.peers
ZOO = {
    "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x": "detectron2-fpn",
    "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x": "detectron2-c4",
    "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x": "detectron2-keypoint",
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectron2")
    names = (name + ending for name in ZOO for ending in (".yaml", ".py"))
    run_in("detectron2", SCRIPTS / "detectron2_configs.py", folder, *names)
    return folder


@pytest.mark.parametrize("name", ZOO.values())
def test_every_real_default_is_accounted_for_as_the_default(saved, name, tmp_path):
    defaults = json.loads((saved / "defaults.json").read_text())
    assert defaults == recorded("detectron2")
    short, whole = (opened_with(name, more, tmp_path) for more in ({}, defaults | STOCK[name].options))
    assert alarms(whole) == []
    assert whole.options.followed == short.options.followed
    assert whole.checkpoint.conventions == short.checkpoint.conventions


@pytest.mark.parametrize("name", ZOO)
def test_a_zoo_config_its_dump_and_its_lazy_twin_raise_nothing_and_agree(saved, name):
    stem = name.partition("/")[2]
    paths = (saved / "zoo" / f"{name}.yaml", saved / f"{stem}.yaml.yaml", saved / f"{stem}.py.yaml")
    first, *others = opened = [open_arrays(arrays_of(ZOO[name]), config=path) for path in paths]
    assert [alarms(one) for one in opened] == [[], [], []]
    assert [one.checkpoint.conventions for one in others] == [first.checkpoint.conventions] * 2


def test_no_resizing_a_mask_side_of_28_and_a_score_threshold_give_detectron2s_detections(tmp_path):
    recording = Recording("detectron2-mask-fpn")
    weights, threshold = recording.save(tmp_path), float(recording.outputs["scores"][12:14].mean())
    options = {
        "MODEL.WEIGHTS": str(weights),
        "MODEL.ROI_HEADS.NUM_CLASSES": 3,
        "INPUT.MIN_SIZE_TEST": 0,
        "INPUT.MAX_SIZE_TEST": 64,  # it must not count
        "MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION": 28,
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST": threshold,
    }
    config = write_config(tmp_path / "mine.yaml", STOCK["detectron2-fpn"].options | options)
    opened = open_checkpoint(weights, {"config": config})
    assert alarms(opened) == []
    conventions = opened.checkpoint.conventions
    (found,) = Detector(opened.checkpoint).detect([probe()])
    ours = as_arrays(found, conventions)
    written = weightport.convert(weights, "detectron2-pkl", tmp_path / "out.pkl", config=config).outputs[1]

    for path in (config, written):
        results = run_config("detectron2", path, "predict", [PROBE])
        theirs = {field: results[f"{field}0"] for field in ours}
        assert_same_detections(ours, theirs)
        assert len(ours["scores"]) == len(theirs["scores"]) == 13
        assert np.min(ours["scores"]) > threshold
