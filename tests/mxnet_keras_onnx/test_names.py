"""The tables agree with the names and shapes that the real frameworks save."""

import re

import pytest

from tests.mxnet_keras_onnx.helpers import alarms, constant_file, listed
from weightport.reading.opening import open_tensors
from weightport.reading.unsupported import UnknownNetwork
from weightport.tables.layouts import available_layouts, find_target
from weightport.writing.planning import plan_conversion

LISTINGS = {
    "mxnet-gluon_resnet50_v1": ("gluon", "ResNet-50"),
    "mxnet-gluon_resnet50_v2": ("gluon-v2", "pre-activation ResNet-50"),
    "mxrcnn-resnet50": ("mxrcnn", "Faster R-CNN, pre-activation ResNet-50 C4, 20 classes"),
    "mxrcnn-vgg16": ("mxrcnn", "Faster R-CNN, VGG16, 20 classes"),
    "keras-resnet50": ("keras", "ResNet-50"),
    "keras-vgg16": ("keras", "VGG16"),
}


def opened(shapes, container="npz"):
    return open_tensors(constant_file(shapes, container), {})


def written(checkpoint, format):
    plan = plan_conversion(checkpoint, find_target(format, available_layouts()))
    return {key: tensor.shape for key, tensor in plan.tensors.items()}


@pytest.mark.parametrize("name", LISTINGS)
def test_every_listed_tensor_is_read_and_written_again(name):
    shapes = listed(name)
    found = opened(shapes)

    assert (found.layout, str(found.checkpoint.architecture), alarms(found)) == (*LISTINGS[name], [])
    assert len(found.accounting.mapped) == len(shapes)
    if found.layout != "gluon-v2":
        assert written(found.checkpoint, found.layout) == shapes


def test_keras_layers_are_written_in_the_order_that_it_loads_them_by():
    gluon = opened(listed("mxnet-gluon_resnet50_v1")).checkpoint

    assert list(written(gluon, "keras-h5").items()) == list(listed("keras-resnet50").items())


@pytest.mark.parametrize("model", ["resnet50", "vgg16"])
def test_a_keras_file_without_layer_names_is_read_by_order(model):
    numbered = opened(listed(f"keras-{model}-weights_h5"), "keras-weights")
    counters, expected = {}, {}
    for key in listed(f"keras-{model}"):
        layer, variable = key.split("/")
        kind = "batch_normalization" if layer.endswith("_bn") else "conv2d" if "conv" in layer else "dense"
        number = counters.setdefault(kind, {}).setdefault(layer, len(counters[kind]))
        index = {"kernel": 0, "bias": 1, "gamma": 0, "beta": 1, "moving_mean": 2, "moving_variance": 3}[
            variable
        ]
        expected[key] = f"layers/{kind}{f'_{number}' * bool(number)}/vars/{index}"

    assert (numbered.layout, alarms(numbered)) == ("keras", [])
    assert {path: tensor.key for path, tensor in numbered.file.tensors.items()} == expected


def caffe_style(key):
    layer, variable = key.split("/")
    if block := re.fullmatch(r"conv(\d)_block(\d)_(\d)_(conv|bn)", layer):
        branch = ("1", "2a", "2b", "2c")[int(block[3])]
        layer = f"{block[4].replace('conv', 'res')}{block[1]}{'abcdef'[int(block[2]) - 1]}_branch{branch}"
    return {"conv1_conv": "conv1", "conv1_bn": "bn_conv1", "predictions": "fc1000"}.get(
        layer, layer
    ) + f"/{variable}"


def test_the_older_keras_names_mean_the_same_layers_with_another_eps():
    shapes = listed("keras-resnet50")
    old, new = opened({caffe_style(key): shape for key, shape in shapes.items()}), opened(shapes)

    assert (old.layout, alarms(old), old.checkpoint.conventions.norm_eps) == ("keras-old", [], 1e-3)
    assert old.accounting.mapped == {caffe_style(key): ours for key, ours in new.accounting.mapped.items()}


def test_keras_resnet_v2_is_refused_by_name():
    with pytest.raises(UnknownNetwork, match="ResNet V2"):
        opened({**listed("keras-resnet50"), "conv2_block1_preact_bn/gamma": (64,)})


@pytest.mark.parametrize("lost", ["bn_data", "stage2_unit3_bn2_moving_var", "rpn_cls_score"])
def test_a_hole_in_an_mx_rcnn_file_is_named_in_its_own_words(lost):
    shapes = listed("mxrcnn-resnet50")

    found = opened({key: shape for key, shape in shapes.items() if lost not in key})

    assert set(found.accounting.missing) == {key for key in shapes if lost in key}


def test_a_box_predictor_for_another_class_count_is_named():
    found = opened(listed("mxrcnn-vgg16") | {"arg:bbox_pred_weight": (72, 4096), "arg:bbox_pred_bias": (72,)})

    (finding,) = alarms(found)
    assert (finding.rule, finding.severity) == ("class-count", "error")
    assert "arg:bbox_pred_weight" in finding.message and "17" in finding.message and "20" in finding.message
