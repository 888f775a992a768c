"""Each relation is found between tensors that NumPy made, and the table gives them bit for bit."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weightport
from weightport.diffs.table import diff_table
from weightport.model.tensors import Tensor
from weightport.named_tensors.rename_table import parse_rename_table

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def nudged(values, by=0.05):
    return values + by * normal(*values.shape)


def facts(tensors):
    return {key: (t.shape, t.dtype, t.load().tobytes()) for key, t in tensors.items()}


def table_of(found, a, b):
    a, b = ({key: Tensor.of(values, key) for key, values in side.items()} for side in (a, b))
    return parse_rename_table(diff_table(found.pairs, a, b, "").text, "t"), a, b


def reproduced(a, b):
    found = weightport.diff(a, b)
    table, a, b = table_of(found, a, b)
    assert facts(table.apply(a).tensors) == facts(b)
    if found.same_values and len({t.dtype for t in (*a.values(), *b.values())}) == 1:
        assert facts(table.apply(b, reverse=True).tensors) == facts(a)
    return found


KERNEL, MATRIX, SQUARE = normal(8, 6, 3, 3), normal(24, 16), normal(16, 16)
WITH_NAN = np.where(MATRIX > 2, np.float32("nan"), MATRIX)
MOVED = {
    "equal": [(MATRIX, MATRIX), (WITH_NAN, WITH_NAN), (np.arange(9), np.arange(9)), (MATRIX * 1j,) * 2],
    "cast": [
        (MATRIX, MATRIX.astype(np.float16)),
        (WITH_NAN, WITH_NAN.astype(ml_dtypes.bfloat16)),
        (MATRIX.astype(np.float16), MATRIX.astype(np.float16).astype(np.float64)),
        (MATRIX.astype(np.float16), MATRIX.astype(np.float16).astype(ml_dtypes.bfloat16)),
        (np.arange(9), np.arange(9, dtype=np.int32)),
        (MATRIX > 0, (MATRIX > 0).astype(np.float32)),
    ],
    "transposed": [
        (SQUARE, SQUARE.T),
        (KERNEL, KERNEL.transpose(2, 3, 1, 0)),
        (KERNEL, KERNEL.transpose(2, 3, 1, 0).astype(np.float16)),
        (MATRIX, MATRIX.T.reshape(16, 4, 6)),
        (KERNEL, KERNEL.transpose(0, 2, 3, 1).reshape(8, -1)),
    ],
    "reshaped": [
        (MATRIX, MATRIX[..., None, None]),
        (MATRIX, MATRIX.reshape(16, 24)),
        (KERNEL, KERNEL.ravel()),
    ],
    "flipped": [(KERNEL, KERNEL[:, ::-1]), (KERNEL, KERNEL[..., ::-1, ::-1].transpose(2, 3, 1, 0))],
    "permuted": [
        (MATRIX, np.roll(MATRIX, -1, 0)),
        (MATRIX[0], MATRIX[0][RNG.permutation(16)]),
        (MATRIX, MATRIX[RNG.permutation(24)][:, RNG.permutation(16)]),
        (MATRIX, MATRIX.reshape(3, 4, 2, 16).swapaxes(1, 2).reshape(24, 16)),  # rotary halves
        (KERNEL, KERNEL[RNG.permutation(8)].transpose(2, 3, 1, 0)),
    ],
}


@pytest.mark.parametrize(("relation", "x", "y"), [(name, *two) for name, own in MOVED.items() for two in own])
def test_moved_values_are_found_among_others_of_their_shape(relation, x, y):
    other = normal(*x.shape)
    found = reproduced({"x": x, "y": other}, {"x": other, "y": y})
    assert {(*p.a, *p.b): p.relation for p in found.pairs} == {("x", "y"): relation, ("y", "x"): "equal"}


Q, K, V = normal(3, 16, 12)
PARTS = {
    "rows": ([Q, K, V], np.concatenate([Q, K, V])),
    "transposed": ([Q, K, V], np.concatenate([Q, K, V]).T),
    "fewer keys": ([Q, K[:4], V[:4]], np.concatenate([Q, K[:4], V[:4]])),
    "stacked": ([Q, K, V], np.stack([Q, K, V])),
    "interleaved heads": ([Q, K, V], np.stack([x.reshape(4, 4, 12) for x in (Q, K, V)], 1).reshape(48, 12)),
    "heads apart": (
        [x.T.reshape(12, -1, 4) for x in (Q, K[:8], V[:8])],
        np.concatenate([Q, K[:8], V[:8]]),
    ),
    "no key bias": ([Q[0], 0 * abs(K[0]), V[0]], np.concatenate([Q[0], 0 * abs(K[0]), V[0]])),
    "cast": ([x.astype(np.float16) for x in (Q, K, V)], np.concatenate([Q, K, V]).astype("f2").astype("f4")),
}


@pytest.mark.parametrize("case", PARTS)
def test_parts_are_found_in_their_order(case):
    parts, whole = dict(zip("qkv", PARTS[case][0], strict=True)), {"w": PARTS[case][1]}
    parts = dict(sorted(parts.items()))
    (joined,), (split,) = reproduced(parts, whole).pairs, reproduced(whole, parts).pairs
    assert (joined.relation, joined.a, split.relation, split.b) == (
        "joined",
        tuple("qkv"),
        "split",
        tuple("qkv"),
    )


@pytest.mark.parametrize("case", ["rows", "transposed", "stacked"])
def test_parts_that_were_trained_further_are_found(case):
    parts, whole = dict(zip("qkv", PARTS[case][0], strict=True)), {"w": nudged(PARTS[case][1])}
    for a, b in ((parts, whole), (whole, parts)):
        (pair,) = weightport.diff(a, b).pairs
        assert (pair.relation, pair.a, pair.b) == ("changed", tuple(a), tuple(b))
        assert pair.distance == pytest.approx(0.05, rel=0.15)


GAINS, STD = normal(8, 1, 1, 1) * np.exp(normal(8, 1, 1, 1)), 1 + normal(6, 1, 1) ** 2


@pytest.mark.parametrize(
    ("y", "detail"),
    [
        (KERNEL / 255, "by 0.00392157"),
        (KERNEL * GAINS, "along axis 0"),
        ((KERNEL * GAINS).astype(np.float16), "along axis 0"),
        ((KERNEL * GAINS).transpose(2, 3, 1, 0), "along axis 3, transposed"),
        ((KERNEL / STD)[:, ::-1], "along axis 1, flipped"),
        (KERNEL * GAINS / STD, "along axes 0 and 1"),
    ],
)
def test_a_folded_scale_is_found_with_its_axis(y, detail):
    (pair,) = weightport.diff({"x": KERNEL, "decoy": normal(*KERNEL.shape)}, {"y": y}).pairs
    assert (pair.a, pair.relation, pair.detail) == (("x",), "scaled", detail)
    assert pair.distance < np.finfo(y.dtype).eps


def test_a_scale_is_found_where_rows_start_with_pruned_values():
    x = normal(40, 100) * (np.arange(100) >= np.arange(40)[:, None])
    (pair,) = weightport.diff({"x": x}, {"y": x * (2 + np.arange(40, dtype="f4")[:, None])}).pairs
    assert (pair.relation, pair.detail) == ("scaled", "along axis 0")


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("by", [1e-6, 1e-2, 0.5])
def test_the_distance_of_a_change_is_the_relative_error(size, by):
    x = normal(300, 300)
    x, y = x * np.float32(size), nudged(x, by).T * np.float32(size)
    (pair,) = weightport.diff({"x": x}, {"y": y}).pairs
    expected = np.linalg.norm(y.T.astype("f8") - x) / np.linalg.norm(x.astype("f8"))
    assert (pair.relation, pair.unrelated) == ("changed", False)
    assert pair.distance == pytest.approx(expected, rel=1e-4)


def test_a_tiny_change_under_the_same_name_is_measured():
    a = {f"w{n}": normal(8, 8) for n in range(50)}
    pairs = weightport.diff(a, {key: nudged(x, 1e-5) for key, x in a.items()}).pairs
    assert [(*pair.b, pair.relation) for pair in pairs] == [(key, "changed") for key in a]


def test_one_changed_value_is_seen_in_a_large_tensor():
    x = normal(400, 400)
    y = x.copy()
    y[399, 17] = np.nextafter(y[399, 17], 9)
    found = weightport.diff({"x": x}, {"y": y})
    assert (found.pairs[0].relation, found.same_values) == ("changed", False)


def test_an_empty_tensor_is_cast_with_the_others():
    a = {"fc.weight": MATRIX, "dummy": np.zeros(0, np.float32)}
    found = reproduced(a, {key: values.astype(np.float16) for key, values in a.items()})
    assert [pair.relation for pair in found.pairs] == ["cast", "cast"]


def test_rounding_and_divergence_are_named():
    (pair,) = weightport.diff({"x": MATRIX}, {"y": MATRIX.astype("f2").astype("f4")}).pairs
    assert (pair.relation, pair.detail) == ("changed", "rounded to float16")
    (pair,) = weightport.diff({"x": MATRIX}, {"x": WITH_NAN}).pairs
    assert (pair.relation, pair.detail) == ("changed", "holds NaN or infinity")


@pytest.mark.parametrize("shape", [(4,), (8,), (32,), (3, 3), (8, 8), (8, 1, 3, 3)])
def test_unrelated_tensors_of_other_names_are_never_paired(shape):
    a, b = ({f"{side}{n}": normal(*shape) for n in range(150)} for side in "xy")
    assert weightport.diff(a, b).pairs == ()


def test_thousands_of_one_shape_find_their_changed_partners():
    values, order = normal(1500, 8, 8), RNG.permutation(1500)
    a, b = {f"x{n}": x for n, x in enumerate(values)}, {f"y{n}": nudged(values[n], 0.1) for n in order}
    assert {(*p.a, *p.b) for p in weightport.diff(a, b).pairs} == {(f"x{n}", f"y{n}") for n in order}


def test_tied_weights_are_given_under_each_name():
    once, twice = {"embed": MATRIX}, {"embed": MATRIX, "head": MATRIX}
    assert [(*p.b, p.paired_by) for p in reproduced(once, twice).pairs] == [
        ("embed", "name"),
        ("head", "copy"),
    ]
    found = weightport.diff(twice, once)
    table, a, b = table_of(found, twice, once)
    assert found.same_values
    assert facts(table.apply(a).tensors) == facts(b)


@st.composite
def two_sides(draw):
    rng, a, b = np.random.default_rng(draw(st.integers(0, 999))), {}, {}
    for n in range(draw(st.integers(1, 6))):
        shape = draw(st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 3, 4, 4, 6]), max_size=4))
        kinds = [rng.standard_normal(shape), np.zeros(shape), rng.integers(0, 3, shape)]
        x = y = np.array(draw(st.sampled_from(kinds)), np.float32)
        y = y.transpose(draw(st.permutations(range(y.ndim))))
        if x.size and y.ndim and draw(st.booleans()):
            axis = draw(st.integers(0, y.ndim - 1))
            y = y.take(rng.permutation(y.shape[axis]), axis)
        a[f"a.{n}.w"], b[f"b.{draw(st.integers(0, 3))}.{n}.w"] = x, y
    return a, b


@settings(max_examples=120)
@given(two_sides())
def test_the_table_gives_any_rearrangement_bit_for_bit(sides):
    assert reproduced(*sides).same_values
