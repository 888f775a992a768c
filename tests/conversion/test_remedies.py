"""A remedy, followed to the letter, removes its finding."""

import re
import shlex
from pathlib import Path

import pytest
import torch

from tests.support.cli import rules_of, run, run_json
from tests.support.places import RESNET18, RESNET50
from tests.support.resnets import pretrained_state


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def remedy_of(rule, *arguments):
    return next(found["remedy"] for found in run_json(*arguments)[1]["findings"] if found["rule"] == rule)


def command_in(remedy):
    return shlex.split(re.search(r"weightport ((convert|verify|inspect) .*)", remedy)[1])


def test_a_wrong_convention_that_the_file_records_is_mended_by_converting_again():
    run("convert", RESNET18, "--order", "BGR", "--to", "detectron2-pkl", "-o", "r18.pkl")
    assert run(*command_in(remedy_of("channel-order", "inspect", "r18.pkl"))).exit_code == 0
    assert run_json("inspect", "fixed.pkl")[1]["findings"] == []


def test_a_wrong_flag_asks_for_no_change_to_a_config_that_is_right():
    run("convert", RESNET18, "--to", "detectron2-pkl", "-o", "r18.pkl")
    remedy = remedy_of("input-scale", "inspect", "r18.pkl", "--input", "raw")
    assert remedy == "Tell weightport: --input imagenet"


def test_the_audit_of_an_inexact_conversion_reads_the_source_as_it_was_read():
    state = pretrained_state(18)
    torch.save({"model": state, "ema": {key: value * 2 for key, value in state.items()}}, "in.pth")
    flags = "--network", "model", "--set", "padding=same"
    remedy = remedy_of("not-expressible", "convert", "in.pth", *flags, "--to", "timm-safetensors")
    assert remedy.endswith("--against in.pth --against-network model --against-set padding=same")
    assert "differs-from-source" in rules_of(run_json(*command_in(remedy), "--images", "2")[1])


def test_a_config_that_is_declared_right_for_new_weights_keeps_its_conventions():
    run("convert", RESNET18, "--input", "minus-one-to-one", "--to", "torchvision-pth", "-o", "r18.pth")
    torch.save(pretrained_state(18), "r18.pth")
    digest = re.search("[0-9a-f]{64}", remedy_of("stale-config", "inspect", "r18.pth"))[0]
    Path("r18.py").write_text(re.sub("[0-9a-f]{64}", digest, Path("r18.py").read_text()))
    report = run_json("inspect", "r18.pth")[1]
    assert "stale-config" not in rules_of(report)
    assert report["conventions"]["mean"]["value"] == [0.5, 0.5, 0.5]


def test_a_config_is_not_stale_for_a_copy_of_its_weights_but_is_for_other_weights():
    run("convert", RESNET18, "--to", "torchvision-pth", "-o", "r18.pth")
    run("convert", "r18.pth", "--keep-names", "--to", "npz")
    assert run_json("inspect", "r18.npz")[1]["findings"] == []
    torch.save(pretrained_state(18) | {"fc.bias": torch.ones(1000)}, "other.pth")
    run("convert", "other.pth", "--keep-names", "--to", "npz", "-o", "r18.npz", "--force")
    assert rules_of(run_json("inspect", "r18.npz")[1]) == {"stale-config"}


@pytest.mark.parametrize(
    ("format", "name", "misleads"),
    [
        ("detectron2-pkl", "r18.pth", True),
        ("torchvision-pth", "r18.safetensors", True),
        ("torchvision-h5", "r18.weights.h5", True),
        ("torchvision-pth", "r18.pth.tar", False),
        ("torchvision-h5", "r18.h5", False),
    ],
)
def test_an_ending_that_would_mislead_the_loader_is_reported(format, name, misleads):
    report = run_json("convert", RESNET18, "--to", format, "-o", name, "--dry-run")[1]
    assert rules_of(report) == ({"misleading-ending"} if misleads else set())


def test_a_configured_value_is_shown_as_the_config_holds_it():
    arguments = "convert", RESNET18, "--input", "minus-one-to-one", "--to", "timm-safetensors", "--dry-run"
    assert "0.5,0.5,0.5, in pretrained_cfg.std" in run(*arguments).stdout


def test_the_default_name_keeps_a_local_files_whole_stem():
    torch.save(pretrained_state(18), "run@3.pth")
    assert run_json("convert", "run@3.pth", "--to", "safetensors", "--dry-run")[1]["outputs"] == [
        "run@3.canonical.safetensors"
    ]


def test_an_output_under_a_file_is_refused_before_any_work():
    Path("notes").touch()
    assert (
        "notes is not a folder" in run("convert", RESNET18, "--to", "mmdet-pth", "-o", "notes/r18.pth").stderr
    )


@pytest.mark.parametrize("saved", [("last",), ("best", "last")])
def test_a_run_folder_means_its_best_weights(saved):
    Path("run/weights").mkdir(parents=True)
    for name in ("args.yaml", "state.safetensors", *(f"weights/{name}.safetensors" for name in saved[1:])):
        Path("run", name).touch()
    run("convert", RESNET18, "--to", "safetensors", "-o", f"run/weights/{saved[0]}.safetensors")
    assert f"the run's weights/{saved[0]}.safetensors" in run("inspect", "run").stdout


@pytest.mark.parametrize(("stride", "rules"), [("1x1", {"stride-placement"}), ("3x3", set())])
def test_weights_that_the_stock_torchvision_model_would_stride_wrongly_say_so(stride, rules):
    arguments = "convert", RESNET50, "--set", f"stride_in={stride}", "--to", "torchvision-pth", "--dry-run"
    assert rules_of(run_json(*arguments)[1]) == rules


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("passes: [flip]", "a pass named flip"),
        ("settings: {order: {key: ORDER, spelling: inverse}}", "mine.yaml:3: A spelling is for a list"),
    ],
)
def test_a_mistake_in_a_table_that_is_only_written_with_is_named(line, message):
    Path("mine.yaml").write_text(f"version: 1\nextends: torchvision\n{line}\n")
    assert message in run("convert", RESNET18, "--mapping", "mine.yaml", "--to", "mine").stderr


def test_a_users_table_reads_and_writes_in_one_conversion():
    leaves = "conv: {weight: /w, bias: /b}, batchnorm: {weight: /g, bias: /b, mean: /m, var: /v}"
    Path("mine.yaml").write_text(f"version: 1\nextends: timm\nleaves: {{{leaves}}}\n")
    run("convert", RESNET18, "--mapping", "mine.yaml", "--to", "mine-npz", "-o", "a.npz")
    status, report = run_json("convert", "a.npz", "--mapping", "mine.yaml", "--to", "mine-pth")
    assert (status, report["layout"]) == (0, "mine")


def test_a_suggested_repair_is_of_the_network_that_was_read():
    lost = {key: value for key, value in pretrained_state(18).items() if "running" not in key}
    torch.save({"ema": pretrained_state(18), "model": lost}, "in.pth")
    remedy = remedy_of("lost-norm-statistics", "inspect", "in.pth", "--network", "model")
    assert "weightport repair in.pth --network model --calib" in remedy
