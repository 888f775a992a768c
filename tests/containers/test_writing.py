"""What we write is read by each format's own library."""

import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.support.peers import run_in
from tests.support.places import DATA
from weightport.containers.reading import read_tensors
from weightport.containers.writing import WRITABLE, write_tensors
from weightport.model.tensors import Tensor

VALUES = {
    "conv.weight": np.random.default_rng(0).standard_normal((4, 30, 3, 3), np.float32).transpose(1, 0, 2, 3),
    "odd": np.arange(3, dtype=np.int8),
    "a/half": np.arange(3, dtype=np.float16),
    "steps": np.array(7, np.int64),
    "brain": np.array([1.5, -2], ml_dtypes.bfloat16),
}
TENSORS = {key: Tensor.of(values, key) for key, values in VALUES.items()}
METADATA = {
    "__author__": "x",
    "meta": {"classes": ("cat", "é"), "big": 1 << 40, "eps": 0.5, "none": None, "e": []},
}


def assert_equal_values(loaded):
    assert set(loaded) == set(VALUES)
    for key, values in VALUES.items():
        got = loaded[key].double().numpy() if isinstance(loaded[key], torch.Tensor) else loaded[key]
        np.testing.assert_array_equal(got.astype("f8"), values.astype("f8"), strict=True)


@pytest.mark.parametrize("container", ["torch", "torch-legacy"])
def test_torch_loads_it_with_weights_only(tmp_path, container):
    write_tensors(container, tmp_path / "w", TENSORS, root="model", metadata=METADATA)

    loaded = torch.load(tmp_path / "w", weights_only=True, mmap=container == "torch")
    assert loaded["model"]["brain"].dtype == torch.bfloat16
    assert_equal_values(loaded.pop("model"))
    assert loaded == METADATA


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", ["pickle", "pickle-py3"])
@pytest.mark.parametrize("options", [{}, {"encoding": "latin1"}])
def test_python_3_loads_our_pickles(tmp_path, container, options):
    write_tensors(container, tmp_path / "w", TENSORS, root="blobs", metadata=METADATA)

    loaded = pickle.loads((tmp_path / "w").read_bytes(), **options)
    assert loaded["blobs"]["conv.weight"].flags.writeable
    assert_equal_values(loaded.pop("blobs"))
    assert loaded == METADATA


def test_safetensors_numpy_and_h5py_load_theirs(tmp_path):
    for container in ("safetensors", "npz", "keras-h5"):
        write_tensors(container, tmp_path / container, TENSORS, metadata={"k": "v"})

    assert_equal_values(safetensors.torch.load_file(tmp_path / "safetensors"))
    assert safetensors.safe_open(tmp_path / "safetensors", "pt").metadata() == {"k": "v"}
    assert_equal_values(dict(np.load(tmp_path / "npz")))
    with h5py.File(tmp_path / "keras-h5") as file:
        assert file.attrs["k"] == "v"
        assert_equal_values({key: file[key.split("/")[0]][f"{key}:0"][...] for key in VALUES})


@pytest.mark.parametrize("container", WRITABLE)
def test_a_rare_float8_type_is_widened_exactly(tmp_path, container):
    values = np.array([0.5, -3], ml_dtypes.float8_e4m3fnuz)
    write_tensors(container, tmp_path / "w", {"w": Tensor.of(values)})

    assert read_tensors(tmp_path / "w").tensors["w"].load().tolist() == [0.5, -3]


def test_mxnet_files_are_rewritten_byte_for_byte(tmp_path):
    for name in ("mxnet-0000.params", "mxnet-dtypes.params"):
        write_tensors("mxnet", tmp_path / name, read_tensors(DATA / "containers" / name).tensors)

        assert (tmp_path / name).read_bytes() == (DATA / "containers" / name).read_bytes()


@pytest.mark.peers
def test_python_2_loads_our_pickle(tmp_path):
    write_tensors("pickle", tmp_path / "w", TENSORS, root="blobs", metadata=METADATA)

    run_in("python2", Path(__file__).with_name("in_python2.py"), tmp_path / "w", tmp_path / "seen.npz")

    assert_equal_values(dict(np.load(tmp_path / "seen.npz")))


@pytest.mark.parametrize("container", WRITABLE)
def test_writing_is_repeatable_and_holds_one_tensor_at_a_time(tmp_path, container):
    megabyte = Tensor("", (512, 512), np.dtype("f4"), lambda: np.ones((512, 512), "f4").T)
    tensors = {f"t{number}": megabyte for number in range(16)}
    write_tensors(container, tmp_path / "first", tensors)

    tracemalloc.start()
    write_tensors(container, tmp_path / "second", tensors)
    for tensor in read_tensors(tmp_path / "second").tensors.values():
        tensor.load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 10 << 20
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("container", WRITABLE)
@given(
    st.dictionaries(
        st.sampled_from(["a", "a.b", "a/b", "a/b/c", "a/b:0", "b/a/a", "arg:é", "0", "a_W"]),
        arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i8", "u1"]), arrays.array_shapes(min_side=0)),
        min_size=1,
        max_size=4,
    )
)
def test_any_tensors_come_back_bit_for_bit(tmp_path, container, values):
    write_tensors(container, tmp_path / "w", {key: Tensor.of(array.T) for key, array in values.items()})

    tensors = read_tensors(tmp_path / "w").tensors
    assert {k: (t.shape, t.dtype, t.load().tobytes()) for k, t in tensors.items()} == {
        k: (a.T.shape, a.dtype, a.T.tobytes()) for k, a in values.items()
    }


def test_no_container_imports_a_framework(tmp_path):
    script = f"""
import sys, pathlib
from weightport.containers import reading, writing
tensors = reading.read_tensors({str(DATA / "containers/mmengine-checkpoint.pth")!r}).tensors
for container in writing.WRITABLE:
    writing.write_tensors(container, pathlib.Path("w"), tensors)
    reading.read_tensors("w")
assert not {{"torch", "mmengine", "onnx", "huggingface_hub"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
