"""Slots agree with the declared names, and a stored architecture is held against the tensors."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import weightport
from tests.support.listings import hollow, listing, open_arrays
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.runs import write_detector
from weightport.detector.new_heads import with_heads
from weightport.model import names
from weightport.model.architecture import infer
from weightport.reading.opening import open_checkpoint

EVERY_OUTPUT = ("box", "mask", "keypoint", "depth", "voxel", "mesh")
SOME_NAMES = sorted(
    name.pattern.format(s=s, b=b, i=i) + suffix
    for name in names.NAMES
    for s, b, i in ((3, 0, 2), (5, 1, 3))
    for suffix in (("", ".norm", ".prenorm") if name.kind == "conv" else ("",))
)


@given(
    st.dictionaries(st.sampled_from(SOME_NAMES), st.lists(st.integers(0, 70), max_size=4).map(tuple)),
    st.booleans(),
)
def test_any_modules_give_an_architecture_whose_slots_have_declared_names(shapes, is_whole):
    architecture = infer(tuple(shapes.items()), is_whole=is_whole)
    assert all(names.kind_of(name) == slot.kind for name, slot in architecture.slots.items())
    assert json.loads(json.dumps(architecture.record())) == architecture.record()
    assert str(architecture) and architecture.traits


@pytest.mark.parametrize("body", ["resnet", "preact", "vgg"])
def test_fresh_heads_of_every_kind_are_read_back_as_they_were_made(body, tmp_path):
    backbone = tiny_backbone(body, width=32)
    if body == "vgg":  # VGG16's depth, and no hidden layers
        deeper = backbone.with_modules({f"vgg{s}.2": backbone.modules[f"vgg{s}.1"] for s in (3, 4, 5)})
        backbone = type(backbone)({n: m for n, m in deeper.modules.items() if n.startswith("vgg")})
    made = with_heads(backbone, classes=2, heads=EVERY_OUTPUT, keypoints=3).checkpoint
    opened = open_checkpoint(write_detector(tmp_path / "made.safetensors", made))
    assert (opened.findings, opened.checkpoint.architecture) == ((), made.architecture)


def test_a_module_that_has_no_slot_is_reported_and_not_quietly_left_out_of_the_network():
    hidden = {"fc1/kernel": np.ones((2048, 2048), "f"), "fc1/bias": np.ones(2048, "f")}  # VGG's name for it
    (finding,) = open_arrays(hollow(listing("keras-resnet50")) | hidden).findings
    assert (finding.rule, len(finding.items)) == ("unread-tensors", 2)


@pytest.fixture
def stored(tmp_path):
    path = write_detector(tmp_path / "a.safetensors", tiny_detector(heads=("mask",)))
    with safe_open(path, "np") as file:
        return path, load_file(path), json.loads(file.metadata()["weightport"])


def test_a_canonical_file_stores_its_architecture(stored):
    _, _, stamp = stored
    fields = ("body", "body.blocks", "neck", "head", "head.branches", "head.mask.convs")
    assert stamp["version"] == 2
    assert [stamp["architecture"][f] for f in fields] == ["resnet", [1] * 4, "fpn", "rcnn", ["mask"], [16]]


@pytest.mark.parametrize(
    ("lost", "change"),
    [
        ("mask.conv1", "head.mask.convs was [16], and is []"),
        ("mask.", "head.branches was ['mask'], and is []"),
        (("fpn.", "rpn.", "box.", "mask."), "neck was fpn, and is absent"),
    ],
)
def test_a_loss_that_leaves_a_whole_network_shows_against_the_stored_architecture(stored, lost, change):
    path, tensors, stamp = stored
    kept = {key: values for key, values in tensors.items() if not key.startswith(lost)}
    save_file(kept, path, {"weightport": json.dumps(stamp)})
    (finding,) = open_checkpoint(path).findings
    assert (finding.rule, finding.items[0]) == ("changed-architecture", change)


def test_a_family_of_a_later_release_is_refused_by_name(stored):
    path, tensors, stamp = stored
    stamp["architecture"]["head"] = "yolo"
    save_file(tensors, path, {"weightport": json.dumps(stamp)})
    with pytest.raises(weightport.WeightportError, match=r"(?s)head of the family yolo.*Upgrade"):
        open_checkpoint(path)
