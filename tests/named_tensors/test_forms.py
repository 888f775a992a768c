"""A row's forms: each is undone exactly, means what the frameworks mean, and is refused when mistaken."""

import json
import math

import ml_dtypes
import numpy as np
import pytest
import scipy.signal
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor
from weightport.named_tensors.entries import Entry
from weightport.named_tensors.forms import PLAIN, Misfit, read_right_side, written


def right_side(text):
    return read_right_side(Entry("t.yaml", "ours", yaml.compose(text), 1))


def form_of(text):
    return right_side(text)[1]


def read(form, *parameters):
    return torch.from_numpy(form.read([Tensor.of(p.detach().numpy()) for p in parameters]).load())


def unloadable(key, shape, dtype="float32"):
    return Tensor(key, shape, np.dtype(dtype), lambda: pytest.fail(f"{key} was loaded"))


@st.composite
def rows_and_arrays(draw):
    """The forms of one row, or of all rows of a split, and right-hand arrays of arbitrary bits that fit."""
    rank = draw(st.integers(1, 4))
    unit = [draw(st.sampled_from([4, 8] if axis < 2 else [1, 2, 3])) for axis in range(rank)]
    kind = draw(st.sampled_from(["name", "join", "split"]))
    sizes = draw(st.lists(st.integers(1, 3), min_size=2, max_size=4))
    axis = draw(st.integers(-rank, rank - 1))
    row = {kind: list("abcd"[: len(sizes)]) if kind == "join" else "a"}
    if kind != "name":
        row |= {"parts": sizes, "axis": axis}
    factors = {"name": [1], "join": sizes, "split": [sum(sizes)]}[kind]
    shapes = [[n * factor if at == axis % rank else n for at, n in enumerate(unit)] for factor in factors]
    row["flip"] = [at - rank * draw(st.booleans()) for at in draw(st.sets(st.integers(0, rank - 1)))]
    if draw(st.booleans()):
        row["axes"] = draw(st.permutations(range(rank)))
        shapes = [[shape[row["axes"].index(at)] for at in range(rank)] for shape in shapes]
    reshaping = draw(st.sampled_from(["none", "ones", "flat"]))
    if reshaping == "ones":
        row["shape"], shapes = [1, *"wxyz"[:rank], 1], [[1, *shape, 1] for shape in shapes]
    elif reshaping == "flat":
        own = [lengths[0] if len(set(lengths)) == 1 else -1 for lengths in zip(*shapes, strict=True)]
        row |= {"shape": [-1], "own_shape": own}
        shapes = [[math.prod(shape)] for shape in shapes]
    orders = st.dictionaries(
        st.sampled_from(["rows", "columns"][:rank]), st.sampled_from(["unfold-order", "swapped-halves"])
    )
    parts = [{"part": part} for part in range(len(sizes))] if kind == "split" else [{}]
    forms = [form_of(json.dumps(row | part | draw(orders))) for part in draw(st.permutations(parts))]
    dtype = np.dtype(draw(st.sampled_from(["float32", ">f4", "int64", ml_dtypes.bfloat16])))
    bits = np.random.default_rng(0).bytes
    return forms, [np.frombuffer(bits(math.prod(s) * dtype.itemsize), dtype).reshape(s) for s in shapes]


@settings(max_examples=200)
@given(rows_and_arrays())
def test_writing_undoes_reading_bit_for_bit_and_lazy_shapes_are_true(case):
    forms, arrays = case
    ours = [form.read([Tensor.of(array) for array in arrays]) for form in forms]
    back = written(list(zip(forms, ours, strict=True)))
    for tensor in (*ours, *back):
        assert (tensor.load().shape, tensor.load().dtype) == (tensor.shape, tensor.dtype)
    assert [(t.shape, t.load().tobytes()) for t in back] == [(a.shape, a.tobytes()) for a in arrays]


