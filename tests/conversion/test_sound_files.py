"""A sound file is converted or refused for what it is. Only a damaged one is called damaged."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch.fx.experimental.optimization import fuse
from torch.nn.utils import parametrizations, prune

from tests.support.cli import run, run_json
from tests.support.listings import hollow, layers, listing, open_arrays, torch_shapes, under
from weightport.reading.unsupported import UnknownNetwork


def resnet18():
    return hollow(torch_shapes(torchvision.models.resnet18))


def assert_refused(arrays, called):
    for only_backbone in (False, True):
        with pytest.raises(UnknownNetwork, match=f"(?s){called}.*--keep-names") as refusal:
            open_arrays(arrays, only_backbone=only_backbone)
        assert "--only backbone" not in refusal.value.remedy


@pytest.mark.parametrize(
    ("shape", "called"),
    [
        ((64, 3, 3, 3), "a 3x3 stem"),
        ((64, 1, 3, 3), "a 3x3 stem"),
    ],
)
def test_another_stem_is_refused_by_name(shape, called):
    assert_refused(resnet18() | {"conv1.weight": np.ones(shape, "f")}, called)


@pytest.mark.parametrize(
    ("name", "key", "shape"),
    [
        ("keras-vgg16", "block1_conv1/kernel", (3, 3, 4, 64)),
        ("detectron2-mask_rcnn_R_50_FPN", "backbone.bottom_up.stem.conv1.weight", (64, 4, 7, 7)),
    ],
)
def test_other_bands_are_told_in_any_family_and_layout(name, key, shape):
    opened = open_arrays(hollow(listing(name)) | {key: np.ones(shape, "f")})
    assert opened.complete and opened.checkpoint.conventions.bands == 4


def test_a_resnet_for_volumes_is_refused_by_name():
    assert_refused({key: v[..., None] if v.ndim == 4 else v for key, v in resnet18().items()}, "3-D")


def pruned():
    model = torchvision.models.resnet18()
    prune.identity(model.layer2[0].conv1, "weight")
    return model


def normalised():
    model = torchvision.models.resnet18()
    parametrizations.weight_norm(model.conv1)
    return model


def fused_for_quantising():
    model = torchvision.models.quantization.resnet18().eval()
    model.fuse_model()
    return model


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("build", "called"),
    [
        (pruned, "prune.remove"),
        (normalised, "reparametrised"),
        (lambda: fuse(torchvision.models.resnet18().eval()), "norms fused"),
        (fused_for_quantising, "norms fused"),
        (lambda: torchvision.models.quantization.resnet18(quantize=True), "quantised"),
    ],
)
def test_what_torch_does_to_a_model_is_refused_for_what_it_is(build, called, tmp_path):
    torch.save(build().state_dict(), tmp_path / "in.pth")
    refused = run("convert", tmp_path / "in.pth", "--to", "safetensors", "--dry-run")
    assert (refused.exit_code, called in refused.stderr) == (2, True)
    status, report = run_json("inspect", tmp_path / "in.pth")
    assert (status, [finding["rule"] for finding in report["findings"]]) == (0, ["unknown-network"])


def test_kernels_of_eight_bits_are_quantised():
    narrow = {key: np.broadcast_to(np.int8(1), v.shape) for key, v in resnet18().items() if v.ndim == 4}
    assert_refused(resnet18() | narrow, "quantised")


def test_a_lora_adapter_is_refused_alone_and_on_its_base():
    adapter = {f"layer4.0.conv1.lora_{side}.default.weight": np.ones((8, 8, 1, 1), "f") for side in "AB"}
    base = {key.replace("4.0.conv1.", "4.0.conv1.base_layer."): v for key, v in resnet18().items()}
    for arrays in (adapter, base | adapter, resnet18() | adapter):
        assert_refused(under("base_model.model.", arrays), "LoRA.*merge_and_unload")


def test_an_altered_classifier_spares_the_backbone_and_an_altered_head_of_ones_own_stops_nothing():
    def masked(layer):
        return {f"{layer}.weight_{part}": np.ones((5, 512), "f") for part in ("orig", "mask")}

    body = under("", resnet18(), "fc")
    with pytest.raises(UnknownNetwork, match=r"(?s)pruning masks .fc.*--only backbone"):
        open_arrays(body | masked("fc"))
    assert open_arrays(body | masked("mine")).complete


@pytest.mark.parametrize("depth", [18, 50])
def test_pruned_widths_are_read(depth):
    shapes = torch_shapes(getattr(torchvision.models, f"resnet{depth}"))
    widths = {64: 51, 128: 77, 256: 201, 512: 300, 1024: 999}
    narrowed = {
        key: (tuple(widths.get(n, n) for n in shape), dtype) for key, (shape, dtype) in shapes.items()
    }
    assert open_arrays(hollow(narrowed)).findings == ()


@pytest.mark.parametrize(
    "places",
    [
        # faster-rcnn.pytorch
        ["RCNN_base.0", "RCNN_base.1", "RCNN_base.4", "RCNN_base.5", "RCNN_base.6", "RCNN_top.0"],
        ["low.conv1", "low.bn1", "low.layer1", "low.layer2", "high.layer3", "high.layer4"],
        ["first.conv1", "first.bn1", "rest.layer1", "rest.layer2", "rest.layer3", "rest.layer4"],
    ],
)
def test_a_body_under_two_prefixes_is_refused_as_split(places):
    moved = dict(zip(["conv1", "bn1", "layer1", "layer2", "layer3", "layer4"], places, strict=True))
    arrays = layers({"RCNN_rpn.RPN_Conv": (512, 256, 3, 3), "RCNN_cls_score": (4, 512)})
    for name, place in moved.items():
        arrays |= {place + key.removeprefix(name): v for key, v in resnet18().items() if key.startswith(name)}
    assert_refused(arrays, "split under two prefixes")


@pytest.mark.parametrize(
    ("library", "name", "called"),
    [
        ("torchvision", "mnasnet0_5", "a MnasNet"),
        ("torchvision", "shufflenet_v2_x0_5", "a ShuffleNet"),
    ],
)
def test_a_well_known_body_is_named_as_it_is_refused(library, name, called):
    with torch.device("meta"):
        model = timm.create_model(name) if library == "timm" else torchvision.models.get_model(name)
    arrays = {key: np.zeros(tensor.shape, "f4") for key, tensor in model.state_dict().items()}

    with pytest.raises(UnknownNetwork, match=f"looks like {called}"):
        open_arrays(arrays)


def test_a_single_level_proposal_network_has_no_last_stage():
    assert_refused(under("", hollow(listing("detectron2-faster_rcnn_R_50_C4")), "roi_heads"), "cut short")


@pytest.mark.parametrize(("leaf", "shape"), [("gate.weight", (64, 64, 1, 1)), ("gamma", (64,))])
def test_a_layer_inside_a_block_is_not_dropped(leaf, shape):
    assert_refused(
        resnet18() | {f"layer1.0.{leaf}": np.ones(shape, "f")}, f"inside its blocks .layer1.0.{leaf}"
    )


@pytest.mark.parametrize(
    "name",
    [
        *("alexnet", "vgg11", "vgg13_bn", "squeezenet1_0", "shufflenet_v2_x0_5", "r3d_18"),
        *("timm/res2net50d", "timm/resnest14d", "timm/skresnet18", "timm/resnetv2_18", "timm/dla34"),
        *("timm/hrnet_w18_small", "timm/nf_resnet26", "timm/test_resnet"),
    ],
)
def test_a_network_that_shares_some_names_with_ours_is_not_an_incomplete_one(name, monkeypatch):
    monkeypatch.setattr(
        "weightport.reading.timm_shapes.ShapeMatcher.fits", lambda _: []
    )  # as if timm lacked them
    monkeypatch.setattr("weightport.reading.timm_bodies.twin_by_shapes", lambda _: None)
    library, _, model = name.rpartition("/")
    build = timm.create_model if library else torchvision.models.get_model
    assert_refused(hollow(torch_shapes(lambda: build(model))), "does not support")


@pytest.mark.parametrize("lost", ["layer2.1.conv1", "layer3.1.", "layer1.0.bn1", "conv1"])
def test_a_hole_is_damage_whatever_stands_beside_the_body(lost):
    opened = open_arrays(under("", resnet18(), (lost, "fc")) | layers({"decoder": (64, 512, 3, 3)}))
    assert [finding.rule for finding in opened.findings] == ["missing-tensors", "unread-tensors"]


def test_a_lost_norm_is_not_a_fused_one_where_every_convolution_has_a_bias():
    opened = open_arrays(under("", hollow(listing("keras-resnet50")), "conv3_block1_1_bn"))
    assert [finding.rule for finding in opened.findings] == ["missing-tensors"]


def test_a_vgg_without_its_last_stage_is_reported(tmp_path):
    shapes = torch_shapes(torchvision.models.vgg16)
    kept = {key: shape for key, (shape, _) in shapes.items() if key[0] == "f" and int(key.split(".")[1]) < 24}
    torch.save({key: torch.ones(()).expand(shape) for key, shape in kept.items()}, tmp_path / "in.pth")
    status, report = run_json("convert", tmp_path / "in.pth", "--to", "safetensors", "--dry-run")
    assert (status, report["findings"][0]["where"]) == (1, "features.24.weight")
