"""timm's models compute what they do in timm, at any size, through training, verifying and ONNX."""

import numpy as np
import pytest
import timm
import torch
from torch.nn import functional as F

import weightport
from tests.support.cli import rules_of, run_json
from tests.support.runs import CPU, QUICK, settings_for, write_dataset
from tests.support.timm_models import MOBILENET, drawn, last_map
from tests.support.trained import saved, trained_arrays
from weightport import WeightportError
from weightport.batches.examples import first_examples
from weightport.containers.reading import read_tensors
from weightport.datasets.loading import training_data
from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.reading.opening import open_checkpoint
from weightport.training.learner import Learner, LocalBatch
from weightport.training.ranks import Ranks

slow = pytest.mark.slow


def read(name, **arguments):
    return open_checkpoint(drawn(name, **arguments).state_dict(), {"body": name}).checkpoint


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape and (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), {"train": 2, "val": 1})


@pytest.mark.parametrize(
    "name",
    ["tf_mobilenetv3_small_075", "test_byobnet", "test_nfnet", "test_efficientnet_evos", "test_convnext"],
)
@torch.no_grad()
def test_features_and_logits_are_timms_at_an_odd_size(name):
    network, pixels = Backbone(read(name)), torch.randn(2, 3, 67, 101)
    assert_close(network.stages(pixels)["stage4"], last_map(drawn(name), pixels))
    assert_close(network.logits(pixels), drawn(name)(pixels))


@torch.no_grad()
def test_a_transformer_gets_whole_patches_and_resampled_positions():
    pixels = torch.randn(1, 3, 60, 90)
    expected = last_map(drawn("test_vit3", dynamic_img_size=True), F.pad(pixels, (0, 6, 0, 4)))
    assert_close(Backbone(read("test_vit3")).stages(pixels)["stage4"], expected)


@torch.no_grad()
def test_a_body_that_is_bound_to_one_size_runs_in_tiles_and_says_so():
    model, pixels = drawn("test_vit_relpos"), torch.randn(2, 3, 100, 250)
    side = model.pretrained_cfg["input_size"][1]
    opened = open_checkpoint(model)
    assert [finding.rule for finding in opened.findings] == ["fixed-size-body"]
    tiles = F.pad(pixels, (0, 2 * side - 250, 0, side - 100)).split(side, dim=3)
    expected = torch.cat([last_map(model, tile) for tile in tiles], 3)[:, :, :7, :16]
    assert_close(Backbone(opened.checkpoint).stages(pixels)["stage4"], expected)


@pytest.mark.parametrize(
    "name",
    [
        "efficientvit_m0",  # strides 16, 32 and 64
        "mobilevitv2_050",  # it stretches a map whose side is odd
        pytest.param("eva02_tiny_patch14_224", marks=slow),
        pytest.param("inception_v3", marks=slow),  # its layers do not pad
        pytest.param("pit_ti_224", marks=slow),
    ],
)
@torch.no_grad()
def test_the_levels_have_their_strides_whatever_the_bodys_are(name):
    detector = Detector(with_heads(read(name), classes=1).checkpoint)
    levels = detector.levels(detector.stages(torch.randn(1, 3, 160, 256)))
    assert [tuple(x.shape[2:]) for x in levels.values()] == [(40, 64), (20, 32), (10, 16), (5, 8), (3, 4)]


def gradients(name, data, **settings):
    dataset, checkpoint = training_data(data).train, with_heads(read(name), classes=3).checkpoint
    chosen = settings_for(dataset, checkpoint, task="box", image_size=64, rois=8, **settings)
    learner, kept = Learner(checkpoint, chosen, Ranks(CPU)), []
    examples = first_examples(dataset, "box", checkpoint.conventions.updated({"min_size": 64}), 2)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        learner.compute_gradient(LocalBatch([examples], [1.0], (96, 96)))
    return torch.cat([p.grad.ravel() for p in learner.optimizer.parameters.values()]), len(kept)


def test_checkpointing_keeps_less_and_gives_the_same_gradients_under_drop_path(data):
    plain, _ = gradients("test_vit3", data, drop_path=0)
    dropped, kept = gradients("test_vit3", data, drop_path=0.5)
    again, fewer = gradients("test_vit3", data, drop_path=0.5, checkpointing=True)
    assert not torch.allclose(dropped, plain)
    assert torch.equal(dropped, again) and fewer < kept / 1.5


