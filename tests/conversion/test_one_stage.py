"""One-stage detectors between layouts: names, configs, and what a conversion does about each difference."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torchvision

import weightport
from tests.support.listings import (
    hollow,
    layers,
    listing,
    open_arrays,
    planned,
    shapes_of,
    torch_shapes,
    under,
)
from tests.support.one_stage import found_by, tiny_one_stage, torchvision_detector
from tests.support.places import RESNET18
from tests.support.recordings import FOLDER, as_arrays, assert_same_detections, probe
from weightport.configs.framework import Delivery, framework_named
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor
from weightport.passes.boxes import change_anchor_offset, change_box_weights
from weightport.reading.config_check import check_config
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

LISTINGS = {
    "detectron-pkl": "detectron-retinanet_R-50-FPN",
    "detectron2-pkl": "detectron2-retinanet_R_50_FPN",
    "mmdet-pth": "mmdet-retinanet_r50_fpn",
}
DETECTRON_CONFIG = """\
MODEL: {TYPE: retinanet, CONV_BODY: FPN.add_fpn_ResNet50_conv5_body, NUM_CLASSES: 81}
FPN: {FPN_ON: true, MULTILEVEL_RPN: true, RPN_MIN_LEVEL: 3, RPN_MAX_LEVEL: 7, EXTRA_CONV_LEVELS: true}
TEST: {NMS: 0.5, RPN_PRE_NMS_TOP_N: 10000}
RETINANET:
  RETINANET_ON: true
  LOSS_GAMMA: 2.0
