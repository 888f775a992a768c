"""What an MMDetection config feeds its model: pixels, first weights and class names."""

from ast import literal_eval

import pytest
import torch

import weightport
from tests.support.listings import hollow, listing, open_arrays
from tests.support.mmdet_configs import (
    CAFFE,
    RGB,
    STOCK,
    TEST_2,
    config_text,
    mask_rcnn,
    open_with,
    steps,
    under,
    without,
)
from tests.support.places import RESNET18
from weightport.containers.reading import read_tensors
from weightport.reading.config_check import check_config
from weightport.reading.opening import open_checkpoint

BODY = under("model.backbone", type="ResNet", depth=18)
TRAINED, TESTED = "data.train.dataset.pipeline.0", f"{TEST_2}.0.transforms.1"


def dumped(variable, train, test):
    return {
        **BODY,
        **under("img_norm_cfg", **variable),
        "data.train.type": "RepeatDataset",
        **under(TRAINED, type="Normalize", **train),
        **under(f"{TEST_2}.0", type="MultiScaleFlipAug", img_scale=(1333, 800)),
        **steps(f"{TEST_2}.0.transforms", "Resize", ("Normalize", test)),
    }


def inspected(folder, options):
    (folder / "my.py").write_text(config_text(options))
    return {found.rule: found for found in weightport.inspect(RESNET18, config=folder / "my.py").findings}


def test_the_pipelines_count_and_the_advice_names_each_of_their_steps(tmp_path):
    assert inspected(tmp_path, dumped(CAFFE, RGB, RGB)) == {}
    options = dumped(RGB, CAFFE, CAFFE)
    findings = inspected(tmp_path, options)
    assert set(findings) == {"input-scale", "channel-order"}
    lines = (line for found in findings.values() for line in found.remedy.splitlines() if " = " in line)
    advised = dict(line.partition("#")[0].strip().split(" = ") for line in lines)
    assert set(advised) == {f"{step}.{name}" for step in (TRAINED, TESTED) for name in RGB}
    assert inspected(tmp_path, options | {key: literal_eval(text) for key, text in advised.items()}) == {}


@pytest.mark.parametrize(
    "changes",
    [under("data.train.pipeline.1", **CAFFE), {"data.train.pipeline.1.type": "PhotoMetricDistortion"}],
)
def test_a_training_pipeline_that_normalises_otherwise_is_an_error_given_or_embedded(tmp_path, changes):
    options = STOCK[2] | changes
    embedded = open_arrays(mask_rcnn(), metadata={"meta.config": config_text(options)})
    for findings in open_with(tmp_path, options)[1], check_config(embedded):
        assert [(found.rule, found.severity) for found in findings] == [("pipeline-mismatch", "error")]


def test_normalize_gives_rgb_unless_it_says_otherwise(tmp_path):
    options = {key: value for key, value in STOCK[2].items() if not key.endswith("to_rgb")}
    opened, findings = open_with(tmp_path, options)
    assert (opened.checkpoint.conventions.order, findings) == ("RGB", [])


def test_version_3_never_reads_img_norm_cfg_and_does_read_a_preprocessor_outside_the_model(tmp_path):
    bare = without(STOCK[3], "model.data_preprocessor") | under("img_norm_cfg", **RGB)
    assert open_with(tmp_path, bare)[0].checkpoint.conventions.mean == (0, 0, 0)
    conventions = open_with(tmp_path, bare | under("data_preprocessor", **RGB))[0].checkpoint.conventions
    assert (conventions.order, list(conventions.mean)) == ("RGB", RGB["mean"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    body = {key: torch.ones(()).expand(one.shape) for key, one in read_tensors(RESNET18).tensors.items()}
    for name, prefix in ("ssl", "backbone."), ("plain", ""), ("parallel", "module."):
        torch.save(
            {"state_dict": {prefix + key: value for key, value in body.items()}}, folder / f"{name}.pth"
        )
    torch.save({"model": body}, folder / "nested.pth")
    torch.save(body, folder / "legacy.pth", _use_new_zipfile_serialization=False)
    return folder


def init(name, **more):
    return under("model.backbone.init_cfg", type="Pretrained", checkpoint=name, **more)


@pytest.mark.parametrize(
    ("name", "options", "remedy"),
    [
        ("ssl", init("ssl.pth"), "model.backbone.init_cfg.prefix = 'backbone.'    # add this"),
        (
            "ssl",
            init("/elsewhere/ssl.pth", prefix="encoder."),
            "model.backbone.init_cfg.prefix = 'backbone.'",
        ),
        ("ssl", {"model.pretrained": "ssl.pth"}, "remove model.pretrained"),
        ("plain", init("plain.pth", prefix="backbone."), "model.backbone.init_cfg.prefix = None"),
        ("plain", {"load_from": "plain.pth"}, "--to mmdet-pth"),
        ("nested", init("nested.pth"), "--to mmdet-pth"),
        ("ssl", init("ssl.pth", prefix="backbone"), None),
        ("ssl", init("plain.pth"), None),
        ("ssl", {"load_from": "ssl.pth"}, None),
        ("plain", init("plain.pth"), None),
        ("parallel", init("parallel.pth"), None),
        ("legacy", init("legacy.pth"), None),
        ("legacy", init("legacy.pth", prefix="backbone."), "model.backbone.init_cfg.prefix = None"),
    ],
)
def test_a_config_that_would_load_nothing_of_this_file_is_an_error(files, name, options, remedy):
    (files / "my.py").write_text(config_text(BODY | under("img_norm_cfg", **RGB) | options))
    findings = check_config(open_checkpoint(files / f"{name}.pth", {"config": files / "my.py"}))
    expected = [("loads-nothing", "error", True)] if remedy else []
    assert [(f.rule, f.severity, str(remedy) in f.remedy) for f in findings] == expected


@pytest.mark.parametrize(
    ("options", "start", "loads"),
    [
        ({"type": "SwinTransformer"}, "backbone.", True),
        ({"type": "SwinTransformer"}, "", False),
        ({"type": "mmpretrain.SwinTransformer", "arch": "tiny"}, "backbone.", False),
        ({"type": "mmpretrain.SwinTransformer", "arch": "tiny"}, "", True),
    ],
)
def test_only_mmdetections_own_swin_takes_keys_under_backbone_without_a_prefix(
    tmp_path, options, start, loads
):
    arrays = hollow(listing("mmdet-swin_t"))
    arrays = {start + key: values for key, values in arrays.items() if not key.endswith("_index")}
    opened, findings = open_with(tmp_path, under("model.backbone", **options) | init("model.pth"), arrays)
    assert opened.complete
    assert ("loads-nothing" not in {found.rule for found in findings}) == loads


@pytest.mark.parametrize(
    ("version", "key"),
    [
        (3, "metainfo.classes"),
        (3, "METAINFO.CLASSES"),
        (3, "train_dataloader.dataset.dataset.metainfo.classes"),
        (3, "val_dataloader.dataset.datasets.0.metainfo.classes"),
        (2, "classes"),
        (2, "data.train.classes"),
        (2, "data.train.dataset.classes"),
    ],
)
def test_class_names_are_read_wherever_the_config_keeps_them(tmp_path, version, key):
    names = tuple(f"kind {number}" for number in range(80))
    opened, findings = open_with(tmp_path, STOCK[version] | {"class_names": ["stale"], key: names})
    assert (opened.checkpoint.class_names, findings) == (names, [])
