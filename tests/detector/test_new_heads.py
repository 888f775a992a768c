"""New heads start where the recipes say, and trained rows are kept by name."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.support.networks import scene, tiny_backbone, tiny_detector
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.structures import LossOptions
from weightport.detector.training import Trainable
from weightport.model.families.fpn import Fpn
from weightport.model.families.single_level import SingleLevel


def weight(checkpoint, name):
    return checkpoint.modules[name].weight.load()


@pytest.mark.parametrize(
    ("body", "neck"), [("resnet", Fpn()), ("preact", SingleLevel()), ("vgg", SingleLevel())]
)
def test_a_bare_backbone_starts_at_the_losses_of_chance(body, neck):
    made = with_heads(tiny_backbone(body), classes=["a", "b"], heads=("box", "mask"))
    assert (made.checkpoint.architecture.neck, made.dropped) == (neck, ("classifier",))
    image, target = scene(0, (64, 64), objects=1)
    model = Trainable(Detector(made.checkpoint), LossOptions(rois_per_image=8))
    terms = model([image], [replace(target, classes=target.classes * 0)], [0])
    assert terms["rpn_score"].mean.item() == pytest.approx(math.log(2), abs=0.03)
    assert terms["mask"].mean.item() == pytest.approx(math.log(2), abs=0.03)
    assert terms["class"].mean.item() == pytest.approx(math.log(3), abs=0.7)


def test_new_layers_have_the_usual_spreads_and_follow_the_seed():
    options = {"classes": 20, "heads": ("box", "keypoint"), "keypoints": 4}
    first = with_heads(tiny_backbone(), **options).checkpoint
    spreads = {
        "fpn.output3": (256 * 9) ** -0.5,
        "box.fc2": 1024**-0.5,
        "rpn.conv1": 0.01,
        "box.scores": 0.01,
        "box.deltas": 0.001,
        "keypoint.conv1": math.sqrt(2 / (512 * 9)),
    }
    assert {name: weight(first, name).std() for name in spreads} == pytest.approx(spreads, rel=0.03)
    same, other = (with_heads(tiny_backbone(), classes=20, seed=seed).checkpoint for seed in (0, 1))
    assert np.array_equal(weight(first, "box.scores"), weight(same, "box.scores"))
    assert not np.array_equal(weight(first, "box.scores"), weight(other, "box.scores"))


def test_new_heads_ignore_what_the_layout_assumes_about_heads_but_not_what_the_user_states():
    backbone = tiny_backbone(boxes="inclusive", order="BGR")
    stated = backbone.conventions.updated({"anchor_ratios": (1, 2)}, "flag")
    made = with_heads(replace(backbone, conventions=stated), classes=1).checkpoint
    assert (made.conventions.boxes, made.conventions.order) == ("continuous", "BGR")
    assert weight(made, "rpn.objectness").shape[0] == 2


def test_rows_follow_their_class_names():
    old = tiny_detector(heads=("mask", "keypoint"))  # cat, dog, bird
    made = with_heads(old, classes=["Bird", "fish", "cat"], heads=("box", "mask"))
    new = made.checkpoint
    assert (made.carried_classes, made.dropped) == (("Bird", "cat"), ("keypoint",))
    assert made.new == ("box.scores", "box.deltas", "mask.logits")
    assert np.array_equal(weight(new, "box.scores")[[0, 2, 3]], weight(old, "box.scores")[[2, 0, 3]])
    assert np.array_equal(weight(new, "box.deltas")[:4], weight(old, "box.deltas")[8:])
    assert new.modules["mask.logits"].bias.load()[2] == old.modules["mask.logits"].bias.load()[0]
    assert np.abs(weight(new, "box.scores")[1]).max() < 0.05


def test_keypoints_follow_their_names():
    old = replace(tiny_detector(heads=("keypoint",)), keypoint_names=tuple("abcde"))
    new = with_heads(old, classes=3, heads=("box", "keypoint"), keypoints=["e", "z"]).checkpoint
    assert np.array_equal(weight(new, "keypoint.logits")[:, 0], weight(old, "keypoint.logits")[:, 4])
    assert (new.architecture.keypoints, new.class_names) == (2, old.class_names)


def test_the_same_classes_change_nothing_and_agnostic_outputs_stay():
    assert with_heads(tiny_detector(), classes=["cat", "dog", "bird"]).new == ()
    agnostic = tiny_detector(heads=("mask",), agnostic=True)
    assert with_heads(agnostic, classes=7, heads=("box", "mask")).new == ("box.scores",)