"""


def stock(format, without=()):
    return under("", hollow(listing(LISTINGS[format])), without)


def of_torchvision(name):
    return hollow(torch_shapes(lambda: torchvision.models.get_model(name, weights_backbone=None)))


def mmdet_fcos(biased=False, scale=1, without=()):
    rows = (line.split("\t") for line in (FOLDER / "mmdet-fcos" / "weights.tsv").read_text().splitlines())
    arrays = hollow({key: (tuple(int(n) for n in shape.split("x") if n), "f") for key, shape, *_ in rows})
    towers = (key for key in arrays if key.startswith("bbox_head.") and key.endswith(".conv.weight"))
    arrays |= {key.replace("weight", "bias"): np.ones(256, "f") for key in towers if biased}
    return under("", arrays | {"bbox_head.scales.2.scale": np.float32(scale)}, without)


def detections(checkpoint):
    return as_arrays(Detector(checkpoint).detect([probe()], "native")[0], checkpoint.conventions)


def alarms(findings):
    return [finding for finding in findings if finding.severity != "note"]


@pytest.mark.parametrize("target", LISTINGS)
def test_a_retinanet_gets_the_names_and_shapes_that_each_framework_saves(target):
    opened = open_arrays(stock("detectron-pkl" if target == "detectron2-pkl" else "detectron2-pkl"))
    assert str(opened.checkpoint.architecture) == "RetinaNet, ResNet-50 FPN, 80 classes"
    assert alarms(opened.findings) == []
    assert shapes_of(planned(opened.checkpoint, target).tensors) == shapes_of(stock(target))


@pytest.mark.parametrize("name", ["retinanet_resnet50_fpn", "retinanet_resnet50_fpn_v2", "fcos_resnet50_fpn"])
def test_torchvisions_names_are_written_as_they_were_read(name):
    arrays = of_torchvision(name)
    assert shapes_of(planned(open_arrays(arrays).checkpoint, "torchvision-pth").tensors) == shapes_of(arrays)


def test_the_tower_names_of_older_torchvision_releases_are_read():
    arrays = of_torchvision("retinanet_resnet50_fpn")
    for number in range(4):
        arrays = {
            k.replace(f"head.conv.{number}.0.", f"head.conv:{2 * number}."): v for k, v in arrays.items()
        }
    opened = open_arrays({key.replace(":", "."): values for key, values in arrays.items()})
    assert (
        opened.complete
        and opened.checkpoint.key_of("dense.box_conv4") == "head.regression_head.conv.6.weight"
    )


@pytest.mark.parametrize(
    "lost",
    [
        "head.bbox_subnet.6.",
        "head.cls_subnet.2.",
        "head.cls_score.",
        "head.bbox_pred.",
        "backbone.top_block.p7.",
    ],
)
def test_a_lost_layer_is_named(lost):
    opened = open_arrays(stock("detectron2-pkl", lost))
    assert list(opened.accounting.missing) == [f"{lost}weight", f"{lost}bias"]


def test_group_norms_in_the_towers_do_not_hide_that_the_body_lost_its_statistics():
    arrays = of_torchvision("retinanet_resnet50_fpn_v2")
    modules = open_arrays(
        {k: v for k, v in arrays.items() if k.endswith(("weight", "bias"))}
    ).checkpoint.modules
    assert modules["stem.norm"].statistics_missing and modules["dense.box_conv1.norm"].kind == "groupnorm"


@pytest.mark.parametrize(
    ("format", "added", "called"),
    [
        (
            "detectron2-pkl",
            {"head.cls_subnet.1.0.running_mean": np.ones(256, "f")},
            "batch norms in its towers",
        ),
        ("detectron2-pkl", layers({"backbone.fpn_lateral2": (256, 256, 1, 1)}), "unknown kind"),
        ("mmdet-pth", layers({"neck.lateral_convs.3.conv": (256, 2048, 1, 1)}), "unknown kind"),
        ("mmdet-pth", layers({"bbox_head.retina_bbox_reg": (28, 256, 3, 3)}), "another kind"),
    ],
)
def test_a_relative_is_refused_and_its_backbone_offered(format, added, called):
    with pytest.raises(WeightportError, match=f"(?s){called}.*--only backbone"):
        open_arrays(stock(format) | added)


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        (lambda: stock("mmdet-pth"), "detectron2-pkl", "p7_reads"),
        (lambda: stock("mmdet-pth"), "torchvision-pth", "p7_reads"),
        (lambda: of_torchvision("retinanet_resnet50_fpn"), "detectron-pkl", "P6 reads res5"),
        (lambda: of_torchvision("fcos_resnet50_fpn"), "detectron-pkl", "no FCOS"),
        (mmdet_fcos, "torchvision-pth", "distances"),
        (lambda: mmdet_fcos(biased=True, scale=1.1), "detectron2-pkl", "scale for each level"),
        (lambda: stock("detectron2-pkl"), "tensorpack-npz", "one-stage"),
    ],
)
def test_a_target_that_would_compute_another_network_refuses(source, target, reason):
    with pytest.raises(WeightportError, match=f"cannot hold.*: .*{reason}"):
        planned(open_arrays(source()).checkpoint, target)


def test_what_no_tensor_shows_is_stated_with_its_flag():
    (note,) = open_arrays(stock("mmdet-pth")).findings
    assert note.rule == "assumed-convention" and "--set p7_reads=relu-p6" in note.message
    assert open_arrays(stock("mmdet-pth"), conventions={"p7_reads": "relu-p6"}).findings == ()


@pytest.mark.parametrize(("biased", "form"), [(False, ("exp", "class")), (True, ("relu", "box"))])
def test_the_form_of_mmdetections_fcos_is_assumed_from_its_biases_and_said(biased, form):
    opened = open_arrays(mmdet_fcos(biased))
    conventions, (distances, centerness) = opened.checkpoint.conventions, opened.findings
    assert (conventions.distances, conventions.centerness_reads) == form
    assert (
        f"distances={form[0]} is assumed" in distances.message
        and f"the {form[1]} tower" in centerness.message
    )
    saved = shapes_of(planned(opened.checkpoint, "mmdet-pth").tensors)
    assert {key: shape for key, shape in saved.items() if "tracked" not in key} == shapes_of(
        mmdet_fcos(biased)
    )
    configured = open_arrays(mmdet_fcos(biased), config=FOLDER / "mmdet-fcos" / "config.py")
    assert (configured.checkpoint.conventions.distances, configured.findings) == ("exp", ())
    assert [finding.rule for finding in check_config(configured)] == ["config-mismatch"] * biased


@pytest.mark.parametrize(
    "lost", ["bbox_head.scales", "bbox_head.scales.4", "bbox_head.reg_convs.1.conv.bias"]
)
def test_what_an_fcos_has_lost_is_named(lost):
    missing = open_arrays(mmdet_fcos(biased=True, without=lost)).accounting.missing
    assert list(missing) == [key for key in mmdet_fcos(biased=True) if key.startswith(lost)]


def test_foveabox_is_not_taken_for_a_damaged_fcos():
    with pytest.raises(WeightportError, match=r"(?s)anchor-free.*--only backbone"):
        open_arrays(mmdet_fcos(without=("bbox_head.scales", "bbox_head.conv_centerness")))


def test_fcos_points_are_moved_within_their_cell_by_the_biases():
    before = tiny_one_stage("fcos")
    layer = before.modules["dense.distances"]
    before = before.with_modules({"dense.distances": replace(layer, bias=Tensor.of(np.full(4, 3, "f")))})
    assert_same_detections(detections(change_anchor_offset(before, 0)), detections(before))


@pytest.mark.parametrize(
    ("expression", "first"),
    [
        ("[[s, s * 2**0.5, 2 * s] for s in [10, 20, 40, 80, 160]]", (10, 14.1421356, 20)),
        ("[[s, 9**9**9**9, s] for s in [10, 20, 40, 80, 160]]", None),
        ("open('ran', 'w')", None),
    ],
)
def test_detectron2s_computed_anchor_sizes_are_read_and_never_run(expression, first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "model.yaml").write_text(
        "MODEL:\n  META_ARCHITECTURE: RetinaNet\n"
        f'  ANCHOR_GENERATOR:\n    SIZES: !!python/object/apply:eval ["{expression}"]'
    )
    opened = open_arrays(stock("detectron2-pkl"), config=config)
    assert [finding.rule for finding in check_config(opened)] == ["unreadable-config"] * (first is None)
    assert first is None or opened.checkpoint.conventions.anchor_sizes[:3] == pytest.approx(first)
    assert list(tmp_path.iterdir()) == [config]


def test_detectrons_config_gives_the_anchors_and_is_accounted_for(tmp_path):
    (config := tmp_path / "model.yaml").write_text(DETECTRON_CONFIG + "  ANCHOR_SCALE: 2\n")
    opened = open_arrays(stock("detectron-pkl"), config=config)
    conventions = opened.checkpoint.conventions
    assert [*opened.findings, *check_config(opened)] == []
    assert (conventions.anchor_ratios, conventions.anchor_sizes[::3]) == ((0.5, 1, 2), (16, 32, 64, 128, 256))
    config.write_text(DETECTRON_CONFIG + "  SOFTMAX: true\n")
    with pytest.raises(WeightportError, match=r"model\.yaml:7: .*softmax"):
        open_arrays(stock("detectron-pkl"), config=config)


@pytest.mark.parametrize("change", [(change_anchor_offset, 0.5), (change_box_weights, (10, 10, 5, 5))])
def test_anchor_offsets_and_box_weights_fold_into_the_deltas_exactly(change):
    before, (fold, value) = tiny_one_stage("retinanet"), change
    after = fold(before, value)
    assert after.conventions != before.conventions
    assert_same_detections(detections(after), detections(before))


@pytest.fixture(
    params=["retinanet_resnet50_fpn_v2", pytest.param("fcos_resnet50_fpn", marks=pytest.mark.slow)]
)
def small(request):
    """A checkpoint with no convention at its default that some target can be given."""
    settings = {"min_size": 192, "max_detections": 30, "min_score": 0.1, "proposals_before_nms": 50}
    settings |= {
        "anchor_ratios": (1, 3, 0.4),
        "box_weights": (2, 2, 3, 3),
        "anchor_offset": 0.25,
        "pad_to": 128,
    }
    model = torchvision_detector(request.param)
    return open_checkpoint(model.state_dict(), {"conventions": settings}).checkpoint


def test_the_written_torchvision_model_computes_what_we_do(small, tmp_path):
    _, script = save_checkpoint(small, "torchvision-pth", tmp_path / "model.pth").outputs
    assert_same_detections(detections(small), found_by(runpy.run_path(str(script))["build_model"](), probe()))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("detectron2-pkl", "detectron-pkl"),
        ("detectron-pkl", "detectron2-pkl"),
        ("detectron2-pkl", "mmdet-pth"),
        ("retinanet_resnet50_fpn", "detectron2-pkl"),
        ("retinanet_resnet50_fpn_v2", "detectron2-pkl"),
        ("retinanet_resnet50_fpn_v2", "mmdet-pth"),
        ("fcos_resnet50_fpn", "detectron2-pkl"),
        ("fcos_resnet50_fpn", "mmdet-pth"),
    ],
)
def test_a_written_config_says_all_that_the_stamp_does(source, target, tmp_path):
    """Read as a user's own config would be, beside weights that carry no record."""
    settings = {
        "min_size": 320,
        "max_detections": 30,
        "min_score": 0.1,
        "proposals_before_nms": 50,
        "pad_to": 32,
    }
    arrays = stock(source) if source in LISTINGS else of_torchvision(source)
    plan = planned(open_arrays(arrays, conventions=settings).checkpoint, target)
    opened = open_arrays(
        hollow({k: (t.shape, "f") for k, t in plan.tensors.items()}), config=written(plan, tmp_path)
    )
    assert [*opened.findings, *check_config(opened)] == []
    assert opened.checkpoint.architecture.record() == plan.checkpoint.architecture.record()
    for name in set(plan.checkpoint.relevant_conventions()) - {"range", "mean", "std"}:
        assert getattr(opened.checkpoint.conventions, name) == pytest.approx(
            getattr(plan.checkpoint.conventions, name)
        )


