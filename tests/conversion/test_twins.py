"""torchvision's MobileNets, EfficientNets, RegNets and DenseNets are timm's, held against both libraries."""

import re
import runpy

import pytest
import timm
import torch
import torchvision
from torch import nn

import weightport
from tests.support.listings import hollow, open_arrays, planned, shapes_of, torch_shapes
from weightport.tables.twins import twins

QUICK = ("mobilenetv3_small_100", "regnety_004")
ALL = [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in twins()]
IMAGE = torch.randn(2, 3, 65, 64, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def as_if_trained(model):
    """With statistics from a batch, so that every layer and its eps matter to the output."""
    torch.manual_seed(0)
    for module in model.eval().modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.2, 0.6), module.bias.normal_(0, 0.1)
            module.train().momentum = 1.0
        elif getattr(module, "bias", None) is not None:
            module.bias.normal_(0, 0.1)
    model(torch.randn(8, 3, 64, 64))
    return model.eval()


@torch.no_grad()
def assert_same_function(one, other):
    expected = one.eval()(IMAGE)
    assert (other.eval()(IMAGE) - expected).norm() < 1e-3 * (expected[0] - expected[1]).norm()


def alarms(result):
    """The kernels are indeed untrained."""
    return [f.message for f in result.findings if f.severity != "note" and f.rule != "untrained-weights"]


@pytest.mark.parametrize("name", ALL)
def test_a_twin_converts_both_ways_and_each_library_computes_the_same(name, tmp_path):
    theirs = as_if_trained(torchvision.models.get_model(twins()[name].model, num_classes=7))

    there = weightport.convert(
        theirs, "timm-safetensors", f"{tmp_path}/timm/", input="imagenet"
    )  # the noise's scale
    assert name in there.architecture
    assert_same_function(theirs, timm.create_model(f"local-dir:{tmp_path}/timm", pretrained=True))

    back = weightport.convert(tmp_path / "timm", "torchvision-pth", tmp_path / "back.pth")
    stock = torchvision.models.get_model(twins()[name].model, num_classes=7)
    stock.load_state_dict(torch.load(back.outputs[0]))
    assert_same_function(theirs, stock)
    assert alarms(there) == alarms(back) == []


@pytest.mark.parametrize(
    "model",
    [
        "mobilenet_v2",
        "mobilenet_v3_large",
        "efficientnet_b1",
        "efficientnet_v2_s",
        "densenet121",
        "vgg11",
        "vgg16_bn",
    ],
)
def test_every_key_is_read_and_written_as_torchvision_has_it(model):
    shapes = torch_shapes(lambda: torchvision.models.get_model(model))
    opened = open_arrays(hollow({f"module.{key}": shape for key, shape in shapes.items()}))
    assert (opened.layout, opened.complete, opened.accounting.unread) == ("torchvision", True, ())
    written = planned(opened.checkpoint, "torchvision-pth").tensors
    assert shapes_of(written) == {key: shape for key, (shape, _) in shapes.items()}


def test_the_old_names_of_the_published_densenets_are_read():
    shapes = torch_shapes(torchvision.models.densenet121)
    old = {re.sub(r"(denselayer\d+\.\w+)(\d)", r"\1.\2", key): shape for key, shape in shapes.items()}
    opened = open_arrays(hollow({key: shape for key, shape in old.items() if "tracked" not in key}))
    assert "features.denseblock1.denselayer1.norm.1.weight" in opened.accounting.mapped
    assert opened.complete


def test_a_backbone_alone_is_built_by_the_file_beside_it(tmp_path):
    theirs = as_if_trained(torchvision.models.mobilenet_v3_small())
    result = weightport.convert(theirs, "torchvision-pth", tmp_path / "body.pth", only="backbone")
    assert alarms(result) == []
    built = runpy.run_path(str(result.outputs[1]))["build_model"]()
    assert_same_function(theirs.features, built.features)


@pytest.mark.parametrize("eps", [1e-5, 1e-3])
def test_load_into_folds_an_eps_only_where_the_module_has_another(eps):
    theirs = as_if_trained(torchvision.models.mobilenet_v3_small())
    mine = timm.create_model("mobilenetv3_small_100", bn_eps=eps)
    assert alarms(weightport.load_into(mine, theirs.state_dict())) == []
    assert_same_function(theirs, mine)


def test_a_hole_is_named_in_torchvisions_keys():
    shapes = torch_shapes(torchvision.models.mobilenet_v2)
    del shapes["features.7.conv.1.0.weight"]
    assert list(open_arrays(hollow(shapes)).accounting.missing) == ["features.7.conv.1.0.weight"]


@pytest.mark.parametrize("name", ["tf_efficientnet_b0", "regnetx_004", "mobilenetv2_050"])
def test_a_relative_that_computes_otherwise_is_not_written_as_a_twin(name):
    opened = open_arrays(hollow(torch_shapes(lambda: timm.create_model(name))), body=name)
    with pytest.raises(weightport.WeightportError, match=f"none of its models computes what {name} does"):
        planned(opened.checkpoint, "torchvision-pth")


def test_a_dilated_module_is_not_taken_for_the_twin(tmp_path):
    with pytest.raises(weightport.WeightportError, match="another stride"):
        weightport.convert(torchvision.models.mobilenet_v3_small(dilated=True), "safetensors", tmp_path / "o")


def test_timms_own_vgg_is_still_read_as_timms():
    opened = open_arrays(hollow(torch_shapes(lambda: timm.create_model("vgg13"))))
    assert (opened.layout, opened.complete, opened.accounting.unread) == ("timm", True, ())
