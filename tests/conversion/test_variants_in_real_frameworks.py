"""Cascades, DC5 models, deformable bodies and PAFPNs, from our files alone, in Detectron2 and MMDetection."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import weightport
from tests.conversion.test_in_real_frameworks import EXTENSIONS, box_ap
from tests.support.frameworks import SCRIPTS, detect_in, run_config
from tests.support.peers import run_in
from tests.support.places import RESNET18, shared
from tests.support.recordings import (
    PROBE,
    Recording,
    as_arrays,
    assert_same_detections,
    probe,
    relative_error,
)
from tests.support.variants import as_cascade, deformed, on_res5, with_path
from weightport.datasets.loading import evaluation_data
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions, Target
from weightport.detector.training import Trainable
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

pytestmark = pytest.mark.peers
MASK = "detectron2-mask-fpn"


def stating(checkpoint, **conventions):
    return replace(checkpoint, conventions=checkpoint.conventions.updated(conventions))


@pytest.mark.parametrize(
    ("format", "recording", "change"),
    [
        ("mmdet-pth", "detectron2-cascade-mask", lambda c: c),
        ("detectron2-pkl", "mmdet-cascade-mask", lambda c: c.without("mask")),
        ("mmdet-pth", MASK, lambda c: with_path(as_cascade(c, 2, mask_per_stage=True))),
        ("mmdet-pth", MASK, lambda c: deformed(on_res5(c), modulated=True, groups=4, gain=0.3)),
        ("detectron2-pkl", MASK, lambda c: deformed(on_res5(c), (4, 5), gain=0.3)),
        ("detectron2-pkl", MASK, lambda c: stating(on_res5(c), res5_dilation=1)),
    ],
    ids=["cascade", "boxes of a cascade", "PAFPN and boxes per class", "DCNv2 DC5", "DCN DC5", "C5"],
)
def test_the_target_computes_what_weightport_says_it_will(format, recording, change, tmp_path):
    checkpoint = stating(
        change(Recording(recording).checkpoint(tmp_path)), min_size=192, proposals_after_nms=50
    )
    weights, config = save_checkpoint(checkpoint, format, tmp_path / f"out.{EXTENSIONS[format]}").outputs
    opened = open_checkpoint(weights)
    assert opened.findings == ()
    ours = as_arrays(Detector(opened.checkpoint).detect([probe()])[0], opened.checkpoint.conventions)
    print(f"{checkpoint.architecture}: {assert_same_detections(ours, detect_in(format, config, [PROBE])[0])}")


def test_a_cascades_losses_and_gradients_are_detectron2s(tmp_path):
    recording = Recording("detectron2-cascade-mask")
    checkpoint = recording.checkpoint(tmp_path).without("mask")
    boxes = np.concatenate([recording.outputs[name][:4] for name in ("proposals", "rois2", "rois3")])
    truth = {"boxes": boxes, "classes": np.arange(len(boxes)) % 3}
    np.savez(tmp_path / "truth.npz", proposals=40, **truth)
    config = save_checkpoint(checkpoint, "detectron2-pkl", tmp_path / "out.pkl").outputs[1]
    run_in(
        "detectron2",
        SCRIPTS / "detectron2_cascade_losses.py",
        config,
        PROBE,
        tmp_path / "truth.npz",
        tmp_path / "out.npz",
    )
    theirs = np.load(tmp_path / "out.npz")
    assert theirs["box"].all()  # every stage has objects

    options = LossOptions(proposals_after_nms=40, rois_per_image=64, roi_foreground=1)
    model = Trainable(detector := Detector(checkpoint, fast=True), options)
    losses = model([probe()], [Target(**{name: torch.tensor(v) for name, v in truth.items()})], [0])
    (losses["class"].mean + losses["box"].mean).backward()
    errors = {name: relative_error(losses[name].mean.item(), theirs[name].sum()) for name in ("class", "box")}
    for name, layer in ("in_neck", detector.fpn.output2), ("in_stage", detector.box.stage2.fc2):
        errors[name] = relative_error(layer.weight.grad, theirs[name])
    print(errors)
    assert max(errors.values()) <= 1e-4, errors


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("cascade"), shared("data/bccd")
    weights = os.environ.get("WEIGHTPORT_BCCD_CASCADE")
    if not weights:
        settings = {"head": "cascade", "steps": 300, "batch_size": 2, "image_size": 240, "rois": 128}
        weights = weightport.finetune(RESNET18, data, output=folder / "run", **settings).last
    ours = weightport.evaluate(weights, data, split="test", output=folder / "test").metrics["box"]["AP"]
    return weights, evaluation_data(data, "test").dataset, ours


@pytest.mark.parametrize(("format", "job"), [("detectron2-pkl", "predict"), ("mmdet-pth", "detect")])
def test_a_cascade_that_we_trained_keeps_its_ap_where_the_framework_resizes(trained, format, job, tmp_path):
    weights, dataset, ours = trained
    result = weightport.convert(weights, format, tmp_path / f"bccd.{EXTENSIONS[format]}")
    lost = {difference.name for difference in result.differences if not difference.exact}
    assert lost == ({"resize", "score_fusion"} if format == "mmdet-pth" else set())
    found = run_config(
        format.partition("-")[0], result.outputs[1], job, [image.path for image in dataset.images]
    )
    assert (list(found["missing"]), list(found["unused"])) == ([], [])
    halved = [  # as box_ap takes them
        {"boxes": found[f"boxes{n}"] / 2, "scores": found[f"scores{n}"], "classes": found[f"classes{n}"]}
        for n in range(len(dataset.images))
    ]
    theirs = box_ap(dataset, halved)
    print(f"{format}: AP {theirs:.2f}, and {ours:.2f} here")
    assert ours > 40
    assert abs(ours - theirs) <= (1 if lost else 0.3)
