"""A torchvision model that was pickled whole gives up its settings, and none is lost without a word."""

import copy
from functools import partial

import pytest
import timm
import torch
import torchvision
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

import weightport
from tests.support.cli import run
from tests.support.frameworks import detect_in
from tests.support.recordings import PROBE, as_arrays, assert_same_detections, probe
from tests.support.resnets import pretrained_state
from weightport.containers.reading import read_tensors
from weightport.detector.network import Detector
from weightport.reading.opening import open_checkpoint, open_tensors


def detector(kind=FasterRCNN, **settings):
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    backbone.body.load_state_dict(pretrained_state(18), strict=False)
    model = kind(backbone, num_classes=3, **settings)
    for name, values in model.named_parameters():  # as if trained
        if name.endswith("bias") and ".body." not in name:
            values.data.normal_(0, 0.01)
    return model.eval()


def saved(model, folder):
    torch.save(model, folder / "whole.pth")
    return folder / "whole.pth"


@torch.no_grad()
def test_a_detector_with_its_own_settings_detects_here_and_after_converting_what_it_did(tmp_path):
    model = detector(
        MaskRCNN,
        rpn_anchor_generator=AnchorGenerator(((8,), (16,), (32,), (64,), (128,)), ((0.4, 1.0, 3.0),) * 5),
        min_size=(100, 150),
        max_size=400,
        image_mean=[0.5, 0.4, 0.3],
        image_std=[0.3, 0.2, 0.25],
        bbox_reg_weights=(5, 5, 2, 2),
        box_score_thresh=0.1,
        box_detections_per_img=12,
        rpn_post_nms_top_n_test=60,
        mask_roi_pool=MultiScaleRoIAlign(["0", "1", "2", "3"], 7, 2),
    )
    (theirs,) = model([probe() / 255])
    theirs = {
        "boxes": theirs["boxes"],
        "scores": theirs["scores"],
        "classes": theirs["labels"] - 1,
        "masks": theirs["masks"][:, 0] >= 0.5,
    }
    theirs = {name: values.numpy() for name, values in theirs.items()}
    opened = open_checkpoint(saved(model, tmp_path))
    assert opened.findings == ()
    ours = Detector(opened.checkpoint).detect([probe()])[0]
    assert_same_detections(as_arrays(ours, opened.checkpoint.conventions), theirs)

    result = weightport.convert(opened.file.path, "torchvision-pth", tmp_path / "out.pth")
    assert_same_detections(detect_in("torchvision-pth", result.outputs[1], [PROBE])[0], theirs)
    assert result.followed_options["transform.min_size"] == [100, 150]
    assert result.followed_options["rpn.anchor_generator.sizes"] == [[8], [16], [32], [64], [128]]
    assert "rpn.nms_thresh" not in result.followed_options


@pytest.mark.parametrize(
    "build",
    [
        torchvision.models.resnet18,
        lambda: torch.nn.DataParallel(torchvision.models.resnet18()),
        lambda: {"epoch": 3, "model": timm.create_model("resnet10t")},
        lambda: torch.nn.Sequential(*list(torchvision.models.resnet18().children())[:-1]),
        lambda: torchvision.models.detection.keypointrcnn_resnet50_fpn(weights=None, weights_backbone=None),
    ],
)
def test_a_stock_model_raises_nothing(build, tmp_path):
    opened = open_checkpoint(saved(build(), tmp_path))
    assert (opened.findings, opened.options.followed) == ((), {})
    assert opened.evidence.inside is not None


def test_eps_and_stride_placement_are_followed_and_dilation_is_refused(tmp_path):
    model = timm.create_model("resnet26", norm_layer=partial(torch.nn.BatchNorm2d, eps=1e-3))
    for stage in (model.layer2, model.layer3, model.layer4):
        stage[0].conv1.stride, stage[0].conv2.stride = (2, 2), (1, 1)
    path = saved(model, tmp_path)
    opened = open_checkpoint(path)
    conventions = opened.checkpoint.conventions
    assert (conventions.norm_eps, conventions.stride_in, opened.options.unread) == (1e-3, "1x1", ())

    path = saved(torchvision.models.resnet50(replace_stride_with_dilation=[False, False, True]), tmp_path)
    with pytest.raises(weightport.WeightportError, match=r"(?s)layer4\.0\.conv2\.stride.*--only backbone"):
        open_checkpoint(path)
    assert open_checkpoint(path, only_backbone=True).complete


def test_another_activation_is_named(tmp_path):
    (finding,) = open_checkpoint(saved(timm.create_model("resnet18", act_layer="silu"), tmp_path)).findings
    assert finding.rule == "unread-options" and "act1.__class__ is 'SiLU'" in finding.items[0]


def another(value):
    if isinstance(value, list | tuple):
        return type(value)(map(another, value))
    if isinstance(value, str):
        return {"zeros": "reflect"}.get(value, "0")
    return (
        not value if isinstance(value, bool) else value + 1 if isinstance(value, int) else value * 0.6 + 0.2
    )


def change(model, path):
    """Change the attribute in the live model, through modules, helper objects and dictionaries."""
    *parents, last = path.split(".")
    for name in parents:
        model = model[name] if isinstance(model, dict) else getattr(model, name)
    held = model if isinstance(model, dict) else vars(model)
    held[last] = another(held[last])


@pytest.mark.slow
@torch.no_grad()
def test_every_attribute_that_changes_torchvisions_detections_is_followed_or_named(tmp_path):
    model = detector(MaskRCNN, min_size=64, rpn_post_nms_top_n_test=8, box_detections_per_img=2)
    file, image = read_tensors(saved(model, tmp_path)), probe() / 255
    stock, before = open_tensors(file, {}), model([image])[0]
    # One of each kind of layer stands for the rest.
    others = (
        "layer1",
        "layer2.1",
        "layer3",
        "layer4",
        "blocks.1",
        "blocks.2",
        "blocks.3",
        "head.1",
        "head.2",
        "head.3",
    )
    unnoticed = []
    for path, value in file.module_attributes.items():
        if (
            value in (None, [])
            or path.endswith(("__class__", "training"))
            or any(part in path for part in others)
        ):
            continue
        edited = copy.copy(file)
        vars(edited)["module_attributes"] = {**file.module_attributes, path: another(value)}
        try:
            opened = open_tensors(edited, {})
            if opened.findings or opened.checkpoint.conventions != stock.checkpoint.conventions:
                continue
        except weightport.WeightportError:
            continue
        unnoticed.append(path)

    tried = 0
    for path in unnoticed:
        changed = copy.deepcopy(
            model, {id(tensor): tensor for tensor in model.state_dict(keep_vars=True).values()}
        )
        change(changed, path)
        try:
            after = changed([image])[0]
        except (
            RuntimeError,
            TypeError,
            ValueError,
        ):  # torchvision itself cannot run it, so no such file exists
            continue
        tried += 1
        assert all(torch.equal(before[name], after[name]) for name in before), path
    assert tried > 50


def test_the_summary_says_what_was_only_assumed(tmp_path):
    model = detector(min_size=300)
    torch.save(model.state_dict(), tmp_path / "state.pth")
    assumed = run("convert", tmp_path / "state.pth", "--to", "detectron2-pkl", "--dry-run").stdout
    assert "assumed  these settings" in assumed and "anchor_sizes 32,64,128,256,512" in assumed
    known = run("convert", saved(model, tmp_path), "--to", "detectron2-pkl", "--dry-run").stdout
    assert "anchor_sizes 32" not in known
