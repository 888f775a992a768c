"""Real weights through every layout, judged by torchvision, timm and transformers themselves."""

import pickle
import runpy
from functools import cache

import numpy as np
import pytest
import torch
import torchvision
from torch.nn import functional

import weightport
from tests.support.cli import rules_of, run, run_json
from tests.support.places import DETR, RESNET18, RESNET50, TRANSFORMERS_RESNET50
from tests.support.recordings import relative_error
from tests.support.resnets import calibrated, picture, pretrained, res5

FORMATS = [
    "detectron-pkl",
    "detectron2-pkl",
    "mmdet-pth",
    "tensorpack-npz",
    "timm-safetensors",
    "transformers-safetensors",
    "torchvision-pth-legacy",
    "safetensors",
]


def in_torchvision(source, folder, **reading):
    """res5, from the model that our Python file builds."""
    builder = weightport.convert(source, "torchvision-pth", folder / "back.pth", **reading).outputs[1]
    script = runpy.run_path(str(builder))
    return res5(script["build_model"](), script["MEAN"], script["STD"])


def normalised():
    return torchvision.transforms.functional.normalize(
        picture(), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )


@cache
def reference(source):
    if source == RESNET50:
        return res5(pretrained(50))
    from transformers import ResNetModel

    with torch.no_grad():
        return ResNetModel.from_pretrained(source.removeprefix("hf://"))(normalised()).last_hidden_state


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", [RESNET50, TRANSFORMERS_RESNET50])
def test_resnet50_keeps_res5_through_each_layout_and_back(source, format, tmp_path):
    there = weightport.convert(source, format, tmp_path / "there.weights")
    assert there.findings == ()
    assert there.components["backbone"] == (265, 265)
    assert relative_error(in_torchvision(there.outputs[0], tmp_path), reference(source)) < 1e-4


def test_detrs_backbone_is_taken_and_its_transformer_dropped_by_rule():
    result = weightport.inspect(DETR)
    assert (result.layout, result.components, result.findings) == (
        "transformers",
        {"backbone": (265, 265)},
        (),
    )


def test_timm_loads_our_folder(tmp_path):
    import timm

    weightport.convert(TRANSFORMERS_RESNET50, "timm-safetensors", tmp_path / "model")
    model = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
    assert tuple(model.pretrained_cfg["mean"]) == (0.485, 0.456, 0.406)
    assert (
        relative_error(model.forward_features(normalised()).detach(), reference(TRANSFORMERS_RESNET50)) < 1e-5
    )


def test_transformers_loads_our_folder_with_its_stride_placement(tmp_path):
    from transformers import ResNetForImageClassification

    weightport.convert(
        RESNET50, "transformers-safetensors", tmp_path / "model", conventions={"stride_in": "1x1"}
    )
    model, loading = ResNetForImageClassification.from_pretrained(
        tmp_path / "model", output_loading_info=True
    )
    assert not any(loading.values())
    expected = pretrained(50)
    for stage in (expected.layer2, expected.layer3, expected.layer4):
        stage[0].conv1.stride, stage[0].conv2.stride = 2, 1
    assert relative_error(model.resnet(normalised()).last_hidden_state.detach(), res5(expected)) < 1e-5
    assert relative_error(in_torchvision(tmp_path / "model", tmp_path), res5(expected)) < 1e-5


def detectron_res5(path):
    """Detectron's ResNet, computed from its blobs and config with none of our code."""
    import yaml

    blobs = {
        k: torch.tensor(v) for k, v in pickle.loads(path.read_bytes(), encoding="latin1")["blobs"].items()
    }
    config = yaml.safe_load(path.with_suffix(".yaml").read_text())

    def layer(x, name, stride=1, groups=1, norm=None):
        weight, norm = blobs[f"{name}_w"], norm or name
        x = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=groups)
        return x * blobs[f"{norm}_bn_s"][:, None, None] + blobs[f"{norm}_bn_b"][:, None, None]

    x = picture().flip(1) * 255 - torch.tensor(config["PIXEL_MEANS"]).view(3, 1, 1)
    x = functional.max_pool2d(layer(x, "conv1", 2, norm="res_conv1").relu(), 3, 2, 1)
    for block in (key.removesuffix("_branch2a_w") for key in blobs if key.endswith("_branch2a_w")):
        stride = 2 if block in ("res3_0", "res4_0", "res5_0") else 1
        first, second = (stride, 1) if config["RESNETS"]["STRIDE_1X1"] else (1, stride)
        y = layer(x, f"{block}_branch2a", first).relu()
        y = layer(y, f"{block}_branch2b", second, config["RESNETS"]["NUM_GROUPS"]).relu()
        shortcut = layer(x, f"{block}_branch1", stride) if block.endswith("_0") else x
        x = (layer(y, f"{block}_branch2c") + shortcut).relu()
    return x


