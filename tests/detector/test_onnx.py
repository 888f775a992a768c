"""An exported file computes what the network does, or is not delivered."""

import json
from dataclasses import replace

import onnx
import onnxruntime
import pytest
import torch

from tests.support.networks import scene, tiny_backbone, tiny_detector
from weightport.detector.boxes import as_written
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.export import layers, rcnn
from weightport.export.onnx_file import export_onnx
from weightport.model.errors import ChecksFailed

SMALL = {"max_size": 200, "proposals_after_nms": 60, "max_detections": 15, "heads": ("mask", "keypoint")}
LEGACY = {"boxes": "inclusive", "anchor_rounding": "cell", "anchor_offset": 0.5, "resize": "bilinear"}
DETECTORS = {
    "fpn": {},
    "legacy": LEGACY
    | {"pooling": "unaligned", "pooling_samples": 2, "keypoint_upsampling": "zero-padded", "order": "BGR"},
    "measured strides": {
        "anchor_rounding": "half-sides",
        "anchor_stride": "measured",
        "size_rounding": "down",
    },
    "group norm": {"norm": "group", "head_order": "relu-norm", "padding": "same", "agnostic": True},
    "c4": {"neck": "c4", "padding": "leading", "stride_in": "1x1"},
    "pre-activation": LEGACY | {"body": "preact", "neck": "c4", "pooling": "max", "delta_cap": 0},
    "other sizes": {"min_size": 0, "mask_side": 7, "keypoint_side": 10, "min_score": 0.01},
    "padded c4": {"neck": "c4", "pad_to": 64},
    "vgg": {"body": "vgg", "neck": "c4", "max_detections": 0, "proposal_min_size": 16},
}


def run(path, image):
    session = onnxruntime.InferenceSession(path)
    values = session.run(None, {"image": image[None].float().numpy()})
    return {o.name: torch.from_numpy(v) for o, v in zip(session.get_outputs(), values, strict=True)}


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_detector_gives_the_same_on_an_image_that_the_export_never_saw(kind, tmp_path):
    checkpoint, path = tiny_detector(**SMALL | DETECTORS[kind]), tmp_path / "model.onnx"
    assert [(f.rule, f.severity) for f in export_onnx(checkpoint, path)] == [("onnx-self-check", "note")]
    onnx.checker.check_model(path, full_check=True)

    image = scene(5, (75, 131))[0]
    expected, outputs = Detector(checkpoint).detect([image])[0], run(path, image)
    assert len(expected) >= 5
    assert outputs["classes"].tolist() == expected.classes.tolist()
    close = torch.testing.assert_close
    close(outputs["boxes"], as_written(expected.boxes, checkpoint.conventions), atol=0.01, rtol=0)
    close(outputs["scores"], expected.scores, atol=1e-4, rtol=0)
    close(outputs["mask_probabilities"], expected.mask_probabilities, atol=1e-3, rtol=0)
    assert ((outputs["keypoints"] - expected.keypoints).abs().amax(2) < 0.01).float().mean() >= 0.95


@pytest.mark.parametrize("options", [{}, {"padding": "same-pool"}, {"body": "preact"}, {"body": "vgg"}])
def test_a_backbone_gives_its_stages_and_logits(options, tmp_path):
    export_onnx(tiny_backbone(**options), tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    outputs = run(tmp_path / "model.onnx", scene(0, (64, 96))[0])
    assert outputs["logits"].shape == (1, 10)
    assert outputs["vgg5" if options.get("body") == "vgg" else "res4"].shape == (1, 16, 4, 6)


def test_the_file_names_its_classes_and_declares_only_the_axes_that_were_tried(tmp_path):
    export_onnx(tiny_detector(max_size=200), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["cat", "dog", "bird"]
    assert [given.shape for given in session.get_inputs()] == [[1, 3, "height", "width"]]


def test_no_proposals_at_all_give_empty_outputs(tmp_path):
    export_onnx(tiny_detector(**SMALL, proposal_min_size=1000), tmp_path / "model.onnx")
    shapes = [tuple(value.shape) for value in run(tmp_path / "model.onnx", scene(0)[0]).values()]
    assert shapes == [(0, 4), (0,), (0,), (0, 28, 28), (0, 5, 3)]


def test_heads_that_are_left_out_are_named(tmp_path):
    heads = ("box", "depth", "voxel", "mesh")
    checkpoint = with_heads(tiny_detector(max_size=200), classes=3, heads=heads).checkpoint
    warning = export_onnx(checkpoint, tmp_path / "model.onnx")[-1]
    assert (warning.rule, warning.where) == ("not-exported", "depth, voxel, mesh")


@pytest.mark.parametrize(
    ("checkpoint", "module", "name", "wrong"),
    [
        (tiny_detector(**SMALL), rcnn, "RPN_WEIGHTS", (1, 1, 1.1, 1)),
        (tiny_detector(**SMALL), layers.Layers, "deconv", lambda *a, f=layers.Layers.deconv: f(*a) * 1.2),
        (tiny_backbone(), layers.Layers, "normalised", lambda self, image: image / 255.0),
    ],
)
def test_a_wrong_graph_is_caught(checkpoint, module, name, wrong, tmp_path, monkeypatch):
    monkeypatch.setattr(module, name, wrong)
    with pytest.raises(ChecksFailed, match="does not compute"):
        export_onnx(checkpoint, tmp_path / "model.onnx")


def test_a_detector_that_overflows_does_not_pass_by_finding_nothing(tmp_path):
    detector = tiny_detector(max_size=200)
    scores = detector.modules["box.scores"]
    broken = replace(scores, weight=scores.weight.then(lambda weight: weight * 0 + 3e38))
    with pytest.raises(ChecksFailed) as failure:
        export_onnx(detector.with_modules({"box.scores": broken}), tmp_path / "model.onnx")
    assert "overflows" in failure.value.findings[0].evidence[0]