@given(rows_and_arrays())
def test_nothing_is_loaded_until_asked_and_the_first_key_is_kept(case):
    forms, arrays = case
    theirs = [unloadable(f"key{at}", array.shape) for at, array in enumerate(arrays)]
    rows = [(form, form.read(theirs)) for form in forms]
    assert {tensor.key for _, tensor in rows} == {"key0"}
    assert [tensor.shape for tensor in written(rows)] == [array.shape for array in arrays]


def test_a_right_side_gives_the_alternatives_of_each_piece():
    assert right_side("a.{i} | b.{i}") == ([["a.{i}", "b.{i}"]], PLAIN)
    assert right_side("{name: a}") == ([["a"]], PLAIN)
    names, join = right_side("{join: [q | query, k, v]}")
    assert (names, join.joins, join.count, join.part) == ([["q", "query"], ["k"], ["v"]], True, 3, None)
    split = form_of("{split: a, part: 0, parts: 3}")
    assert (split.joins, split.count, split.part) == (False, 3, 0)
    assert {split} == {form_of("{split: a, part: 0, parts: [64, 64, 64]}")}


def test_the_steps_of_reading_come_in_the_documented_order():
    form = form_of(
        "{join: [a, b], shape: [4], own_shape: [2, 2], axes: [1, 0], flip: 1, rows: swapped-halves}"
    )
    assert read(form, torch.arange(4), torch.arange(4, 8)).tolist() == [[6, 4], [7, 5], [2, 0], [3, 1]]


@pytest.mark.parametrize(
    ("text", "theirs", "ours"),
    [
        ("shape: [-1, 1, 1]", (5, 1, 1), (5,)),
        ("shape: [-1, 1, 1]", (1, 1, 1), (1,)),
        ("shape: [-1, 1]", (0, 1), (0,)),
        ("shape: [o, i, 1, 1]", (3, 2, 1, 1), (3, 2)),
        ("shape: [n], own_shape: [1, 1, n]", (6,), (1, 1, 6)),
        ("shape: [d, 3, -1], own_shape: [d, -1]", (2, 3, 4), (2, 12)),
        ("shape: [], own_shape: [1]", (), (1,)),
        ("shape: [1]", (1,), ()),
    ],
)
def test_shapes(text, theirs, ours):
    form = form_of(f"{{name: a, {text}}}")
    assert form.read([Tensor.of(np.ones(theirs))]).load().shape == ours
    assert written([(form, Tensor.of(np.ones(ours)))])[0].load().shape == theirs


@torch.no_grad()
def test_three_joined_linears_are_the_projection_of_multihead_attention():
    torch.manual_seed(0)
    layers, attention = [nn.Linear(8, 8) for _ in "qkv"], nn.MultiheadAttention(8, 2, batch_first=True)
    form, x = form_of("{join: [q, k, v]}"), torch.randn(1, 5, 8)
    attention.in_proj_weight.copy_(read(form, *(layer.weight for layer in layers)))
    attention.in_proj_bias.copy_(read(form.of_vector(), *(layer.bias for layer in layers)))
    heads = (layer(x).reshape(1, 5, 2, 4).transpose(1, 2) for layer in layers)
    attended = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    torch.testing.assert_close(attention(x, x, x)[0], attention.out_proj(attended))


@pytest.mark.parametrize("widths", [[4, 4, 4], [8, 2, 2]])
def test_gpt2s_fused_conv1d_splits_into_linears(widths):
    from transformers.pytorch_utils import Conv1D

    torch.manual_seed(0)
    fused, x = Conv1D(12, 5), torch.randn(3, 5)
    nn.init.normal_(fused.bias)
    for part, expected in enumerate(fused(x).split(widths, dim=1)):
        form = form_of(f"{{split: c_attn, part: {part}, parts: {widths}, axes: [1, 0]}}")
        found = nn.functional.linear(x, read(form, fused.weight), read(form.of_vector(), fused.bias))
        torch.testing.assert_close(found, expected)


