"""Cascades, DC5 models, deformable bodies and PAFPNs in each framework's names and configs."""

from dataclasses import replace
from functools import cache

import pytest

import weightport
from tests.support.listings import hollow, layers, listing, open_arrays, planned, shapes_of, under
from tests.support.mmdet_configs import BOX, STOCK, mask_rcnn, open_with, without
from tests.support.stock_configs import STOCK as DETECTRON2
from tests.support.stock_configs import alarms, write_config
from tests.support.variants import tiny_cascade, tiny_dc5
from weightport import WeightportError
from weightport.configs.framework import Delivery, framework_named
from weightport.model.convention_values import same_value
from weightport.writing.saving import save_checkpoint

USUAL = (10, 10, 5, 5, 20, 20, 10, 10, 30, 30, 15, 15)
OTHER = (8, 8, 4, 4, 16, 16, 8, 8, 32, 32, 16, 16)


@cache
def cascade():
    return hollow(listing("detectron2-cascade_mask_rcnn_R_50_FPN"))


@cache
def dc5():
    return hollow(listing("detectron2-faster_rcnn_R_50_DC5"))


def offsets(arrays, channels, old=".conv2.weight", new=".conv2_offset", stages=("res3", "res4", "res5")):
    convs = {
        key: values for key, values in arrays.items() if key.endswith(old) and any(s in key for s in stages)
    }
    return layers({key.replace(old, new): (channels, len(values), 3, 3) for key, values in convs.items()})


def path_layers():
    return layers(
        {f"neck.{run}_convs.{i}.conv": (256, 256, 3, 3) for run in ("downsample", "pafpn") for i in range(3)}
    )


def through(checkpoint, layout, folder):
    """Written with its config, and opened from the two with no stamp to help."""
    plan, framework = planned(checkpoint, layout), framework_named(layout)
    (text,) = framework.render(Delivery(plan.checkpoint, plan.config_values, folder / "model", "{}"))
    (path := folder / f"model{framework.extension}").write_text(text.rpartition("# weightport:")[0])
    arrays = hollow({key: (shape, "f") for key, shape in shapes_of(plan.tensors).items()})
    return plan, open_arrays(arrays, config=path, layout=layout)


@pytest.mark.parametrize(
    ("arrays", "name", "layouts"),
    [
        (cascade, "Cascade Mask R-CNN, ResNet-50 FPN", "detectron2 mmdet tensorpack"),
        (lambda: dc5() | offsets(dc5(), 108), "Faster R-CNN, ResNet-50 DCNv2 DC5", "detectron2 mmdet"),
        (lambda: mask_rcnn() | path_layers(), "Mask R-CNN, ResNet-50 PAFPN", "mmdet"),
    ],
)
def test_the_written_config_builds_it_and_other_layouts_refuse(arrays, name, layouts, tmp_path):
    checkpoint = open_arrays(arrays()).checkpoint
    assert str(checkpoint.architecture) == f"{name}, 80 classes"
    if "Cascade" in name:
        checkpoint = replace(checkpoint, conventions=checkpoint.conventions.updated({"box_weights": OTHER}))
    for layout in ("detectron2", "mmdet", "tensorpack", "detectron", "torchvision", "meshrcnn"):
        if layout not in layouts.split():
            with pytest.raises(WeightportError, match="cannot hold this"):
                planned(checkpoint, layout)
            continue
        plan, opened = through(checkpoint, layout, tmp_path)
        assert alarms(opened) == []
        assert opened.checkpoint.architecture.record() == checkpoint.architecture.record()
        assert same_value(opened.checkpoint.conventions.box_weights, checkpoint.conventions.box_weights)
        lost = [one.name for one in plan.differences if not one.exact]
        assert ("score_fusion" in lost) == ("Cascade" in name and layout == "mmdet")


def test_tensorpacks_stages_have_the_background_first_and_four_deltas():
    written = shapes_of(planned(open_arrays(cascade()).checkpoint, "tensorpack").tensors)
    assert {key: shape for key, shape in written.items() if "stage3" in key and "/W" in key} == {
        "cascade_rcnn_stage3/head/fc6/W:0": (12544, 1024),
        "cascade_rcnn_stage3/head/fc7/W:0": (1024, 1024),
        "cascade_rcnn_stage3/outputs/class/W:0": (1024, 81),
        "cascade_rcnn_stage3/outputs/box/W:0": (1024, 4),
    }
    arrays = cascade() | {"roi_heads.box_predictor.1.cls_score.bias": [float(n) for n in range(81)]}
    bias = planned(open_arrays(arrays).checkpoint, "tensorpack").tensors[
        "cascade_rcnn_stage2/outputs/class/b:0"
    ]
    assert bias.load().tolist() == [80, *range(80)]


