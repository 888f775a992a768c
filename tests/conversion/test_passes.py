"""Arithmetic and reordering, against torch and against cases worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import INPUT_PRESETS, Conventions
from weightport.model.modules import Affine, BatchNorm, Conv, Linear, tensors_of
from weightport.model.tensors import Tensor
from weightport.passes import norms
from weightport.passes.boxes import change_box_weights
from weightport.passes.inputs import fold_input
from weightport.tables.storage import to_canonical, to_stored

PRESETS = st.sampled_from([*INPUT_PRESETS.values(), INPUT_PRESETS["imagenet"].flipped()])
PIXELS = np.random.default_rng(1).uniform(0, 255, (1, 3, 9, 9))


def stem(seed, *, bias=False, placeholders=False, **conventions):
    rng = np.random.default_rng(seed)
    weight, shift, mean, conv_bias = map(Tensor.of, rng.standard_normal((4, 3)))
    var = Tensor.of(np.array([1.0, 1e-3, 0.0]))  # trained models do have dead channels
    if placeholders:
        mean, var = Tensor.of(np.zeros(3)), Tensor.of(np.ones(3))
    conv = Conv(Tensor.of(rng.standard_normal((3, 3, 3, 3))), conv_bias if bias else None)
    return Checkpoint(
        {"stem": conv, "stem.norm": BatchNorm(weight, shift, mean, var)}, Conventions(**conventions)
    )


def output(checkpoint):
    """Without padding, where even a folded mean is exact."""
    given = checkpoint.conventions.input
    pixels = (PIXELS if given.order == "RGB" else PIXELS[:, ::-1]) * given.range / 255
    pixels = (pixels - np.reshape(given.mean, (3, 1, 1))) / np.reshape(given.std, (3, 1, 1))
    conv, norm = (
        {f: torch.tensor(t.float64()) for f, t in tensors_of(m).items()} for m in checkpoint.modules.values()
    )
    x = functional.conv2d(torch.tensor(pixels), **conv)
    if "var" not in norm:
        return x * norm["weight"][:, None, None] + norm["bias"][:, None, None]
    return functional.batch_norm(
        x, norm["mean"], norm["var"], norm["weight"], norm["bias"], eps=checkpoint.conventions.norm_eps
    )


def assert_same_output(before, after):
    np.testing.assert_allclose(output(after), output(before), rtol=1e-6, atol=1e-6)


@given(st.integers(0, 99), st.sampled_from([1e-3, 2e-5, 1e-5]))
def test_folding_unfolding_and_changing_eps_keep_the_output(seed, eps):
    original = stem(seed, norm_eps=eps)
    folded = norms.fold_statistics(original)
    assert isinstance(folded.modules["stem.norm"], Affine)
    for changed in (folded, norms.unfold_affines(folded), norms.change_eps(original, 1e-5)):
        assert_same_output(original, changed)


def test_a_variance_that_only_the_old_eps_kept_positive_survives_a_smaller_eps():
    original = stem(0, norm_eps=1e-3)
    norm = replace(original.modules["stem.norm"], var=Tensor.of(np.array([1.0, 0.0, -9e-4])))
    original = original.with_modules({"stem.norm": norm})
    changed = norms.change_eps(original, 1e-5)
    assert torch.isfinite(output(changed)).all()
    assert_same_output(original, changed)


@given(st.integers(0, 99), st.booleans(), st.booleans())
def test_moving_a_bias_keeps_the_output(seed, has_bias, placeholders):
    original = stem(seed, bias=has_bias, placeholders=placeholders)
    changed, count = norms.place_biases(original, lambda name: not has_bias)
    assert (count, changed.modules["stem"].bias is None) == (1, has_bias)
    assert changed.has_folded_norms == placeholders
    assert_same_output(original, changed)


@given(PRESETS, PRESETS, st.booleans(), st.booleans())
def test_any_input_convention_folds_into_any_other(source, target, bias, folded):
    original = stem(0, bias=bias, **vars(source))
    original = norms.fold_statistics(original) if folded else original
    changed = fold_input(original, target)
    assert changed.conventions.input == target
    assert_same_output(original, changed)


def test_folding_widens_half_precision_that_would_overflow():
    half = [Tensor.of(np.array([value], np.float16)) for value in (400, 0, 0, 0)]
    folded = norms.fold_statistics(Checkpoint({"stem.norm": BatchNorm(*half)})).modules["stem.norm"]
    assert folded.weight.load() == pytest.approx(400 / np.sqrt(1e-5))


def numbered(kind, rows):
    shape = (rows, 1, 1, 1) if kind is Conv else (rows, 1)
    return kind(Tensor.of(np.arange(rows, dtype="f").reshape(shape)), Tensor.of(np.arange(rows, dtype="f")))


def rows(module):
    assert module.weight.load().ravel().tolist() == module.bias.load().tolist()
    return module.bias.load().tolist()


def test_box_weights_rescale_each_class_alike():
    changed = change_box_weights(Checkpoint({"box.deltas": numbered(Linear, 8)}), (1, 1, 1, 1))
    assert rows(changed.modules["box.deltas"]) == pytest.approx([0, 0.1, 0.4, 0.6, 0.4, 0.5, 1.2, 1.4])


def test_a_background_that_comes_first_is_moved_or_dropped():
    stored = {
        "box.scores": numbered(Linear, 3),
        "box.deltas": numbered(Linear, 12),
        "mask.logits": numbered(Conv, 3),
    }
    storage = {"background": dict.fromkeys(stored, "first")}
    canonical = to_canonical(stored, storage, 3)
    assert [rows(module) for module in canonical.values()] == [[1, 2, 0], list(range(4, 12)), [1, 2]]
    assert rows(to_stored(canonical, storage, 3)["box.deltas"]) == [0, 0, 0, 0, *range(4, 12)]


def test_class_agnostic_outputs_are_repeated_where_a_layout_has_none():
    shared = {
        "box.scores": numbered(Linear, 3),
        "box.deltas": numbered(Linear, 4),
        "mask.logits": numbered(Conv, 1),
    }
    background = {"background": {"box.deltas": "first", "mask.logits": "first"}}
    assert (
        rows(to_stored(shared, background | {"agnostic": "repeated"}, 3)["box.deltas"])
        == [0] * 4 + [0, 1, 2, 3] * 2
    )
    assert [len(rows(module)) for module in to_stored(shared, background, 3).values()] == [3, 8, 1]


def test_ratio_major_anchors_become_size_major_and_y_first_deltas_x_first():
    stored = {"rpn.objectness": numbered(Conv, 6), "rpn.deltas": numbered(Conv, 24)}
    canonical = to_canonical(stored, {"anchors": "ratio-major", "deltas": "yxhw"}, 3)
    assert rows(canonical["rpn.objectness"]) == [0, 2, 4, 1, 3, 5]
    assert rows(canonical["rpn.deltas"])[:8] == [1, 0, 3, 2, 9, 8, 11, 10]


@given(
    st.fixed_dictionaries(
        {
            "kernels": st.sampled_from(["OIHW", "HWIO"]),
            "linear": st.sampled_from(["OI", "IO", "OI11", "11IO"]),
            "flatten": st.sampled_from(["CHW", "HWC"]),
            "anchors": st.sampled_from(["size-major", "ratio-major"]),
            "deltas": st.sampled_from(["xywh", "yxhw"]),
            "background": st.dictionaries(
                st.sampled_from(["box.scores", "box.deltas", "mask.logits"]),
                st.sampled_from(["first", "last"]),
            ),
        }
    ),
    st.integers(1, 4),
)
def test_each_storage_step_undoes_its_inverse(storage, classes):
    shapes = {
        "fpn.output2": (2, 3, 3, 3),
        "rpn.objectness": (6, 2, 1, 1),
        "rpn.deltas": (24, 2, 1, 1),
        "box.fc1": (5, 18),
        "box.scores": (classes + 1, 5),
        "box.deltas": (4 * classes, 5),
        "mask.logits": (classes, 2, 1, 1),
    }
    rng = np.random.default_rng(0)
    modules = {
        n: (Conv if len(s) == 4 else Linear)(Tensor.of(rng.standard_normal(s))) for n, s in shapes.items()
    }
    stored = to_stored(modules, storage, 3)
    assert all(module.weight.load().shape == module.weight.shape for module in stored.values())
    for name, module in to_canonical(stored, storage, 3).items():
        np.testing.assert_array_equal(module.weight.load(), modules[name].weight.load())
