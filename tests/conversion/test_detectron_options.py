"""Each option of Detectron2, Mesh R-CNN, Detectron and tensorpack is followed, harmless or reported."""

import json
import lzma
import math

import pytest
import yaml

import weightport
from tests.support.listings import hollow, listing, open_arrays, planned
from tests.support.places import DATA
from tests.support.stock_configs import STOCK, alarms, arrays_of, changed, opened_with, recorded, write_config
from weightport.configs.config import nested
from weightport.configs.framework import Delivery, framework_named
from weightport.configs.reading import parse_config
from weightport.containers.reading import read_tensors
from weightport.model.convention_values import same_value
from weightport.reading.opening import open_checkpoint


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_config_raises_nothing_and_reads_alike_when_dumped_whole(name, tmp_path):
    short = opened_with(name, {}, tmp_path)
    whole = opened_with(name, STOCK[name].whole, tmp_path)
    assert (alarms(short), alarms(whole)) == ([], [])
    assert short.checkpoint.conventions == whole.checkpoint.conventions
    assert short.options.followed == whole.options.followed


@pytest.mark.parametrize("name", STOCK)
def test_a_changed_option_changes_the_conventions_or_is_named_or_is_harmless(name, tmp_path):
    stock = opened_with(name, STOCK[name].whole, tmp_path)
    relevant = stock.checkpoint.relevant_conventions()
    silent = []
    for key, value in STOCK[name].whole.items():
        if key in stock.options.harmless or key in STOCK[name].tested_elsewhere:
            continue
        try:
            opened = opened_with(name, {key: changed(value)}, tmp_path)
        except weightport.WeightportError as error:
            said = error.message
        else:
            ours, theirs = (one.checkpoint.conventions for one in (opened, stock))
            if any(
                getattr(ours, field) != getattr(theirs, field)
                for field in (*relevant, "norm_eps", "norm_groups")
            ):
                assert key in opened.options.followed or alarms(opened) or _is_default(name, key, value), key
                continue
            said = str(alarms(opened))
        # A class that is not named at all leaves its section to be named.
        silent += [] if key.removesuffix("._target_") in said else [key]
    assert not silent, silent


def _is_default(name, key, value):
    return same_value(changed(value), STOCK[name].defaults.get(key))


