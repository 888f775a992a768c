"""Users' configs: read as data, with their bases, and held against the weights."""

import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import weightport
from tests.support.listings import hollow, listing, open_arrays, planned
from tests.support.places import DATA, RESNET18
from weightport.configs.config import UNKNOWN
from weightport.configs.python_text import assignments
from weightport.configs.reading import parse_config
from weightport.containers.reading import read_tensors
from weightport.reading.config_check import check_config
from weightport.reading.opening import open_checkpoint

MMDET_BASE = """
norm = dict(type='BN')
model = dict(
    type='MaskRCNN',
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True),
    backbone=dict(type='ResNet', depth=50, norm_cfg=norm, style='pytorch'),
    neck=dict(out_channels=256),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=7)),
        bbox_head=dict(num_classes=80),
        mask_head=dict(num_classes=80)))
"""


def write(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def python_config(text, folder=None):
    return parse_config(text, "my.py", ".py", folder)


def mmdet_with(config):
    return open_arrays(hollow(listing("mmdet-mask_rcnn_r50_fpn")), config=config)


@pytest.fixture(scope="module")
def r18(tmp_path_factory):
    return weightport.convert(RESNET18, "detectron2-pkl", tmp_path_factory.mktemp("r18") / "r18.pkl").outputs


def test_stock_settings_on_converted_weights_give_the_lines_to_change_and_they_work(r18, tmp_path):
    write(tmp_path, "base/rcnn.yaml", "MODEL:\n  RESNETS:\n    DEPTH: 50\n")
    config = write(tmp_path, "my.yaml", '_BASE_: "base/rcnn.yaml"\nMODEL:\n  PIXEL_STD: [1.0, 1.0, 1.0]\n')

    findings = check_config(open_checkpoint(r18[0], {"config": config}))

    assert {finding.rule for finding in findings} == {"config-mismatch", "input-scale", "channel-order"}
    lines = {line.strip() for finding in findings for line in finding.remedy.splitlines()[1:]}
    assert f"MODEL.RESNETS.DEPTH: 18    # {tmp_path / 'base/rcnn.yaml'}:3" in lines
    assert f"MODEL.PIXEL_STD: [58.395, 57.12, 57.375]    # {config}:3" in lines
    assert "INPUT.FORMAT: RGB    # add this" in lines
    config.write_text("\n".join(lines))
    assert check_config(open_checkpoint(r18[0], {"config": config})) == []


def test_our_own_config_raises_no_alarm_and_an_edit_to_it_does(r18, tmp_path):
    assert check_config(open_checkpoint(r18[0], {"config": r18[1]})) == []
    (tmp_path / "r18.pkl").symlink_to(r18[0])
    write(tmp_path, "r18.yaml", r18[1].read_text().replace("FORMAT: RGB", "FORMAT: BGR"))
    assert "channel-order" in {finding.rule for finding in weightport.inspect(tmp_path / "r18.pkl").findings}


def test_a_config_beside_other_weights_is_reported_as_stale(r18, tmp_path):
    weightport.convert(RESNET18, "detectron2-pkl", tmp_path / "r18.pkl", fold_input=True)
    write(tmp_path, "r18.yaml", r18[1].read_text())
    assert "stale-config" in {finding.rule for finding in open_checkpoint(tmp_path / "r18.pkl").findings}


def test_an_edit_to_a_builders_constant_is_read_back(tmp_path):
    weights, builder = weightport.convert(RESNET18, "torchvision-pth", tmp_path / "r18.pth").outputs
    builder.write_text(
        builder.read_text().replace("\nSTD = [0.229, 0.224, 0.225]", "\nSTD = [0.5, 0.5, 0.5]")
    )
    assert open_checkpoint(weights).checkpoint.conventions.std == (0.5, 0.5, 0.5)


def test_an_early_timm_config_without_a_pretrained_cfg_section_gives_its_mean_and_std(tmp_path):
    write(tmp_path, "config.json", '{"architecture": "resnet18", "mean": [0.5, 0.5, 0.5], "std": [1, 1, 1]}')
    shutil.copy(read_tensors(RESNET18).path, tmp_path / "model.safetensors")
    conventions = open_checkpoint(tmp_path).checkpoint.conventions
    assert (conventions.range, conventions.mean, conventions.std) == (1, (0.5,) * 3, (1,) * 3)


def test_a_flag_outranks_the_config_and_the_config_the_default(tmp_path):
    config = write(tmp_path, "my.yaml", "MODEL:\n  RESNETS: {STRIDE_IN_1X1: False}\nINPUT: {FORMAT: RGB}\n")
    arrays = hollow(listing("detectron2-faster_rcnn_R_50_C4"))
    conventions = open_arrays(arrays, config=config, input="caffe").checkpoint.conventions
    assert conventions.described(["order", "stride_in"]) == {
        "order": {"value": "BGR", "source": "flag"},
        "stride_in": {"value": "3x3", "source": "config"},
    }


@pytest.mark.parametrize("flags", [{"range": 255}, {"mean": (124, 116, 104)}, {"std": (0, 1, 1)}])
def test_flags_that_mix_two_scales_are_refused(flags):
    with pytest.raises(weightport.WeightportError, match=r"two scales|above 0"):
        open_checkpoint(RESNET18, flags)


@pytest.mark.parametrize("format", ["detectron2-pkl", "detectron-pkl", "mmdet-pth", "timm-safetensors"])
def test_a_value_that_the_targets_config_cannot_spell_is_refused(format):
    arrays = hollow(listing("detectron2-mask_rcnn_R_50_FPN_gn"))
    opened = open_arrays(arrays, only_backbone=True, conventions={"norm": "layer"})
    with pytest.raises(weightport.WeightportError, match="norm layer"):
        planned(opened.checkpoint, format)


def test_mmdet_bases_merge_and_the_class_count_is_checked(tmp_path):
    write(tmp_path, "base.py", MMDET_BASE)
    text = (
        "_base_ = ['./base.py']\nclasses = ('cat', 'dog')\n"
        "model = dict(\n  backbone=dict(style='caffe'),\n"
        "  roi_head=dict(bbox_head=dict(num_classes=len(classes))))\n"
    )
    opened = mmdet_with(write(tmp_path, "my.py", text))
    (finding,) = check_config(opened)
    assert (opened.checkpoint.conventions.stride_in, finding.rule) == ("1x1", "class-count")
    assert f"model.roi_head.bbox_head.num_classes = 80    # {tmp_path / 'my.py'}:5" in finding.remedy


def test_a_mask_head_that_pools_otherwise_than_the_box_head_is_reported(tmp_path):
    write(tmp_path, "base.py", MMDET_BASE)
    text = "_base_ = 'base.py'\nmodel = dict(roi_head=dict(mask_roi_extractor=dict(roi_layer=dict({}))))"
    assert check_config(mmdet_with(write(tmp_path, "alike.py", text.format("sampling_ratio=0")))) == []
    (found,) = check_config(mmdet_with(write(tmp_path, "my.py", text.format("aligned=False"))))
    assert (found.rule, found.severity, found.where) == ("config-mismatch", "warning", f"{tmp_path}/my.py:2")
    large = mmdet_with(write(tmp_path, "large.py", text.format("output_size=28")))
    assert (check_config(large), large.checkpoint.conventions.mask_side) == ([], 28)


@pytest.mark.parametrize(
    ("format", "base", "name", "text"),
    [
        ("detectron2-pkl", "base.yaml", "my.yaml", "_BASE_: base.yaml\n"),
        ("mmdet-pth", "base.py", "my.py", "_base_ = 'base.py'\n"),
    ],
)
def test_a_configs_base_is_an_input_and_is_never_replaced(tmp_path, format, base, name, text):
    weights, _ = weightport.convert(RESNET18, format, tmp_path / f"{base.split('.')[0]}.weights").outputs
    config = write(tmp_path, name, text)
    with pytest.raises(weightport.WeightportError, match=f"{base} is an input"):
        weightport.convert(RESNET18, format, weights, config=config, force=True)


def test_mmdet_2_keeps_its_input_in_img_norm_cfg(tmp_path):
    text = (
        MMDET_BASE.replace("data_preprocessor", "unused")
        + "img_norm_cfg = dict(mean=[103, 116, 123], std=[1, 1, 1], to_rgb=False)"
    )
    conventions = mmdet_with(write(tmp_path, "my.py", text)).checkpoint.conventions
    assert (conventions.order, conventions.mean, conventions.std) == ("BGR", (103, 116, 123), (1, 1, 1))


@pytest.mark.parametrize(
    ("text", "depth"),
    [
        ("_base_ = 'base.py'\n_base_.model.backbone.depth = 101", 101),
        ("_base_ = 'base.py'\nmodel = _base_.model\nmodel['backbone']['depth'] = 2 * 17", 34),
        ("_base_ = 'base.py'\nmodel = dict(backbone=dict(depth={{_base_.model.neck.out_channels}}))", 256),
        ("_base_ = 'base.py'\nmodel = dict(backbone=dict(_delete_=True, type='Swin'))", None),
        ("with read_base():\n    from .base import *\nmodel.update(dict(backbone=dict(depth=18)))", 18),
        ("_base_ = 'base.py'\nmodel = dict(backbone=dict(depth=int(os.environ['DEPTH'])))", UNKNOWN),
        ("_base_ = 'base.py'\nif big:\n    _base_.model.backbone.depth = 101", UNKNOWN),
        ("_base_ = 'base.py'\nif big:\n    _base_.model.backbone.update(depth=101)", UNKNOWN),
        ("_base_ = 'base.py'\n_base_.model.backbone.pop('depth')", None),
        ("_base_ = 'base.py'\nold = _base_.model.backbone.pop('depth')", UNKNOWN),
        ("_base_ = 'base.py'\ndel _base_.model.backbone['depth']", None),
        ("_base_ = 'base.py'\n_base_.model.backbone.clear()", UNKNOWN),
        ("depth = 50\ndepth, width = 101, 64\nmodel = dict(backbone=dict(depth=depth))", UNKNOWN),
        ("from my_settings import DEPTH\nmodel = dict(backbone=dict(depth=DEPTH))", UNKNOWN),
        ("_base_ = 'mmdet::faster_rcnn/r50.py'", UNKNOWN),
    ],
)
def test_python_configs_give_what_running_them_would_or_say_that_they_cannot(tmp_path, text, depth):
    write(tmp_path, "base.py", MMDET_BASE)
    assert python_config(text, tmp_path).get("model.backbone.depth") == depth


@pytest.mark.parametrize(
    "start", ["_base_ = 'base.py'\n_base_.", "with read_base():\n  from .base import *\n"]
)
def test_changing_a_bases_variable_leaves_the_places_that_used_it_as_mmengine_does(tmp_path, start):
    write(tmp_path, "base.py", "steps = [dict(scale=800)]\nval = dict(pipeline=steps)\ntest = val")
    for changed in "steps", "val.pipeline":
        config = python_config(f"{start}{changed}[0]['scale'] = 480", tmp_path)
        scales = {key: config.get(f"{key}.0.scale") for key in ("steps", "val.pipeline", "test.pipeline")}
        assert scales == dict.fromkeys(scales, 800) | {changed: 480}


@pytest.mark.parametrize(
    ("code", "width"),
    [
        ("for head in model['heads']:\n  head['classes'] = 3", 256),
        ("for at, head in enumerate(model['heads'][1:]):\n  head['classes'] = 3", 256),
        ("for at in range(2):\n  model['heads'][at]['classes'] = 3", 256),
        ("for part in model.values():\n  for head in part:\n    del head['classes']", 256),
        ("model['heads'][last()]['classes'] = 3", 256),
        ("def cut(head):\n  head['classes'] = 3\ncut(model['heads'][1])", 256),
        ("def cut():\n  head = model['heads'][1]\n  head['classes'] = 3\n  cut()\nx = cut()", 256),
        ("if x:\n  head = model['heads'][1]\n  head['classes'] = 3", 256),
        ("for head in model['heads']:\n  head.update(classes=3)", UNKNOWN),
        ("model['heads'][1:] = [dict(classes=3)]", UNKNOWN),
    ],
)
def test_what_a_loop_a_function_or_a_computed_index_changes_is_unknown_and_the_rest_is_kept(code, width):
    text = "model = dict(depth=50, heads=[dict(classes=80, width=256), dict(classes=80, width=256)])\n"
    config = python_config(text + code)
    keys = ("model.heads.1.classes", "model.heads.1.width", "model.depth")
    assert [config.get(key) for key in keys] == [UNKNOWN, width, 50]


def test_update_replaces_in_the_files_own_dict_and_merges_in_a_bases(tmp_path):
    model, update = "model = dict(body=dict(depth=50, width=64))", "model.update(body=dict(depth=18))"
    write(tmp_path, "base.py", model)
    assert python_config(f"{model}\n{update}").get("model.body.width") is None
    assert python_config(f"_base_ = 'base.py'\n_base_.{update}", tmp_path).get("model.body.width") == 64


def test_a_frameworks_class_stands_for_its_name():
    text = "from mmdet.models import ResNet as Body\nmodel = dict(backbone=dict(type=Body))"
    assert python_config(text).get("model.backbone.type") == "ResNet"


@pytest.mark.parametrize("base", ["~no-such-user/base", "x" * 300])
def test_a_base_that_is_no_usable_path_is_absent(tmp_path, base):
    for text, ending in ("_BASE_: {}.yaml", ".yaml"), ("_base_ = '{}.py'", ".py"):
        assert parse_config(text.format(base), "my", ending, tmp_path).absent_bases == (base + ending,)


def test_a_config_is_never_run(tmp_path):
    mark = tmp_path / "ran"
    python_config(f"open({str(mark)!r}, 'w')\nmodel = dict(a=open({str(mark)!r}, 'w'))")
    parse_config(f"MODEL: !!python/object/apply:os.mkdir [{mark}]", "my.yaml", ".yaml", None)
    assert not mark.exists()


def test_an_absent_base_is_said_and_nothing_is_guessed(tmp_path):
    opened = mmdet_with(write(tmp_path, "my.py", "_base_ = 'gone.py'\nmodel = dict(backbone=dict(depth=50))"))
    assert [(f.rule, "gone.py" in f.message) for f in check_config(opened)] == [("unreadable-config", True)]
    assert opened.checkpoint.conventions.source_of("mean") == "assumed"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("loop.yaml", "_BASE_: loop.yaml"),
        ("loop.py", "_base_ = ['loop.py', 'loop.py']"),
        ("laughs.py", "a = [1, 1]\n" + "a = [a, a]\n" * 60),
        ("self.py", "model = dict()\nmodel['a'] = model"),
        (
            "laughs.yaml",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        ),
        ("deep.yaml", "a: " + "[" * 5000),
        ("broken.py", "model = dict("),
        ("other.yaml", "epochs: 3"),
        ("mean.yaml", "MODEL: {PIXEL_MEAN: [1, 2]}"),
        ("yuv.yaml", "INPUT: {FORMAT: YUV-BT.601}"),
        ("dilated.yaml", "MODEL: {RESNETS: {RES5_DILATION: 2}}"),
    ],
    ids=lambda value: value[:12],
)
def test_a_config_that_cannot_be_used_is_named(tmp_path, name, text):
    with pytest.raises(weightport.WeightportError, match=name):
        mmdet_with(write(tmp_path, name, text))


