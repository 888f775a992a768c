"""Weights for other than three bands, held against torchvision, timm and the frameworks that load them."""

import json
import re
import runpy

import numpy as np
import onnxruntime
import pytest
import tifffile
import timm
import torch
import torchvision
from safetensors.torch import load_file

import weightport
from tests.support.cli import rules_of, run, run_json
from tests.support.frameworks import SCRIPTS
from tests.support.peers import run_in
from tests.support.places import RESNET18
from tests.support.recordings import relative_error
from tests.support.resnets import IMAGENET, picture, pretrained
from weightport import WeightportError


def normalised(pixels, mean, std):
    return torchvision.transforms.functional.normalize(pixels, mean, std)


@torch.no_grad()
def stem(model, pixels):
    """Away from the border, where the zero padding stands for another grey."""
    return model.bn1(model.conv1(pixels))[..., 2:-2, 2:-2]


def own_network(folder, bands):
    """A network that somebody trained on that many bands, an image, and its res5."""
    torch.manual_seed(0)
    model = pretrained(18)
    model.conv1 = torch.nn.Conv2d(bands, 64, 7, 2, 3, bias=False)
    torch.save(model.state_dict(), folder / "in.pth")
    image = torch.randint(0, 256, (1, bands, 64, 96)).float()
    mean, std = [0.4] * bands, np.linspace(0.2, 0.3, bands).round(3).tolist()
    with torch.no_grad():
        res5 = torch.nn.Sequential(*list(model.children())[:8])(normalised(image / 255, mean, std))
    return folder / "in.pth", {"mean": mean, "std": std}, image, res5


@pytest.mark.parametrize(
    ("bands", "source", "flags"),
    [
        (1, "imagenet", {}),
        (2, "imagenet", {"mean": [0.2, 0.3], "std": [0.1]}),
        (4, "caffe", {"range": 1, "mean": [0.1, 0.2, 0.3, 0.4], "std": [0.3, 0.2, 0.1, 0.4]}),
        (13, "imagenet", {}),
    ],
)
def test_an_adapted_first_layer_answers_grey_as_before(tmp_path, bands, source, flags):
    result = weightport.convert(
        RESNET18, "torchvision-pth", tmp_path / "out.pth", in_channels=bands, input=source, **flags
    )
    written, grey = runpy.run_path(str(result.outputs[1])), picture().mean(1, keepdim=True)
    caffe = (np.array([102.9801, 115.9465, 122.7717]) / 255).tolist(), [1 / 255] * 3
    expected = stem(
        pretrained(18), normalised(grey.repeat(1, 3, 1, 1), *(IMAGENET if source == "imagenet" else caffe))
    )
    ours = stem(written["build_model"](), written["normalize"](grey.repeat(1, bands, 1, 1)))
    assert relative_error(ours, expected) < 1e-5
    assert written["MEAN"] == pytest.approx(
        flags.get("mean") or ([0.449] if bands == 1 else [*IMAGENET[0], *[0.449] * 10])
    )
    note = next(finding for finding in result.findings if finding.rule == "adapted-bands")
    assert ("average" in " ".join(note.evidence)) == (not flags)


def test_an_adapted_file_verifies_against_its_source(tmp_path):
    weightport.convert(RESNET18, "mmdet-pth", tmp_path / "out.pth", in_channels=4)
    status, report = run_json("verify", tmp_path / "out.pth", "--against", RESNET18, "--strict")
    assert (status, rules_of(report)) == (0, set())
    assert "matches its source" in report["verdict"]
    assert {"input-scale", "channel-order"} <= {
        name for name, m in report["measured"].items() if not m["verdict"]
    }


@pytest.mark.parametrize("bands", [1, 4, 13])
@torch.no_grad()
def test_other_bands_convert_as_they_are(tmp_path, bands):
    source, flags, image, expected = own_network(tmp_path, bands)
    (tmp_path / "timm").mkdir()
    weightport.convert(source, "detectron2-pkl", tmp_path / "d2.pkl", **flags)
    weightport.convert(tmp_path / "d2.pkl", "timm-safetensors", tmp_path / "timm/model.safetensors")
    model = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=False).eval()
    model.load_state_dict(load_file(tmp_path / "timm/model.safetensors"))
    config = json.loads((tmp_path / "timm/config.json").read_text())["pretrained_cfg"]
    assert config["input_size"][0] == bands
    features = model.forward_features(normalised(image / 255, config["mean"], config["std"]))
    assert relative_error(features, expected) < 1e-5

    weightport.convert(tmp_path / "d2.pkl", "onnx", tmp_path / "out.onnx")
    (features,) = onnxruntime.InferenceSession(tmp_path / "out.onnx").run(["res5"], {"image": image.numpy()})
    assert relative_error(features, expected) < 1e-4
    assert weightport.inspect(tmp_path / "out.onnx").conventions.input.on_range(1).std == pytest.approx(
        flags["std"]
    )


