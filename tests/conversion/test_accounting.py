"""Wrappers are found, and every tensor is mapped, dropped by a rule, or reported."""

from functools import cache

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import rules_of, run, run_json
from tests.support.listings import hollow, listing, open_arrays, torch_shapes, under
from tests.support.resnets import pretrained_state
from weightport import WeightportError


@cache
def resnet(depth=18):
    return hollow(torch_shapes(getattr(torchvision.models, f"resnet{depth}")))


def rules(opened):
    return [(finding.rule, finding.severity) for finding in opened.findings]


@given(
    st.lists(
        st.sampled_from(["state_dict.", "model.", "module.", "_orig_mod.", "backbone.", "my_net."]),
        max_size=4,
    )
)
def test_any_wrapper_is_found_without_a_flag(parts):
    opened = open_arrays(under("".join(parts), resnet()))
    assert (opened.layout, opened.findings) == ("torchvision", ())
    assert opened.accounting.components() == {"backbone": (100, 100), "classifier": (2, 2)}


def test_moco_gives_its_query_encoder_and_accounts_for_the_rest():
    head = {"fc.0.weight": np.ones((8, 512), "f"), "fc.2.weight": np.ones((8, 8), "f")}
    encoder = under("", resnet(), without="fc") | head
    arrays = under("state_dict.module.encoder_k.", encoder) | under("state_dict.module.encoder_q.", encoder)
    opened = open_arrays(arrays | {"state_dict.module.queue": np.ones((8, 4), "f")})
    assert "encoder_q" in opened.checkpoint.key_of("stem")
    assert rules(opened) == [("several-networks", "note")]
    assert set(opened.accounting.mapped) | set(opened.accounting.dropped) == set(opened.file.tensors)


@pytest.mark.parametrize(
    ("first", "second", "taken", "flag"),
    [
        ("student.module.backbone.", "teacher.backbone.", "teacher", "student"),
        ("state_dict.", "state_dict_ema.module.", "state_dict_ema", "state_dict"),
        ("ema_state_dict.module.", "state_dict.", "state_dict", "ema_state_dict"),
    ],
)
def test_of_several_networks_the_published_one_is_taken_and_the_other_offered(first, second, taken, flag):
    arrays = under(first, resnet(), without="fc") | under(second, resnet(), without="fc")
    (note,) = open_arrays(arrays).findings
    assert f"Took {taken}" in note.message
    assert f"--network {flag}" in note.remedy
    assert open_arrays(arrays, network=flag).checkpoint.key_of("stem") == f"{first}conv1.weight"
    with pytest.raises(WeightportError, match=f"no network named other(.|\n)*{flag}"):
        open_arrays(arrays, network="other")


@pytest.mark.parametrize(
    "name",
    [
        "detectron-e2e_mask_rcnn_R-50-FPN",
        "detectron2-mask_rcnn_R_50_C4",
        "tensorpack-mask_rcnn_R50_FPN",
        "mmdet-mask_rcnn_r50_fpn",
    ],
)
@given(st.data())
def test_any_one_missing_tensor_is_named_by_its_own_key(name, data):
    arrays = under("model.", hollow(listing(name)))
    lost = data.draw(st.sampled_from([key for key in arrays if "num_batches" not in key]))
    del arrays[lost]
    opened = open_arrays(arrays)
    assert rules(opened) == [("missing-tensors", "error")]
    assert opened.findings[0].where == lost
    assert not opened.complete


@pytest.mark.parametrize(
    "block", ["layer3.5.", "layer3.2.", "layer4.", "layer2.0.downsample", "layer1.1.bn2"]
)
def test_a_whole_missing_block_is_a_hole_and_not_a_shorter_network(block):
    opened = open_arrays(under("", resnet(50), without=block))
    assert rules(opened) == [("missing-tensors", "error")]
    assert set(opened.accounting.missing) == {
        k for k in resnet(50) if k.startswith(block) and "num_b" not in k
    }


def test_a_head_without_its_last_layer_is_questioned():
    arrays = under(
        "", hollow(listing("detectron2-mask_rcnn_R_50_FPN")), without="roi_heads.mask_head.mask_fcn4"
    )
    assert rules(open_arrays(arrays)) == [("missing-tensors", "warning")]


@pytest.mark.parametrize(
    ("key", "shape", "dtype"),
    [
        ("layer2.0.conv2.weight", (3, 3, 128, 128), "f"),
        ("layer2.1.conv1.weight", (512, 128, 1, 1), "f"),
        ("conv1.weight", (64, 7, 7, 3), "f"),
        ("layer1.0.bn1.running_var", (63,), "f"),
        ("layer1.0.conv1.weight", (), "f"),
        ("layer1.0.conv2.weight", (64,), "f"),
        ("layer1.0.conv1.weight", (64, 64, 1, 1), "int8"),
        ("fc.weight", (1000, 512), "f"),
    ],
)
def test_a_misshapen_tensor_is_one_finding_that_names_it(key, shape, dtype):
    (finding,) = open_arrays(resnet(50) | {key: np.ones(shape, dtype)}).findings
    assert (finding.rule, finding.items) == ("misshapen-tensors", ())
    assert key in finding.message


def test_two_keys_for_one_tensor_must_agree():
    arrays = resnet() | {"module.bn1.bias": np.ones(64, "f")}
    assert open_arrays(arrays).findings == ()
    assert rules(open_arrays(arrays | {"module.bn1.bias": np.zeros(64, "f")})) == [
        ("misshapen-tensors", "error")
    ]


def test_a_stranger_inside_the_backbone_is_reported_even_with_only_backbone():
    arrays = resnet() | {"layer1.0.gate.weight": np.ones(3, "f"), "my_head.weight": np.ones(3, "f")}
    assert len(open_arrays(arrays).findings[0].items) == 2
    assert open_arrays(arrays, only_backbone=True).accounting.unread == ("layer1.0.gate.weight",)


def test_group_norms_are_told_from_batch_norms_that_lost_their_statistics(tmp_path):
    grouped = torchvision.models.resnet18(norm_layer=lambda width: torch.nn.GroupNorm(32, width)).state_dict()
    torch.save(grouped, tmp_path / "whole.pth")
    torch.save(dict(grouped), tmp_path / "plain.pth")  # a plain dict keeps no layer versions
    assert run_json("inspect", tmp_path / "whole.pth")[1]["architecture"] == "ResNet-18 GroupNorm"

    arguments = "convert", tmp_path / "plain.pth", "--to", "detectron2-pkl", "-o", tmp_path / "out.pkl"
    status, report = run_json(*arguments)
    assert (status, rules_of(report, "error")) == (1, {"missing-tensors"})
    assert run(*arguments, "--set", "norm=group").exit_code == 0
    assert run_json("inspect", tmp_path / "out.pkl")[1]["architecture"] == "ResNet-18 GroupNorm"


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (lambda state: state.pop("layer3.1.conv2.weight"), "missing-tensors"),
        (lambda state: state.update({"bn1.bias": torch.full((64,), torch.nan)}), "non-finite-weights"),
    ],
)
def test_a_damaged_backbone_exits_1_and_writes_nothing(tmp_path, damage, rule):
    state = dict(pretrained_state(18))
    damage(state)
    torch.save(state, tmp_path / "in.pth")
    status, report = run_json(
        "convert", tmp_path / "in.pth", "--to", "detectron2-pkl", "-o", tmp_path / "out.pkl"
    )
    assert (status, rules_of(report, "error")) == (1, {rule})
    assert [path.name for path in tmp_path.iterdir()] == ["in.pth"]
