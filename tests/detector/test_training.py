"""What training relies on: a gradient for everything, none through proposals, luck from the seeds alone."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.networks import scene, tiny_detector
from weightport.detector.freezing import freeze
from weightport.detector.network import Detector
from weightport.detector.sampling import BACKGROUND, FOREGROUND, IGNORED, draw, match
from weightport.detector.structures import LossOptions, Target
from weightport.detector.training import Trainable
from weightport.model.modules import Affine

HEADS = ("mask", "keypoint")


def trainable(checkpoint=None, fast=True, norms="frozen", **kind):
    detector = Detector(checkpoint or tiny_detector(heads=HEADS, **kind), fast=fast)
    freeze(detector, norms=norms)
    return Trainable(detector, LossOptions(rois_per_image=24))


def gradients(model, loss):
    """Raises if a parameter that learns takes no part."""
    learning = {name: p for name, p in model.detector.named_parameters() if p.requires_grad}
    return dict(zip(learning, torch.autograd.grad(loss, list(learning.values())), strict=True))


def total(terms):
    return sum(term.mean for term in terms.values())


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"norms": "trained"},
        {"norm": "group"},
        {"neck": "c4"},
        {"body": "vgg", "neck": "c4", "pooling": "max"},
    ],
)
def test_an_empty_image_gives_every_parameter_a_finite_gradient(kind, fast):
    model, (image, target) = trainable(fast=fast, **kind), scene(0, objects=0)
    terms = model([image], [target], [0])
    assert [terms[name].mean.item() for name in ("rpn_box", "box", "mask", "keypoint")] == [0, 0, 0, 0]
    assert all(gradient.isfinite().all() for gradient in gradients(model, total(terms)).values())
    assert all(buffer.isfinite().all() for buffer in model.buffers())


@pytest.mark.parametrize("fast", [False, True])
def test_proposals_carry_no_gradient(fast):
    model, (image, target) = trainable(fast=fast), scene(0)
    terms = model([image], [target], [0])
    sum(terms[name].mean for name in ("class", "box", "mask", "keypoint")).backward()
    assert all(parameter.grad is None for parameter in model.detector.rpn.parameters())
    assert model.detector.fpn["output2"].weight.grad.any()


@pytest.mark.parametrize("bias", [-1e4, 1e4, 3e38])
@pytest.mark.parametrize("objects", [0, 2])
def test_collapsed_proposals_leave_the_box_head_learning_from_the_true_boxes(bias, objects):
    model, (image, target) = trainable(), scene(0, objects=objects)
    with torch.no_grad():
        model.detector.rpn.deltas.bias.fill_(bias)
    terms = model([image], [target], [0])
    assert terms["class"].count == objects
    assert all(terms[name].mean.isfinite() for name in ("class", "box", "mask", "keypoint"))


def test_a_batch_split_in_two_has_the_gradient_of_the_whole():
    model = trainable()
    images, targets = zip(scene(0), scene(1, (70, 200), objects=1), scene(2, objects=0), strict=True)
    whole = gradients(model, total(model(images, targets, [7, 8, 9])))
    parts = [model(images[s], targets[s], [7, 8, 9][s], canvas=(96, 200)) for s in (slice(1), slice(1, 3))]
    shared = sum(sum(p[name].total for p in parts) / sum(p[name].count for p in parts) for name in parts[0])
    for name, gradient in gradients(model, shared).items():
        assert (gradient - whole[name]).norm() <= 1e-5 * whole[name].norm(), name


def test_the_seeds_alone_decide_the_samples():
    model, (image, target) = trainable(), scene(0)
    before = torch.get_rng_state()
    first, again, other = (total(model([image], [target], [seed])).item() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_objects_without_masks_or_keypoints_teach_those_heads_nothing():
    model, (image, target) = trainable(), scene(0)
    absent = replace(target, masks=None, keypoints=None)
    blank = replace(target, masks=target.masks * 0, keypoints=target.keypoints * 0)
    terms = model([image] * 2, [absent, blank], [0, 1])
    assert [(terms[name].total.item(), terms[name].count.item()) for name in HEADS] == [(0, 0), (0, 0)]
    mixed, alone = model([image] * 2, [absent, target], [0, 1]), model([image], [target], [1])
    assert [mixed[n].mean.item() for n in HEADS] == pytest.approx([alone[n].mean.item() for n in HEADS], 1e-5)


def test_losses_are_float32_and_finite_under_autocast():
    model, (image, target) = trainable(), scene(0)
    with torch.autocast("cpu", torch.bfloat16):
        terms = model([image], [target], [0])
    assert {term.total.dtype for term in terms.values()} == {torch.float32}
    assert terms["keypoint"].mean.item() == pytest.approx(math.log(56 * 56), rel=0.2)
    assert all(gradient.isfinite().all() for gradient in gradients(model, total(terms)).values())


def test_matching_by_hand():
    target = Target(
        torch.tensor([[0.0, 0, 10, 10], [50, 50, 52, 52]]),
        torch.tensor([0, 1]),
        ignored=torch.tensor([[100.0, 100, 200, 200]]),
    )
    # IoU 0.8, 0.5 and 0.2 with the first object; 0.04 with the second; in the crowd; beside the crowd.
    candidates = torch.tensor(
        [
            [0.0, 0, 8, 10],
            [0, 0, 5, 10],
            [0, 0, 2, 10],
            [50, 50, 60, 60],
            [110, 110, 120, 120],
            [92, 110, 102, 120],
        ]
    )
    labels, objects = match(candidates, target, (0.3, 0.7), keep_best=True)
    assert labels.tolist() == [FOREGROUND, IGNORED, BACKGROUND, FOREGROUND, IGNORED, BACKGROUND]
    assert objects[[0, 3]].tolist() == [0, 1]
    assert match(candidates, target, (0.5, 0.5))[0].tolist() == [1, 1, 0, 0, -1, 0]


@given(
    st.lists(st.sampled_from([IGNORED, BACKGROUND, FOREGROUND]), min_size=1, max_size=60), st.integers(1, 40)
)
def test_a_draw_takes_its_share_of_foreground_and_fills_up_with_background(given_labels, count):
    labels = torch.tensor(given_labels)
    rows, drawn = draw(labels, count, 0.25, torch.Generator().manual_seed(0))
    foreground = min(given_labels.count(FOREGROUND), count // 4)
    background = min(given_labels.count(BACKGROUND), count - foreground)
    assert drawn[: foreground + background].tolist() == [FOREGROUND] * foreground + [BACKGROUND] * background
    assert (drawn[foreground + background :] == IGNORED).all()
    assert len(rows.unique()) == len(rows)
    assert torch.equal(labels[rows][drawn != IGNORED], drawn[drawn != IGNORED])


@pytest.mark.parametrize(
    ("norms", "changing"),
    [("frozen", set()), ("affine", {"weight", "bias"}), ("trained", {"weight", "bias", "mean", "var"})],
)
def test_only_what_is_not_frozen_changes(norms, changing):
    start = tiny_detector()
    folded = start.modules["res4.0.conv1.norm"]
    start = start.with_modules({"res4.0.conv1.norm": Affine(folded.weight, folded.bias)})
    model, (image, target) = trainable(start, norms=norms), scene(0)
    total(model([image], [target], [0])).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    end = model.detector.to_checkpoint()

    def changed(name):
        before, after = vars(start.modules[name]), vars(end.modules[name])
        tensors = [field for field, value in before.items() if hasattr(value, "load")]
        return {field for field in tensors if not np.array_equal(before[field].load(), after[field].load())}

    assert changed("res3.0.conv1.norm") == changing
    assert changed("res3.0.conv1") == {"weight"}
    assert not any(
        map(changed, ["stem", "stem.norm", "res2.0.conv3", "res2.0.conv3.norm", "res4.0.conv1.norm"])
    )
