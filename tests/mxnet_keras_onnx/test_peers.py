"""Real MXNet and Keras load what we write, and we read what they save, with the same results."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import timm
import torch
import torchvision

import weightport
from tests.mxnet_keras_onnx.helpers import alarms, imagenet_input, logits_of, picture
from tests.support.peers import run_in
from tests.support.places import RESNET50
from tests.support.recordings import FOLDER, Recording, probe, relative_error
from weightport.reading.opening import open_checkpoint

pytestmark = pytest.mark.peers


def results_of(peer, folder, images, *task):
    np.save(folder / "images.npy", images)
    run_in(peer, Path(__file__).with_name(f"in_{peer}.py"), *task, folder)
    return np.load(folder / "results.npz")


@torch.no_grad()
def timm_logits(images, stride_in="3x3"):
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    for stage in (model.layer2, model.layer3, model.layer4) if stride_in == "1x1" else ():
        stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    return model(imagenet_input(images))


def test_gluon_runs_timms_weights(tmp_path):
    images = picture()
    result = weightport.convert(RESNET50, "mxnet-params", tmp_path / "ours.params")
    weightport.convert(RESNET50, "mxnet-params", tmp_path / "stock.params", conventions={"stride_in": "1x1"})

    results = results_of("mxnet", tmp_path, images, "load")

    assert [finding.rule for finding in alarms(result)] == ["stride-placement"]
    assert relative_error(results["built"], timm_logits(images)) < 1e-4
    assert relative_error(results["stock"], timm_logits(images, "1x1")) < 1e-4


def test_we_run_what_gluon_saves_and_exports(tmp_path):
    results = results_of("mxnet", tmp_path, picture(), "save")

    paths = sorted(tmp_path.glob("*.params"))
    assert len(paths) == 6
    for path in paths:
        opened = open_checkpoint(path)
        assert alarms(opened) == [], path.name
        assert relative_error(logits_of(opened.checkpoint, picture()), results[path.name[:11]]) < 1e-4, (
            path.name
        )


@pytest.mark.parametrize("name", ["mxrcnn-resnet50", "mxrcnn-vgg16"])
def test_mx_rcnns_own_graph_gives_its_recorded_results_from_weights_that_we_rewrote(tmp_path, name):
    recording, kept = Recording(name), 12  # proposals, to spare the box head
    canonical = weightport.convert(
        recording.save(tmp_path), "safetensors", tmp_path, conventions={"proposals_after_nms": kept}
    )
    weightport.convert(canonical.outputs[0], "mxrcnn-params", tmp_path / "ours-0000.params")
    symbol = json.loads((FOLDER / name / "symbol.json").read_text())
    next(node for node in symbol["nodes"] if node["name"] == "rois")["attrs"]["rpn_post_nms_top_n"] = str(
        kept
    )
    (tmp_path / "model-symbol.json").write_text(json.dumps(symbol))
    images = probe().permute(1, 2, 0)[None].numpy() - ((123.68, 116.779, 103.939) if "vgg" in name else 0)

    results = results_of("mxnet", tmp_path, images, "detect")

    np.testing.assert_allclose(results["model ours rois"], recording.outputs["proposals"][:kept], atol=0.1)
    for output in ("rois", "scores", "deltas"):
        for symbol in ("model", "ours"):
            assert relative_error(results[f"{symbol} ours {output}"], results[f"model model {output}"]) < 1e-4


def narrow_vgg16():
    torch.manual_seed(0)
    widths = [8, 8, "M", 8, 8, "M", 12, 12, 12, "M", 16, 16, 16, "M", 16, 16, 16, "M"]
    model = torchvision.models.VGG(torchvision.models.vgg.make_layers(widths), init_weights=False)
    for index, (inputs, outputs) in {0: (16 * 49, 32), 3: (32, 32), 6: (32, 10)}.items():
        model.classifier[index] = torch.nn.Linear(inputs, outputs)
    for name, values in model.named_parameters():
        if name.endswith("weight"):
            torch.nn.init.kaiming_normal_(values)
    return model.eval()


def test_keras_runs_what_we_write_and_we_run_what_it_saves(tmp_path):
    images, vgg, source = picture(224), narrow_vgg16(), Recording("keras-resnet50").save(tmp_path)
    torch.save(vgg.state_dict(), tmp_path / "vgg16.pth")
    weightport.convert(RESNET50, "keras-h5", tmp_path / "timm.h5")
    weightport.convert(tmp_path / "vgg16.pth", "keras-h5", tmp_path / "vgg.h5")
    gluon = weightport.convert(source, "mxnet-params", tmp_path)
    weightport.convert(gluon.outputs[0], "keras-h5", tmp_path / "stock.h5")

    results = results_of("keras", tmp_path, images)

    assert relative_error(results["timm"], timm_logits(images).softmax(1)) < 1e-4
    assert relative_error(results["vgg"], vgg(imagenet_input(images)).softmax(1).detach()) < 1e-4
    with h5py.File(
        shutil.copy(tmp_path / "saved.weights.h5", tmp_path / "nameless.weights.h5"), "r+"
    ) as file:
        for layer in file["layers"].values():
            del layer["vars"].attrs["name"]
    for name in (source.name, "saved.keras", "saved.h5", "saved.weights.h5", "nameless.weights.h5"):
        opened = open_checkpoint(tmp_path / name)
        assert alarms(opened) == [], name
        assert relative_error(logits_of(opened.checkpoint, images).softmax(1), results["stock"]) < 1e-4, name