def test_mask_heads_that_differ_become_one_only_on_request():
    arrays = hollow(
        {
            k: (s, "f")
            for k, s in shapes_of(planned(open_arrays(cascade()).checkpoint, "mmdet").tensors).items()
        }
    )
    arrays["roi_head.mask_head.2.conv_logits.bias"] = 2 * arrays["roi_head.mask_head.2.conv_logits.bias"]
    checkpoint = open_arrays(arrays).checkpoint
    assert planned(checkpoint, "mmdet").tensors.keys() == arrays.keys()
    with pytest.raises(WeightportError, match="--set stage_masks=last"):
        planned(checkpoint, "detectron2")
    last = open_arrays(arrays, conventions={"stage_masks": "last"}).checkpoint
    assert planned(last, "detectron2").tensors["roi_heads.mask_head.predictor.bias"].load()[0] == 2


@pytest.mark.parametrize(
    ("arrays", "lost", "rule", "named"),
    [
        (cascade, ("roi_heads.box_head.1.",), "missing-tensors", "roi_heads.box_head.1.fc1.weight"),
        (cascade, ("roi_heads.box_head.2.", "roi_heads.box_predictor.2."), "misshapen-tensors", "12 numbers"),
        (cascade, ("backbone.fpn_",), "missing-tensors", "backbone.fpn_lateral2.weight"),
        (
            lambda: dc5() | offsets(dc5(), 18),
            ("backbone.res4.2.conv2_off",),
            "missing-tensors",
            "res4.2.conv2_offset",
        ),
        (lambda: mask_rcnn() | path_layers(), ("neck.pafpn",), "missing-tensors", "neck.pafpn_convs.0"),
    ],
)
def test_a_lost_part_is_an_error(arrays, lost, rule, named):
    (finding,) = (f for f in open_arrays(under("", arrays(), without=lost)).findings if f.severity == "error")
    assert finding.rule == rule
    assert named in finding.message


def test_four_box_weights_are_the_first_stages():
    assert open_arrays(cascade(), conventions={"box_weights": "8,8,4,4"}).checkpoint.conventions.box_weights[
        8:
    ] == (24, 24, 12, 12)


def test_dilation_is_assumed_with_its_flag_unless_something_states_it(tmp_path):
    (note,) = open_arrays(dc5()).findings
    assert (note.rule, note.severity) == ("assumed-convention", "note")
    assert "--set res5_dilation=1" in note.message
    strided = open_arrays(dc5(), conventions={"res5_dilation": 1})
    assert (strided.findings, str(strided.checkpoint.architecture.neck)) == ((), "C5")
    _, opened = through(strided.checkpoint, "detectron2", tmp_path)
    assert (alarms(opened), opened.checkpoint.conventions.res5_dilation) == ([], 1)
    with pytest.raises(WeightportError, match="res5_dilation 2, and these weights need 1"):
        planned(strided.checkpoint, "mmdet")


