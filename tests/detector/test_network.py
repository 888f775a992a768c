"""Building a network, and the arithmetic that the recordings do not reach."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

from tests.support.networks import scene, tiny_backbone, tiny_detector
from tests.support.places import ROOT
from tests.support.recordings import PROBE, probe, relative_error
from weightport.detector import boxes
from weightport.detector.agreement import agreement
from weightport.detector.anchors import cell_anchors
from weightport.detector.backbone import Backbone
from weightport.detector.layers import margins
from weightport.detector.masks import paste_masks
from weightport.detector.network import Detector
from weightport.detector.preprocessing import input_shape, resize
from weightport.detector.rcnn.branches import KeypointHead
from weightport.detector.structures import Detections
from weightport.model.conventions import ALL_FIELDS, Conventions
from weightport.model.errors import WeightportError
from weightport.reading.opening import open_checkpoint

INCLUSIVE = Conventions(boxes="inclusive", anchor_rounding="cell", anchor_offset=0.5)


@pytest.mark.parametrize(("body", "neck"), [("resnet", "fpn"), ("preact", "c4"), ("vgg", "c4")])
def test_every_module_runs_under_its_canonical_name_and_comes_back_unchanged(body, neck):
    checkpoint = tiny_detector(body, neck, ("mask", "keypoint"), proposals_after_nms=20)
    detector, seen = Detector(checkpoint), set()
    for name in checkpoint.modules:
        detector.get_submodule(name).register_forward_hook(lambda *_, name=name: seen.add(name))
    detector.detect([scene(0)[0]])
    assert seen == set(checkpoint.modules)

    back = Detector(checkpoint, fast=True).to_checkpoint()
    assert (back.conventions, back.class_names) == (checkpoint.conventions, checkpoint.class_names)
    for (name, before), (name_back, after) in zip(checkpoint.tensors(), back.tensors(), strict=True):
        assert (name, before.load().tobytes()) == (name_back, after.load().tobytes())


@pytest.mark.parametrize(
    ("build", "conventions"),
    [
        (torchvision.models.resnet18, {}),
        (lambda: timm.create_model("resnet26", cardinality=8, base_width=4), {}),
        (lambda: timm.create_model("resnet26", norm_layer="groupnorm"), {"norm": "group"}),
    ],
    ids=["basic", "grouped", "group norm"],
)
@torch.no_grad()
def test_a_classifier_gives_its_library_s_logits(build, conventions, tmp_path):
    torch.manual_seed(0)
    model = build().eval()
    for name, values in model.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*((0.5, 1) if name.endswith(("weight", "var")) else (-0.1, 0.1)))
    torch.save(model.state_dict(), tmp_path / "model.pth")
    backbone = Backbone(open_checkpoint(tmp_path / "model.pth", {"conventions": conventions}).checkpoint)
    image = probe()[:, :67, :90]
    normalize = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ours = backbone.logits(backbone.prepare([image], "native").pixels)
    assert relative_error(ours, model(normalize(image / 255)[None])) < 1e-5


@pytest.mark.parametrize(
    ("padding", "length", "expected"),
    [
        ("symmetric", 8, [(3, 3), (1, 1), (0, 0)]),
        ("leading", 9, [(3, 2), (1, 0), (0, -1)]),
        ("same", 8, [(2, 3), (0, 1), (0, 0)]),
        ("same", 9, [(3, 3), (1, 1), (0, 0)]),
    ],
)
def test_margins_of_strided_layers(padding, length, expected):
    assert [margins(padding, length, kernel, 2) for kernel in (7, 3, 1)] == expected


def test_anchors_are_those_that_the_frameworks_print():
    first = cell_anchors((4, 8, 16, 32, 64), INCLUSIVE)[0]
    written = boxes.as_written(torch.from_numpy(first), INCLUSIVE)
    assert written.tolist() == [[-22, -10, 25, 13], [-14, -14, 17, 17], [-10, -22, 13, 25]]
    rounded = cell_anchors((4, 8, 16, 32, 64), Conventions(anchor_rounding="half-sides"))[0]
    assert rounded[:, 2:].tolist() == [[23, 11], [16, 16], [11, 23]]


@given(st.lists(st.floats(1, 500), min_size=8, max_size=8))
def test_decoding_undoes_encoding(numbers):
    box, reference = torch.tensor(numbers).view(2, 2, 2).cumsum(1).flatten(1)
    deltas = boxes.encode(box, reference, (10, 10, 5, 5))
    torch.testing.assert_close(boxes.decode(deltas, reference, (10, 10, 5, 5), 0), box, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("original", "size", "rounding", "expected"),
    [
        ((480, 640), None, "nearest", (800, 1067)),
        ((480, 640), None, "down", (800, 1066)),
        ((500, 2000), None, "nearest", (333, 1333)),
        ((1000, 1500), 1600, "nearest", (1600, 2400)),
        ((1, 9000), None, "nearest", (1, 1333)),
        ((33, 77), "native", "nearest", (33, 77)),
    ],
)
def test_the_size_that_an_image_is_given(original, size, rounding, expected):
    assert input_shape(original, size, Conventions(size_rounding=rounding)) == expected


@pytest.mark.parametrize("shape", [(70, 93), (300, 400)])
def test_antialiased_resizing_is_pillow_s_but_for_its_rounding(shape):
    theirs = np.asarray(Image.open(PROBE).resize(shape[::-1], Image.Resampling.BILINEAR))
    assert np.abs(resize(probe(), shape, "antialiased").permute(1, 2, 0).numpy() - theirs).max() <= 1.01


@torch.no_grad()
def test_zero_padded_heatmaps_are_the_fixed_transposed_convolution():
    head = KeypointHead(tiny_detector(heads=("keypoint",), keypoint_upsampling="zero-padded"))
    x = torch.randn(2, 16, 14, 14, generator=torch.Generator().manual_seed(0))
    taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
    coarse = head.logits(head.conv1(x).relu())
    expected = F.conv_transpose2d(coarse, taps.outer(taps).expand(5, 1, 4, 4), None, 2, 1, groups=5)
    torch.testing.assert_close(head(x), expected)


def found(rows, size=(20, 30)):
    """Each row is a box, a score and a class."""
    table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].long(), size, torch.ones(len(table), 28, 28))


@pytest.mark.parametrize("pasting", ["continuous", "integer"])
def test_a_full_mask_fills_the_part_of_its_box_that_is_in_the_image(pasting):
    detections = found([[-5, -5, 40, 40, 1, 0], [40, 40, 50, 50, 1, 0], [-50, -50, -40, -40, 1, 0]])
    assert paste_masks(detections, Conventions(mask_pasting=pasting)).sum((1, 2)).tolist() == [600, 0, 0]


def test_agreement_by_hand():
    ours = found([[0, 0, 10, 10, 0.9, 0], [20, 0, 30, 10, 0.8, 1]])
    theirs = found([[20, 0, 30, 10, 0.8, 2], [0, 0, 10, 8, 0.7, 0]])
    measured = agreement([ours, found([])], [theirs, found([])])
    assert (measured.matched, measured.total, measured.max_box_shift) == (2, 4, 2)
    assert (measured.mean_iou, measured.max_score_change) == pytest.approx((0.8, 0.2))
    assert agreement([ours], [found([])]).share == 0


@pytest.mark.parametrize("kind", [{}, {"neck": "c4", "padding": "leading"}, {"body": "vgg", "neck": "c4"}])
@pytest.mark.parametrize("size", [(1, 1), (3, 200)])
def test_the_smallest_images_run(kind, size):
    detector = Detector(tiny_detector(heads=("mask", "keypoint"), **kind), fast=True)
    detections = detector.detect([torch.zeros(3, *size)], "native")[0]
    assert (detections.boxes <= torch.tensor(size[::-1] * 2)).all()
    assert paste_masks(detections, detector.conventions).shape == (len(detections), *size)


def test_what_cannot_be_built_or_run_is_explained():
    with pytest.raises(WeightportError, match="no box head"):
        Detector(tiny_backbone())
    with pytest.raises(WeightportError, match="anchor_ratios"):
        Detector(replace(tiny_detector(), conventions=Conventions(anchor_ratios=(1,))))
    with pytest.raises(WeightportError, match="norm_groups"):
        Backbone(tiny_backbone(norm="group", norm_groups=5))
    with pytest.raises(WeightportError, match="megapixels"):
        Backbone(tiny_backbone()).prepare([torch.zeros(3, 10, 10)], 8000)


def test_the_manual_lists_every_convention():
    table = (ROOT / "docs" / "detector.md").read_text().partition("## Conventions")[2]
    assert [name for name in ALL_FIELDS if f"`{name}`" not in table] == []