def written(plan, folder):
    framework = framework_named(plan.target.table.config)
    (text,) = framework.render(Delivery(plan.checkpoint, plan.config_values, folder / "weights", ""))
    (path := folder / f"config{framework.extension}").write_text(text.rpartition("# weightport")[0])
    return path


def test_label_0_of_torchvision_is_a_class_unless_the_user_says_otherwise():
    state = torchvision_detector("retinanet_resnet50_fpn").state_dict()
    opened = open_checkpoint(state)
    assert opened.checkpoint.architecture.classes == 3
    assert any("--set first_class=background" in finding.message for finding in opened.findings)
    fewer = open_checkpoint(state, {"conventions": {"first_class": "background"}}).checkpoint
    every, rest = detections(opened.checkpoint), detections(fewer)
    every["classes"] -= 1
    assert_same_detections(rest, {name: values[every["classes"] >= 0] for name, values in every.items()})


@pytest.mark.slow
def test_a_model_that_was_pickled_whole_brings_its_settings(tmp_path):
    model = torchvision.models.detection.retinanet_resnet50_fpn(
        weights_backbone=None, num_classes=2, nms_thresh=0.3
    )
    opened = open_checkpoint(model)
    assert (alarms(opened.findings), opened.checkpoint.conventions.detection_nms) == ([], 0.3)