@pytest.mark.parametrize(
    ("name", "options", "conventions"),
    [
        ("detectron2-fpn", {"INPUT.MIN_SIZE_TEST": 0}, {"min_size": 0}),
        ("detectron2-fpn", {"MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION": 28}, {"mask_side": 28}),
        ("detectron2-fpn", {"MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.7}, {"min_score": 0.7}),
        ("detectron2-fpn", {"MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 4}, {"proposal_min_size": 4.001}),
        ("detectron2-keypoint", {"MODEL.ROI_KEYPOINT_HEAD.POOLER_RESOLUTION": 7}, {"keypoint_side": 7}),
        ("detectron-fpn", {"MRCNN.ROI_XFORM_RESOLUTION": 28, "MRCNN.RESOLUTION": 56}, {"mask_side": 28}),
        ("detectron-fpn", {"TEST.SCORE_THRESH": 0.01}, {"min_score": 0.01}),
        ("detectron-fpn", {"BBOX_XFORM_CLIP": math.log(100)}, {"delta_cap": 100}),
        ("detectron-c4", {"TEST.SCALES": [500]}, {"min_size": 500}),
        ("tensorpack-fpn", {"PREPROC.MAX_SIZE": 1000}, {"max_size": 1024, "delta_cap": 64}),
        ("tensorpack-c4", {"PREPROC.MAX_SIZE": 1000}, {"max_size": 1000, "delta_cap": 62.5}),
        ("tensorpack-fpn", {"RPN.TEST_PER_LEVEL_NMS_TOPK": 300}, {"proposals_after_nms": 300}),
        ("tensorpack-fpn", {"TEST.RESULT_SCORE_THRESH": 1e-4}, {"min_score": 1e-4}),
        ("lazy-fpn", {"model.proposal_generator.pre_nms_topk": [9, 500]}, {"proposals_before_nms": 500}),
        ("lazy-fpn", {"dataloader.test.mapper.augmentations.0.short_edge_length": 640}, {"min_size": 640}),
    ],
)
def test_a_followed_option_sets_its_convention_under_its_own_name(name, options, conventions, tmp_path):
    opened = opened_with(name, options, tmp_path)
    assert alarms(opened) == []
    assert {field: getattr(opened.checkpoint.conventions, field) for field in conventions} == conventions
    assert {key: opened.options.followed[key] for key in options} == options


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("detectron2-fpn", "TEST.AUG.ENABLED", True),
        ("detectron2-fpn", "MODEL.ROI_HEADS.NAME", "MyHeads"),
        ("detectron2-fpn", "MODEL.ROI_HEADS.SOFT_NMS_SIGMA", 0.5),
        ("detectron-fpn", "TEST.SOFT_NMS.ENABLED", True),
        ("detectron-fpn", "TEST.BBOX_VOTE.ENABLED", True),
        ("detectron-c4", "TEST.SCALES", [400, 600]),
        ("tensorpack-fpn", "FPN.PROPOSAL_MODE", "Joint"),
        ("lazy-fpn", "model.roi_heads.box_predictor._target_", "mine.SoftNmsLayers"),
        ("lazy-fpn", "model.input_format", "RGB"),
        ("lazy-fpn", "dataloader.test.mapper.augmentations.1._target_", "mine.Sharpen"),
    ],
)
def test_what_is_not_done_is_a_warning_with_its_name_and_line(name, key, value, tmp_path):
    (finding,) = alarms(opened_with(name, {key: value}, tmp_path))
    assert (finding.rule, finding.severity) == ("unread-options", "warning")
    assert finding.items[0].startswith(f"{finding.where}: {key} is {value!r}")
    path, number = finding.where.rsplit(":", 1)
    assert key.rsplit(".", 1)[1] in (tmp_path / path).read_text().splitlines()[int(number) - 1]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("detectron2-fpn", "MODEL.RPN.IN_FEATURES", ["p3", "p4", "p5", "p6"]),
        ("detectron2-fpn", "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE", True),
        ("detectron2-fpn", "MODEL.ANCHOR_GENERATOR.NAME", "RotatedAnchorGenerator"),
        ("detectron2-c4", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 7),
        ("detectron-fpn", "MRCNN.DILATION", 2),
        ("detectron-fpn", "FPN.ROI_CANONICAL_SCALE", 112),
        ("tensorpack-c4", "RPN.ANCHOR_STRIDE", 8),
        ("lazy-fpn", "model.backbone.fuse_type", "avg"),
    ],
)
def test_another_network_is_refused_by_name_and_its_backbone_can_be_taken(name, key, value, tmp_path):
    with pytest.raises(weightport.WeightportError, match=f"{key} asks for") as refusal:
        opened_with(name, {key: value}, tmp_path)
    assert "--only backbone" in refusal.value.remedy
    assert alarms(opened_with(name, {key: value}, tmp_path, only_backbone=True)) == []


def test_a_default_counts_as_a_value(tmp_path):
    options = {key: value for key, value in STOCK["detectron-fpn"].options.items() if key != "MRCNN.DILATION"}
    with pytest.raises(weightport.WeightportError, match=r"by default\): MRCNN.DILATION"):
        open_arrays(arrays_of("detectron-fpn"), config=write_config(tmp_path / "my.yaml", options))


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("detectron2-fpn", "detectron2-c4"),
        ("detectron-fpn", "detectron-c4"),
    ],
)
def test_another_stock_models_config_is_a_mismatch_and_no_refusal(name, other, tmp_path):
    opened = open_arrays(arrays_of(name), config=write_config(tmp_path / "my.yaml", STOCK[other].options))
    assert "config-mismatch" in {finding.rule for finding in alarms(opened)}


