"""A ResNet is recovered from its graph, and computes what the exported model did."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision

from tests.mxnet_keras_onnx.helpers import (
    alarms,
    file_of,
    imagenet_input,
    logits_of,
    picture,
    torchvision_resnet,
)
from tests.support.cli import run_json
from tests.support.networks import tiny_backbone
from tests.support.recordings import relative_error
from weightport.export.onnx_file import export_onnx
from weightport.model.conventions import INPUT_PRESETS
from weightport.reading.opening import open_checkpoint, open_tensors

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IMAGES = picture()


def export(model, path, pixels=None, **options):
    pixels = imagenet_input(IMAGES) if pixels is None else pixels
    torch.onnx.export(model, (pixels,), path, **{"dynamo": False, "verbose": False, **options})
    with torch.no_grad():
        return model(pixels)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, {}),
        ({"block": "BasicBlock"}, {}),
        ({"stride_in": "1x1", "groups": 2, "width_per_group": 8}, {}),
        ({"block": "BasicBlock"}, {"do_constant_folding": False}),
        ({"block": "BasicBlock", "norm_layer": torchvision.ops.FrozenBatchNorm2d}, {}),
        pytest.param({}, {"dynamo": True}, marks=pytest.mark.slow),
        pytest.param({"stride_in": "1x1"}, {"dynamo": True, "optimize": False}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_torch_exports_give_the_logits_of_their_model(tmp_path, model, options):
    expected = export(torchvision_resnet(**model), tmp_path / "m.onnx", **options)

    opened = open_checkpoint(tmp_path / "m.onnx")

    assert (opened.layout, alarms(opened)) == ("onnx", [])
    assert opened.checkpoint.conventions.source_of("stride_in") == "embedded"
    assert relative_error(logits_of(opened.checkpoint, IMAGES), expected) < 1e-5


def test_preprocessing_and_eps_are_taken_from_the_graph(tmp_path):
    model = torchvision_resnet("BasicBlock")
    model.bn1.eps = model.layer3[0].bn2.eps = 0.1
    whole = torch.nn.Sequential(torch.nn.BatchNorm2d(3), model).eval()
    whole[0].running_mean, whole[0].running_var = (
        torch.tensor([90.0, 110, 130]),
        torch.tensor([900.0, 1600, 2500]),
    )
    expected = export(
        whole, tmp_path / "m.onnx", torch.from_numpy(IMAGES).permute(0, 3, 1, 2), do_constant_folding=False
    )

    opened = open_checkpoint(tmp_path / "m.onnx")

    assert alarms(opened) == []
    assert relative_error(logits_of(opened.checkpoint, IMAGES), expected) < 1e-5


def test_a_dilated_graph_is_not_taken_for_a_plain_one_by_its_names(tmp_path):
    model = torchvision_resnet("BasicBlock")
    model.layer4[0].conv2.dilation = model.layer4[0].conv2.padding = (2, 2)
    export(model, tmp_path / "m.onnx", do_constant_folding=False)

    status, report = run_json("inspect", tmp_path / "m.onnx")

    assert (status, report["layout"]) == (0, None)
    assert "layer4.0.conv2.weight is dilated" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("body", "conventions"),
    [
        ("resnet", {}),
        ("resnet", {**vars(INPUT_PRESETS["caffe"]), "stride_in": "1x1", "padding": "same-pool"}),
        ("resnet", {**vars(INPUT_PRESETS["raw"]), "padding": "same", "norm_eps": 1e-3}),
    ],
)
def test_our_own_export_reads_back_with_its_conventions(tmp_path, body, conventions):
    source = tiny_backbone(body, **conventions)
    export_onnx(source, tmp_path / "m.onnx")

    opened = open_checkpoint(tmp_path / "m.onnx")

    assert alarms(opened) == []
    assert relative_error(logits_of(opened.checkpoint, IMAGES), logits_of(source, IMAGES)) < 1e-5


def test_slim_weights_compute_what_slim_does_although_it_strides_elsewhere(rng):
    """The reference follows slim: the stride is in the 3x3 of each block's last unit."""
    variables = {"global_step": np.int64(3), "resnet_v1_50/mean_rgb": np.ones(3, "f4")}

    def conv(x, scope, width, side, stride=1):
        kernel = rng.standard_normal((side, side, x.shape[1], width), "f4") / (side * x.shape[1] ** 0.5)
        norm = dict(
            zip(
                ("moving_mean", "moving_variance", "gamma", "beta"),
                rng.uniform(0.5, 1, (4, width)).astype("f4"),
                strict=True,
            )
        )
        variables[f"resnet_v1_50/{scope}/weights"] = kernel
        variables.update({f"resnet_v1_50/{scope}/BatchNorm/{name}": values for name, values in norm.items()})
        x = F.conv2d(x, torch.from_numpy(kernel).permute(3, 2, 0, 1), stride=stride, padding=side // 2)
        return F.batch_norm(x, *map(torch.from_numpy, norm.values()))

    x = torch.from_numpy(IMAGES - np.float32([123.68, 116.78, 103.94])).permute(0, 3, 1, 2)
    x = F.max_pool2d(F.pad(conv(x, "conv1", 8, 7, 2).relu(), (0, 1, 0, 1)), 3, 2)
    for block, units in enumerate((3, 4, 6, 3), 1):
        for unit in range(1, units + 1):
            scope, stride = f"block{block}/unit_{unit}/bottleneck_v1", 2 if unit == units and block < 4 else 1
            shortcut = (
                conv(x, f"{scope}/shortcut", 16 * block, 1) if unit == 1 else x[..., ::stride, ::stride]
            )
            y = conv(conv(x, f"{scope}/conv1", 8, 1).relu(), f"{scope}/conv2", 8, 3, stride).relu()
            x = (shortcut + conv(y, f"{scope}/conv3", 16 * block, 1)).relu()
    variables["resnet_v1_50/logits/weights"] = weights = rng.standard_normal((1, 1, 64, 5), "f4")
    variables["resnet_v1_50/logits/biases"] = biases = np.arange(5, dtype="f4")

    opened = open_tensors(file_of(variables, "tensorflow"), {})

    assert (opened.layout, alarms(opened)) == ("slim", [])
    expected = x.mean((2, 3)).numpy() @ weights[0, 0] + biases
    assert relative_error(logits_of(opened.checkpoint, IMAGES), expected) < 1e-5
