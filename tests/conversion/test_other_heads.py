"""A neck or head that no family describes is refused, listed or not, and its backbone is offered."""

import numpy as np
import pytest
import torch
import torchvision
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.rpn import AnchorGenerator

from tests.support.cli import run, run_json
from tests.support.listings import hollow, layers, listing, open_arrays, torch_shapes, under
from weightport.reading.unsupported import UnknownNetwork

MMDET, DETECTRON2 = "mmdet-mask_rcnn_r50_fpn", "detectron2-faster_rcnn_R_50_FPN"
CONV, LINEAR = (256, 256, 3, 3), (256, 256)


def stock(name, without=()):
    return under("", hollow(listing(name)), without)


def torchvision_model(name, **options):
    return hollow(torch_shapes(lambda: torchvision.models.get_model(name, **options)))


def assert_refused_with_its_backbone(arrays, called, body="ResNet-50"):
    with pytest.raises(UnknownNetwork, match=f"(?s){called}.*--only backbone.*--keep-names"):
        open_arrays(arrays)
    backbone = open_arrays(arrays, only_backbone=True)
    assert (str(backbone.checkpoint.architecture), backbone.findings) == (body, ())


# The layers are named as MMDetection 3.3 names them.
@pytest.mark.parametrize(
    ("called", "layer"),
    [
        ("GRoIE", "roi_head.bbox_roi_extractor.pre_module.conv"),
        ("dpool", "roi_head.bbox_roi_extractor.roi_layers.0.offset_fc.0"),
        ("PointRend", "roi_head.point_head.fcs.0.conv"),
        ("Panoptic FPN", "semantic_head.conv_upsample_layers.0.conv.0.conv"),
    ],
)
def test_an_addition_to_an_rcnn_is_refused_by_name(called, layer):
    assert_refused_with_its_backbone(stock(MMDET) | layers({layer: CONV}), called)


@pytest.mark.parametrize(
    ("called", "layer", "shape"),
    [
        ("Mask2Former", "panoptic_head.pixel_decoder.input_convs.0.conv", (256, 2048, 1, 1)),
        ("CenterNet", "bbox_head.heatmap_head.0", CONV),
        ("another kind", "bbox_head.classify", LINEAR),
        ("unknown kind", "decoder.up1", CONV),
    ],
)
def test_other_heads_on_a_bare_body_are_refused(called, layer, shape):
    assert_refused_with_its_backbone(stock(MMDET, ("neck", "r")) | layers({layer: shape}), called)


def test_a_transformer_that_predicts_boxes_is_told_from_a_head_for_four_classes():
    arrays = under("body.", torchvision_model("resnet18"), "fc") | layers({"last": (4, 256)})
    assert open_arrays(arrays).complete
    transformer = layers({f"attention.{number}": LINEAR for number in range(24)})
    assert_refused_with_its_backbone(arrays | transformer, "unknown kind .last", "ResNet-18")


@pytest.mark.parametrize(
    ("name", "added"),
    [
        (MMDET, layers({"neck.refine": CONV})),
        (MMDET, layers({"track_head.embed_head.fcs.0": LINEAR})),
        (DETECTRON2, layers({"roi_heads.box_predictor.attributes": LINEAR})),
        ("detectron2-faster_rcnn_R_50_C4", layers({"roi_heads.res5.norm": (2048,)})),
        ("detectron-e2e_mask_rcnn_R-50-FPN", {"body_conv_fcn1_w": np.ones(CONV, "f")}),
        ("tensorpack-mask_rcnn_R50_FPN", {"maskiou/fc/W:0": np.ones(LINEAR, "f")}),
    ],
)
def test_a_layer_that_nobody_listed_is_not_dropped_from_a_detector(name, added):
    assert_refused_with_its_backbone(stock(name) | added, f"unknown kind .{next(iter(added))}")


@pytest.mark.parametrize(
    ("called", "without"),
    [
        ("Fast R-CNN", "proposal_generator"),
        ("proposal network", "roi_heads"),
        ("no head", ("proposal_generator", "roi_heads")),
        ("reads 3 of", ("backbone.fpn_lateral2", "backbone.fpn_output2")),
    ],
)
def test_a_detector_that_lacks_a_part_by_design_is_not_called_incomplete(called, without):
    assert_refused_with_its_backbone(stock(DETECTRON2, without), called)


@pytest.mark.parametrize(
    ("name", "called", "body"),
    [("ssd300_vgg16", "SSD", "VGG16"), ("deeplabv3_resnet50", "unknown kind", "ResNet-50")],
)
def test_torchvisions_other_heads_give_up_their_backbone(name, called, body):
    assert_refused_with_its_backbone(torchvision_model(name, weights_backbone=None), called, body)