def test_the_config_in_a_detectron_snapshot_is_accounted_for_in_its_2017_spelling():
    dump = read_tensors(DATA / "containers" / "detectron-py2-with-cfg.pkl").metadata["cfg"]
    backbone = open_arrays(arrays_of("detectron-fpn"), metadata={"cfg": dump}, only_backbone=True)
    assert (backbone.options.unread, backbone.options.followed) == ((), {})

    options = STOCK["detectron-fpn"].whole | {"TEST.SCALES": [700], "TRAIN.DROPOUT": False, "RPN.ON": True}
    del options["TEST.SCALE"]
    opened = open_arrays(arrays_of("detectron-fpn"), metadata={"cfg": yaml.safe_dump(nested(options))})
    assert (alarms(opened), opened.checkpoint.conventions.min_size) == ([], 700)


def test_detectrons_numpy_scalar_is_read():
    dump = read_tensors(DATA / "containers" / "detectron-py2-with-cfg.pkl").metadata["cfg"]
    assert parse_config(dump, "cfg", ".yaml", None).get("BBOX_XFORM_CLIP") == math.log(1000 / 16)


def test_tensorpacks_arguments_are_read_as_they_are_typed(tmp_path):
    text = "'MODE_FPN=True' 'RPN.ANCHOR_SIZES=(8, 16, 32, 64, 128)' \\\n"
    text += "  FPN.NORM=None TEST.RESULTS_PER_IM=7  # few\n"
    (tmp_path / "arguments.txt").write_text(text)
    opened = open_arrays(arrays_of("tensorpack-fpn"), config=tmp_path / "arguments.txt")
    assert alarms(opened) == []
    assert opened.options.followed == {"RPN.ANCHOR_SIZES": [8, 16, 32, 64, 128], "TEST.RESULTS_PER_IM": 7}
    (tmp_path / "arguments.txt").write_text(text + "RPN.MIN_SIZE: 4\n")
    with pytest.raises(weightport.WeightportError, match="txt:3 is not of the form"):
        open_arrays(arrays_of("tensorpack-fpn"), config=tmp_path / "arguments.txt")


def written(name, format, path, only_backbone=False, **conventions):
    """The config that convert would write, without the weights."""
    opened = open_arrays(arrays_of(name), conventions=conventions, only_backbone=only_backbone)
    plan = planned(opened.checkpoint, format)
    framework = framework_named(plan.target.table.config)
    (text,) = framework.render(Delivery(plan.checkpoint, plan.config_values, path, ""))
    path.write_text(text.rpartition("# weightport:")[0])
    return plan


@pytest.mark.parametrize(
    ("name", "format", "conventions"),
    [
        ("detectron2-fpn", "detectron2-pkl", {"min_size": 0, "mask_side": 28, "max_detections": 0}),
        ("detectron2-keypoint", "detectron2-pkl", {"keypoint_side": 7}),
        ("detectron2-c4", "detectron2-pkl", {}),
        ("meshrcnn", "meshrcnn-pth", {"mask_side": 28}),
        ("detectron2-fpn", "detectron-pkl", {"mask_side": 28}),
        ("detectron-keypoint", "detectron-pkl", {"keypoint_side": 7}),
        ("detectron2-c4", "detectron-pkl", {}),
        ("detectron2-fpn", "tensorpack-npz", {}),
        ("detectron2-c4", "tensorpack-npz", {}),
    ],
)
def test_a_written_config_has_only_the_frameworks_keys_and_reads_back(name, format, conventions, tmp_path):
    path = tmp_path / ("out.cfg" if "npz" in format else "out.yaml")
    conventions = conventions | {"min_score": 0.25}
    plan = written(name, format, path, **conventions)
    shapes = {key: (tensor.shape, "float32") for key, tensor in plan.tensors.items()}
    arrays = {
        k: t.load() if "kps_score_" in k and "lowres" not in k else None for k, t in plan.tensors.items()
    }
    arrays = hollow(shapes) | {key: values for key, values in arrays.items() if values is not None}

    opened = open_arrays(arrays, config=path)

    assert alarms(opened) == []
    assert {field: getattr(opened.checkpoint.conventions, field) for field in conventions} == conventions
    framework = format.partition("-")[0]
    known = recorded(framework) | (recorded("detectron2") if framework == "meshrcnn" else {})
    assert set(opened.config.lines) <= set(known)


