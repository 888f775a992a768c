"""Each fast path computes what the plain one does."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.ops import roi_align

from tests.support.networks import scene, tiny_detector
from weightport.detector import winograd
from weightport.detector.agreement import agreement
from weightport.detector.cells import Cells
from weightport.detector.freezing import freeze
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions
from weightport.detector.training import Trainable

HEADS = ("mask", "keypoint")
KINDS = {
    "fpn": {},
    "legacy": {"boxes": "inclusive", "pooling": "unaligned", "pooling_samples": 2, "stride_in": "1x1"},
    "group norm": {"norm": "group", "head_order": "relu-norm"},
    "c4": {"neck": "c4", "padding": "leading"},
    "pre-activation": {"body": "preact", "neck": "c4", "pooling": "max"},
    "vgg": {"body": "vgg", "neck": "c4", "agnostic": True},
}


@pytest.fixture(autouse=True)
def tiles_wherever_they_apply(monkeypatch):
    """The test networks are too narrow for tiles to pay, and would otherwise never use them."""
    monkeypatch.setattr(winograd, "FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_FEWEST_CELLS_FOR_SIX", 500)


def assert_near(ours, theirs, name=""):
    assert (ours - theirs).norm() <= 1e-4 * theirs.norm() + 1e-7, name


def assert_same_with_gradients(ours, theirs, inputs):
    assert_near(ours, theirs)
    upstream = torch.randn(theirs.shape, generator=torch.Generator().manual_seed(0))
    for one, other in zip(*(torch.autograd.grad(y, inputs, upstream) for y in (ours, theirs)), strict=True):
        assert_near(one, other)


@given(
    st.integers(1, 20),
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from(["SMALL", "LARGE", "RELEASED"]),
)
def test_tiled_convolution_is_conv2d(count, height, width, name):
    torch.manual_seed(0)
    tiles = getattr(winograd, name)
    x, weight, bias = (
        torch.randn(s, requires_grad=True) for s in [(count, 3, height, width), (4, 3, 3, 3), 4]
    )
    ours = winograd.convolve(x, winograd.transform_kernels(weight, tiles), bias, tiles)
    assert_same_with_gradients(ours, F.conv2d(x, weight, bias, padding=1), (x, weight, bias))


@given(st.integers(0, 1000), st.sampled_from([0, 1, 2]), st.booleans(), st.sampled_from([2, 7]))
def test_pooling_from_the_table_is_roi_align(seed, samples, aligned, side):
    torch.manual_seed(seed)
    features = torch.randn(2, 3, 9, 30, requires_grad=True)
    corners = torch.rand(12, 2) * torch.tensor([36, 15]) - 4  # some boxes leave the map
    boxes = torch.cat([corners, corners + torch.rand(12, 2) ** 2 * 30], 1)
    boxes[0, 2] = boxes[0, 0]
    images = torch.randint(2, (12,))
    cells = Cells([torch.randn(2, 3, 4, 4), features])
    ours = cells.roi_align(boxes, torch.ones_like(images), images, side, samples, aligned)
    theirs = roi_align(features, torch.cat([images[:, None], boxes], 1), side, 1, samples, aligned)
    assert_same_with_gradients(ours, theirs, (features,))


@pytest.mark.parametrize(
    ("kind", "norms"), [*((k, "frozen") for k in KINDS), ("fpn", "affine"), ("fpn", "trained")]
)
def test_tuned_training_has_the_plain_losses_and_gradients(kind, norms):
    images, targets = zip(scene(0), scene(1, (70, 101), objects=2), strict=True)
    # Every proposal is taken, so two that nearly tie may change places without changing the sample.
    options = LossOptions(proposals_after_nms=24, rois_per_image=32, roi_foreground=1)
    results = []
    for fast in (True, False):
        detector = Detector(tiny_detector(heads=HEADS, **KINDS[kind]), fast=fast)
        freeze(detector, stages=1, norms=norms)
        terms = Trainable(detector, options)(images, targets, [1, 2])
        sum(term.mean for term in terms.values()).backward()
        gradients = {name: p.grad for name, p in detector.named_parameters() if p.requires_grad}
        results.append({name: term.mean for name, term in terms.items()} | gradients)
    for name, plain in results[1].items():
        assert_near(results[0][name], plain, name)


@pytest.mark.parametrize("kind", KINDS)
def test_tuned_inference_has_the_plain_detections(kind):
    checkpoint = tiny_detector(heads=HEADS, max_detections=20, proposals_after_nms=100, **KINDS[kind])
    fast, plain = (Detector(checkpoint, fast=t).detect([scene(0)[0]]) for t in (True, False))
    measured = agreement(fast, plain)
    assert measured.matched == measured.total == 20
    assert measured.max_box_shift < 0.01
    assert_near(fast[0].mask_probabilities, plain[0].mask_probabilities)


def test_kept_kernels_follow_a_change_of_weights():
    fast, plain = (Detector(tiny_detector(), fast=t) for t in (True, False))
    pixels = plain.prepare([scene(0)[0]]).pixels
    with torch.no_grad():
        fast.stages(pixels)
        for detector in (fast, plain):
            detector.stem.weight.mul_(2)
            detector.get_submodule("res2.0.conv2.norm").var.add_(1)
        assert_near(fast.stages(pixels)["res5"], plain.stages(pixels)["res5"])