@pytest.mark.parametrize("bias", [None, 4.595, pytest.param(0, marks=pytest.mark.slow)])
def test_verify_finds_a_lost_prior(bias, tmp_path):
    start = with_heads(open_checkpoint(RESNET18).checkpoint, classes=2, head="retinanet").checkpoint
    scores = start.modules["dense.scores"]
    values = scores.bias.load() + (bias or 0) if bias != 0 else scores.bias.load() * 0
    changed = start.with_modules({"dense.scores": replace(scores, bias=Tensor.of(values))})
    path = save_checkpoint(changed, "detectron2-pkl", tmp_path / "model.pkl").outputs[0]
    found = [f.where for f in weightport.verify(path).findings if f.rule == "lost-prior"]
    assert found == ["head.cls_score.bias"] * (bias is not None)


def test_against_takes_a_rightly_scaled_and_shifted_head_for_its_source(tmp_path):
    source = tiny_one_stage("retinanet")
    right = change_anchor_offset(change_box_weights(source, (10, 10, 5, 5)), 0.5)
    wrong = replace(source, conventions=right.conventions)
    paths = [
        save_checkpoint(c, "safetensors", tmp_path / f"{n}.safetensors").outputs[0]
        for n, c in enumerate((source, right, wrong))
    ]
    for path, places in zip(paths[1:], ([], ["dense.deltas.weight"]), strict=True):
        findings = alarms(weightport.verify(path, against=paths[0]).findings)
        assert [f.where for f in findings if f.rule == "differs-from-source"] == places
