"""A DataParallel ResNeXt trained on [-1, 1] input, moved to Detectron by a script that drops buffers."""

import pickle
import re

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models.resnet import Bottleneck, ResNet

from tests.support.cli import rules_of, run_json


def resnext(layers, width, photos):
    """Random filters of the size that long training leaves, with statistics measured on [-1, 1] input."""
    torch.manual_seed(0)
    model = ResNet(Bottleneck, layers, num_classes=10, groups=32, width_per_group=width)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.normal_(module.weight, std=3 / module.weight[0].numel() ** 0.5)
        elif isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.3, 1.2)
            torch.nn.init.normal_(module.bias, std=0.2)
            module.momentum = None
    pixels = torch.tensor(np.stack([Image.open(path).resize((224, 224)) for path in photos.iterdir()]))
    with torch.no_grad():
        model(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    return model


def detectron_name(key):
    key = re.sub(r"layer(\d)\.(\d+)\.", lambda m: f"res{int(m[1]) + 1}_{m[2]}_", key)
    key = re.sub(r"_(conv|bn)(\d)", lambda m: f"_branch2{'abc'[int(m[2]) - 1]}{'_bn' * (m[1] == 'bn')}", key)
    key = key.replace("downsample.0", "branch1").replace("downsample.1", "branch1_bn")
    key = re.sub("^bn1", "res_conv1_bn", key).replace("fc.", "pred.")
    return key.replace("bn.weight", "bn_s").replace(".weight", "_w").replace(".bias", "_b")


@pytest.mark.parametrize(
    ("layers", "width"), [([1, 2, 4, 1], 4), pytest.param([3, 4, 23, 3], 8, marks=pytest.mark.slow)]
)
def test_our_conversion_passes_and_the_scripts_fails_at_a_named_layer(tmp_path, photos, layers, width):
    model, source = resnext(layers, width, photos), tmp_path / "model_best.pth.tar"
    torch.save({"epoch": 90, "state_dict": torch.nn.DataParallel(model).state_dict()}, source)
    blobs = {detectron_name(key): value.detach().numpy() for key, value in model.named_parameters()}
    (tmp_path / "theirs.pkl").write_bytes(pickle.dumps({"blobs": blobs}))
    quickly = "--calib", photos, "--images", 2

    status, report = run_json("verify", tmp_path / "theirs.pkl", *quickly)
    assert status == 1
    assert rules_of(report, "error") == {"lost-norm-statistics", "exploding-activations"}
    assert report["first_bad_layer"] == "conv1_w"

    ours = tmp_path / "ours.pkl"
    if layers[2] == 23:  # Detectron has no shallower ResNeXt
        assert (
            run_json("convert", source, "--to", "detectron-pkl", "--input", "minus-one-to-one", "-o", ours)[0]
            == 0
        )
        status, report = run_json("verify", ours, *quickly, "--against", source)
        assert (status, rules_of(report)) == (0, {"untrained-weights"})
        assert report["stages"][3]["error"] < 1e-3
