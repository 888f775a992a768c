"""From a framework's own file, the detector computes what that framework did. `-s` shows how nearly."""

import re

import numpy as np
import pytest
import torch

from tests.support.recordings import Recording, as_arrays, assert_same_detections, probe, relative_error
from weightport.detector.backbone import Backbone
from weightport.detector.boxes import as_written
from weightport.detector.network import Detector

FAST = [
    "detectron-mask-fpn",
    "detectron-keypoint-fpn",
    "detectron2-mask-fpn",
    "detectron2-keypoint-fpn",
    "detectron2-cascade-mask",
    "detectron2-mask-dconv",
    "mmdet-mask-fpn",
    "mmdet-cascade-mask",
    "tensorpack-mask-fpn",
    "tensorpack-mask-c4",
    "mxrcnn-vgg16",
]
# res5 runs on every proposal of a C4 model, and DC5 has 165 million weights.
SLOW = ["detectron-faster-c4", "detectron2-mask-c4", "mxrcnn-resnet50", "detectron2-faster-dc5"]


def in_canonical_order(recording, name, detector):
    """A single level's recorded RPN output, as one logit per anchor and by size before ratio."""
    values, framework = recording.outputs[name], recording.about["framework"]
    if framework == "mx-rcnn" and name == "rpn_logits":
        background, foreground = np.split(values, 2)
        values = foreground - background
    if framework in ("Detectron", "mx-rcnn") and not detector.architecture.has_pyramid:
        by_ratio = values.reshape(3, len(detector.conventions.anchor_sizes), -1)
        values = by_ratio.swapaxes(0, 1).reshape(values.shape)
    return values


@pytest.mark.parametrize("name", [*FAST, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
@torch.no_grad()
def test_a_detector_matches_its_recording(name, tmp_path):
    recording = Recording(name)
    recorded, detector = recording.outputs, Detector(recording.checkpoint(tmp_path), fast=True)

    batch = detector.prepare([probe()], "native")
    stages = detector.stages(batch.pixels)
    levels = detector.levels(stages)
    maps = {**stages, **levels, "features": stages.get("vgg5")}
    errors = {key: relative_error(maps[key][0, :4], recorded[key]) for key in maps if key in recorded}
    assert errors
    outputs = detector.rpn(levels)
    for key in recorded:
        if parts := re.fullmatch(r"rpn_(logits|deltas)(?:_p)?(\d?)", key):
            ours = getattr(outputs, parts[1])[int(parts[2] or 2) - 2][0]
            errors[key] = relative_error(ours, in_canonical_order(recording, key, detector))
    assert max(errors.values()) <= 1e-4, errors

    head = detector.head_part
    proposals = head.proposals(outputs, batch)
    written = as_written(proposals[0][:55], detector.conventions).numpy()
    assert np.abs(recorded["proposals"][:, None] - written).max(2).min(1).max() <= 0.1

    classified = head.classified(levels, proposals, batch)
    found = head.chosen(levels, *classified, batch, detector.conventions.min_score)[0]
    measured = assert_same_detections(as_arrays(found, detector.conventions), recorded)
    print(f"{name}: features {max(errors.values()):.1e}, {measured}")


def assert_near_recording(recording, **ours):
    errors = {name: relative_error(values, recording.outputs[name]) for name, values in ours.items()}
    assert max(errors.values()) <= 1e-4, errors
    print(f"{recording.name}: features {max(errors.values()):.1e}")


@torch.no_grad()
def test_keras_resnet50_matches_its_recording(tmp_path):
    recording = Recording("keras-resnet50")
    backbone = Backbone(recording.checkpoint(tmp_path))
    pixels = backbone.prepare([probe()], "native").pixels
    stages = {name: output[0, :4] for name, output in backbone.stages(pixels).items()}
    assert_near_recording(recording, **stages, probabilities=backbone.logits(pixels)[0].softmax(0))


@torch.no_grad()
def test_keras_vgg16_matches_its_recording(tmp_path):
    recording = Recording("keras-vgg16")
    backbone = Backbone(recording.checkpoint(tmp_path))
    features = backbone.stages(backbone.prepare([probe()], "native").pixels)["vgg5"]
    square = backbone.prepare([probe().repeat(1, 2, 1)[:, :224, :224]], "native").pixels
    assert_near_recording(
        recording, features=features[0, :4], probabilities=backbone.logits(square)[0].softmax(0)
    )
