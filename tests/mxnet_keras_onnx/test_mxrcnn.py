"""mx-rcnn's oddities and its symbol file. tests/detector holds the comparison with its recorded outputs."""

import json
import shutil

import numpy as np
import pytest

import weightport
from tests.mxnet_keras_onnx.helpers import alarms, constant_file, file_of, listed
from tests.support.networks import tiny_detector
from tests.support.recordings import FOLDER
from tests.support.runs import QUICK, write_dataset
from weightport.containers.reading import read_tensors
from weightport.containers.writing import write_tensors
from weightport.reading.opening import open_checkpoint, open_tensors
from weightport.writing.saving import save_checkpoint


@pytest.fixture
def saved(tmp_path):
    """A small pre-activation detector as mx-rcnn's files, without our own record of its conventions."""
    detector = tiny_detector("preact", "c4", anchor_sizes=(32, 64), norm_eps=2e-5)
    save_checkpoint(detector, "mxrcnn-params", tmp_path / "net-0007.params")
    (tmp_path / "net-0007.yaml").unlink()
    return tmp_path / "net-0007.params"


def edit_symbol(weights, change):
    path = weights.with_name("net-symbol.json")
    symbol = json.loads(path.read_text())
    for node in symbol["nodes"]:
        change(node)
    path.write_text(json.dumps(symbol))


def arrays_of(path):
    return {key: tensor.load() for key, tensor in read_tensors(path).tensors.items()}


@pytest.mark.parametrize("reading", [{}, {"input": "raw"}])
def test_bn_data_becomes_the_input_convention_and_its_gamma_is_ignored(reading):
    arrays = {key: tensor.load() for key, tensor in constant_file(listed("mxrcnn-resnet50")).tensors.items()}
    arrays |= {
        "arg:bn_data_beta": np.float32([0, 1, -1]),
        "arg:bn_data_gamma": np.float32([7, 7, 7]),
        "aux:bn_data_moving_mean": np.float32([100, 110, 120]),
        "aux:bn_data_moving_var": np.float32([2500, 3600, 4900]),
    }

    given = open_tensors(file_of(arrays), reading).checkpoint.conventions.input

    np.testing.assert_allclose([given.pixel_mean, given.pixel_std], [[100, 50, 190], [50, 60, 70]], rtol=1e-6)


def test_the_test_pair_of_releases_4_and_5_is_preferred():
    shapes = listed("mxrcnn-vgg16") | {
        "arg:bbox_pred_weight_test": (84, 4096),
        "arg:bbox_pred_bias_test": (84,),
    }

    opened = open_tensors(constant_file(shapes), {})

    deltas = opened.checkpoint.modules["box.deltas"]
    assert (opened.findings, opened.checkpoint.conventions.box_weights) == ((), (1, 1, 1, 1))
    assert (deltas.bias.key, deltas.bias.load().tolist()) == ("arg:bbox_pred_bias_test", [len(shapes)] * 80)


def test_the_real_symbol_gives_anchors_and_eps(tmp_path):
    tensors = constant_file(listed("mxrcnn-resnet50")).tensors
    write_tensors("mxnet", tmp_path / "net-0010.params", tensors)
    shutil.copy(FOLDER / "mxrcnn-resnet50" / "symbol.json", tmp_path / "net-symbol.json")

    opened = open_checkpoint(tmp_path / "net-0010.params")

    conventions = opened.checkpoint.conventions
    assert (opened.layout, alarms(opened)) == ("mxrcnn", [])
    assert (conventions.anchor_sizes, conventions.norm_eps) == ((128, 256, 512), 2e-5)
    assert conventions.source_of("anchor_sizes") == conventions.source_of("norm_eps") != "assumed"


def test_a_norm_without_settings_has_mxnets_defaults(saved):
    edit_symbol(saved, lambda node: node["name"] == "bn0" and node.pop("attrs"))
    variance = arrays_of(saved)["aux:bn0_moving_var"].astype("f8")

    checkpoint = open_checkpoint(saved).checkpoint

    scale = checkpoint.modules["stem.norm"].weight.load() / np.sqrt(
        variance + checkpoint.conventions.norm_eps
    )
    np.testing.assert_allclose(scale, 1 / np.sqrt(variance + 1e-3), rtol=1e-6)


@pytest.mark.parametrize("text", ["", "{}", '{"nodes": [{"op": "relu", "name": "a", "inputs": [[5]]}]}'])
def test_a_broken_symbol_is_reported_and_not_used(saved, text):
    saved.with_name("net-symbol.json").write_text(text)

    opened = open_checkpoint(saved, {"conventions": {"anchor_sizes": (32, 64)}})

    assert opened.complete and [finding.rule for finding in alarms(opened)] == ["unreadable-config"]


def test_writing_back_changes_no_tensor(saved, tmp_path):
    source = saved
    for name in ("again", "third"):  # the second time, our record of the conventions lies beside it
        opened = open_checkpoint(source)
        assert alarms(opened) == []
        result = save_checkpoint(opened.checkpoint, opened.format, tmp_path / f"{name}-0000.params")
        assert result.findings == ()
        source = result.outputs[0]

    before, after = arrays_of(saved), arrays_of(source)
    assert before.keys() == after.keys()
    for key, values in before.items():
        np.testing.assert_allclose(after[key], values, rtol=1e-6 if "bn_data" in key else 0, err_msg=key)


def narrow(name, rng):
    """mx-rcnn's own names and depth, with a sixteenth of the channels and random values."""
    arrays = {}
    for key, shape in listed(name).items():
        sides = tuple(side // 16 if side % 64 == 0 else side for side in shape)
        if key.endswith("weight"):
            arrays[key] = rng.standard_normal(sides, "f4") / np.sqrt(np.prod(sides[1:]), dtype="f4")
        else:
            arrays[key] = np.full(sides, key.endswith(("gamma", "var")), "f4")
    if "aux:bn_data_moving_var" in arrays:
        arrays["aux:bn_data_moving_mean"][:], arrays["aux:bn_data_moving_var"][:] = 110, 3600
    else:
        arrays["arg:conv1_1_weight"] /= 60
    return arrays


@pytest.mark.parametrize(("name", "trained"), [("resnet50", "stage3_unit1_conv1"), ("vgg16", "conv5_1")])
def test_a_file_is_fine_tuned_to_other_classes_and_written_back(tmp_path, rng, name, trained):
    before = narrow(f"mxrcnn-{name}", rng)
    write_tensors("mxnet", tmp_path / "voc-0010.params", file_of(before).tensors)
    write_dataset(tmp_path / "data")

    weightport.finetune(
        tmp_path / "voc-0010.params", data=tmp_path / "data", output=tmp_path / "run", task="box", **QUICK
    )
    tuned = tmp_path / "run/weights/last.safetensors"
    result = weightport.convert(tuned, "mxrcnn-params", tmp_path / "tuned-0000.params")

    after = arrays_of(result.outputs[0])
    resized = {key: values.shape[0] for key, values in after.items() if values.shape != before[key].shape}
    assert after.keys() == before.keys() and all(difference.exact for difference in result.differences)
    assert resized == {
        f"arg:{layer}_{leaf}": rows
        for layer, rows in (("cls_score", 4), ("bbox_pred", 16))
        for leaf in ("weight", "bias")
    }
    assert 0 < np.abs(after[f"arg:{trained}_weight"] - before[f"arg:{trained}_weight"]).max() < 0.1
    assert open_checkpoint(result.outputs[0]).checkpoint.class_names == ("cat", "dog", "bird")