def test_the_config_inside_a_detectron_snapshot_is_read_despite_its_python_tags():
    text = read_tensors(DATA / "containers" / "detectron-py2-with-cfg.pkl").metadata["cfg"]
    config = parse_config(text, "cfg", ".yaml", None)
    assert config.get("PIXEL_MEANS") == [[[102.9801, 115.9465, 122.7717]]]
    assert (config.get("RESNETS.STRIDE_1X1"), config.get("MODEL.BBOX_REG_WEIGHTS")) == (True, [10, 10, 5, 5])


def test_mmdets_embedded_config_and_class_names_are_used():
    names = [f"class {number}" for number in range(80)]
    metadata = {"meta.cfg": MMDET_BASE.replace("pytorch", "caffe"), "meta.dataset_meta.classes": names}
    checkpoint = open_arrays(hollow(listing("mmdet-mask_rcnn_r50_fpn")), metadata=metadata).checkpoint
    assert checkpoint.class_names == tuple(names)
    assert (checkpoint.conventions.stride_in, checkpoint.conventions.source_of("stride_in")) == (
        "1x1",
        "embedded",
    )


@given(st.lists(st.text(), min_size=1, max_size=3))
def test_class_names_stay_text_in_a_python_config(names):
    text = assignments({"classes": [*names, "{{ fileDirname }}"]})
    assert "{{" not in text
    assert python_config(text).get("classes")[:-1] == names


@given(
    st.dictionaries(
        st.sampled_from("ABC"), st.dictionaries(st.sampled_from("XY"), st.integers() | st.booleans())
    )
)
def test_yaml_reads_as_pyyaml_does(tree):
    config = parse_config(yaml.safe_dump(tree), "my.yaml", ".yaml", None)
    expected = {f"{outer}.{inner}": value for outer in tree for inner, value in tree[outer].items()}
    assert {key: line.value for key, line in config.lines.items()} == expected
