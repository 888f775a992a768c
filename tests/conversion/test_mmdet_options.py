"""Each option of an MMDetection config is followed, harmless, or named."""

import json
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.support.frameworks import SCRIPTS
from tests.support.listings import hollow, listing, open_arrays, planned
from tests.support.mmdet_configs import (
    ANCHORS,
    BOX,
    STOCK,
    TEST_2,
    TEST_3,
    config_text,
    mask_rcnn,
    open_with,
    under,
    without,
)
from tests.support.peers import HOME, python_of, run_in
from tests.support.places import DATA
from weightport import WeightportError
from weightport.configs.framework import Delivery, framework_named
from weightport.configs.reading import parse_config, recognised
from weightport.reading.config_check import check_config
from weightport.reading.config_options import option_account
from weightport.reading.config_search import given_config

RPN, RCNN, AUG = "model.test_cfg.rpn", "model.test_cfg.rcnn", f"{TEST_2}.1"
BOX_LAYER, MASK_LAYER = (f"model.roi_head.{name}_roi_extractor.roi_layer" for name in ("bbox", "mask"))
# Written apart from the product's list, so that a wrong entry there fails here.
MAY_BE_HARMLESS = (
    *(
        "optim*",
        "train_dataloader.*",
        "data.train.[at]*",
        "data.train.pipeline.[!1].*",
        "*.samples_per_gpu",
        "*.batch_size",
        "test_cfg.type",
    ),
    *(
        "img_norm_cfg.*",
        "model.train_cfg.*",
        "*.init_cfg.*",
        "*.frozen_stages",
        "*.norm_eval",
        "*.requires_grad",
    ),
    *("*.loss_bbox.*", "*.loss_mask.*", "*.loss_weight", "model.rpn_head.loss_cls.type"),
    *("*.pad_mask", "*.with_bbox", "*.keys"),
)


def another(key, value):
    if isinstance(value, list):
        return [another(key, item) for item in value]
    if isinstance(value, str):
        return "caffe" if key.endswith(".style") else "Other"
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else value / 2 + 0.125


@pytest.mark.parametrize("version", [2, 3])
def test_a_stock_config_raises_nothing_given_or_embedded(tmp_path, version):
    assert open_with(tmp_path, STOCK[version])[1] == []
    opened = open_arrays(mask_rcnn(), metadata={"meta.config": config_text(STOCK[version])})
    assert [*opened.findings, *check_config(opened)] == []


@pytest.mark.parametrize("version", [2, 3])
def test_each_changed_option_changes_the_conventions_or_is_named_or_is_harmless(tmp_path, version):
    stock, silent = STOCK[version], []
    usual = open_with(tmp_path, stock)[0].checkpoint.conventions
    for key, value in stock.items():
        try:
            opened, findings = open_with(tmp_path, stock | {key: another(key, value)})
        except WeightportError as refusal:
            assert key in refusal.message
            continue
        if key.startswith("data.train.pipeline.1."):  # the training pipeline's Normalize
            assert [found.rule for found in findings] == ["pipeline-mismatch"]
            continue
        said = " ".join(text for found in findings for text in (*found.items, *found.evidence))
        if opened.checkpoint.conventions == usual and key not in said:
            assert key in opened.options.harmless
            silent.append(key)
    assert [key for key in silent if not any(fnmatchcase(key, glob) for glob in MAY_BE_HARMLESS)] == []


@pytest.mark.parametrize("version", [2, 3])
def test_an_unknown_option_is_reported_in_every_part_of_the_model(tmp_path, version):
    parts = {key.rpartition(".")[0] for key in STOCK[version] if key.startswith("model.")}
    added = {f"{part}.novelty": 1 for part in parts}
    opened, _ = open_with(tmp_path, STOCK[version] | added | {"helper.novelty": 1})
    training = ("train_cfg", "init_cfg", "loss_bbox", "loss_mask", "rpn_head.loss_cls")
    expected = {key for key in added if not any(word in key for word in training)}
    assert {one.key for one in opened.options.unread} == expected