@torch.no_grad()
def test_transformers_builds_the_bands(tmp_path):
    from transformers import AutoModel

    source, flags, image, expected = own_network(tmp_path, 4)
    (tmp_path / "hf").mkdir()
    weightport.convert(source, "transformers-safetensors", tmp_path / "hf/model.safetensors", **flags)
    steps = json.loads((tmp_path / "hf/preprocessor_config.json").read_text())
    features = AutoModel.from_pretrained(tmp_path / "hf")(
        normalised(image / 255, steps["image_mean"], steps["image_std"])
    )
    assert relative_error(features.last_hidden_state, expected) < 1e-5


@pytest.mark.peers
@pytest.mark.parametrize("bands", [1, 4, 13])
@pytest.mark.parametrize("format", ["detectron2-pkl", "mmdet-pth"])
def test_the_frameworks_build_the_bands_and_load_the_image(tmp_path, format, bands):
    source, flags, image, expected = own_network(tmp_path, bands)
    values = image[0].permute(1, 2, 0).byte().numpy().squeeze()
    tifffile.imwrite(tmp_path / "a.tif", values)
    peer, ending = format.split("-")
    config = weightport.convert(source, format, tmp_path / f"out.{ending}", **flags).outputs[1]
    np.save(tmp_path / "a.npy", values)
    run_in(peer, SCRIPTS / "bands.py", config, tmp_path / "a.tif", tmp_path / "res5.npy")
    assert relative_error(np.load(tmp_path / "res5.npy"), expected) < 1e-4


def test_a_target_that_is_bound_to_three_bands_says_so(tmp_path):
    torch.save(torchvision.models.resnet50().state_dict(), tmp_path / "in.pth")
    for format in ("detectron-pkl", "tensorpack-npz"):
        with pytest.raises(WeightportError, match="only images of 3 bands, and this takes 4"):
            weightport.convert(tmp_path / "in.pth", format, tmp_path / "out", in_channels=4)


def test_a_config_for_three_bands_does_not_fit_four(tmp_path):
    weightport.convert(RESNET18, "detectron2-pkl", tmp_path / "three.pkl")
    weightport.convert(RESNET18, "detectron2-pkl", tmp_path / "four.pkl", in_channels=4)
    assert (
        rules_of(run_json("inspect", tmp_path / "four.pkl", "--config", tmp_path / "four.yaml")[1]) == set()
    )
    report = run_json("inspect", tmp_path / "four.pkl", "--config", tmp_path / "three.yaml")[1]
    assert rules_of(report) == {"config-mismatch"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--in-channels 0", "--in-channels cannot be 0"),
        ("--in-channels 4 --mean .1,.2,.3", "--mean has 3 numbers, but --in-channels is 4"),
        ("--std .1,.2,.3,.4", "--std has 4 numbers, but .* takes 3 bands"),
        ("--in-channels 4 --mean 120,120,120,130", "mixes two scales"),
        ("--set intensity_range=9,3", "black and then the greater one of white"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, flags, cause):
    result = run(
        "convert", RESNET18, "--to", "safetensors", "-o", tmp_path / "out.safetensors", *flags.split()
    )
    assert result.exit_code and re.search(cause, " ".join(result.output.split()))
    assert not list(tmp_path.iterdir())


def test_a_target_is_told_the_intensity_range_and_the_file_keeps_it(tmp_path):
    stated = {"intensity_range": (2990, 4200)}
    converted = weightport.convert(RESNET18, "detectron2-pkl", tmp_path / "out.pkl", conventions=stated)
    assert any("2990 is 0 and 4200 is 255" in item for f in converted.findings for item in f.items)
    weightport.convert(tmp_path / "out.pkl", "onnx", tmp_path / "out.onnx", config=tmp_path / "out.yaml")
    assert weightport.inspect(tmp_path / "out.onnx").conventions.intensity_range == (2990, 4200)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "mobilenetv3_small_050"])
@torch.no_grad()
def test_other_bodies_keep_their_response_to_grey(tmp_path, name):
    """With one mean for all bands the padding is the same grey, so every feature agrees."""
    torch.manual_seed(0)
    source = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(source, tmp_path / "in", safe_serialization=True)
    (tmp_path / "out").mkdir()
    weightport.convert(
        tmp_path / "in",
        "timm-safetensors",
        tmp_path / "out/model.safetensors",
        in_channels=5,
        input="minus-one-to-one",
    )
    adapted = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    grey = torch.rand(1, 1, 160, 160) * 2 - 1
    expected = source.forward_features(grey.repeat(1, 3, 1, 1))
    assert relative_error(adapted.forward_features(grey.repeat(1, 5, 1, 1)), expected) < 1e-4