@torch.no_grad()
def test_unfold_order_turns_merging_by_unfold_into_timms():
    from timm.models.swin_transformer import PatchMerging

    torch.manual_seed(0)
    norm, reduction, merging = nn.LayerNorm(12), nn.Linear(12, 6, bias=False), PatchMerging(3)
    x = torch.randn(2, 3, 4, 6)
    vector = form_of("{name: norm, rows: unfold-order}").of_vector()
    for name, parameter in norm.named_parameters():
        merging.norm.get_parameter(name).copy_(read(vector, nn.init.normal_(parameter)))
    merging.reduction.weight.copy_(read(form_of("{name: a, columns: unfold-order}"), reduction.weight))
    expected = reduction(norm(nn.Unfold(2, stride=2)(x).transpose(1, 2)))
    torch.testing.assert_close(merging(x.permute(0, 2, 3, 1)).flatten(1, 2), expected)


def test_a_flipped_kernel_correlates_as_the_original_convolves(rng):
    image, kernel = rng.standard_normal((6, 7)), rng.standard_normal((2, 3))
    form = form_of("{name: a, shape: [h, w], own_shape: [1, 1, h, w], flip: [2, 3]}")
    found = nn.functional.conv2d(torch.from_numpy(image)[None], read(form, torch.from_numpy(kernel)))
    np.testing.assert_allclose(found[0], scipy.signal.convolve(image, kernel, mode="valid"))


def test_a_bias_follows_what_happens_to_the_outputs_and_nothing_else():
    torch.manual_seed(0)
    layer, x = nn.Linear(4, 6), torch.randn(3, 4)
    form = form_of("{name: a, flip: [0, 1], rows: swapped-halves, columns: swapped-halves}")
    weight, bias = read(form, layer.weight), read(form.of_vector(), layer.bias)
    found = nn.functional.linear(x.flip(1).roll(2, 1), weight, bias)
    torch.testing.assert_close(found, layer(x).flip(1).roll(3, 1))
    assert form_of("{name: a, shape: [o, i, 1, 1], axes: [1, 0], flip: 1}").of_vector() == PLAIN


@pytest.mark.parametrize(
    "text",
    [
        "{join: [a, b], axis: 1}",
        "{join: [a, b], axis: -1}",
        "{split: a, part: 0, parts: 2, axis: 1}",
        "{name: a, flip: -2}",
    ],
)
def test_a_bias_that_the_row_leaves_open_fits_in_neither_direction(text):
    form, bias = form_of(text).of_vector(), unloadable("bias", (4,))
    with pytest.raises(Misfit, match=r"bias is \(4,\).*vector"):
        form.read([bias] * (2 if form.joins else 1))
    with pytest.raises(Misfit, match="vector"):
        written([(form, bias)] + [(form._replace(part=1), bias)] * (form.part == 0))