@pytest.mark.parametrize(
    ("version", "changes", "conventions"),
    [
        (3, {f"{RCNN}.score_thr": 0.3}, {"min_score": 0.3}),
        (3, {f"{RCNN}.max_per_img": -1}, {"max_detections": 0}),
        (3, {f"{RPN}.min_bbox_size": 8}, {"proposal_min_size": 8}),
        (3, {f"{RPN}.min_bbox_size": -1}, {"proposal_min_size": 0}),
        (3, {f"{MASK_LAYER}.output_size": 28}, {"mask_side": 28}),
        (3, {f"{TEST_3}.1.scale": [600, 1000]}, {"min_size": 600, "max_size": 1000}),
        (2, {f"{AUG}.img_scale": [[1000, 600]]}, {"min_size": 600, "max_size": 1000}),
        (2, {f"{AUG}.scale_factor": 1.0, f"{AUG}.img_scale": None}, {"min_size": 0}),
        (2, {"data.train.pipeline.1.to_rgb": False, f"{AUG}.transforms.2.to_rgb": False}, {"order": "BGR"}),
        (3, {f"{ANCHORS}.base_sizes": [2, 4, 8, 12, 16]}, {"anchor_sizes": (16, 32, 64, 96, 128)}),
        (
            3,
            {f"{ANCHORS}.base_sizes": [2, 4, 8, 16, 32], f"{ANCHORS}.center_offset": 0.5},
            {"anchor_offset": 0.25},
        ),
        (3, {f"{ANCHORS}.centers": [[n, n] for n in (2, 4, 8, 16, 32)]}, {"anchor_offset": 0.5}),
        (
            3,
            under(ANCHORS, octave_base_scale=4, scales_per_octave=1, scales=None),
            {"anchor_sizes": (16, 32, 64, 128, 256)},
        ),
    ],
)
def test_an_option_is_followed_and_listed_in_the_configs_spelling(tmp_path, version, changes, conventions):
    opened, findings = open_with(tmp_path, STOCK[version] | changes)
    assert findings == []
    assert {name: getattr(opened.checkpoint.conventions, name) for name in conventions} == conventions
    assert changes.keys() & opened.options.followed.keys()
    assert opened.options.followed.keys() <= (STOCK[version] | changes).keys()


@pytest.mark.parametrize(
    ("left_out", "name", "value"),
    [
        (f"{BOX}.bbox_coder.target_stds", "box_weights", (1, 1, 1, 1)),
        (f"{BOX}.bbox_coder", "box_weights", (10, 10, 5, 5)),
        ("model.roi_head.mask_roi_extractor", "mask_side", 7),
        (f"{RPN}.min_bbox_size", "proposal_min_size", 0),
        (f"{TEST_3}.1", "min_size", 0),
    ],
)
def test_an_option_that_is_left_out_takes_its_constructors_default(tmp_path, left_out, name, value):
    opened, findings = open_with(tmp_path, without(STOCK[3], left_out))
    assert (getattr(opened.checkpoint.conventions, name), findings) == (value, [])


@pytest.mark.parametrize("key", [f"{TEST_3}.1.keep_ratio", "model.data_preprocessor.pad_size_divisor"])
def test_a_default_that_is_not_followed_is_reported(tmp_path, key):
    assert [one.key for one in open_with(tmp_path, without(STOCK[3], key))[0].options.unread] == [key]


def test_a_c4_models_padding_is_written_and_is_missed_in_a_target_without_it():
    source = open_arrays(hollow(listing("detectron2-mask_rcnn_R_50_C4"))).checkpoint
    padded = replace(source, conventions=replace(source.conventions, pad_to=32))

    assert planned(padded, "mmdet-pth").config_values["model.data_preprocessor.pad_size_divisor"] == 32
    assert [d.name for d in planned(padded, "detectron2-pkl").differences if not d.exact] == ["pad_to"]