def test_a_setting_that_timms_model_lacks_is_refused_before_training(data):
    dataset, checkpoint = training_data(data).train, read("dla46x_c")
    for setting in ({"drop_path": 0.1}, {"checkpointing": True}):
        with pytest.raises(WeightportError, match=r"timm has no .* for dla46x_c"):
            settings_for(dataset, checkpoint, **setting)


def test_a_detector_on_it_trains_predicts_and_gives_its_body_back_to_timm(data, tmp_path):
    model = drawn("test_efficientnet")
    weightport.finetune(model, data=data, output=tmp_path / "run", task="box", **QUICK | {"steps": 2})
    best = tmp_path / "run" / "weights" / "best.safetensors"
    assert "timm test_efficientnet FPN" in weightport.inspect(best).architecture
    assert weightport.predict(best, [data / "val"], output=tmp_path / "found").ok

    back = weightport.convert(best, "timm", f"{tmp_path}/back/", only="backbone")
    assert "conv_head.weight" in next(f.items for f in back.findings if f.rule == "missing-tensors")
    trained, before = read_tensors(tmp_path / "back").tensors, model.state_dict()
    changed = {key for key, tensor in trained.items() if not np.array_equal(tensor.load(), before[key])}
    assert "blocks.4.0.conv_pwl.weight" in changed
    assert not any(key.startswith(("conv_stem", "blocks.1.")) or "running" in key for key in changed)


@pytest.mark.parametrize(
    "name",
    [
        "test_efficientnet",
        *(
            pytest.param(name, marks=slow)
            for name in (
                "tf_mobilenetv3_small_075",
                "test_vit3",
                "test_vit_relpos",
                "eva02_tiny_patch14_224",
                "mobilevit_xxs",
            )
        ),
    ],
)
def test_it_is_exported_to_onnx_for_any_size(name, tmp_path):
    result = weightport.convert(drawn(name), "onnx", tmp_path / "a.onnx")
    assert next(f.severity for f in result.findings if f.rule == "onnx-self-check") == "note"


def test_in_channels_keeps_the_response_to_grey_or_is_refused(tmp_path):
    weightport.convert(drawn("test_efficientnet"), "timm", f"{tmp_path}/grey/", in_channels=1)
    assert timm.create_model(f"local-dir:{tmp_path}/grey", pretrained=True).conv_stem.in_channels == 1
    grey = torch.full((1, 64, 64), 90.0)
    one, three = Backbone(open_checkpoint(tmp_path / "grey").checkpoint), Backbone(read("test_efficientnet"))
    ours, theirs = (
        n.stages(n.prepare([x], "native").pixels) for n, x in ((one, grey), (three, grey.repeat(3, 1, 1)))
    )
    assert_close(ours["stage1"][..., 6:10, 6:10], theirs["stage1"][..., 6:10, 6:10])
    with pytest.raises(WeightportError, match="standardises its own filters"):
        weightport.convert(drawn("test_nfnet"), "timm", f"{tmp_path}/other/", in_channels=1)


def test_verify_passes_a_trained_mobilenet_and_finds_the_first_layer_that_differs(tmp_path):
    status, report = run_json("verify", MOBILENET, "--images", 4)
    assert (status, rules_of(report)) == (0, set())

    arrays, key = dict(trained_arrays(MOBILENET)), "blocks.2.1.conv_dw.weight"
    arrays[key] = arrays[key].swapaxes(2, 3).copy()
    path = saved(arrays, tmp_path / "port.safetensors")
    status, report = run_json(
        "verify", path, "--body", "mobilenetv3_small_100", "--against", MOBILENET, "--images", 4
    )
    assert (status, report["first_bad_layer"]) == (1, key)
    assert "height and width are swapped" in report["findings"][0]["message"]


def test_against_names_a_tensor_that_is_no_layer():
    state, key = dict(drawn("test_vit3").state_dict()), "blocks.2.ls1.gamma"
    state[key] = state[key].flip(0)
    result = weightport.verify(state, body="test_vit3", against=drawn("test_vit3"), images=2)
    assert next(f.where for f in result.findings if f.rule == "differs-from-source") == key


def test_against_tells_twins_apart():
    state = drawn("test_efficientnet_ln").state_dict()
    other = {"against": state, "against_reading": {"body": "test_efficientnet_gn"}}
    result = weightport.verify(state, body="test_efficientnet_ln", images=2, **other)
    assert any("they are different networks" in finding.message for finding in result.findings)