@pytest.mark.parametrize(
    ("text", "theirs", "ours", "asked"),
    [
        ("name: a, shape: [-1, 1, 1]", [(4, 2, 1)], (4, 1), "reshapes"),
        ("name: a, shape: [n, n]", [(2, 3)], (2, 3), r"reshapes \[n, n\]"),
        ("name: a, shape: [-1], own_shape: [4, -1]", [(6,)], (3, 2), "reshapes"),
        ("name: a, shape: [n, -1]", [(0, 3)], (0, 3), "reshapes"),
        ("name: a, axes: [1, 0]", [(2, 3, 4)], (2,), r"axes \[1, 0\]"),
        ("name: a, flip: 2", [(2, 3)], (2, 3), "axis 2"),
        ("name: a, flip: [1, -1]", [(2, 3)], (2, 3), "twice"),
        ("name: a, rows: unfold-order", [(6,)], (6,), "multiple of 4"),
        ("name: a, columns: swapped-halves", [(6,)], (6,), "axis 1"),
        ("join: [a, b]", [(2, 3), (3, 3)], (5, 3), "1:1"),
        ("join: [a, b]", [(2, 3), (2, 4)], (5, 3), "1:1"),
        ("join: [a, b], parts: [2, 1]", [(3,), (1,)], (4,), "2:1"),
        ("join: [a, b]", [(), ()], (), "axis 0"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named_in_both_directions(text, theirs, ours, asked):
    form = form_of(f"{{{text}}}")
    with pytest.raises(Misfit, match=asked) as caught:
        form.read([unloadable("theirs", shape) for shape in theirs])
    assert str(caught.value).startswith(f"theirs is {theirs[0]}")
    with pytest.raises(Misfit, match=asked) as caught:
        written([(form, unloadable("ours", ours))])
    assert str(caught.value).startswith(f"ours is {ours}")


def test_a_misfit_names_the_stored_shape_though_an_earlier_step_changed_it():
    form = form_of("{split: a, part: 0, parts: 3, axes: [1, 0]}")
    with pytest.raises(Misfit, match=r"a is \(6, 4\)"):
        form.read([unloadable("a", (6, 4))])


def test_pieces_of_different_types_are_not_joined():
    with pytest.raises(Misfit, match="cannot join float32 with float16"):
        form_of("{join: [a, b]}").read([unloadable("a", (2,)), unloadable("b", (2,), "float16")])


@pytest.mark.parametrize(
    ("others", "clause"),
    [
        ([], "part 1 of the split is missing"),
        (["part: 0", "part: 1"], "part 0 of the split is doubled"),
        (["part: 1, flip: 0"], "disagree"),
    ],
)
def test_a_split_is_written_from_each_part_once(others, clause):
    forms = [form_of(f"{{split: a, parts: 2, {text}}}") for text in ("part: 0", *others)]
    with pytest.raises(Misfit, match=clause):
        written([(form, unloadable("q", (2,))) for form in forms])


@pytest.mark.parametrize(
    ("lines", "line", "sentence"),
    [
        ("axes: [0]", 1, "exactly one of name, join and split"),
        ("name: a;split: b", 1, "exactly one of name, join and split"),
        ("name: a;flips: 0", 2, "Did you mean flip?"),
        ("flip: 0;name: a |", 2, "no name on the right"),
        ("flip: 0;name: [a, b]", 2, "must be text"),
        ("name: a;axis: 1", 2, "no meaning without join or split"),
        ("name: a;parts: 2", 2, "no meaning without join or split"),
        ("join: [a, b];part: 1", 2, "no meaning without split"),
        ("name: a;own_shape: [1]", 2, "no meaning without shape"),
        ("axis: 0;join: [a]", 2, "at least two names"),
        ("parts: 3;join: [a, b]", 2, "as many names"),
        ("part: 0;split: a", 2, "needs part and parts"),
        ("parts: 2;split: a", 2, "needs part and parts"),
        ("split: a;parts: 3;part: 3", 3, "from 0 to 2, not 3"),
        ("split: a;part: 0;parts: 1", 3, "from 2 to"),
        ("split: a;part: 0;parts: [3]", 3, "whole number"),
        ("split: a;part: 0;parts: [2, 0]", 3, "not 0"),
        ("join: [a, b];axis: true", 2, "not true"),
        ("name: a;axes: [1, 2]", 2, "each number from 0 to 1 once"),
        ("name: a;flip: [1, 1]", 2, "twice"),
        ("name: a;rows: unfold", 2, "Did you mean unfold-order?"),
        ("name: a;shape: [-1, -1]", 2, "at most one -1"),
        ("name: a;shape: [0]", 2, "positive numbers"),
        ("name: a;shape: [2*d]", 2, "not 2*d"),
        ("name: a;shape: [o, i];own_shape: [o, -1]", 3, "i must appear in both"),
    ],
)
def test_a_mistake_is_reported_with_its_line(lines, line, sentence):
    with pytest.raises(WeightportError) as caught:
        right_side(lines.replace(";", "\n"))
    assert caught.value.where == f"t.yaml:{line}"
    assert sentence in caught.value.message