def test_the_spellings_of_early_version_2_are_followed(tmp_path):
    early = under(
        "test_cfg.rpn", nms_across_levels=False, nms_pre=900, nms_post=500, max_num=500, nms_thr=0.6
    )
    early |= {"test_cfg.rcnn.nms.iou_thr": 0.4, f"{MASK_LAYER}.out_size": 28}
    opened, findings = open_with(tmp_path, without(STOCK[2], "model.test_cfg", f"{MASK_LAYER}.out") | early)
    found = opened.checkpoint.conventions
    assert (found.proposals_after_nms, found.proposal_nms, found.detection_nms) == (500, 0.6, 0.4)
    assert (found.mask_side, findings, opened.options.followed["test_cfg.rpn.nms_thr"]) == (28, [], 0.6)


@pytest.mark.parametrize(
    ("version", "key", "value"),
    [
        (3, f"{RCNN}.nms.type", "soft_nms"),
        (3, f"{BOX}.bbox_coder.clip_border", False),
        (3, f"{BOX}.bbox_coder.type", "LegacyDeltaXYWHBBoxCoder"),
        (3, f"{ANCHORS}.type", "LegacyAnchorGenerator"),
        (3, f"{ANCHORS}.centers", [[1, 1]] * 5),
        (3, f"{ANCHORS}.base_sizes", "large"),
        (3, "model.backbone.norm_cfg.affine", False),
        (3, f"{TEST_3}.4.type", "Resize"),
        (2, f"{AUG}.flip", True),
        (2, f"{AUG}.img_scale", [[1333, 800], [1000, 600]]),
        (2, f"{TEST_2}.0.color_type", "grayscale"),
    ],
)
def test_what_weightport_does_not_do_is_a_warning_with_its_line(tmp_path, version, key, value):
    _, (found,) = open_with(tmp_path, STOCK[version] | {key: value})
    assert (found.rule, found.severity, len(found.items)) == ("unread-options", "warning", 1)
    assert f"{key} is {value!r}" in found.items[0]
    line = (tmp_path / "config.py").read_text().splitlines()[int(found.where.rpartition(":")[2]) - 1]
    assert line.startswith(f"{key.rpartition('.')[2]}={value!r}")


def test_roi_pool_is_run_as_max_pooling_and_its_other_bins_are_reported(tmp_path):
    opened, _ = open_with(
        tmp_path, STOCK[3] | {f"{layer}.type": "RoIPool" for layer in (BOX_LAYER, MASK_LAYER)}
    )
    assert (opened.checkpoint.conventions.pooling, len(opened.options.unread)) == ("max", 2)


def test_augmentation_is_a_warning_in_force_and_a_note_where_it_is_only_described(tmp_path):
    described = STOCK[3] | {"tta_model.type": "DetTTAModel"}
    assert [(f.rule, f.severity) for f in open_with(tmp_path, described)[1]] == [("unread-options", "note")]
    inner = {
        key.replace("model.", "model.module.", 1): v for key, v in STOCK[3].items() if key[:6] == "model."
    }
    outer = {"model.type": "DetTTAModel", "model.tta_cfg.max_per_img": 100, f"{TEST_3}.1.type": "TestTimeAug"}
    opened, (found,) = open_with(
        tmp_path, without(described, "model.", f"{TEST_3}.2", f"{TEST_3}.3") | inner | outer
    )
    assert (found.severity, opened.checkpoint.conventions.order) == ("warning", "RGB")
    assert all("test-time augmentation" in item for item in found.items)


