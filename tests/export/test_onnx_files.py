"""`predict` and `evaluate` run the file that ships, in every form that it can be written in."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from onnxruntime.quantization.quant_utils import quantize_data
from torch.nn import functional as F

import weightport
from tests.support.bands import last_band_only
from tests.support.cli import rules_of, run, run_json
from tests.support.modern import saved
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.one_stage import tiny_one_stage
from tests.support.runs import KEYPOINTS, write_dataset, write_detector
from weightport.export.graph import FLOAT, OPSET, GraphBuilder
from weightport.export.int8 import balanced_rounding
from weightport.export.onnx_file import export_onnx
from weightport.export.plain_resize import without_antialias
from weightport.model.modules import Linear
from weightport.model.tensors import Tensor

SMALL = {"max_size": 200, "proposals_after_nms": 30, "max_detections": 6}
RELEASED_KEYS = ("weightport_onnx_version", "input", "boxes", "class_names", "keypoint_names")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    write_dataset(folder / "data", {"train": 8, "val": 3})
    checkpoint = tiny_detector(**SMALL, heads=("mask", "keypoint"), boxes="inclusive", mask_pasting="integer")
    write_detector(folder / "w.safetensors", replace(checkpoint, keypoint_names=KEYPOINTS, threshold=0.3))
    weightport.convert(folder / "w.safetensors", "onnx", folder / "w.onnx")
    return folder


@pytest.fixture(autouse=True)
def _among_the_files(home, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "here"))
    for name in ("plot_per_class", "plot_precision_recall"):
        monkeypatch.setattr(f"weightport.report.plots.{name}", lambda values, path: None)


def assert_same_predictions(file, weights, images, **options):
    ours, theirs = (weightport.predict(source, images, **options) for source in (file, weights))
    assert ours.min_score == theirs.min_score
    for one, other in zip(ours.predictions, theirs.predictions, strict=True):
        assert one.detections
        for a, b in zip(one.detections, other.detections, strict=True):
            assert (a.name, a.box, a.score) == (
                b.name,
                pytest.approx(b.box, abs=0.02),
                pytest.approx(b.score, abs=1e-4),
            )
            assert b.mask is None or (a.mask_pixels() != b.mask_pixels()).sum() <= 3


def with_metadata(change):
    model = onnx.load("w.onnx")
    helper.set_model_props(model, change({entry.key: entry.value for entry in model.metadata_props}))
    onnx.save(model, "changed.onnx")
    return "changed.onnx"


def test_the_file_predicts_and_scores_as_its_checkpoint_does():
    assert_same_predictions("w.onnx", "w.safetensors", "data/val")
    labels = weightport.predict("w.safetensors", "data/val", labels="coco", min_score=0.05).dataset
    ours, theirs = (weightport.evaluate(source, labels) for source in ("w.onnx", "w.safetensors"))
    assert list(ours.metrics) == ["box", "mask", "keypoint"]
    assert ours.metrics["box"]["AP"] > 99
    for task, values in theirs.metrics.items():
        assert ours.metrics[task]["AP"] == pytest.approx(values["AP"], abs=0.1)
    assert (ours.analysis.threshold, ours.analysis.threshold_source) == (0.3, "weights")
    assert onnxruntime.InferenceSession("w.onnx").get_modelmeta().custom_metadata_map["threshold"] == "0.3"


def test_a_cut_off_that_is_built_in_can_be_lowered():
    write_detector(Path("high.safetensors"), tiny_detector(**SMALL, min_score=0.999))
    weightport.convert("high.safetensors", "onnx", "high.onnx")
    assert_same_predictions("high.onnx", "high.safetensors", "data/val", min_score=0.1)


def test_a_file_for_tiles_is_run_on_tiles():
    write_detector(Path("tiled.safetensors"), tiny_detector(**SMALL, min_size=0, tile=64))
    weightport.convert("tiled.safetensors", "onnx", "tiled.onnx", calib="data/val")
    assert_same_predictions("tiled.onnx", "tiled.safetensors", "data/val")
    assert_same_predictions("tiled.onnx", "tiled.safetensors", "data/val", tile=0)


@pytest.mark.parametrize("stated", [{}, {"intensity_range": "100,9000"}], ids=str)
def test_a_file_for_deep_images_is_given_their_values_as_it_expects_them(stated):
    last_band_only(Path("bands"), 5)
    images = sorted(Path("bands").rglob("*.tif"))[:2]
    weightport.convert("w.safetensors", "safetensors", "five.safetensors", in_channels=5, conventions=stated)
    weightport.convert("five.safetensors", "onnx", "five.onnx")
    assert_same_predictions("five.onnx", "five.safetensors", images)


def test_a_file_of_the_first_release_runs_and_says_what_it_lacks():
    older = with_metadata(lambda metadata: {key: metadata[key] for key in RELEASED_KEYS})
    status, report = run_json("evaluate", older, "--data", "data")
    assert (status, report["image_size"]) == (0, None)
    assert "older-onnx-file" in rules_of(report, "note")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda metadata: {}, "weightport did not write"),
        (lambda metadata: metadata | {"weightport_onnx_version": "9"}, "Upgrade weightport"),
        (lambda metadata: metadata | {"conventions": "[1]"}, "is damaged"),
        (lambda metadata: metadata | {"threshold": "7"}, "is damaged"),
        (lambda metadata: metadata | {"class_names": '["cat"]'}, "more classes than"),
    ],
)
def test_a_file_that_is_not_as_we_wrote_it_is_refused(change, cause):
    result = run("predict", with_metadata(change), "data/val")
    assert (result.exit_code, cause in result.output, "changed.onnx" in result.output) == (2, True, True)


def test_what_cannot_run_the_file_says_what_can():
    assert "`predict` and `evaluate` can run this" in run("inspect", "w.onnx").output
    with pytest.raises(weightport.WeightportError, match="is an exported detector"):
        weightport.load("w.onnx")


def test_a_file_that_reads_other_files_is_not_run():
    onnx.save(onnx.load("w.onnx"), "split.onnx", save_as_external_data=True, location="tensors.bin")
    assert "reads tensors from other files" in run("predict", "split.onnx", "data/val").output


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict w.onnx data/val --image-size 100", "--set min_size=100"),
        ("evaluate w.onnx --data data --tile 64", "--set min_size=0"),
        ("predict w.onnx data/val --set max_detections=3", "built in"),
        ("convert w.safetensors --to onnx --precision int8", "needs images"),
        ("convert w.safetensors --to safetensors --precision float16", "is for ONNX files"),
        ("convert w.safetensors --to onnx -o new.onnx --calib nowhere", "does not exist"),
        ("convert w.safetensors --to onnx --only backbone --threshold 0.4", "no box head"),
    ],
)
def test_options_that_cannot_apply_are_refused(command, cause):
    result = run(*command.split())
    assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_limits_that_are_too_low_for_the_data_are_reported():
    document = json.loads(Path("data/val.json").read_text())
    first = document["annotations"][0]
    document["annotations"] += [
        first | {"id": n, "bbox": [8 * n, 40, 7, 30], "segmentation": []} for n in range(1, 9)
    ]
    Path("data/val.json").write_text(json.dumps(document))
    assert "detection-limits" in rules_of(run_json("evaluate", "w.onnx", "--data", "data")[1], "warning")


@pytest.mark.parametrize(
    ("options", "calib", "severity", "words"),
    [
        ({}, "data/val", "note", "3 images of yours, scores above 0.05: 18 of the 18"),
        ({"min_score": 1}, None, "note", "320x240 (no detection above 1), scores above 0: 6 of the 6"),
        ({"min_score": 1}, "data/val", "warning", "neither detects anything in your images"),
        ({"proposal_min_size": 1000}, None, "warning", "saw no detection"),
    ],
)
def test_the_self_check_says_what_it_saw(options, calib, severity, words):
    write_detector(Path("own.safetensors"), tiny_detector(**SMALL | options))
    findings = weightport.convert("own.safetensors", "onnx", calib=calib).findings
    (finding,) = [one for one in findings if one.rule == "onnx-self-check"]
    assert finding.severity == severity
    assert words in " ".join([finding.message, *finding.evidence])


def test_the_plain_form_has_no_antialiased_resize_and_predicts_the_same():
    weightport.convert("w.safetensors", "onnx", "plain.onnx", plain_resize=True)
    for path, count in (("w.onnx", 1), ("plain.onnx", 0)):
        attributes = [item for node in onnx.load(path).graph.node for item in node.attribute]
        assert sum(item.name == "antialias" and item.i for item in attributes) == count
    onnx.checker.check_model("plain.onnx", full_check=True)
    assert_same_predictions("plain.onnx", "w.safetensors", "data/val")


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_plain_resizing_is_torchs_antialiased_one(mode):
    graph = GraphBuilder()
    image, sizes = graph.input("x", FLOAT, [1, 2, "h", "w"]), graph.input("sizes", TensorProto.INT64, [4])
    resized = image.op("Resize", None, None, sizes, mode=mode, antialias=1)
    without_antialias(proto := graph.finished("resize", {"y": (resized, FLOAT, [1, 2, "a", "b"])}))
    model = helper.make_model(proto, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
    session, rng = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    for old, new in rng.integers(2, 90, (40, 2, 2)).tolist():
        x = rng.random((1, 2, *old), np.float32)
        expected = F.interpolate(torch.from_numpy(x), new, mode=f"bi{mode}", antialias=True)
        np.testing.assert_allclose(session.run(None, {"x": x, "sizes": [1, 2, *new]})[0], expected, atol=2e-5)


@pytest.mark.parametrize("head", ["rcnn", "fcos", "backbone"])
@pytest.mark.parametrize(
    ("precision", "stored"), [("float16", TensorProto.FLOAT16), ("int8", TensorProto.INT8)]
)
def test_a_lower_precision_is_stored_measured_and_run(head, precision, stored):
    if head != "rcnn":
        Path("w.safetensors").unlink()
        write_detector(
            Path("w.safetensors"), tiny_backbone() if head == "backbone" else tiny_one_stage(head, **SMALL)
        )
    options = "--to", "onnx", "-o", "low.onnx", "--precision", precision, "--calib", "data/train"
    status, report = run_json("convert", "w.safetensors", *options)

    onnx.checker.check_model(model := onnx.load("low.onnx"), full_check=True)
    sizes = [(tensor.data_type, np.prod(tensor.dims)) for tensor in model.graph.initializer]
    assert sum(size for kind, size in sizes if kind == stored) > 0.7 * sum(size for _, size in sizes)
    assert (status, report["reduction"]["images"]) == (0, 2)
    if head == "backbone":
        assert 0 < report["reduction"]["relative_error"] < (0.01 if precision == "float16" else 0.25)
        assert "no box head" in run("predict", "low.onnx", "data/val").output
    else:
        assert report["reduction"]["agreement"] >= (0.9 if precision == "float16" else 0.4)
        result = weightport.predict("low.onnx", "data/val", min_score=0.01)
        assert all(one.detections for one in result.predictions)


@pytest.mark.parametrize("body", ["transformers/dinov2", "transformers/swin"])
@pytest.mark.parametrize(("precision", "bound"), [("float16", 0.01), ("int8", 0.25)])
def test_a_transformer_takes_every_form(body, precision, bound, tmp_path):
    options = {"precision": precision, "calib": "data/val", "plain_resize": True}
    result = weightport.convert(saved(body, tmp_path)[1], "onnx", "body.onnx", **options)
    assert 0 < result.reduction["relative_error"] < bound
    attributes = [item for node in onnx.load("body.onnx").graph.node for item in node.attribute]
    assert not any(item.name == "antialias" and item.i for item in attributes)


def test_balanced_rounding_keeps_each_kernels_sum_on_the_steps_that_onnxruntime_takes():
    rows = np.random.default_rng(0).standard_normal((6, 45), np.float32) * np.float32([[1]] * 5 + [[0]])
    rounded, step = balanced_rounding(rows, 9), np.abs(rows).max(1, keepdims=True) / 64
    assert (np.abs(rounded - rows) <= step).all()
    assert (np.abs((rounded - rows).reshape(6, 5, 9).sum(2)) <= 0.501 * step).all()
    for row in rounded:
        _, scale, integers = quantize_data(row, TensorProto.INT8, symmetric=True, reduce_range=True)
        np.testing.assert_allclose(integers * scale, row, atol=1e-6)


def test_a_precision_that_ruins_the_detections_is_a_warning(monkeypatch):
    from weightport.export import precision

    real = precision.to_int8
    monkeypatch.setattr(
        precision, "to_int8", lambda model, images: real(model, (x * 0.05 + 110 for x in images))
    )
    finding = weightport.convert(
        "w.safetensors", "onnx", "low.onnx", precision="int8", calib="data/train"
    ).findings[-1]
    assert (finding.severity, "loses or changes many" in finding.message) == ("warning", True)


def test_weights_too_large_for_one_file_are_refused_before_they_are_read():
    weight = Tensor("fc.weight", (2**26, 16), np.dtype(np.float16), lambda: pytest.fail("It was read."))
    huge = tiny_backbone().with_modules({"classifier": Linear(weight, None)})

    with pytest.raises(weightport.WeightportError, match=r"4\.0 GiB in float32"):
        export_onnx(huge, Path("huge.onnx"))


def test_layers_whose_values_would_overflow_stay_in_float32():
    backbone = tiny_backbone()
    first = backbone.modules[backbone.first_conv]
    loud = replace(first, weight=first.weight.then(lambda weight: weight * 1e5))
    write_detector(Path("loud.safetensors"), backbone.with_modules({backbone.first_conv: loud}))
    result = weightport.convert("loud.safetensors", "onnx", precision="float16")
    assert "in float32, being too large" in " ".join(result.findings[-1].evidence)
    assert result.reduction["relative_error"] < 0.01