def test_a_data_parallel_resnext101_trained_on_minus_one_to_one_converts_for_detectron(tmp_path):
    """The conversion that people try by hand, and that ends in a loss of 1e13."""
    half = (0.5, 0.5, 0.5)
    torch.manual_seed(0)
    model = calibrated(torchvision.models.resnext101_32x8d(), half, half)
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"epoch": 90, "arch": "resnext101", "state_dict": state}, tmp_path / "model_best.pth.tar")

    status, report = run_json(
        "convert",
        tmp_path / "model_best.pth.tar",
        "--input",
        "minus-one-to-one",
        "--to",
        "detectron-pkl",
        "-o",
        tmp_path,
    )

    assert (status, report["outputs"][0]) == (0, str(tmp_path / "model_best.detectron.pkl"))
    assert (
        relative_error(detectron_res5(tmp_path / "model_best.detectron.pkl"), res5(model, half, half)) < 1e-4
    )


def test_fold_input_makes_the_stock_pixel_settings_work_and_says_that_the_mean_is_inexact(tmp_path):
    result = weightport.convert(RESNET50, "detectron-pkl", tmp_path / "r50.pkl", fold_input=True)
    assert "PIXEL_MEANS: [[[102.9801, 115.9465, 122.7717]]]" in result.outputs[1].read_text()
    assert [difference.name for difference in result.differences if not difference.exact] == ["mean"]
    assert 1e-5 < relative_error(detectron_res5(result.outputs[0]), reference(RESNET50)) < 1e-2


def test_renaming_alone_is_bit_exact_and_keeps_half_precision(tmp_path):
    state = {k: v.bfloat16() for k, v in pretrained(18).state_dict().items() if "num_batches" not in k}
    torch.save(state, tmp_path / "in.pth")
    weightport.convert(tmp_path / "in.pth", "safetensors", tmp_path / "canonical.safetensors")
    weightport.convert(tmp_path / "canonical.safetensors", "torchvision-pth", tmp_path / "out.pth")
    back = torch.load(tmp_path / "out.pth", weights_only=True)
    assert all(back[key].dtype == torch.bfloat16 and torch.equal(back[key], state[key]) for key in state)


def test_a_group_norm_body_keeps_its_output(tmp_path):
    torch.manual_seed(0)
    model = calibrated(torchvision.models.resnet50(norm_layer=lambda width: torch.nn.GroupNorm(32, width)))
    torch.save(model.state_dict(), source := tmp_path / "gn.pth")
    for number, format in enumerate(["detectron-pkl", "mmdet-pth", "tensorpack-npz", "timm-safetensors"]):
        source = weightport.convert(source, format, tmp_path / f"{number}.weights").outputs[0]
    assert relative_error(in_torchvision(source, tmp_path), res5(model)) < 1e-4


def test_an_assumed_convention_stays_assumed_and_a_stated_one_is_remembered(tmp_path):
    for format in ("detectron2-pkl", "torchvision-pth"):  # one embeds its record; one has only a config
        path = weightport.convert(RESNET18, format, tmp_path / format, input="imagenet").outputs[0]
        conventions = weightport.inspect(path).conventions
        assert conventions.source_of("padding") == "assumed"
        assert conventions.source_of("mean") in ("embedded", "beside")
        np.testing.assert_allclose(conventions.input.pixel_std, (58.395, 57.12, 57.375))


def test_a_stride_that_the_target_cannot_express_is_a_warning_and_strict_writes_nothing(tmp_path):
    arguments = (
        "convert",
        RESNET50,
        "--set",
        "stride_in=1x1",
        "--to",
        "timm-safetensors",
        "-o",
        tmp_path / "a.st",
    )
    assert run(*arguments, "--strict").exit_code == 1
    assert not list(tmp_path.iterdir())
    status, report = run_json(*arguments)
    assert (status, rules_of(report)) == (0, {"not-expressible"})


def test_a_raw_caffe2_classifier_keeps_its_statistics_and_is_told_that_detectron_would_not(tmp_path):
    model, blobs = pretrained(50), {}
    leaves = {"weight": "_bn_s", "bias": "_bn_b", "running_mean": "_bn_rm", "running_var": "_bn_riv"}
    pairs = {"conv1": (model.conv1, model.bn1)}
    for stage in range(1, 5):
        for number, block in enumerate(getattr(model, f"layer{stage}")):
            convs = {
                f"2{x}": (getattr(block, f"conv{n}"), getattr(block, f"bn{n}"))
                for n, x in enumerate("abc", 1)
            }
            convs |= {"1": tuple(block.downsample)} if block.downsample else {}
            pairs |= {f"res{stage + 1}_{number}_branch{branch}": pair for branch, pair in convs.items()}
    for name, (conv, norm) in pairs.items():
        blobs[f"{name}_w"] = conv.weight.detach().numpy()
        owner = "res_conv1" if name == "conv1" else name
        blobs |= {owner + leaf: getattr(norm, field).detach().numpy() for field, leaf in leaves.items()}
    (raw := tmp_path / "raw.pkl").write_bytes(pickle.dumps(blobs))

    result = weightport.convert(
        raw, "detectron-pkl", tmp_path / "out.pkl", input="imagenet", conventions={"stride_in": "3x3"}
    )

    assert [(finding.rule, finding.severity) for finding in result.findings] == [
        ("ignored-statistics", "note")
    ]
    assert relative_error(detectron_res5(result.outputs[0]), reference(RESNET50)) < 1e-4
    assert rules_of(run_json("inspect", raw, "--config", result.outputs[1])[1]) >= {"ignored-statistics"}