def test_the_backbone_of_ssd300_keeps_the_input_that_torchvision_gives_it():
    with torch.device("meta"):
        model = torchvision.models.detection.ssd300_vgg16(weights_backbone=None)
    opened = open_arrays(hollow(torch_shapes(lambda: model)), only_backbone=True)
    pixels = opened.checkpoint.conventions.input
    np.testing.assert_allclose(pixels.pixel_mean, np.multiply(model.transform.image_mean, 255))
    np.testing.assert_allclose(pixels.pixel_std, np.multiply(model.transform.image_std, 255))


def test_a_backbone_that_cannot_be_taken_is_not_offered():
    with pytest.raises(UnknownNetwork, match=r"(?s)PointRend.*layer2.0.conv1.weight is missing") as refusal:
        open_arrays(stock(MMDET, "backbone.layer2.0.conv1") | layers({"roi_head.point_head.fcs.0": CONV}))
    assert "--only backbone" not in refusal.value.remedy


@pytest.mark.parametrize(
    "added",
    [
        {"roi_heads.box_predictor.class_counts": np.ones(80, "f")},
        {"roi_heads.memory": np.ones(LINEAR, "f")},
        {"criterion.weight": np.ones(81, "f")},
        {"backbone.bottom_up.res2.0.conv1.weight_average": np.ones((64, 64, 1, 1), "f")},
        layers({"backbone.bottom_up.linear": (1000, 2048)}),
    ],
)
def test_buffers_and_an_old_classifier_do_not_stop_a_detector(added):
    opened = open_arrays(stock(DETECTRON2) | added)
    assert (opened.complete, opened.accounting.unread) == (True, tuple(added))


@pytest.mark.parametrize(
    ("without", "added"),
    [((), {"attention": CONV}), ("fc", {"neck.mlp.0": LINEAR, "neck.mlp2.0": (256, 256, 1, 1)})],
)
def test_a_classifier_or_a_self_supervised_body_may_have_a_head_of_its_own(without, added):
    opened = open_arrays(under("backbone.", torchvision_model("resnet18"), without) | layers(added))
    assert (opened.complete, len(opened.accounting.unread)) == (True, 2 * len(added))


def test_the_heads_of_another_network_in_the_file_do_not_count():
    other = under("student.", stock(MMDET) | layers({"neck.adapter": CONV}))
    assert open_arrays(under("teacher.", stock(MMDET)) | other).complete


def test_a_table_may_ignore_what_only_training_used(tmp_path):
    arrays, table = stock(DETECTRON2) | layers({"discriminator": CONV}), tmp_path / "mine.yaml"
    with pytest.raises(UnknownNetwork, match="extends detectron2"):
        open_arrays(arrays)
    table.write_text("version: 2\nextends: detectron2\nignore: [discriminator.*]\n")
    assert open_arrays(arrays, mapping=table).findings == ()


def with_anchors(sizes):
    def build():
        anchors = AnchorGenerator((sizes,) * 5, ((0.5, 1, 2),) * 5)
        backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
        return FasterRCNN(backbone, 3, rpn_anchor_generator=anchors)

    return hollow(torch_shapes(build))


@pytest.mark.parametrize("sizes", [(32, 64, 128, 256, 512), (16, 48), (64,)])
def test_anchor_sizes_that_every_level_has_are_listed_once_or_in_full(sizes):
    for listed in (sizes, sizes * 5):
        opened = open_arrays(with_anchors(sizes), conventions={"anchor_sizes": listed})
        assert opened.complete
        assert opened.checkpoint.conventions.anchor_sizes == sizes * 5


@pytest.mark.parametrize("stated", [{}, {"anchor_sizes": (32, 64)}])
def test_anchors_are_not_guessed_and_the_weights_are_not_blamed(stated):
    opened = open_arrays(with_anchors((8, 16, 32, 64, 128)), conventions=stated)
    (finding,) = (finding for finding in opened.findings if finding.severity == "error")
    assert "make 15" in finding.remedy and "original weights" not in finding.remedy


def test_the_command_that_a_refusal_offers_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = torchvision.models.resnet18().state_dict()
    torch.save(under("encoder.", state, "fc") | {"decoder.weight": torch.ones(CONV)}, "in.pth")
    refused = run("convert", "in.pth", "--to", "safetensors")
    assert refused.exit_code == 2
    command = refused.stderr.partition("taken: weightport ")[2].partition("FORMAT")[0].split()
    status, report = run_json(*command, "safetensors")
    assert (status, report["architecture"]) == (0, "ResNet-18")
