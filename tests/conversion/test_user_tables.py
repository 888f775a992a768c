"""A user's own table: the documented example works, and each mistake is reported with its line."""

import re
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weightport
from tests.support.places import RESNET18, ROOT
from tests.support.recordings import relative_error
from tests.support.resnets import pretrained, res5
from weightport.named_tensors.patterns import Pattern
from weightport.tables.loading import load_table

HEAD = "version: 1\nleaves:\n  conv: {weight: .w, bias: .b}\nmodules:\n  stem: first\n"


def documented_table():
    return re.search(
        r"```yaml[^\n]*\n(.*?)```", (ROOT / "docs" / "mapping-tables.md").read_text(), re.DOTALL
    )[1]


def test_the_documented_table_reads_a_file_in_its_names_and_writes_it_again(tmp_path):
    (table := tmp_path / "mynet.yaml").write_text(documented_table())
    theirs, model = {}, pretrained(18)
    for key, value in model.state_dict().items():
        name = re.sub(r"layer(\d)\.(\d)\.", lambda m: f"stage{m[1]}/unit{int(m[2]) + 1}/", key)
        name = (
            re.sub(r"(conv|bn)(\d)\.", lambda m: f"{m[1]}_{'ab'[int(m[2]) - 1]}/", name)
            if "stage" in name
            else name
        )
        for old, new in {
            "downsample.0.": "skip/",
            "downsample.1.": "skip_bn/",
            "conv1.": "root/",
            "bn1.": "root_bn/",
            "fc.": "logits/",
        }.items():
            name = name.replace(old, new)
        leaves = {
            "weight": "kernel" if value.ndim > 1 else "gamma",
            "bias": "bias" if "logits" in name else "beta",
        }
        module, _, leaf = name.rpartition("/")
        array = value.numpy().transpose(2, 3, 1, 0) if value.ndim == 4 else value.numpy().T
        theirs[f"{module}/{leaves.get(leaf, leaf.removeprefix('running_'))}"] = array
    np.savez(tmp_path / "in.npz", **theirs)

    result = weightport.convert(tmp_path / "in.npz", "torchvision-pth", tmp_path / "out.pth", mapping=table)
    assert result.findings == ()
    assert relative_error(res5(runpy.run_path(str(result.outputs[1]))["build_model"]()), res5(model)) < 1e-6

    weightport.convert(RESNET18, "mynet", tmp_path / "again.npz", mapping=table)
    again = np.load(tmp_path / "again.npz")
    assert all(np.array_equal(again[key], theirs[key]) for key in theirs if "num_batches" not in key)


@pytest.mark.parametrize(
    ("ending", "line", "says"),
    [
        ("  stem: again\n", 6, "appears twice; the first is on line 5"),
        ("modlues: {}\n", 6, "Did you mean modules"),
        ("  res{s}.{b}.cnv{i}: a{s}{b}{i}\n", 6, r"Did you mean res\{s}.\{b}.conv\{i}"),
        ("  res{s}.{b}.shortcut: skip{s}\n", 6, r"\{b} must appear on both sides"),
        ("  res{s}.{b}.shortcut: skip{s}_{b/2}\n", 6, "is not of the form"),
        ("  res{s}.{b}.shortcut: skip{s}_{b:roman}\n", 6, "unknown spelling"),
        ("  res{s}.{b}.shortcut: skip{s_{b}\n", 6, "unmatched brace"),
        ("  box.fc{i}: {i}\n", 6, "must be text"),
        ("  classifier: first\n", 6, "would be both classifier and stem"),
        ("\tclassifier: fc\n", 6, "not valid YAML"),
        ("conventions:\n  stride_in: 2x2\n", 7, "one of 3x3, 1x1"),
        ("conventions:\n  norm_eps: small\n", 7, "finite numbers"),
        ("conventions:\n  input: {mean: [1, 2, 3]}\n", 7, "give all three"),
        ("storage:\n  kernels: NHWC\n", 7, "cannot be NHWC"),
        ("when:\n  c5: {}\n", 7, "no condition named c5"),
        ("include: {resnet: x.}\n", 6, "no key named resnet"),
        ("ignore: !!python/object/apply:os.getcwd {a: {b: c}}\n", 6, "must be text"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, ending, line, says):
    (table := tmp_path / "mine.yaml").write_text(HEAD + ending)
    with pytest.raises(weightport.WeightportError, match=f"mine.yaml:{line}: .*{says}"):
        load_table(table)


@pytest.mark.parametrize("text", ["", "version: 3\nnew_key: 1\n", HEAD.replace("version: 1\n", "")])
def test_a_table_of_another_version_is_refused(tmp_path, text):
    (table := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(weightport.WeightportError, match="version: 1"):
        load_table(table)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_table_saved_on_windows_reads_the_same_and_1e_5_is_a_number(tmp_path, encoding):
    text = f"# Größe\n{HEAD}conventions: {{norm_eps: 2e-5}}\n".replace("\n", "\r\n")
    (table := tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert load_table(table).facts(frozenset()).defaults.norm_eps == 2e-5


@pytest.mark.parametrize(("encoding", "notes"), [("utf-16", 0), ("cp1252", 1)])
def test_a_table_that_is_not_unicode_gets_a_note(tmp_path, encoding, notes):
    (table := tmp_path / "mine.yaml").write_text("# Größe\nversion: 1\nextends: torchvision\n", encoding)

    findings = weightport.inspect(RESNET18, mapping=table).findings

    items = [finding.items for finding in findings if finding.rule == "text-encoding"]
    assert items == [(f"{table}: windows-1252",)] * notes


@given(st.data())
def test_a_mangled_table_loads_or_gives_a_message(tmp_path, data):
    text = documented_table()
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.text("{}[]:,|*&-# \n01as", max_size=4))
    (table := tmp_path / "mine.yaml").write_text(
        text[:start] + patch + text[start + data.draw(st.integers(0, 9)) :]
    )
    try:
        assert load_table(table).rows
    except weightport.WeightportError as error:
        assert "mine.yaml" in error.message


@given(st.integers(1, 4), st.integers(0, 9), st.integers(0, 4), st.sampled_from(["", ":a", ":02", ":caffe"]))
def test_a_pattern_reads_back_what_it_wrote_and_only_whole_names(factor, offset, number, codec):
    pattern = Pattern.parse(f"block.{{{factor}*b+{offset}{codec}}}_conv")
    name = pattern.fill({"b": number})
    assert pattern.read(name) == {"b": number}
    assert pattern.read(f"x{name}") is pattern.read(f"{name}x") is None


def test_caffe_counts_the_blocks_of_long_stages():
    pattern = Pattern.parse("res{s}{b:caffe}")
    assert pattern.fill({"s": 4, "b": 22, "stage": 4, "depth": 101}) == "res4b22"
    assert pattern.fill({"s": 4, "b": 5, "stage": 4, "depth": 50}) == "res4f"
    assert pattern.read("res4b22") == {"s": 4, "b": 22}
