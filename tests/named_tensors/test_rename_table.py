"""Rename tables: what they give, the account that they keep, and what they refuse."""

import re
import subprocess
import sys
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.places import ROOT
from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor
from weightport.named_tensors.patterns import Pattern
from weightport.named_tensors.rename_table import load_rename_table

CONVNEXT = """
stem.{i}.LEAF: features.0.{i}.LEAF
stages.{s}.downsample.{i}.LEAF: features.{2*s}.{i}.LEAF
stages.{s}.blocks.{b}.conv_dw.LEAF: features.{2*s+1}.{b}.block.0.LEAF
stages.{s}.blocks.{b}.norm.LEAF: features.{2*s+1}.{b}.block.2.LEAF
stages.{s}.blocks.{b}.mlp.fc{i}.LEAF: features.{2*s+1}.{b}.block.{2*i+1}.LEAF
head.norm.LEAF: classifier.0.LEAF
head.fc.LEAF: classifier.2.LEAF
"""
ROWS = [
    "first: w.0",
    "w{i:a}: w.{i} | v.{i}",
    'j.{i}: {join: ["a.{i}", "b.{i}"], parts: [1, 1], rows: swapped-halves}',
    'q.{i}: {split: "qk.{i}", part: 0, parts: 2, shape: [n], own_shape: [n, 1], axis: -2}',
    'k.{i}: {split: "qk.{i}", part: 1, parts: 2, shape: [n], own_shape: [n, 1], axis: -2}',
    "m.{i}.w: {name: 'm{i:02}', axes: [0], flip: 0}",
]
REST = "ignore: [opt.*]\ndtype: float32\nfill:\n  m.{i}.n: {value: 0, shape: [], dtype: int64}\n"
KEYS = ["w.0", "w.1", "a.0", "b.0", "qk.3", "m07", "opt.step", "stray"]
COUNTER = "{value: 0, shape: [], dtype: int64}"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Rows start on line 3."""
    path = tmp_path_factory.mktemp("tables") / "t.yaml"

    def load(*rows, rest="", text=None):
        whole = "version: 2\ntensors:\n" + "".join(f"  {row}\n" for row in rows) + rest
        path.write_text(whole if text is None else text, encoding="utf-8")
        return load_rename_table(path)

    return load


def tensors(*keys):
    return {key: Tensor.of(np.arange(4, dtype=np.float32) + 10 * at) for at, key in enumerate(keys)}


def values(named):
    return {name: tensor.load().tolist() for name, tensor in named.items()}


@torch.no_grad()
def test_torchvisions_convnext_computes_the_same_in_timm(load):
    from timm.models.convnext import ConvNeXt
    from torchvision.models import convnext

    torch.manual_seed(0)
    stages = [
        convnext.CNBlockConfig(*stage) for stage in [(8, 16, 1), (16, 24, 2), (24, 32, 2), (32, None, 1)]
    ]
    theirs = convnext.ConvNeXt(stages, num_classes=5).eval()
    ours = ConvNeXt(depths=(1, 2, 2, 1), dims=(8, 16, 24, 32), num_classes=5).eval()
    for parameter in theirs.parameters():
        parameter.normal_(std=0.5)
    table = load(
        *(CONVNEXT.replace("LEAF", "weight") + CONVNEXT.replace("LEAF", "bias")).splitlines(),
        'stages.{s}.blocks.{b}.gamma: {name: "features.{2*s+1}.{b}.layer_scale", shape: [-1, 1, 1]}',
    )
    source = {key: Tensor.of(value.numpy()) for key, value in theirs.state_dict().items()}
    renamed = table.apply(source)
    ours.load_state_dict({name: torch.from_numpy(t.load()) for name, t in renamed.tensors.items()})
    x = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(ours(x), theirs(x))
    assert values(table.apply(renamed.tensors, reverse=True).tensors) == values(source)


@given(st.permutations(ROWS), st.permutations(KEYS))
def test_every_key_is_accounted_for_whatever_the_order(load, rows, keys):
    table, source = load(*rows, rest=REST), tensors(*keys)
    renamed = table.apply(source)
    assert renamed.used == {
        "w.0": ["first"],
        "w.1": ["wb"],
        "m07": ["m.7.w"],
        "a.0": ["j.0"],
        "b.0": ["j.0"],
        "qk.3": ["q.3", "k.3"],
    }
    assert (renamed.dropped, renamed.unread) == ({"opt.step": "matching opt.*"}, ["stray"])
    assert list(renamed.tensors) == list(load(*ROWS, rest=REST).apply(source).tensors)
    back = table.apply(renamed.tensors | tensors("opt.lr"), reverse=True)
    assert values(back.tensors) == values({key: source[key] for key in renamed.used})
    assert (back.dropped, back.unread) == ({"m.7.n": "filled in by the table"}, ["opt.lr"])
    assert back.used.keys() == renamed.tensors.keys() - {"m.7.n"}


def test_applying_loads_nothing(load):
    source = {key: Tensor(key, (4,), np.dtype("float64"), pytest.fail) for key in [*KEYS, "v.1"]}
    table = load(*ROWS, rest=REST)
    table.apply(table.apply(source).tensors, reverse=True)


def test_a_number_that_cannot_be_spelt_leaves_its_key_unread(load):
    table = load("a.{i-1}: x.{i}", "b.{i:a}: y.{i}", "c.{999*i:a}: z.{i}")
    renamed = table.apply(tensors("x.0", "x.1", "y.26", "z.9999"))
    assert (list(renamed.tensors), renamed.unread) == (["a.0"], ["x.0", "y.26", "z.9999"])


def test_tied_weights_can_be_copied_and_ignore_overrules_a_row(load):
    table = load("embed: w", "head: w", "b.{i}: x.{i}", rest="ignore: {last block: [x.1]}")
    renamed = table.apply(tensors("w", "x.1"))
    assert (renamed.used, renamed.dropped) == ({"w": ["embed", "head"]}, {"x.1": "last block"})


def test_alternatives_that_are_both_present_must_be_equal(load):
    table, same = load("a: x | y"), tensors("x")["x"]
    renamed = table.apply({"y": same, "x": same})
    assert (values(renamed.tensors), renamed.used) == ({"a": [0, 1, 2, 3]}, {"x": ["a"], "y": ["a"]})
    assert list(table.apply(renamed.tensors, reverse=True).tensors) == ["x"]
    with pytest.raises(WeightportError, match="3: x and y are alternatives"):
        values(table.apply(tensors("x", "y")).tensors)


@pytest.mark.parametrize("source", ["float32", "float16", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_floats_are_cast_going_forward_only(load, source, dtype):
    table = load("a: x", "b: y", rest=f"dtype: {dtype}")
    floats, counts = Tensor.of(np.array([1.5, -np.inf]).astype(source)), Tensor.of(np.array(70_000))
    a, b = table.apply({"x": floats, "y": counts}).tensors.values()
    assert (a.dtype.name, a.load().dtype.name, a.float64().tolist()) == (dtype, dtype, [1.5, -np.inf])
    assert b.load().dtype == counts.dtype
    assert table.apply({"a": floats}, reverse=True).tensors["x"].load().dtype == source


@pytest.mark.parametrize("large", [np.float32([0, -131072]), np.array(131072, ml_dtypes.bfloat16)])
def test_an_overflow_is_an_error(load, large):
    renamed = load("a: x", rest="dtype: float16").apply({"x": Tensor.of(large)})
    with pytest.raises(WeightportError, match=r"4: x holds -?131072, which is too large for float16"):
        renamed.tensors["a"].load()


def test_fills_go_beside_produced_tensors_and_yield_to_fewer_variables(load):
    fills = ["bn{i}/n: " + COUNTER, "bn1/n: {value: 0.5, shape: [2], dtype: bfloat16}", "step: " + COUNTER]
    table = load("bn{i}/w: x.{i}", "bn2/n: count", "bn9/deep/w: y", rest="\n  ".join(["fill:", *fills]))
    renamed = table.apply(tensors("x.0", "x.1", "x.2", "count", "y"))
    found = {name: value for name, value in values(renamed.tensors).items() if not name.endswith("w")}
    assert found == {"bn0/n": 0, "bn1/n": [0.5, 0.5], "bn2/n": [30, 31, 32, 33], "step": 0}
    assert renamed.tensors["bn0/n"].load().dtype == np.int64
    assert set(table.apply(renamed.tensors, reverse=True).dropped) == {"bn0/n", "bn1/n", "step"}


@pytest.mark.parametrize(
    ("rows", "keys", "reverse", "message"),
    [
        (ROWS, ["b.2"], False, "5: j.2 cannot be joined: b.2 is there, but not a.2."),
        (ROWS[:4], ["qk.1"], False, "6: part 1 of the split is missing for qk.1."),
        (["a: {split: x, part: 1, parts: 2}"], ["a"], True, "3: part 0 of the split is missing for a."),
        (
            [*ROWS, "z: {split: qk.1, part: 0, parts: 2}"],
            ["qk.1"],
            False,
            "9: part 1 of the split is missing",
        ),
        (
            ["a.0: x", "a.{i}: y.{i}"],
            ["x", "y.0"],
            False,
            "4: a.0 would come both from y.0 and from x (line 3)",
        ),
        (["a: x", "b: x"], ["a", "b"], True, "4: x would come both from b and from a (line 3)."),
        (["a: x\nfill:", f"a: {COUNTER}"], ["x"], False, "5: a would come both from fill and from x"),
        (["a: {name: x, shape: [3]}"], ["x"], False, "3: x is (4,), but the row reshapes [3] to [3]."),
        (
            ["a: {join: [x, y, z]}"],
            ["a"],
            True,
            "3: a is (4,), but the row asks for parts in the ratio 1:1:1",
        ),
    ],
)
def test_tensors_that_do_not_fit_are_reported_with_the_line(load, rows, keys, reverse, message):
    table = load(*rows)
    with pytest.raises(WeightportError, match=re.escape(f"t.yaml:{message}")):
        table.apply(tensors(*keys), reverse=reverse)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: A rename table starts with `version: 2`."),
        ("\nversion: 1", "2: A rename table starts with `version: 2`."),
        ("version: 2", "1: The table has no rows"),
        ("version: 2\nmodules: {a: b}", "2: a table has no key named modules"),
    ],
)
def test_a_file_that_is_no_rename_table_is_refused(load, text, message):
    with pytest.raises(WeightportError, match=re.escape(f"t.yaml:{message}")):
        load(text=text)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("  a: y", "a appears twice"),
        ("  b:", "b has no name on the right"),
        ("  b | c: y", "The left side of a row must be one name"),
        ("  b.{i}: y", "{i} must appear on both sides"),
        ("  b: {join: [y, 'z.{j}']}", "{j} must appear on both sides"),
        ("  b.{i: y", "b.{i has an unmatched brace"),
        ("  b: y{last_block}", "y{last_block} needs a known network"),
        ("  b{i}: y{i:caffe}", "y{i:caffe} needs a known network"),
        ("dtype: int8", "dtype cannot be int8"),
        ("fill: {n: {value: 0}}", "n needs value, shape and dtype"),
        (f"fill: {{'b.n{{i}}': {COUNTER}}}", "The variables of b.n{i} must come before"),
        ("fill: {n: {value: 0, shape: [99999, 99999], dtype: int8}}", "n is too large"),
        ("fill: {n: {value: 0.5, shape: [], dtype: int64}}", "value must be a number that int64 can hold"),
        ("fill: {n: {value: 300, shape: [], dtype: uint8}}", "value must be a number that uint8 can hold"),
        ("fill: {n: {value: 1e9, shape: [], dtype: float16}}", "value must be a number"),
        ("fill: {n: {value: zero, shape: [], dtype: bool}}", "value must be a number"),
    ],
)
def test_a_mistake_is_reported_with_its_line(load, line, message):
    with pytest.raises(WeightportError, match=re.escape(f"t.yaml:4: {message}")):
        load("a: x", rest=line)


SCRAPS = [
    "",
    "0",
    "-1",
    "1e999",
    "9" * 30,
    "[]",
    "{}",
    "[[1], 2]",
    "null",
    "true",
    "{i}",
    "|",
    "\n",
    "n",
    "é",
]


@settings(max_examples=300)
@given(st.data())
def test_a_mangled_table_works_or_gives_a_message(load, data):
    words = re.split(r"([\w.-]+)", "version: 2\ntensors:\n  " + "\n  ".join(ROWS) + "\n" + REST)
    for _ in range(data.draw(st.integers(1, 2))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.sampled_from(SCRAPS + words[1::2]))
    with suppress(WeightportError):
        table = load(text="".join(words))
        renamed = table.apply(tensors(*KEYS))
        assert sorted([*renamed.used, *renamed.dropped, *renamed.unread]) == sorted(KEYS)
        assert all(tensor.load().shape == tensor.shape for tensor in renamed.tensors.values())
        values(table.apply(renamed.tensors, reverse=True).tensors)


@pytest.mark.parametrize("row", ["a.{r}: x.{r}", "a.{r}.{{i}}: x.{r}.{{i}}", "a.{{i}}.w{r}: x.{{i}}.w{r}"])
def test_a_key_is_not_tried_against_every_row(load, monkeypatch, row):
    rows = [row.format(r=r) for r in range(200)]
    table, source = load(*rows), tensors(*(text.split(": ")[1].format(i=3) for text in rows))
    tried, read = [], Pattern.read
    monkeypatch.setattr(Pattern, "read", lambda pattern, name: tried.append(name) or read(pattern, name))
    assert len(table.apply(source).used) == 200
    assert len(tried) <= 4 * 200


def test_the_manuals_table_works(load):
    page = (ROOT / "docs" / "table-forms.md").read_text(encoding="utf-8")
    table = load(text=re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[-1])
    renamed = table.apply(tensors("conv1.weight", *(f"layer1.{name}" for name in ("bn.weight", *"qkv"))))
    assert renamed.tensors["blocks.0.qkv.weight"].shape == (12,)
    assert "blocks.0.norm.num_batches_tracked" in renamed.tensors
    assert not renamed.unread


def test_importing_brings_in_nothing_heavy():
    program = "import sys, weightport.named_tensors.rename_table; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split()
    assert not {"torch", "ml_dtypes"} & set(modules)
