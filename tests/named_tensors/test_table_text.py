"""A table that is written as text gives back its rows, and is short enough to read."""

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.places import ROOT
from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor
from weightport.named_tensors.fills import Fill
from weightport.named_tensors.forms import Form
from weightport.named_tensors.rename_table import parse_rename_table
from weightport.named_tensors.table_text import Row, table_text


def applied(text, keys, reverse=False):
    tensors = {key: Tensor.of(np.full(6, at, np.float32)) for at, key in enumerate(keys)}
    return parse_rename_table(text, "t").apply(tensors, reverse)


def test_repeated_blocks_become_one_row():
    rows = [
        Row(f"stages.{s}.blocks.{b}.fc{i}.weight", (f"features.{2 * s + 1}.{b}.block.{2 * i + 1}.weight",))
        for s, depth in enumerate((3, 3, 9, 3))
        for b in range(depth)
        for i in (1, 2)
    ]
    assert yaml.safe_load(table_text(rows))["tensors"] == {
        "stages.{s}.blocks.{b}.fc{f}.weight": "features.{2*s+1}.{b}.block.{2*f+1}.weight"
    }


def test_a_guess_keeps_its_own_row_and_comment():
    rows = [Row(f"a.{n}", (f"b.{n}",), comment="guess: by order" * (n == 2)) for n in range(5)]
    assert table_text(rows).splitlines()[2:] == ["  a.{a}: b.{a}", "  a.2: b.2  # guess: by order"]


def test_a_table_for_resnet50_fits_on_a_screen():
    lines = (ROOT / "tests/data/keys/mmdet-resnet50_v1c.tsv").read_text().splitlines()
    keys = [line.split("\t")[0] for line in lines if "layer" in line]
    assert len(keys) > 250
    assert len(table_text([Row(f"net.{key}", (key,)) for key in keys]).splitlines()) < 20


_NUMBERS = st.lists(st.integers(0, 4), max_size=3)
_NAMES = st.builds(
    lambda word, numbers: ".".join([word, *map(str, numbers)]), st.sampled_from(["a", "b7", "no"]), _NUMBERS
)


@settings(max_examples=150)
@given(st.lists(_NAMES, min_size=3, max_size=40, unique=True), st.data())
def test_any_pairing_is_read_back_exactly(keys, data):
    sources, ignored, unread = keys[2:], keys[:1], keys[1:2]
    targets = data.draw(st.one_of(st.permutations(sources), st.just([f"{key}.x" for key in sources])))
    rows = [Row(target, (source,)) for target, source in zip(targets, sources, strict=True)]
    text = table_text(rows, ignore={"extra": ignored}, unread=unread)
    forward = applied(text, keys)
    assert forward.used == {row.sources[0]: [row.target] for row in rows}
    assert (list(forward.dropped), forward.unread) == (ignored, unread)
    assert applied(text, targets, reverse=True).used == {row.target: list(row.sources) for row in rows}


@given(st.lists(st.text(min_size=1).map(lambda text: f"<{text}>"), min_size=1, max_size=3, unique=True))
def test_any_name_stays_text_or_is_refused(names):
    rows = [Row(name, (name,), comment=name) for name in names]
    if any(set(name) & set("{}|") for name in names):
        with pytest.raises(WeightportError, match="cannot name"):
            table_text(rows)
    else:
        assert list(applied(table_text(rows, heading=names), names).tensors) == names


def test_forms_fills_and_types_are_written():
    rows = [Row(f"qkv.{n}.w", (f"q.{n}", f"k.{n}"), Form((1, 1), flip=(0,))) for n in range(2)]
    rows += [Row(f"half{n}", ("whole",), Form((1, 2), n), dtype="int32") for n in range(2)]
    fill = {f"qkv.{n}.count": Fill(7, (), "int64") for n in range(2)}
    made = applied(
        table_text(rows, fill=fill, dtype="float16"), ["q.0", "k.0", "q.1", "k.1", "whole"]
    ).tensors
    assert {name: (str(t.dtype), t.load().tolist()) for name, t in made.items()} == {
        "qkv.0.w": ("float16", [0] * 6 + [1] * 6),
        "qkv.1.w": ("float16", [2] * 6 + [3] * 6),
        "half0": ("int32", [4] * 2),
        "half1": ("int32", [4] * 4),
        "qkv.0.count": ("int64", 7),
        "qkv.1.count": ("int64", 7),
    }


def test_index_buffers_are_stated_by_name_and_learnt_values_are_not(rng):
    from torchvision.models.swin_transformer import ShiftedWindowAttention

    offsets = ShiftedWindowAttention(8, [7, 7], [0, 0], 2).relative_position_index.numpy()
    buffers = {"window-offsets": offsets, "positions": np.arange(9)[None], "lower-triangle": np.tri(5)}
    for name, values in buffers.items():
        fill = Fill.of(Tensor.of(values))
        assert fill.value == name
        np.testing.assert_array_equal(fill.tensor().load(), values, strict=True)
    assert Fill.of(Tensor.of(rng.standard_normal(4))) is None


@pytest.mark.filterwarnings("error")
def test_a_mask_of_infinities_is_no_fill_and_raises_no_warning():
    assert Fill.of(Tensor.of(np.triu(np.full((3, 3), -np.inf), 1))) is None
