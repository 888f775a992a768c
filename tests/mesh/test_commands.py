"""finetune, evaluate and predict with --task mesh, on a tiny network."""

import csv
import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support.cli import rules_of, run_json
from tests.support.networks import tiny_detector
from tests.support.recordings import PROBE
from tests.support.runs import write_detector
from tests.support.solids import write_solids
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint

QUICK = "--steps", 2, "--batch-size", 1, "--rois", 4, "--image-size", 64, "--no-verify", "--device", "cpu"


@pytest.fixture(scope="module")
def mask_rcnn(tmp_path_factory):
    checkpoint = tiny_detector(heads=("mask",), max_detections=2, proposals_after_nms=20)
    return write_detector(tmp_path_factory.mktemp("start") / "mask.safetensors", checkpoint)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solids")
    for seed, split in enumerate(("train", "val")):
        write_solids(folder, split, 2, seed=seed, models_per_class=1, classes=("block", "cone"))
    return folder


@pytest.fixture(scope="module")
def run(mask_rcnn, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "mesh"
    status, report = run_json("finetune", mask_rcnn, "--data", data, "--task", "mesh", "-o", folder, *QUICK)
    assert status == 0, report["findings"]
    return folder


def test_a_mask_rcnn_gains_three_heads_and_trains_on_every_loss(run):
    with (run / "results.csv").open() as file:
        first = next(csv.DictReader(file))
    for name in ("mask", "depth", "voxel", "chamfer", "normal", "edge"):
        assert 0 < float(first[f"loss/{name}"]) < math.inf, name
    trained = open_checkpoint(run / "weights" / "last.safetensors").checkpoint
    assert trained.architecture.heads == ("box", "mask", "depth", "voxel", "mesh")
    assert trained.modules["mesh.2.offset"].weight.load().any()  # it starts at zero


def test_evaluate_gives_box_mask_and_mesh_ap(run, data, tmp_path):
    status, report = run_json(
        "evaluate", run / "weights" / "last.safetensors", "--data", data, "-o", tmp_path
    )
    assert status == 0
    assert [task for task, metrics in report["metrics"].items() if "AP" in metrics] == ["box", "mask", "mesh"]
    assert report["per_class"]["mesh"].keys() == {"block", "cone"}


def test_an_object_behind_the_camera_stops_training_before_it_starts(mask_rcnn, data, tmp_path):
    document = json.loads((data / "solids_train.json").read_text())
    document["annotations"][1]["trans_mat"][2] *= -1
    spoilt = tmp_path / "data" / "spoilt.json"
    shutil.copytree(data, spoilt.parent)
    spoilt.write_text(json.dumps(document))

    status, report = run_json("finetune", mask_rcnn, "--data", spoilt, "-o", tmp_path / "run", *QUICK)

    assert (status, rules_of(report, "error")) == (1, {"behind-camera"})
    assert not list(tmp_path.glob("run/weights/*"))


def test_a_detection_without_voxels_is_reported_and_gets_no_file(run, tmp_path):
    trained = open_checkpoint(run / "weights" / "last.safetensors").checkpoint
    never = replace(trained.modules["voxel.logits"], bias=Tensor.of(np.full(24, -20, np.float32)))
    weights = write_detector(tmp_path / "empty.safetensors", trained.with_modules({"voxel.logits": never}))

    status, report = run_json("predict", weights, PROBE, "-o", tmp_path / "out", "--min-score", 0)

    assert status == 0 and "empty-mesh" in rules_of(report)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["predictions.json", "probe.jpg"]