@pytest.mark.parametrize(
    "code",
    [
        "test_dataloader['dataset']['pipeline'].insert(1, dict(type='Blur'))",
        "if night:\n    test_dataloader['dataset']['pipeline'].append(dict(type='Blur'))",
        "test_dataloader['dataset']['pipeline'] = [dict(type='LoadImageFromFile')] + [dict(type='Blur')]",
        "test_dataloader['dataset']['pipeline'] = make_pipeline()",
    ],
)
def test_a_pipeline_that_code_changes_is_reported(tmp_path, code):
    (found,) = open_with(tmp_path, STOCK[3], tail=code)[1]
    assert found.rule == ("unreadable-config" if "make" in code else "unread-options")


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({f"{BOX}.cls_predictor_cfg.type": "NormedLinear"}, "NormedLinear"),
        ({f"{BOX}.loss_cls.use_sigmoid": True}, "sigmoid classifier"),
        ({f"{BOX}.loss_cls.type": "SeesawLoss"}, "SeesawLoss"),
        ({"model.neck.type": "NASFPN"}, "NASFPN"),
        ({"model.neck.conv_cfg.type": "ConvWS"}, "ConvWS"),
        ({"model.neck.upsample_cfg.mode": "bilinear"}, "bilinear upsampling"),
        ({f"{BOX_LAYER}.type": "DeformRoIPoolPack"}, "DeformRoIPoolPack"),
    ],
)
def test_other_heads_are_refused_by_name_and_their_backbone_is_offered(tmp_path, changes, name):
    with pytest.raises(WeightportError, match=name) as refusal:
        open_with(tmp_path, STOCK[3] | changes)
    assert "--only backbone" in refusal.value.remedy
    assert open_with(tmp_path, STOCK[3] | changes, only_backbone=True)[0].options.unread == ()


@pytest.mark.parametrize(
    ("key", "name"), [("conv_cfg.type", "ConvWS"), ("plugins.0.cfg.type", "ContextBlock")]
)
def test_another_backbone_is_refused_by_name_even_alone(tmp_path, key, name):
    with pytest.raises(WeightportError, match=name):
        open_with(tmp_path, STOCK[3] | {f"model.backbone.{key}": name}, only_backbone=True)


def test_the_config_of_another_supported_network_is_a_mismatch_and_no_refusal(tmp_path):
    plan = planned(open_arrays(hollow(listing("detectron2-mask_rcnn_R_50_C4"))).checkpoint, "mmdet-pth")
    arrays = hollow({key: (tensor.shape, tensor.dtype) for key, tensor in plan.tensors.items()})
    for opened, findings in (
        open_with(tmp_path, STOCK[3], arrays),
        open_with(tmp_path, {}, tail=written(plan)),
    ):
        assert "error" in {found.severity for found in findings}
        assert {one.means for one in opened.options.unread} & {"an FPN model", "a C4 model"}


def test_a_mask_head_that_pools_otherwise_is_reported_from_an_embedded_config():
    text = config_text(STOCK[3] | {f"{MASK_LAYER}.sampling_ratio": 2})
    (found,) = check_config(open_arrays(mask_rcnn(), metadata={"meta.cfg": text}))
    assert f"{MASK_LAYER}.sampling_ratio is 2" in found.evidence[0]


@pytest.mark.parametrize(("scale_major", "order"), [(True, [0, 2, 4, 1, 3, 5]), (False, [0, 1, 2, 3, 4, 5])])
def test_anchor_rows_are_read_in_the_order_that_the_config_gives_them(tmp_path, scale_major, order):
    rows = {"cls.weight": (6, 256, 1, 1), "reg.weight": (24, 256, 1, 1), "reg.bias": (24,)}
    arrays = mask_rcnn() | hollow({f"rpn_head.rpn_{key}": (shape, "float32") for key, shape in rows.items()})
    arrays["rpn_head.rpn_cls.bias"] = np.arange(6, dtype="float32")
    options = STOCK[3] | under(ANCHORS, scales=[4, 8], scale_major=scale_major)
    opened, findings = open_with(tmp_path, options, arrays)
    assert (opened.checkpoint.modules["rpn.objectness"].bias.load().tolist(), findings) == (order, [])
    saved_under = {"meta.cfg": config_text(options | {f"{ANCHORS}.scale_major": not scale_major})}
    (found,) = open_with(tmp_path, options, arrays, metadata=saved_under)[1]
    assert f"{ANCHORS}.scale_major = {not scale_major}" in found.remedy