_CASCADE = {"MODEL.ROI_HEADS.NAME": "CascadeROIHeads", "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True}
_DEFORM = {"MODEL.RESNETS.DEFORM_ON_PER_STAGE": [False, True, True, True]}


@pytest.mark.parametrize(
    ("arrays", "options", "wrong"),
    [
        (cascade, _CASCADE | {"MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": [1, 1, 1, 1]}, ""),
        (cascade, _CASCADE | {"MODEL.ROI_HEADS.NAME": "StandardROIHeads"}, "MODEL.ROI_HEADS.NAME"),
        (cascade, _CASCADE | _DEFORM, "DEFORM_ON_PER_STAGE"),
        (lambda: cascade() | offsets(cascade(), 18), _CASCADE, "DEFORM_ON_PER_STAGE"),
        (lambda: cascade() | offsets(cascade(), 27), _CASCADE | _DEFORM, "DEFORM_MODULATED"),
        (
            lambda: cascade() | offsets(cascade(), 108),
            _CASCADE | _DEFORM | {"MODEL.RESNETS.DEFORM_NUM_GROUPS": 6},
            "",
        ),
        (
            lambda: hollow(listing("detectron2-mask_rcnn_R_50_FPN")),
            {"MODEL.ROI_HEADS.NAME": "CascadeROIHeads"},
            "NAME",
        ),
        (lambda: under("", cascade(), without=("roi_", "prop", "backbone.fpn")), _CASCADE | _DEFORM, ""),
    ],
)
def test_a_detectron2_config_is_held_against_the_weights(arrays, options, wrong, tmp_path):
    path = write_config(tmp_path / "my.yaml", DETECTRON2["detectron2-fpn"].options | options)
    opened = open_arrays(arrays(), config=path, layout="detectron2")
    assert [(f.rule, wrong in f.remedy) for f in alarms(opened)] == [("config-mismatch", True)] * bool(wrong)
    assert opened.checkpoint.conventions.box_weights in (USUAL, USUAL[:4])


def test_the_stages_of_a_lazy_config_are_read_under_their_own_names(tmp_path):
    options = dict(DETECTRON2["lazy-fpn"].options)
    options["model.roi_heads._target_"] = "detectron2.modeling.roi_heads.CascadeROIHeads"
    for key in [key for key in options if ".box_head." in key or ".box_predictor." in key]:
        start, part, option = key.split(".", 3)[1:]
        value = options.pop(key)
        value = 80 if option == "num_classes" else value
        options |= {f"model.{start}.{part}s.{stage}.{option}": value for stage in range(3)}
    for stage in range(3):
        options[f"model.roi_heads.box_predictors.{stage}.cls_agnostic_bbox_reg"] = True
        options[f"model.roi_heads.box_predictors.{stage}.box2box_transform.weights"] = OTHER[4 * stage :][:4]
    opened = open_arrays(cascade(), config=write_config(tmp_path / "my.yaml", options), layout="detectron2")
    assert (alarms(opened), opened.checkpoint.conventions.box_weights) == ([], OTHER)
    assert opened.options.followed["model.roi_heads.box_predictors.0.cls_agnostic_bbox_reg"]


@cache
def mmdet_cascade():
    shapes = shapes_of(planned(open_arrays(cascade()).checkpoint, "mmdet").tensors)
    return hollow({key: (shape, "f") for key, shape in shapes.items()})


def cascade_options(**changes):
    one = {key.removeprefix(BOX): v for key, v in STOCK[3].items() if key.startswith(f"{BOX}.")}
    options = without(STOCK[3], f"{BOX}.") | {
        "model.type": "CascadeRCNN",
        "model.roi_head.type": "CascadeRoIHead",
    }
    for stage in range(3):
        own = {
            ".reg_class_agnostic": True,
            ".bbox_coder.target_stds": [1 / n for n in OTHER[4 * stage :][:4]],
        }
        options |= {f"{BOX}.{stage}{key}": value for key, value in (one | own | changes).items()}
    return options | {"model.roi_head.num_stages": 3, "model.roi_head.stage_loss_weights": [1, 0.5, 0.25]}


def test_mmdetections_stages_are_read_one_by_one(tmp_path):
    opened, findings = open_with(
        tmp_path, cascade_options() | {f"{BOX}.2.loss_bbox.beta": 0.1}, mmdet_cascade()
    )
    assert (findings, opened.checkpoint.conventions.box_weights) == ([], OTHER)

    _, (finding,) = open_with(
        tmp_path, cascade_options() | {f"{BOX}.2.bbox_coder.clip_border": False}, mmdet_cascade()
    )
    assert (finding.rule, f"{BOX}.2.bbox_coder.clip_border" in finding.items[0]) == ("unread-options", True)

    _, (finding,) = open_with(tmp_path, cascade_options(**{".num_classes": 3}), mmdet_cascade())
    assert finding.rule == "class-count"
    assert all(f"{BOX}.{stage}.num_classes = 80" in finding.remedy for stage in range(3))

    with pytest.raises(WeightportError, match="SeesawLoss"):
        open_with(tmp_path, cascade_options(**{".loss_cls.type": "SeesawLoss"}), mmdet_cascade())


def test_an_mmdetection_config_of_another_variant_is_an_error(tmp_path):
    dcn = {"model.backbone.dcn.type": "DCN", "model.backbone.stage_with_dcn": [False, True, True, True]}
    v2 = mask_rcnn() | offsets(
        mask_rcnn(), 27, new=".conv2.conv_offset", stages=("layer2", "layer3", "layer4")
    )
    for arrays, options, named in (
        (mmdet_cascade(), STOCK[3], "box_weights"),
        (mask_rcnn(), cascade_options(), "box_weights"),
        (mask_rcnn() | path_layers(), STOCK[3], "PAFPN"),
        (mask_rcnn(), STOCK[3] | {"model.neck.type": "PAFPN"}, "model.neck.type"),
        (mask_rcnn(), STOCK[3] | dcn, "stage_with_dcn"),
        (v2, STOCK[3] | dcn, "DCNv2"),
        (v2, STOCK[3] | without(dcn, "model.backbone.dcn"), "dcn.type"),
    ):
        (error,) = (f for f in open_with(tmp_path, options, arrays)[1] if f.severity == "error")
        assert named in error.remedy


def against(ours, source, folder):
    paths = [
        save_checkpoint(c, "safetensors", folder / f"{n}.safetensors").outputs[0]
        for n, c in enumerate((ours, source))
    ]
    try:
        findings = weightport.verify(paths[0], against=paths[1], image_size=64, device="cpu").findings
    except weightport.ChecksFailed as failed:
        findings = failed.findings
    return [finding for finding in findings if finding.rule == "differs-from-source"]


def test_against_names_the_stage_whose_deltas_were_not_rescaled(tmp_path):
    source = tiny_cascade()
    ours = replace(source, conventions=source.conventions.updated({"box_weights": USUAL[:8] + OTHER[8:]}))
    (finding,) = against(ours, source, tmp_path)
    assert (finding.severity, finding.where) == ("error", "box.stage3.deltas.weight")
    assert "without rescaling" in finding.message


def test_against_tells_a_res5_that_lost_its_dilation(tmp_path):
    (finding,) = against(tiny_dc5(res5_dilation=1), tiny_dc5(), tmp_path)
    assert (finding.severity, "C5" in finding.message) == ("error", True)
