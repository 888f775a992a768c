"""ResNet-C and -D, against live timm and against listings of what MMDetection saves."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file

import weightport
from tests.support.listings import hollow, listing, open_arrays, planned, shapes_of, torch_shapes
from tests.support.recordings import probe, relative_error
from tests.support.resnets import IMAGENET, calibrated_timm
from tests.support.runs import write_dataset
from weightport import WeightportError
from weightport.detector.backbone import Backbone
from weightport.reading.opening import open_checkpoint


def normalised(image):
    mean, std = torch.tensor(IMAGENET)[:, :, None, None]
    return ((image / 255 - mean) / std)[None]


@pytest.fixture(scope="module")
def resnet18d(tmp_path_factory):
    path = tmp_path_factory.mktemp("resnet_d") / "resnet18d.pth"
    torch.save(calibrated_timm("resnet18d").state_dict(), path)
    return path


@pytest.mark.parametrize(
    ("name", "arguments", "called"),
    [
        ("resnet50d", {}, "ResNet-50-D"),
        ("resnet50c", {}, "ResNet-50-C"),
        ("resnet18d", {}, "ResNet-18-D"),
        ("resnet10t", {}, "ResNet-10-D"),
        ("resnet50s", {}, "ResNet-50-C"),
        ("resnext50d_32x4d", {}, "ResNeXt-50-D 32x4d"),
        ("resnet26", {"avg_down": True}, "ResNet-26 with pooled shortcuts"),
    ],
)
@torch.no_grad()
def test_features_equal_timms_and_timm_rebuilds_the_model_from_our_folder(name, arguments, called, tmp_path):
    model = calibrated_timm(name, **arguments)
    torch.save(model.state_dict(), tmp_path / "in.pth")
    result = weightport.convert(tmp_path / "in.pth", "safetensors", tmp_path / "canonical.safetensors")
    assert (result.layout, result.architecture) == ("timm", called)

    checkpoint = open_checkpoint(result.outputs[0]).checkpoint
    for height, width in ((96, 128), (67, 93)):  # odd sides make the pooling round up
        image = probe()[:, :height, :width]
        theirs = model.forward_intermediates(normalised(image), 4, intermediates_only=True)
        for backbone in (Backbone(checkpoint), Backbone(checkpoint, fast=True)):
            ours = backbone.stages(backbone.prepare([image], "native").pixels).values()
            errors = [relative_error(a, b) for a, b in zip(ours, theirs, strict=True)]
            assert max(errors) < 1e-4
    print(f"{name}: features {max(errors):.1e}")

    weightport.convert(result.outputs[0], "timm-safetensors", tmp_path / "folder")
    rebuilt = timm.create_model(f"local-dir:{tmp_path / 'folder'}").eval()
    rebuilt.load_state_dict(load_file(tmp_path / "folder" / "model.safetensors"))
    assert torch.equal(rebuilt(normalised(image)), model(normalised(image)))


@pytest.mark.parametrize(
    ("keys", "twin"), [("mmdet-resnet50_v1c", "resnet50c"), ("mmdet-resnet50_v1d", "resnet50d")]
)
def test_mmdetections_names_are_read_and_written(keys, twin):
    theirs, timms = listing(keys), torch_shapes(lambda: timm.create_model(twin, num_classes=0))
    inside = {f"backbone.{key}": value for key, value in theirs.items()}
    for shapes, layout in ((theirs, "mmdet-resnet"), (inside, "mmdet"), (timms, "timm")):
        opened = open_arrays(hollow(shapes))
        assert (opened.layout, opened.findings) == (layout, ())
        for target, expected in (("mmdet-pth", inside), ("timm-safetensors", timms)):
            written = shapes_of(planned(opened.checkpoint, target).tensors)
            assert written == {key: shape for key, (shape, _) in expected.items()}


@pytest.mark.parametrize(
    "lost",
    [
        "conv1.0.weight",
        "conv1.4.running_var",
        "conv1.6.weight",
        "layer3.0.downsample.1.weight",
        "layer1.0.downsample.2.bias",
    ],
)
def test_a_missing_tensor_is_named(lost):
    shapes = torch_shapes(lambda: timm.create_model("resnet50d"))
    del shapes[lost]
    (finding,) = open_arrays(hollow(shapes)).findings
    assert (finding.rule, finding.where, finding.items) == ("missing-tensors", lost, ())


@pytest.mark.parametrize(
    "target", ["torchvision", "detectron", "detectron2", "tensorpack", "transformers", "keras", "gluon"]
)
@pytest.mark.parametrize(
    ("arguments", "part"),
    [({"stem_type": "deep", "stem_width": 32}, "deep stem"), ({"avg_down": True}, "pooled shortcuts")],
)
def test_a_layout_without_the_part_refuses_it_by_name(target, arguments, part):
    checkpoint = open_arrays(
        hollow(torch_shapes(lambda: timm.create_model("resnet50", **arguments)))
    ).checkpoint
    with pytest.raises(WeightportError, match=f"it has no {part}"):
        planned(checkpoint, target)


def test_a_relative_that_no_table_describes_is_refused():
    with pytest.raises(WeightportError, match="does not support"):
        open_arrays(hollow(listing("mmpretrain-resnet50_v1d")))


@pytest.mark.parametrize("name", ["resnetrs50", "seresnext26d_32x4d"])
def test_relatives_that_only_timm_builds_are_read_as_its_own(name):
    opened = open_arrays(hollow(torch_shapes(lambda: timm.create_model(name))))
    assert opened.complete and opened.checkpoint.architecture.body.name == name


def test_a_twin_that_only_its_config_gives_away_is_refused(resnet18d, tmp_path):
    config = weightport.convert(resnet18d, "timm-safetensors", tmp_path / "folder").outputs[1]
    config.write_text(json.dumps({"architecture": "resnetaa34d"}))
    with pytest.raises(WeightportError, match="average pooling at each stride"):
        open_checkpoint(tmp_path / "folder")


@pytest.mark.parametrize(
    ("backbone", "wrong"),
    [
        ("type='ResNetV1d'", []),
        ("type='ResNet', deep_stem=True, avg_down=True", []),
        ("type='ResNet', deep_stem=True", ["avg_down"]),
        ("type='ResNet'", ["deep_stem", "avg_down"]),
    ],
)
def test_an_mmdetection_config_is_held_against_the_stem_and_the_shortcuts(
    resnet18d, tmp_path, backbone, wrong
):
    (tmp_path / "config.py").write_text(f"model = dict(backbone=dict(depth=18, {backbone}))\n")
    findings = weightport.inspect(resnet18d, config=tmp_path / "config.py").findings
    lines = [line for f in findings if f.rule == "config-mismatch" for line in f.evidence]
    assert lines == [f"model.backbone.{key} is False; the weights need True" for key in wrong]


@pytest.mark.parametrize("exporter", ["ours", "torch"])
@torch.no_grad()
def test_an_onnx_graph_is_read_as_resnet_d(resnet18d, tmp_path, exporter):
    model, image, path = calibrated_timm("resnet18d"), probe()[:, :67, :93], tmp_path / "model.onnx"
    if exporter == "ours":
        weightport.convert(resnet18d, "onnx", path)
    else:
        torch.onnx.export(model, (normalised(image),), path, verbose=False)
    opened = open_checkpoint(path)
    assert (str(opened.checkpoint.architecture), opened.findings) == ("ResNet-18-D", ())
    backbone = Backbone(opened.checkpoint)
    logits = backbone.logits(backbone.prepare([image], "native").pixels)
    assert relative_error(logits, model(normalised(image))) < 1e-4


def test_verify_runs_it_and_names_a_swapped_kernel_in_the_stem(resnet18d, tmp_path):
    converted = weightport.convert(resnet18d, "mmdet-pth", tmp_path / "out.pth").outputs[0]
    result = weightport.verify(converted, against=resnet18d, images=2)
    assert {"stem2", "stem3", "res3.0.pooled_shortcut"} <= set(result.errors)
    assert max(result.errors.values()) < 1e-4

    state = torch.load(resnet18d)
    state["conv1.3.weight"] = state["conv1.3.weight"].transpose(0, 1).contiguous()
    torch.save(state, tmp_path / "wrong.pth")
    findings = weightport.verify(tmp_path / "wrong.pth", against=resnet18d, images=2).findings
    (found,) = (finding for finding in findings if finding.rule == "differs-from-source")
    assert found.where == "conv1.3.weight" and "inputs and outputs are swapped" in found.message


def test_finetune_freezes_the_whole_stem_and_its_result_goes_to_mmdetection_and_onnx(resnet18d, tmp_path):
    options = {"steps": 2, "image_size": 64, "rois": 8, "task": "box", "frozen_stages": 1, "verify": False}
    run = weightport.finetune(resnet18d, write_dataset(tmp_path / "data"), output=tmp_path / "run", **options)
    before, after = (open_checkpoint(path).checkpoint.modules for path in (resnet18d, run.last))
    moved = [
        name
        for name in ("stem", "stem2", "stem3", "res2.0.conv1", "res3.0.pooled_shortcut")
        if (before[name].weight.load() != after[name].weight.load()).any()
    ]
    assert moved == ["res2.0.conv1", "res3.0.pooled_shortcut"]

    converted = weightport.convert(run.last, "mmdet-pth", tmp_path / "out.pth")
    assert "ResNet-18-D FPN" in weightport.inspect(converted.outputs[0]).architecture
    exported = weightport.convert(run.last, "onnx", tmp_path / "out.onnx")
    assert [f.severity for f in exported.findings if f.rule == "onnx-self-check"] == ["note"]
