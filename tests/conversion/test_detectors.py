"""Whole detectors, written in each layout and judged by what their source framework recorded."""

from dataclasses import replace

import pytest

import weightport
from tests.support.frameworks import detect_in
from tests.support.recordings import PROBE, Recording, as_arrays, assert_same_detections, probe
from weightport.detector.network import Detector
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

RECORDING = Recording("detectron2-mask-fpn")
NAMES = ("cat", 'a "dog"\n{{fileDirname}}', "größe")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    checkpoint = RECORDING.checkpoint(folder)
    checkpoint = replace(
        checkpoint, class_names=NAMES, conventions=checkpoint.conventions.updated({"min_size": 192})
    )
    return save_checkpoint(checkpoint, "safetensors", folder / "source.safetensors").outputs[0]


@pytest.mark.parametrize(
    "format", ["detectron-pkl", "detectron2-pth", "mmdet-pth", "tensorpack-npz", "torchvision-pth"]
)
def test_the_listed_differences_are_all_that_a_conversion_changes(source, format, tmp_path):
    result = weightport.convert(source, format, tmp_path / "out.weights")
    lost = [difference.name for difference in result.differences if difference.treatment == "not expressible"]
    restored = {name: getattr(result.conventions, name) for name in lost}

    checkpoint = open_checkpoint(result.outputs[0], {"conventions": restored}).checkpoint

    assert checkpoint.class_names == NAMES
    found = Detector(checkpoint, fast=True).detect([probe()])[0]
    assert_same_detections(as_arrays(found, checkpoint.conventions), RECORDING.outputs)


def test_torchvision_with_our_builder_finds_detectron2s_boxes(source, tmp_path):
    builder = weightport.convert(source, "torchvision-pth", tmp_path / "model.pth").outputs[1]
    (found,) = detect_in("torchvision-pth", builder, [PROBE])
    assert_same_detections(found, {name: RECORDING.outputs[name] for name in ("boxes", "scores", "classes")})


@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn_v2", "keypointrcnn_resnet50_fpn"])
def test_the_builder_builds_torchvisions_own_models(name, tmp_path):
    import runpy

    import torch
    import torchvision

    from tests.support.listings import hollow, open_arrays, planned, torch_shapes
    from weightport.configs.framework import Delivery, framework_named

    stock = torch_shapes(
        lambda: getattr(torchvision.models.detection, name)(weights=None, weights_backbone=None)
    )
    plan = planned(open_arrays(hollow(stock)).checkpoint, "torchvision-pth")
    (text,) = framework_named("torchvision").render(
        Delivery(plan.checkpoint, plan.config_values, tmp_path / "m.pth", "{}")
    )
    (tmp_path / "m.py").write_text(text)
    with torch.device("meta"):
        built = runpy.run_path(str(tmp_path / "m.py"))["build_untrained"]().state_dict()
    assert {key: tuple(tensor.shape) for key, tensor in built.items()} == {
        key: shape for key, (shape, _) in stock.items() if "num_batches" not in key
    }
