"""`diff` answers a user's questions about real networks, in the terminal, as JSON and on a page."""

import copy
import subprocess
import sys
from pathlib import Path

import bs4
import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

import weightport
from tests.support.cli import rules_of, run, run_json
from tests.support.places import RESNET18, ROOT
from tests.support.trained import folded, trained_arrays, without_statistics


@pytest.fixture
def net(tmp_path, monkeypatch):
    """A narrow ResNet whose norms are fresh, and so all alike."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    blocks = [torchvision.models.resnet.BasicBlock(8, 8) for _ in range(4)]
    stages = {
        "stem": nn.Conv2d(3, 8, 3),
        "layer1": nn.Sequential(*blocks[:2]),
        "layer2": nn.Sequential(*blocks[2:]),
    }
    net = nn.ModuleDict({**stages, "fc": nn.Linear(8, 40)})
    torch.save(net.state_dict(), "a.pth")
    return net


def summary(state, *more):
    torch.save(state, "b.pth")
    result = run("diff", "a.pth", "b.pth", *more)
    assert result.exit_code == 0
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_backbone_that_loaded_is_one_line(net):
    state = {f"backbone.{key}": value for key, value in net.state_dict().items() if "fc" not in key}
    lines = summary({"model": state | {f"head.{n}.weight": torch.randn(5, 5) for n in range(3)}})
    assert "equal 50 * backbone.* identical constants (40)" in lines
    assert {"fc.weight (40, 8)", "head.* 3 tensors, 75 values"} <= set(lines)


def test_a_stage_that_did_not_load_is_called_unrelated(net):
    for block in net.layer2:
        block.conv1.reset_parameters()
    lines = summary({f"backbone.{key}": value for key, value in net.state_dict().items()})
    assert [line.split()[2] for line in lines if line.endswith("unrelated")] == [
        "layer2.0.conv1.weight",
        "layer2.1.conv1.weight",
    ]


def test_finetuning_shows_which_stages_moved(net):
    with torch.no_grad():
        for values in net.layer2.state_dict().values():
            values += 0.001 * torch.randn(values.shape) if values.is_floating_point() else 7
    lines = [line.split()[:3] for line in summary(net.state_dict())]
    assert ["equal", "24", "layer1.*"] in lines
    assert ["changed", "20", "layer2.*"] in lines


def test_a_script_that_swapped_two_blocks_is_not_folded_away(net):
    net.layer1[0], net.layer1[1] = net.layer1[1], net.layer1[0]
    assert "equal 24 layer1.{0-1}.* layer1.{1,0}.* identical constants (20)" in summary(net.state_dict())


def test_identical_constants_follow_their_neighbours_into_a_sorted_file(net):
    words = {"layer1": "late", "layer2": "early", "bn1": "z.norm", "conv1": "z.conv", "bn2": "a.norm"}
    words |= {"conv2": "a.conv", "weight": "gamma", "bias": "beta", "running_var": "moving_variance"}
    names = {key: ".".join(words.get(word, word) for word in key.split(".")) for key in net.state_dict()}
    safetensors.torch.save_file({names[key]: x for key, x in net.state_dict().items()}, "b.safetensors")
    status, report = run_json("diff", "a.pth", "b.safetensors", "--strict", "--table", "t.yaml")
    assert (status, report["only_a"], report["only_b"]) == (0, [], [])
    assert {pair["a"][0]: pair["b"][0] for pair in report["pairs"]} == names
    assert all((pair["paired_by"] != "value") == (".bn" in pair["a"][0]) for pair in report["pairs"])
    rows = [line for line in Path("t.yaml").read_text().splitlines() if line.startswith("  ")]
    assert all(("# guess" in row) == (".norm." in row) for row in rows)


def test_a_norm_that_torch_folded_shows_as_a_scale(net):
    conv, norm = net.layer1[0].conv1.eval(), net.layer1[0].bn1.eval()
    for values in (norm.weight.data, norm.running_mean, norm.running_var):
        values.uniform_(0.1, 2)
    fused = torch.nn.utils.fuse_conv_bn_eval(conv, norm)
    found = weightport.diff(nn.Sequential(conv, norm), nn.Sequential(fused))
    assert [(pair.a, pair.relation) for pair in found.pairs] == [(("0.weight",), "scaled")]
    assert (len(found.only_a), found.only_b) == (5, ("0.bias",))


def test_what_convert_folds_for_detectron_shows_as_scales(tmp_path):
    (path, _) = weightport.convert(RESNET18, "detectron2-pkl", tmp_path / "r.pkl", fold_input=True).outputs
    pairs = {pair.a[0]: pair for pair in weightport.diff(RESNET18, path).pairs}
    assert (pairs["conv1.weight"].relation, pairs["conv1.weight"].detail) == (
        "scaled",
        "along axis 1, flipped",
    )
    trained = trained_arrays()
    pairs = weightport.diff(trained, without_statistics(folded(trained))).pairs
    assert {(pair.relation, pair.detail) for pair in pairs} == {("equal", ""), ("scaled", "a folded norm")}


def test_norms_that_resemble_one_another_follow_their_layers(rng):
    shared = rng.standard_normal(64)
    a = {}
    for n in range(6):
        a[f"block.{n}.fc.weight"] = rng.standard_normal((64, 64))
        a |= {
            f"block.{n}.norm.{leaf}": shared + 0.05 * rng.standard_normal(64) for leaf in ("weight", "bias")
        }
    b = {key.replace("block", "h"): x + 0.3 * rng.standard_normal(x.shape) for key, x in a.items()}
    assert {pair.a[0]: pair.b[0] for pair in weightport.diff(a, b).pairs} == dict(zip(a, b, strict=True))


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda net: net.double().state_dict(), 0),
        (lambda net: net.half().state_dict(), 1),
        (lambda net: net.state_dict() | {"more": torch.ones(2)}, 1),
        (lambda net: net.state_dict() | {"fc.bias": net.fc.bias * 2}, 1),
        (lambda net: net.state_dict() | {"sparse": torch.eye(2).to_sparse()}, 1),
    ],
)
def test_strict_fails_unless_every_value_is_kept(net, change, status):
    torch.save(change(net), "b.pth")
    assert run_json("diff", "a.pth", "b.pth")[0] == 0
    assert run_json("diff", "a.pth", "b.pth", "--strict")[0] == status


def test_a_table_that_cannot_give_b_says_so(net):
    torch.save(net.state_dict() | {"fc.bias": net.fc.bias * 2, "new": torch.randn(3)}, "b.pth")
    _, report = run_json("diff", "a.pth", "b.pth", "--table", "t.yaml")
    assert rules_of(report) == {"incomplete-table"}
    assert [finding["items"] for finding in report["findings"]] == [["fc.bias"], ["new"]]
    assert "fc.bias: fc.bias  # the target's values are scaled" in Path("t.yaml").read_text()


def test_the_page_draws_each_pair_at_its_distance_and_keeps_names_as_text(net):
    other = copy.deepcopy(net)
    for layer, by in ((other.stem, 1e-4), (other.fc, 1e-2)):
        layer.weight.data += by * torch.randn(layer.weight.shape)
    summary(other.state_dict() | {"<script>": torch.randn(2)}, "--report", "page.html")
    page = bs4.BeautifulSoup(Path("page.html").read_text(), "html.parser")
    heights = {dot.title.text.split()[0]: float(dot["cy"]) for dot in page.find_all("circle")}
    assert heights["fc.weight"] < heights["stem.weight"] < heights["layer1.0.conv1.weight"]
    assert not page.find_all(["script", "link"])
    assert "<script>" in page.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.pth"], "absent.pth"),
        (["a.pth", "--table", "a.pth", "--force"], "is an input"),
        (["a.pth", "--table", "x", "--report", "x"], "both the table and the report"),
    ],
)
def test_what_cannot_run_exits_with_2(net, arguments, words):
    result = run("diff", "a.pth", *arguments)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_diff_imports_no_torch(net):
    np.savez("b.npz", **{key: value.numpy().T for key, value in net.state_dict().items()})
    paths = [str(Path(name).absolute()) for name in ("a.pth", "b.npz", "t.yaml", "p.html")]
    program = "import sys, weightport; a, b, t, p = sys.argv[1:]; weightport.diff(a, b, table=t, report=p)"
    subprocess.run(
        [sys.executable, "-c", f"{program}; assert 'torch' not in sys.modules", *paths], check=True, cwd=ROOT
    )
