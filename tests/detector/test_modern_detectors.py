"""Detectors on ViT, Swin and ConvNeXt: resampling, training and ONNX."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import weightport
from tests.support.modern import noise, saved
from tests.support.networks import scene
from tests.support.recordings import Recording
from tests.support.runs import write_dataset
from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.export.onnx_file import export_onnx
from weightport.passes.resampling import MARGIN, resampled
from weightport.passes.vit import patch_16
from weightport.reading.opening import open_checkpoint
from weightport.training.optimizer import Optimizer
from weightport.training.recipes import RECIPES

BODIES = ["transformers/dinov2", "transformers/swin", "transformers/convnext-v2"]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return {
        name: saved(name, tmp_path_factory.mktemp("body"))[1] for name in [*BODIES, "timm/deit-distilled"]
    }


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(2, 20),
    st.integers(2, 30),
    st.integers(2, 30),
    st.sampled_from(["plain", "antialiased", "offset"]),
)
def test_positions_are_resampled_as_torch_does_it(side, height, width, rule):
    grid = np.random.default_rng(0).standard_normal((side, side, 3))
    ours = resampled(
        grid, np.arange(height * 1.0), np.arange(width * 1.0), np.arange(-MARGIN, side + MARGIN, 1.0), rule
    )
    is_offset = rule == "offset" and (height, width) != (side, side)
    size = (
        {"scale_factor": [(n + 0.1) / side for n in (height, width)]}
        if is_offset
        else {"size": (height, width)}
    )
    theirs = F.interpolate(
        torch.from_numpy(grid).permute(2, 0, 1)[None], mode="bicubic", antialias=rule == "antialiased", **size
    )
    np.testing.assert_allclose(ours, theirs[0].permute(1, 2, 0), atol=1e-9)


@torch.no_grad()
def test_patches_of_16_see_what_patches_of_14_see_in_the_resized_image(paths):
    checkpoint, pixels = open_checkpoint(paths["transformers/dinov2"]).checkpoint, noise(64, 96)
    resized = Backbone(checkpoint).stages(F.interpolate(pixels, (56, 84), mode="bilinear"))
    torch.testing.assert_close(
        Backbone(patch_16(checkpoint).checkpoint).stages(pixels), resized, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("head", ["faster", "cascade", "retinanet", "fcos"])
@pytest.mark.parametrize("body", BODIES)
def test_any_head_runs_on_any_of_these_bodies_at_any_size(body, head, paths):
    detector = Detector(with_heads(open_checkpoint(paths[body]).checkpoint, classes=2, head=head).checkpoint)
    batch = detector.prepare([scene(0, (70, 101))[0]], "native")
    with torch.no_grad():
        levels = detector.levels(detector.stages(batch.pixels))
    assert batch.pixels.shape[2:] == (96, 128)
    for name, stride, width in detector.architecture.neck.levels():
        assert levels[name].shape[1:] == (width, -(-96 // stride), -(-128 // stride))


@pytest.mark.parametrize("body", [*BODIES, "timm/deit-distilled"])
def test_a_bare_body_passes_the_onnx_self_check(body, paths, tmp_path):
    findings = export_onnx(open_checkpoint(paths[body]).checkpoint, tmp_path / "model.onnx")
    assert [(finding.rule, finding.severity) for finding in findings] == [("onnx-self-check", "note")]


@pytest.mark.parametrize("body", BODIES[:2])
def test_a_detector_passes_the_onnx_self_check(body, paths, tmp_path):
    checkpoint = with_heads(open_checkpoint(paths[body]).checkpoint, classes=2).checkpoint
    small = checkpoint.conventions.updated({"min_size": 64, "max_size": 200, "proposals_after_nms": 30})
    (finding,) = export_onnx(replace(checkpoint, conventions=small), tmp_path / "model.onnx")
    assert finding.severity == "note" and all("10 of the 10" in line for line in finding.evidence[:2])


def test_vitdets_windows_and_relative_positions_pass_the_onnx_self_check(tmp_path):
    path = Recording("detectron2-mask-vitdet").save(tmp_path)
    findings = weightport.convert(path, "onnx", tmp_path / "body.onnx", only="backbone").findings
    assert [finding.severity for finding in findings if finding.rule == "onnx-self-check"] == ["note"]


def trained(body, folder, name, **settings):
    data = folder / "data" if (folder / "data").exists() else write_dataset(folder / "data")
    briefly = {"steps": 2, "warmup": 0, "image_size": 64, "rois": 4, "task": "box", "verify": False}
    run = weightport.finetune(body, data, output=folder / name, **briefly, **settings)
    return {
        f"{name}:{at}": t.load()
        for at, (name, t) in enumerate(open_checkpoint(run.last).checkpoint.tensors())
    }


@pytest.mark.parametrize("body", BODIES[:2])
def test_checkpointing_changes_no_weight_and_drop_path_follows_the_seed(body, paths, tmp_path):
    plain, dropping = (
        trained(paths[body], tmp_path, "plain"),
        trained(paths[body], tmp_path, "drop", drop_path=0.9),
    )
    recomputed = trained(paths[body], tmp_path, "again", drop_path=0.9, checkpointing=True)
    assert all(np.array_equal(dropping[key], recomputed[key]) for key in plain)
    assert not all(np.array_equal(dropping[key], plain[key]) for key in plain)


def test_a_block_moves_at_its_own_rate_and_only_layers_decay(paths):
    checkpoint = with_heads(open_checkpoint(paths["transformers/dinov2"]).checkpoint, classes=1).checkpoint
    detector = Detector(checkpoint)
    optimizer = Optimizer(detector, Mock(method=RECIPES["adamw"], body_lr=0.5, layer_decay=0.1))
    before = {name: weight.detach().clone() for name, weight in detector.named_parameters()}
    for name, weight in detector.named_parameters():  # Adam's first step is as long as the rate
        weight.grad = torch.full_like(weight, name.endswith("bias"))
    optimizer.step(0.1)
    moved = {
        name: float((weight.detach() - before[name]).abs().max())
        for name, weight in detector.named_parameters()
    }
    biases = (
        "box.fc1",
        "body.norm",
        "body.blocks.3.mlp.fc1",
        "body.blocks.2.norm1",
        "body.blocks.1.attn.proj",
    )
    assert [moved[f"{name}.bias"] for name in biases] == pytest.approx(
        [0.1, 0.05, 0.05, 5e-3, 5e-4], rel=1e-3
    )
    still = ("body.pos_embed", "body.cls_token", "body.blocks.3.ls1.gamma", "body.norm", "fpn.output2.norm")
    assert not any(moved[f"{name}.weight"] for name in still) and moved["body.blocks.3.mlp.fc1.weight"] > 0