def written(plan):
    delivery = Delivery(plan.checkpoint, plan.config_values, Path("written.pth"), "")
    return framework_named("mmdet").render(delivery)[0].removesuffix(delivery.footer)


@pytest.mark.parametrize("least", [-1, 0, 4])
def test_the_config_that_we_write_keeps_what_was_followed_and_raises_nothing(tmp_path, least):
    changes = {f"{RCNN}.score_thr": 0.2, f"{MASK_LAYER}.output_size": 28, f"{RPN}.min_bbox_size": least}
    plan = planned(open_with(tmp_path, STOCK[2] | changes)[0].checkpoint, "mmdet-pth")
    opened, findings = open_with(tmp_path, {}, tail=written(plan))
    expected = changes | {"model.train_cfg.rcnn.mask_size": 56}
    assert ({key: opened.config.get(key) for key in expected}, findings) == (expected, [])


@pytest.mark.parametrize("only_backbone", [False, True])
@pytest.mark.parametrize("model", ["mask_rcnn_R_50_C4", "mask_rcnn_R_50_FPN_gn", "faster_rcnn_R_50_FPN"])
def test_the_config_that_we_write_for_other_networks_raises_nothing(tmp_path, model, only_backbone):
    source = open_arrays(hollow(listing(f"detectron2-{model}")), only_backbone=only_backbone)
    plan = planned(source.checkpoint, "mmdet-pth")
    arrays = hollow({key: (tensor.shape, tensor.dtype) for key, tensor in plan.tensors.items()})
    assert open_with(tmp_path, {}, arrays, tail=written(plan))[1] == []


@cache
def plain_evidence():
    return open_arrays(mask_rcnn()).evidence


def unread_in(config, traits):
    return option_account(replace(plain_evidence(), given=config, traits=frozenset(traits))).unread


def test_the_config_of_the_first_release_raises_nothing():
    config = given_config(DATA / "released/v1/stored/converted/mmdet.py")
    assert unread_in(config, {"detector", "resnet", "fpn", "mask"}) == ()


# The folders of the zoo whose Faster and Mask R-CNNs weightport computes.
SUPPORTED = (
    *("faster_rcnn", "mask_rcnn", "albu_example", "cityscapes", "deepfashion", "gn", "instaboost", "lvis"),
    *("objects365", "openimages", "pascal_voc", "resnet_strikes_back", "scratch", "selfsup_pretrain"),
    *("simple_copy_paste", "strong_baselines", "tnr", "pisa", "dynamic_rcnn"),
)


@pytest.mark.peers
def test_every_key_of_the_zoos_supported_configs_is_accounted_for(tmp_path):
    python_of("mmdet")
    zoo = next((HOME / "mmdet").glob("lib/python3.*/site-packages/mmdet/.mim/configs"))
    paths = [path for folder in SUPPORTED for path in sorted(zoo.glob(f"{folder}/[dfm][ay]*-rcnn_*.py"))]
    paths = [path for path in paths if "dc5" not in path.name and "fcos" not in path.name]
    sample = paths[::8]  # MMEngine is slow to read a config
    dumps = json.loads(run_in("mmdet", SCRIPTS / "dump_mmdet.py", *sample))
    dumped = [recognised(parse_config(text, "dump", ".py", None), ["mmdet"]) for text in dumps]
    reported = set()
    for path, config in zip([*paths, *sample], [*map(given_config, paths), *dumped], strict=True):
        traits = {"detector", "resnet", "fpn" if config.has_section("model.neck.") else "c4"}
        traits |= {"mask"} if config.has_section("model.roi_head.mask_head.") else set()
        reported |= {(path.name, one.key) for one in unread_in(config, traits)}
    assert len(paths) > 100
    assert sorted(reported) == [("faster-rcnn_r50_fpn_soft-nms_1x_coco.py", f"{RCNN}.nms.type")]
