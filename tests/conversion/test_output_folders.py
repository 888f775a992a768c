"""The config that a trainer leaves beside its checkpoints, a LazyConfig run's too, is used or pointed to."""

from dataclasses import replace

import numpy as np
import pytest

import weightport
from tests.support.listings import hollow, listing, open_arrays
from tests.support.stock_configs import STOCK, alarms, arrays_of, opened_with, write_config
from weightport.containers.reading import read_tensors
from weightport.model.tensors import Tensor, TensorFile
from weightport.reading.opening import open_tensors

SMALL_OBJECTS = {"MODEL.ANCHOR_GENERATOR.SIZES": [[8], [16], [32], [64], [128]], "INPUT.MIN_SIZE_TEST": 500}
MMDET_DUMP = "model = dict(backbone=dict(depth=50, style='caffe'))\nwork_dir = './work_dirs/mine'\n"
LAZY_EXCERPT = """
model:
  _target_: detectron2.modeling.meta_arch.rcnn.GeneralizedRCNN
  backbone: {_target_: detectron2.modeling.FPN}
  input_format: RGB
  pixel_mean: ${constants.mean}
  pixel_std: [58, 57, 56]
constants: {mean: [124, 116, 104]}
"""


def open_at(path, arrays, metadata=None, **reading):
    tensors = {key: Tensor.of(values, key) for key, values in arrays.items()}
    return open_tensors(TensorFile(str(path), path, "torch", tensors, metadata or {}), reading)


def pointers(opened):
    return [finding.remedy for finding in opened.findings if finding.rule == "config-nearby"]


@pytest.fixture
def output(tmp_path):
    write_config(tmp_path / "config.yaml", STOCK["detectron2-fpn"].whole | SMALL_OBJECTS)
    return tmp_path


@pytest.mark.parametrize("name", ["model_final.pth", "model_0004999.pth", "renamed.pth"])
def test_detectron2s_config_is_used_for_the_checkpoints_of_its_run(output, name):
    (output / "renamed.pth").touch()
    (output / "last_checkpoint").write_text("renamed.pth")
    opened = open_at(output / name, arrays_of("detectron2-fpn"))
    assert opened.checkpoint.conventions.described(["anchor_sizes", "min_size"]) == {
        "anchor_sizes": {"value": (8, 16, 32, 64, 128), "source": "beside"},
        "min_size": {"value": 500, "source": "beside"},
    }
    assert (alarms(opened), pointers(opened)) == ([], [])
    assert output / "config.yaml" in opened.inputs


def test_other_weights_in_that_folder_get_a_pointer_until_a_config_is_given(output):
    path, arrays = output / "model_final_f10217.pkl", arrays_of("detectron2-fpn")
    opened = open_at(path, arrays)
    assert opened.checkpoint.conventions.source_of("anchor_sizes") == "assumed"
    assert (alarms(opened), pointers(opened)) == ([], [f"If it is, add --config {output / 'config.yaml'}"])
    assert pointers(open_at(path, arrays, config=output / "config.yaml")) == []


def test_another_programs_config_yaml_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("epochs: [3\n")
    assert open_at(tmp_path / "model_final.pth", arrays_of("detectron2-fpn")).findings == ()


@pytest.mark.parametrize(("name", "framework"), [("meshrcnn", "meshrcnn"), ("lazy-fpn", "detectron2")])
def test_mesh_and_lazy_runs_are_found_too(tmp_path, name, framework):
    write_config(tmp_path / "config.yaml", STOCK[name].whole)
    opened = open_at(tmp_path / "model_final.pth", arrays_of(name))
    assert (opened.config.framework, alarms(opened)) == (framework, [])


def test_mmdetections_dump_is_used_while_it_is_the_only_one(tmp_path):
    arrays, path = hollow(listing("mmdet-mask_rcnn_r50_fpn")), tmp_path / "epoch_12.pth"
    (tmp_path / "plot.py").write_text("import sys\n")
    (tmp_path / "mine.py").write_text(MMDET_DUMP)
    assert open_at(path, arrays).checkpoint.conventions.stride_in == "1x1"
    embedded = open_at(path, arrays, {"meta.cfg": MMDET_DUMP.replace("caffe", "pytorch")})
    assert (embedded.config, pointers(embedded)) == (None, [])

    (tmp_path / "second.py").write_text(MMDET_DUMP)
    opened = open_at(path, arrays)
    assert (opened.config, len(pointers(opened))) == (None, 1)


def test_the_folder_itself_means_its_last_checkpoint(output):
    for number, name in enumerate(("model_0000099.npz", "model_final.npz")):
        np.savez(output / name, step=np.full(1, number))
    (output / "last_checkpoint").write_text("/moved/from/here/model_final.npz\n")

    file = read_tensors(output)

    assert (file.path.name, file.tensors["step"].load()) == ("model_final.npz", 1)
    assert "model_final.npz" in file.notes[0]
    tensors = {key: Tensor.of(values, key) for key, values in arrays_of("detectron2-fpn").items()}
    assert open_tensors(replace(file, tensors=tensors), {}).checkpoint.conventions.min_size == 500


@pytest.mark.parametrize("neck", ["fpn", "c4"])
def test_a_lazy_config_gives_the_conventions_of_its_yaml_twin(neck, tmp_path):
    lazy, usual = (opened_with(f"{kind}-{neck}", {}, tmp_path) for kind in ("lazy", "detectron2"))
    assert lazy.checkpoint.conventions == usual.checkpoint.conventions


def test_an_excerpt_of_a_lazy_config_gives_what_it_has_and_says_what_it_lacks(tmp_path):
    (tmp_path / "lazy.yaml").write_text(LAZY_EXCERPT)
    opened = open_arrays(arrays_of("detectron2-c4"), config=tmp_path / "lazy.yaml", only_backbone=True)
    conventions = opened.checkpoint.conventions
    assert (conventions.order, conventions.mean, conventions.std) == ("RGB", (124, 116, 104), (58, 57, 56))
    (finding,) = alarms(opened)
    assert finding.rule == "unreadable-config"
    assert "model.backbone.bottom_up.stages.depth" in finding.items


def test_a_lazy_configs_remedy_is_in_its_own_spelling(tmp_path):
    (finding,) = alarms(opened_with("lazy-fpn", {"model.backbone.bottom_up.stages.depth": 101}, tmp_path))
    assert "model.backbone.bottom_up.stages.depth: 50    #" in finding.remedy


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lazy.py", "from ..common.models.mask_rcnn_fpn import model\nmodel.backbone.norm = 'GN'\n"),
        ("lazy.py", "from detectron2.config import LazyCall as L\nmodel = dict(pixel_std=[1, 1, 1])\n"),
        ("hydra.yaml", "model: {_target_: src.models.Mine, depth: 50}\n"),
    ],
)
def test_configs_that_only_look_like_mmdetections_are_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(weightport.WeightportError, match=f"{name} is not a Detectron"):
        open_arrays(arrays_of("detectron2-fpn"), config=tmp_path / name)
