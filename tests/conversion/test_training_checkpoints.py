"""Files as training scripts save them: the weights, and whatever else was at hand."""

import zipfile

import h5py
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.support.cli import rules_of, run, run_json
from tests.support.places import RESNET50
from tests.support.resnets import pretrained, pretrained_state


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def optimizer_state():
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    return optimizer.state_dict()


def copied(saved):
    torch.save(saved, "in.pth")
    status, report = run_json("convert", "in.pth", "--keep-names", "--to", "safetensors")
    assert status == 0
    return set(load_file("in.safetensors")), report


@pytest.mark.parametrize("optimizer", ["optimizer_state_dict", "opt"])
@pytest.mark.parametrize("score", ["loss", "best_acc1", "val_loss"])
def test_the_optimizer_and_the_scores_are_left_behind_quietly(optimizer, score):
    state = pretrained_state(18)
    keys, _ = copied({"net": state, optimizer: optimizer_state(), score: torch.tensor(0.5)})
    assert keys == set(state)
    assert run_json("inspect", "in.pth")[1]["findings"] == []


@pytest.mark.parametrize("name", ["best_model", "upscaler"])
def test_keep_names_takes_no_network_for_training_state(name):
    keys, _ = copied({name: {"w": torch.ones(2)}, "critic": {"w": torch.ones(2)}})
    assert keys == {f"{name}.w", "critic.w"}


def test_keep_names_keeps_a_learnt_number_beside_the_state_dict():
    keys, _ = copied({"model": {"w": torch.ones(2)}, "logit_scale": torch.tensor(2.0)})
    assert keys == {"model.w", "logit_scale"}


def test_keep_names_says_what_it_could_not_copy():
    keys, report = copied({"dense": torch.ones(2), "sparse": torch.eye(2).to_sparse()})
    assert (keys, rules_of(report), report["findings"][0]["items"]) == (
        {"dense"},
        {"unread-tensors"},
        ["sparse"],
    )


def test_keep_names_keeps_the_metadata_of_safetensors():
    metadata = {"format": "pt", "license": "MIT"}
    save_file({"w": torch.ones(2)}, "in.safetensors", metadata)
    run("convert", "in.safetensors", "--keep-names", "--to", "safetensors", "-o", "out.safetensors")
    assert safe_open("out.safetensors", "pt").metadata() == metadata


def test_renaming_keeps_the_format_that_transformers_reads(tmp_path):
    save_file({"a.weight": torch.ones(2)}, "in.safetensors", {"format": "pt", "a": "old"})
    save_file({"b.weight": torch.ones(2)}, "other.safetensors")
    run("diff", "in.safetensors", "other.safetensors", "--table", "table.yaml")
    run("convert", "in.safetensors", "--rename", "table.yaml", "--to", "safetensors", "-o", "out.safetensors")
    assert safe_open("out.safetensors", "pt").metadata() == {"format": "pt"}


def test_convert_shows_what_the_reader_passed_over():
    torch.save(pretrained_state(18) | {"graph": torch.eye(2).to_sparse()}, "in.pth")
    assert "Passed over" in run("convert", "in.pth", "--to", "safetensors", "--dry-run").stdout


def test_a_classifier_of_ones_own_is_reported_by_its_place_in_the_file():
    body = {key: value for key, value in pretrained_state(18).items() if not key.startswith("fc.")}
    torch.save(
        {"model": body | {"fc.1.weight": torch.ones(5, 512)}, "head": {"bias": torch.ones(5)}}, "in.pth"
    )
    (finding,) = run_json("convert", "in.pth", "--to", "timm-safetensors", "--dry-run")[1]["findings"]
    assert (finding["rule"], finding["items"]) == (
        "unread-tensors",
        ["fc.1.weight (5, 512)", "head.bias (5,)"],
    )


def test_a_script_that_shares_the_stem_is_not_taken_for_a_config(tmp_path):
    torch.save(pretrained_state(18), "model.pth")
    (tmp_path / "model.py").write_text('print "trained in Python 2"\n')
    assert run_json("inspect", "model.pth")[1]["findings"] == []


def test_an_exported_program_is_named_and_its_sample_input_not_offered():
    with zipfile.ZipFile("net.pt2", "w") as archive:
        archive.writestr("net/data/sample_inputs/model.pt", "")
        archive.writestr("net/archive_format", "pt2")
    assert "is a torch.export archive" in run("inspect", "net.pt2").stderr


def test_maskrcnn_benchmark_is_refused_by_name():
    state = pretrained_state(18)
    torch.save(
        {f"backbone.body.{'stem.' * k.startswith(('conv', 'bn'))}{k}": state[k] for k in state}, "in.pth"
    )
    assert "maskrcnn-benchmark" in run("convert", "in.pth", "--to", "safetensors").stderr


@pytest.mark.parametrize(("depth", "kept"), [(18, 10), (50, 8)])
def test_a_resnet_saved_as_a_sequence_of_its_children_gets_its_names_back(depth, kept):
    model = pretrained(depth)
    body = torch.nn.Sequential(*list(model.children())[:kept])
    torch.save(torch.nn.ModuleDict({"encoder": body}).state_dict(), "in.pth")
    status, report = run_json("convert", "in.pth", "--to", "torchvision-pth", "-o", "out.pth")
    assert (status, report["layout"], report["findings"]) == (0, "sequential", [])
    written = torch.load("out.pth")
    expected = {key: value for key, value in model.state_dict().items() if kept == 10 or key[:3] != "fc."}
    assert written.keys() == expected.keys()
    assert all(torch.equal(written[key], value) for key, value in expected.items() if value.ndim)


def test_any_other_sequence_is_no_resnet():
    torch.save(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 7), torch.nn.BatchNorm2d(8)).state_dict(), "in.pth")
    report = run_json("inspect", "in.pth")[1]
    assert (report["layout"], report["closest_layout"]) == (None, None)


def test_kernels_that_theano_turned_are_warned_of():
    run("convert", RESNET50, "--to", "keras-h5", "-o", "in.h5")
    with h5py.File("in.h5", "r+") as file:
        file.attrs["backend"] = "theano"
    assert "assumed-convention" in rules_of(run_json("convert", "in.h5", "--to", "safetensors")[1])


def test_a_detectors_setting_on_a_backbone_is_not_dropped_unsaid():
    torch.save(pretrained_state(18), "in.pth")
    report = run_json("convert", "in.pth", "--to", "detectron2-pkl", "--set", "min_size=600", "--dry-run")[1]
    assert rules_of(report) == {"unused-setting"}
