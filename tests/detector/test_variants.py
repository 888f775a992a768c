"""Cascades, DC5 models, deformable bodies and PAFPNs work wherever a plain R-CNN does."""

import math
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch

from tests.detector.test_onnx import run
from tests.support.networks import scene, tiny_backbone, tiny_detector
from tests.support.places import RESNET50
from tests.support.variants import as_cascade, deformed, tiny_cascade, tiny_dc5, with_path
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.structures import LossOptions, Target
from weightport.detector.training import Trainable
from weightport.export.onnx_file import export_onnx
from weightport.model.errors import WeightportError
from weightport.reading.opening import open_checkpoint
from weightport.rules.weights import check_weights
from weightport.training.optimizer import Optimizer
from weightport.training.recipes import RECIPES

SMALL = {"max_size": 200, "proposals_after_nms": 30, "max_detections": 15, "heads": ("mask",)}
VARIANTS = {
    "Cascade Mask R-CNN, ResNet-14 PAFPN": lambda: with_path(tiny_cascade(**SMALL)),
    "2-stage Cascade Mask R-CNN, ResNet-14 DCN FPN": lambda: deformed(
        tiny_cascade(2, mask_per_stage=True, agnostic=False, score_fusion="logits", **SMALL)
    ),
    "Cascade Mask R-CNN, ResNet-14 C4": lambda: tiny_cascade(neck="c4", **SMALL),
    "Mask R-CNN, ResNet-14 DCNv2 DC5": lambda: deformed(tiny_dc5(**SMALL), modulated=True, groups=4),
    "Mask R-CNN, ResNet-14 DCN C5": lambda: deformed(tiny_dc5(res5_dilation=1, padding="same", **SMALL)),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_onnx_and_the_fast_paths_give_the_same(name, tmp_path):
    checkpoint, path, image = VARIANTS[name](), tmp_path / "model.onnx", scene(5, (75, 131))[0]
    assert str(checkpoint.architecture) == f"{name}, 3 classes"
    export_onnx(checkpoint, path)
    onnx.checker.check_model(path, full_check=True)
    expected, fast = (Detector(checkpoint, fast=fast).detect([image])[0] for fast in (False, True))
    assert len(expected) >= 5
    for found in run(path, image), vars(fast):
        for field, tolerance in (
            ("classes", 0),
            ("boxes", 0.01),
            ("scores", 1e-4),
            ("mask_probabilities", 1e-3),
        ):
            torch.testing.assert_close(found[field], getattr(expected, field), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_parameter_learns_also_beside_an_empty_image(name):
    checkpoint = VARIANTS[name]()
    model = Trainable(Detector(checkpoint, fast=True), LossOptions(rois_per_image=16))
    (image, target), nothing = scene(0), Target(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
    losses = model([image, image], [target, nothing], [0, 1])
    sum(term.mean for term in losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    idle = {
        name.rpartition(".")[0] for name, parameter in model.named_parameters() if not parameter.grad.any()
    }
    assert idle <= {f"detector.box.stage{n}.deltas" for n in (2, 3)}  # random deltas may leave them no object
    saved = model.detector.to_checkpoint()
    assert (list(saved.modules), saved.architecture) == (list(checkpoint.modules), checkpoint.architecture)


@pytest.mark.parametrize("modulated", [False, True])
def test_offsets_of_zero_are_the_plain_convolution(modulated):
    plain, pixels = tiny_dc5(padding="leading"), scene(0)[0][None] / 255
    offsets = {
        n: m for n, m in deformed(plain, modulated=modulated, gain=0).modules.items() if "offsets" in n
    }
    bias = np.array([0] * 18 + [30] * 9 * modulated, np.float32)  # v2 then weighs each tap by 1
    still = plain.with_modules({n: replace(m, bias=m.bias.of(bias)) for n, m in offsets.items()})
    torch.testing.assert_close(*(Detector(one).stages(pixels)["res5"] for one in (still, plain)))


def test_dilation_computes_the_strided_map_at_every_second_cell():
    """With the stride in the 1x1, the dilated taps are those that the strided stage has."""
    pixels = scene(0)[0][None] / 255
    fine, coarse = (Detector(tiny_dc5(stride_in="1x1", res5_dilation=n)) for n in (2, 1))
    torch.testing.assert_close(fine.stages(pixels)["res5"][..., ::2, ::2], coarse.stages(pixels)["res5"])
    assert (fine.head_part.strides, coarse.head_part.strides) == ((16,), (32,))


@pytest.mark.parametrize("body", ["resnet", "preact", "vgg"])
def test_a_new_cascade_starts_at_chance_on_any_body(body):
    new = with_heads(tiny_backbone(body), classes=("a", "b"), head="cascade").checkpoint
    assert new.conventions.box_weights == (10, 10, 5, 5, 20, 20, 10, 10, 30, 30, 15, 15)
    assert new.modules["box.stage3.deltas"].weight.shape[0] == 4
    model = Trainable(Detector(new), LossOptions(rois_per_image=8))
    image, target = scene(0)
    losses = model([image], [replace(target, classes=target.classes % 2)], [0])
    assert model.detector.head_part.chance_losses(2)["class"] == pytest.approx(3 * math.log(3))
    assert losses["class"].mean.item() == pytest.approx(3 * math.log(3), rel=0.2)


def test_each_stage_keeps_its_rows_by_class_name():
    old = as_cascade(tiny_detector(heads=("mask",)), mask_per_stage=True)
    new = with_heads(old, classes=("bird", "fish"), heads=("box", "mask")).checkpoint
    for stage in (1, 2, 3):
        for name, rows in (
            (f"box.stage{stage}.scores", 1),
            (f"box.stage{stage}.deltas", 4),
            (f"mask.stage{stage}.logits", 1),
        ):
            ours, theirs = (one.modules[name].weight.load() for one in (new, old))
            np.testing.assert_array_equal(ours[:rows], theirs[2 * rows : 3 * rows])
            assert len(ours) == len(theirs) - rows


def test_a_cascade_of_one_class_keeps_one_set_of_deltas_for_more():
    one = with_heads(tiny_cascade(), classes=("cat",)).checkpoint
    assert with_heads(one, classes=("cat", "dog")).checkpoint.architecture.head.shared_deltas


def test_box_weights_must_be_four_for_each_stage():
    for checkpoint, weights in (tiny_cascade(), (10, 10, 5, 5) * 2), (tiny_detector(), (10, 10, 5, 5) * 3):
        with pytest.raises(WeightportError, match=f"box_weights has {len(weights)} numbers"):
            Detector(
                replace(checkpoint, conventions=checkpoint.conventions.updated({"box_weights": weights}))
            )


def test_offsets_that_start_at_zero_learn():
    detector = Detector(deformed(tiny_detector(), gain=0))
    optimizer = Optimizer(detector, Mock(method=RECIPES["adamw"], body_lr=None, layer_decay=1))
    image, target = scene(0)
    sum(term.mean for term in Trainable(detector)([image], [target], [0]).values()).backward()
    optimizer.step(1e-3)
    assert detector.res4[0].conv2.offsets.weight.any()


def test_zero_offsets_are_untrained_outside_the_stage_that_is_frozen():
    trained = open_checkpoint(RESNET50).checkpoint
    healthy = deformed(deformed(trained, gain=0.01), [2], gain=0)
    assert check_weights(healthy, lambda **_: "").findings == ()
    (finding,) = check_weights(deformed(healthy, [5], gain=0), lambda **_: "").findings
    assert (finding.rule, finding.where) == ("untrained-weights", "res5.0.conv2.offsets")