def test_values_that_follow_from_a_pooled_side_are_written_with_it(tmp_path):
    written("detectron-fpn", "detectron-pkl", tmp_path / "mask.yaml", mask_side=28)
    written("detectron-keypoint", "detectron-pkl", tmp_path / "keypoint.yaml", keypoint_side=7)
    assert yaml.safe_load((tmp_path / "mask.yaml").read_text())["MRCNN"]["RESOLUTION"] == 56
    assert yaml.safe_load((tmp_path / "keypoint.yaml").read_text())["KRCNN"]["HEATMAP_SIZE"] == 28


def test_tensorpack_gets_tuples_to_hash_and_a_stride_for_each_anchor_size(tmp_path):
    sizes = {"anchor_sizes": (16, 32, 64, 128, 256) * 3, "anchor_ratios": (1,)}
    written("tensorpack-c4", "tensorpack-npz", tmp_path / "out.cfg", **sizes)
    text = (tmp_path / "out.cfg").read_text()
    values = dict(line.split("=") for line in text.splitlines() if line[:1].isupper())
    assert values["RPN.ANCHOR_RATIOS"] == "(1,)"
    for key in ("RPN.ANCHOR_SIZES", "FPN.ANCHOR_STRIDES"):
        assert len(json.loads(f"[{values[key].removeprefix('(').removesuffix(')')}]")) == 15
    assert "DATA.TRAIN" in text
    with pytest.raises(weightport.WeightportError, match="four anchor sizes or more"):
        sizes = {"anchor_sizes": (128, 256, 512), "anchor_ratios": (0.25, 0.5, 1, 2, 4)}
        written("tensorpack-c4", "tensorpack-npz", tmp_path / "few.cfg", **sizes)


@pytest.mark.parametrize("format", ["detectron2-pkl", "detectron-pkl", "tensorpack-npz"])
def test_the_config_written_for_a_bare_backbone_raises_nothing(format, tmp_path):
    path = tmp_path / ("out.cfg" if "npz" in format else "out.yaml")
    plan = written("detectron2-fpn", format, path, only_backbone=True)
    shapes = {key: (tensor.shape, "float32") for key, tensor in plan.tensors.items()}
    assert alarms(open_arrays(hollow(shapes), config=path)) == []


@pytest.mark.parametrize("name", ["detectron2.pkl", "meshrcnn.pth", "detectron.pkl", "tensorpack.npz"])
def test_a_config_that_the_first_release_wrote_raises_nothing(name, tmp_path):
    stored = DATA / "released" / "v1" / "stored" / "converted"
    (tmp_path / name).write_bytes(lzma.decompress((stored / f"{name}.xz").read_bytes()))
    config = (stored / name).with_suffix(".cfg" if "npz" in name else ".yaml")
    assert alarms(open_checkpoint(tmp_path / name, {"config": config})) == []


def test_the_lazy_baselines_deep_rpn_and_norms_made_by_a_function_raise_nothing(tmp_path):
    shapes = {}
    for key, entry in listing("detectron2-mask_rcnn_R_50_FPN_gn").items():
        names = [key.replace("rpn_head.conv.", f"rpn_head.conv.conv{n}.") for n in (0, 1)]
        names += [key.replace("norm.bias", f"norm.running_{name}") for name in ("mean", "var")]
        shapes |= dict.fromkeys(names if "rpn_head.conv." not in key else names[:2], entry)
    body, heads = "model.backbone.bottom_up", "model.roi_heads"
    options = {
        **dict.fromkeys(("model.backbone.norm", f"{body}.stem.norm", f"{body}.stages.norm"), "SyncBN"),
        "model.proposal_generator.head.conv_dims": [-1, -1],
        f"{heads}.box_head.conv_dims": [256] * 4,
        f"{heads}.box_head.fc_dims": [1024],
        **{f"{heads}.{head}_head.conv_norm": "FUNCTION" for head in ("box", "mask")},
    }
    path = write_config(tmp_path / "config.yaml", STOCK["lazy-fpn"].options | options)
    path.write_text(path.read_text().replace("FUNCTION", "!!python/name:None.%3Clambda%3E ''"))
    assert alarms(open_arrays(hollow(shapes), config=path)) == []
