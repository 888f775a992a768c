"""convert, inspect, formats and explain, as a user or a script meets them."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.cli import rules_of, run, run_json
from tests.support.places import DATA, RESNET18
from tests.support.resnets import pretrained_state


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def listed(folder):
    return sorted(path.name for path in folder.iterdir())


def test_inspect_and_convert_never_import_torch(here):
    torch.save(pretrained_state(18), "r18.pth")
    program = (
        "import sys, weightport; weightport.inspect('r18.pth'); weightport.convert('r18.pth', 'mmdet-pth');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert listed(here) == ["r18.mmdet.pth", "r18.mmdet.py", "r18.pth"]


def test_the_summary_is_per_component_and_a_dry_run_writes_nothing(here):
    result = run("convert", RESNET18, "--to", "detectron2-pkl", "--dry-run")
    assert "backbone 100/100" in result.stdout
    assert "classifier dropped" in result.stdout
    assert "Would write resnet18.a1_in1k.detectron2.pkl" in result.stdout
    assert listed(here) == []


def test_nothing_is_overwritten_unasked_and_an_input_never(here):
    (here / "out.yaml").write_text("mine")
    arguments = "convert", RESNET18, "--to", "detectron2-pkl", "-o", "out.pkl"
    assert (run(*arguments).exit_code, listed(here)) == (2, ["out.yaml"])
    assert run(*arguments, "--force").exit_code == 0
    for output in ("out.pkl", "out.pth"):  # the second would replace the config that was read
        result = run("convert", "out.pkl", "--to", "detectron2-pth", "-o", output, "--force")
        assert (result.exit_code, "is an input" in result.stderr) == (2, True)


@pytest.mark.parametrize("options", [("--keep-names",), ()])
def test_a_shard_is_an_input_too(here, options):
    state, shard = pretrained_state(18), "model-00001-of-00001.safetensors"
    save_file(state, shard)
    index = {"weight_map": dict.fromkeys(state, shard)}
    (here / "model.safetensors.index.json").write_text(json.dumps(index))
    result = run("convert", here, "--to", "safetensors", "-o", shard, "--force", *options)
    assert (result.exit_code, "is an input" in result.stderr) == (2, True)


def test_folding_a_negative_variance_writes_no_nan(here):
    state = pretrained_state(18)
    variance = state["layer2.0.bn1.running_var"].clone()
    variance[3] = -1
    torch.save(state | {"layer2.0.bn1.running_var": variance}, "r18.pth")
    (here / "folded.yaml").write_text("version: 1\nextends: torchvision\nstorage: {statistics: folded}\n")
    status, report = run_json("convert", "r18.pth", "--mapping", "folded.yaml", "--to", "folded")
    assert (status, rules_of(report)) == (1, {"negative-variance", "non-finite-weights"})
    assert listed(here) == ["folded.yaml", "r18.pth"]
    assert run("convert", "r18.pth", "--to", "safetensors").exit_code == 0


def test_a_failure_while_writing_leaves_the_old_pair_whole(here, monkeypatch):
    arguments = "convert", RESNET18, "--to", "detectron2-pkl", "-o", "out.pkl", "--force"
    run(*arguments)
    before = {name: (here / name).read_bytes() for name in listed(here)}

    def full_disk(path, *_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_text", full_disk)
    result = run(*arguments, "--fold-input")
    assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    assert {name: (here / name).read_bytes() for name in listed(here)} == before


def test_weights_that_fail_their_checks_replace_nothing(here):
    arguments = "--to", "detectron2-pkl", "-o", "out.pkl", "--force"
    run("convert", RESNET18, *arguments)
    torch.save(pretrained_state(18) | {"bn1.bias": torch.full((64,), torch.nan)}, "nan.pth")
    before = {name: (here / name).read_bytes() for name in listed(here)}
    status, report = run_json("convert", "nan.pth", *arguments)
    assert (status, [found["rule"] for found in report["findings"]]) == (1, ["non-finite-weights"])
    assert {name: (here / name).read_bytes() for name in listed(here)} == before


def test_keep_names_moves_any_state_dict_unchanged(here):
    source = DATA / "containers" / "detectron2-checkpoint.pth"
    assert (
        run("convert", source, "--keep-names", "--to", "safetensors", "-o", "out.safetensors").exit_code == 0
    )
    theirs, ours = torch.load(source, weights_only=True)["model"], load_file("out.safetensors")
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[key], theirs[key]) for key in theirs)


def test_an_unknown_network_inspects_with_its_closest_layout_and_does_not_convert(here):
    torch.save({"conv1.weight": torch.ones(4, 3, 2, 2), "encoder.\x1b[2Jw": torch.ones(3)}, "odd.pth")
    status, report = run_json("inspect", "odd.pth")
    assert (status, report["layout"], report["closest_layout"]) == (0, None, "torchvision")
    assert (report["tensors"], report["parameters"]) == (2, 51)
    assert report["findings"][0]["items"] == ["encoder.\x1b[2Jw"]
    assert "\x1b" not in run("inspect", "odd.pth", "--keys").stdout
    assert run("convert", "odd.pth", "--to", "safetensors").exit_code != 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["inspect", "absent.pth"],
        ["convert", RESNET18],
        ["convert", RESNET18, "--to", "detectron3-pkl"],
        ["convert", RESNET18, "--to", "safetensors", "--set", "stride=1"],
        ["convert", RESNET18, "--to", "safetensors", "--mean", "1,2"],
    ],
)
def test_json_is_one_object_also_on_failure(arguments, here):
    done = subprocess.run(
        [sys.executable, "-m", "weightport", *arguments, "--json"], capture_output=True, text=True
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["schema"], report["ok"], rules_of(report)) == (
        2,
        1,
        False,
        {"cannot-run"},
    )
    assert "Traceback" not in done.stderr


def test_a_canonical_file_of_a_newer_version_is_refused_by_name(here):
    run("convert", RESNET18, "--to", "safetensors", "-o", "a.safetensors")
    data = (here / "a.safetensors").read_bytes()
    (here / "a.safetensors").write_bytes(data.replace(b'\\"version\\": 2', b'\\"version\\": 7', 1))
    assert "format version 7" in run("inspect", "a.safetensors").stderr


def test_formats_lists_every_documented_format():
    listed_formats = {layout["format"] for layout in run_json("formats")[1]["layouts"]}
    assert listed_formats >= {
        *(
            "detectron-pkl",
            "detectron2-pkl",
            "torchvision-pth",
            "timm-safetensors",
            "transformers-safetensors",
        ),
        *("mmdet-pth", "tensorpack-npz", "mxnet-params", "mxrcnn-params", "keras-h5", "onnx", "safetensors"),
    }


def test_the_shell_completes_commands_and_formats():
    program = shutil.which("weightport", path=sys.prefix + "/bin")
    for words, expected in (("weightport conv", "convert"), ("weightport convert x --to mmd", "mmdet-pth")):
        environment = {
            "_WEIGHTPORT_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert (
            subprocess.run([program], env=environment, capture_output=True, text=True).stdout
            == f"plain,{expected}\n"
        )


def test_names_that_the_terminal_cannot_encode_are_escaped(here):
    torch.save({"größe.weight": torch.ones(3)}, "odd.pth")
    command = [sys.executable, "-m", "weightport", "inspect", "odd.pth", "--keys"]
    done = subprocess.run(command, capture_output=True, text=True, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, r"gr\xf6\xdfe.weight" in done.stdout) == (0, True)
