"""A mapping table whose rows join, split, reorder and transpose whole modules."""

import numpy as np
import pytest

import weightport
from tests.support.networks import tiny_detector
from tests.support.runs import write_detector
from weightport.model.modules import Linear
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint
from weightport.tables.loading import load_table

# Kernels are stored as TensorFlow does, while the forms speak of the canonical axes.
TABLE = """\
version: 2
extends: canonical
container: {format: npz}
storage: {kernels: HWIO, linear: IO}
modules:
  rpn.objectness: {split: rpn.both, part: 0, parts: [1, 4]}
  rpn.deltas: {split: rpn.both, part: 1, parts: [1, 4]}
  box.fc1: {join: [box.left, box.right]}
  fpn.output{s}: {name: "smooth{s}", flip: [2, 3], rows: swapped-halves}
  res2.0.conv1.norm: {name: first_norm, rows: swapped-halves}
"""


def detector():
    tiny = tiny_detector()
    return tiny.with_modules(
        {"box.fc2": Linear(Tensor.of(np.eye(16, dtype="f")), tiny.modules["box.fc1"].bias)}
    )


@pytest.fixture
def table(tmp_path):
    (tmp_path / "mine.yaml").write_text(TABLE)
    return tmp_path / "mine.yaml"


@pytest.fixture
def stored(table, tmp_path):
    source = write_detector(tmp_path / "in.safetensors", detector())
    return dict(np.load(weightport.convert(source, "mine", tmp_path / "out.npz", mapping=table).outputs[0]))


def opened(arrays, table):
    np.savez(table.with_name("edited.npz"), **arrays)
    return open_checkpoint(table.with_name("edited.npz"), {"mapping": table})


def test_each_form_is_written_as_numpy_would_and_read_back(stored, table):
    modules = detector().modules
    weights = {name: module.weight.load() for name, module in modules.items()}
    both = np.concatenate([weights["rpn.objectness"], weights["rpn.deltas"]])
    assert np.array_equal(stored["rpn.both.weight"], both.transpose(2, 3, 1, 0))
    assert np.array_equal(stored["rpn.both.bias"][3:], modules["rpn.deltas"].bias.load())
    assert np.array_equal(stored["box.right.weight"], weights["box.fc1"][8:].T)
    turned = np.roll(weights["fpn.output3"], 8, 0)[:, :, ::-1, ::-1]
    assert np.array_equal(stored["smooth3.weight"], turned.transpose(2, 3, 1, 0))
    assert np.array_equal(
        stored["first_norm.running_var"], np.roll(modules["res2.0.conv1.norm"].var.load(), 8)
    )

    result = opened(stored, table)
    assert result.findings == () and set(result.accounting.mapped) == set(stored)
    assert result.accounting.components()["rpn"] == (6, 6)
    for (name, back), (_, before) in zip(result.checkpoint.tensors(), detector().tensors(), strict=True):
        assert np.array_equal(back.load(), before.load()), name


@pytest.mark.parametrize("lost", ["box.right.weight", "box.left.bias", "rpn.both.bias"])
def test_a_missing_piece_is_named_by_its_own_key(stored, table, lost):
    del stored[lost]
    assert [(f.rule, f.where, f.items) for f in opened(stored, table).findings] == [
        ("missing-tensors", lost, ())
    ]


def test_a_tensor_that_does_not_fit_its_row_is_misshapen(stored, table):
    (finding,) = opened(stored | {"box.right.bias": np.ones(3, "f")}, table).findings
    assert finding.rule == "misshapen-tensors" and "box.right.bias is (3,)" in finding.message


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("version: 2", "version: 1", "6: This row needs `version: 2`"),
        ("  rpn.deltas: {split: rpn.both, part: 1, parts: [1, 4]}\n", "", "6: rpn.both has 2 parts"),
        ("part: 1", "part: 0", "7: rpn.both would be both rpn.deltas and rpn.objectness"),
        ("box.fc1:", "mask.deconv:", "8: mask.deconv has its outputs on axis 1"),
        ("modules:", "tensors:", "6: rpn.objectness belongs under `modules`"),
        (
            "modules:",
            "build: {DEPTH: $body.depth}\nmodules:",
            "1: `build` and `builds_only` are for built-in",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_line(table, old, new, says):
    table.write_text(TABLE.replace(old, new))
    with pytest.raises(weightport.WeightportError, match=f"mine.yaml:{says}"):
        load_table(table)
