"""`convert --rename`, on files that torch writes and reads."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support.cli import rules_of, run, run_json

TABLE = """version: 2
tensors:
  in_proj_weight: {join: [q.weight, k.weight, v.weight]}
  in_proj_bias: {join: [q.bias, k.bias, v.bias]}
  out_proj.weight: o.weight
  out_proj.bias: o.bias
"""


@pytest.fixture
def layers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = nn.ModuleDict({name: nn.Linear(4, 4) for name in "qkvo"})
    torch.save({"model": layers.state_dict(), "optimizer": {"step": torch.ones(3)}}, "a.pth")
    Path("t.yaml").write_text(TABLE)
    return layers


def rename(*more, source="a.pth"):
    return run_json("convert", source, "--rename", "t.yaml", "--to", "safetensors", *more)


def test_the_result_computes_the_same_and_goes_back(layers):
    status, report = rename("--strict")
    assert (status, report["outputs"], report["dropped"]) == (0, ["a.t.safetensors"], {"training state": 1})
    attention, x = nn.MultiheadAttention(4, 1), torch.randn(3, 4)
    attention.load_state_dict(safetensors.torch.load_file("a.t.safetensors"))
    expected = layers.o((layers.q(x) @ layers.k(x).T / 2).softmax(-1) @ layers.v(x))
    torch.testing.assert_close(attention(x, x, x)[0], expected)

    assert rename("--reverse", "-o", "back.safetensors", source="a.t.safetensors")[0] == 0
    back = safetensors.torch.load_file("back.safetensors")
    torch.testing.assert_close(back, dict(layers.state_dict()), rtol=0, atol=0)


def test_a_misspelt_row_is_reported_with_its_line_and_the_tensor_that_it_leaves(layers):
    Path("t.yaml").write_text(TABLE.replace("o.bias", "o.bais"))
    status, report = rename("--strict")
    assert (status, rules_of(report)) == (1, {"unread-tensors"})
    assert report["findings"][0]["items"] == ["o.bias (4,)"]
    assert report["findings"][0]["evidence"] == ["t.yaml:6: the row for out_proj.bias matches nothing."]
    assert not list(Path().glob("*.safetensors"))


def test_a_row_for_a_larger_network_is_only_noted(layers):
    Path("t.yaml").write_text(TABLE + "  bias_k: extra\n")
    status, report = rename("--strict")
    assert (status, rules_of(report, "note")) == (0, {"unused-rows"})


def test_a_table_may_spell_out_the_dictionary_that_holds_the_tensors(layers):
    Path("t.yaml").write_text("version: 2\ntensors: {w: model.o.weight}\nignore: [optimizer.*]\n")
    assert rename()[1]["components"] == {"tensors": {"found": 1, "needed": 8}}


@pytest.mark.parametrize(
    ("table", "more", "words"),
    [
        (TABLE, ["--reverse"], "leave out --reverse"),
        (TABLE.replace("k.bias", "k.weight"), [], "t.yaml:4"),
        (TABLE + "  x: [\n", [], "t.yaml"),
        (TABLE, ["--keep-names"], "Leave out either"),
        (TABLE, ["--input", "caffe"], "Leave out either"),
        (TABLE, ["-o", "t.yaml", "--force"], "is an input"),
        (TABLE, ["--to", "onnx"], "--rename cannot write"),
        (TABLE, ["--rename", "absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistake_stops_it_and_nothing_is_written(layers, table, more, words):
    Path("t.yaml").write_text(table)
    result = run("convert", "a.pth", "--rename", "t.yaml", "--to", "npz", *more)
    assert result.exit_code == 2
    assert words in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["a.pth", "t.yaml"]


def test_a_refusal_of_an_unknown_network_names_what_works_for_any(layers):
    for command in (["convert", "a.pth", "--to", "detectron2-pkl"], ["inspect", "a.pth"]):
        assert all(word in run(*command).output for word in ("`diff`", "`map`", "--rename"))
