"""A file that cannot be read is named for what it is, and a hostile one is refused in little memory."""

import contextlib
import gzip
import io
import json
import os
import pickle
import shutil
import struct
import tarfile
import tracemalloc
import zipfile

import h5py
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.places import DATA
from weightport.containers.reading import read_tensors
from weightport.containers.writing import WRITABLE, write_tensors
from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor

SAMPLES = DATA / "containers"
TORCH = (SAMPLES / "detectron2-checkpoint.pth").read_bytes()


def refusal(path):
    with pytest.raises(WeightportError) as caught:
        for tensor in read_tensors(path).tensors.values():
            tensor.load()
    assert caught.value.remedy
    return caught.value.message.replace(str(path), "FILE")


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(mode):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        archive.add(SAMPLES / "detectron2-checkpoint.pth", "run/model.pth")
    return file.getvalue()


def safetensors_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, first, last):
    return {"dtype": "F32", "shape": shape, "data_offsets": [first, last]}


def torch_view(shape, strides):
    class View:
        def __reduce__(self):
            storage = torch.storage.TypedStorage(4, dtype=torch.float32, _internal=True)
            return torch._utils._rebuild_tensor_v2, (storage, 0, shape, strides, False, {})

    file = io.BytesIO()
    torch.save({"w": View()}, file)
    return file.getvalue()


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def zip_bomb():
    """Only the directory's claim is needed: the refusal must come before anything is inflated."""
    data = bytearray(zipped({"w.npy": npy_header((1 << 29,))}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 1 << 31)
    return bytes(data)


def doubling(levels):
    tree = {"w": 1}
    for _ in range(levels):
        tree = [tree, tree]
    return pickle.dumps(tree)


def onnx_with_data_at(location):
    tensor = onnx.numpy_helper.from_array(np.ones(1, "f4"), "w")
    onnx.external_data_helper.set_external_data(tensor, location, 0, 4)
    return onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [tensor])).SerializeToString()


NAMED = {
    "empty": lambda: b"",
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": lambda: b"\n<!DOCTYPE html><html><title>Virus scan warning</title>",
    "server's error": lambda: b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "text file, not a checkpoint. It starts with 'Entry not found'": lambda: b"Entry not found",
    "filled with zeros": lambda: bytes(4096),
    "zip archive that holds the checkpoint: 'run/model.pth'": lambda: zipped(
        {"a.txt": "", "run/model.pth": TORCH}
    ),
    "a tar archive that holds the checkpoint: 'run/model.pth'": lambda: tarred("w"),
    "gzipped tar archive that holds the checkpoint": lambda: tarred("w:gz"),
    "gzip archive": lambda: gzip.compress(TORCH),
    "Flax": lambda: b"\x81\xa6params\x81\xa4conv\xc7\x05\x01",
    "GGUF": lambda: b"GGUF\x03\x00\x00\x00" + bytes(20),
    "holds no tensors": lambda: pickle.dumps({"loss": [1.0]}),
    "no checkpoint format": lambda: bytes(range(200, 256)),
    "overlaps": lambda: safetensors_of({"a": entry([2], 0, 8), "b": entry([1], 4, 8)}, bytes(8)),
    "does not fit its shape": lambda: safetensors_of({"a": entry([3], 0, 8)}, bytes(8)),
    "lists a name twice": lambda: safetensors_of(b'{"a":1,"a":2}'),
    "past the end of its storage": lambda: torch_view((3, 2), (2, 1)),
    "impossible strides": lambda: torch_view((2,), (-1,)),
    "does not match its checksum": lambda: TORCH.replace(struct.pack("<f", 5.875), bytes(4), 1),
}
HOSTILE = {
    "huge header": (lambda: struct.pack("<Q", 1 << 40) + b'{"a":', "header takes"),
    "nested header": (lambda: safetensors_of(b'{"a":' + b"[" * 100_000), "nested too deeply"),
    "many tensors": (lambda: struct.pack("<3Q", 0x112, 0, 1 << 40), "100,000 tensors"),
    "absurd shape": (lambda: npy_header((1 << 40, 1 << 40, 0)), "absurd shape"),
    "many axes": (lambda: safetensors_of({"a": entry([1] * 99, 0, 4)}, bytes(4)), "32 dimensions"),
    "shape beyond the file": (lambda: npy_header((1 << 40,)), "truncated"),
    "overlapping strides": (lambda: torch_view((10**5, 10**5), (0, 0)), "tensors that overlap"),
    "compression bomb": (zip_bomb, "compression bomb"),
    "huge string": (lambda: b"\x80\x04\x8e" + struct.pack("<Q", 1 << 50), "truncated"),
    "huge memo index": (lambda: b"\x80\x02Nr\xff\xff\xff\x7f.", "no tensors"),
    "nested lists": (lambda: b"\x80\x02" + b"]" * 5000 + b"a" * 4999 + b".", "nested more than"),
    "nested key": (lambda: b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.", "no tensors"),
    "shard outside": (lambda: json.dumps({"weight_map": {"w": "../w"}}).encode(), "outside its own folder"),
    "data outside": (lambda: onnx_with_data_at("../w"), "outside its own folder"),
    "absolute data": (lambda: onnx_with_data_at("/w"), "outside its own folder"),
}


@pytest.mark.parametrize("words", NAMED)
def test_a_file_is_named_for_what_it_is(tmp_path, words):
    (tmp_path / "w.pth").write_bytes(NAMED[words]())

    message = refusal(tmp_path / "w.pth")
    assert message.startswith("FILE ") and words in message


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_file_is_refused_in_little_memory(tmp_path, name):
    make, words = HOSTILE[name]
    (tmp_path / "w").write_bytes(make())

    tracemalloc.start()
    message = refusal(tmp_path / "w")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert words in message
    assert peak < 100 << 20


@pytest.mark.parametrize("damage", ["data", "checksum", "size"])
def test_a_damaged_compressed_member_is_named(tmp_path, damage):
    with (tmp_path / "w").open("wb") as file:
        np.savez_compressed(file, w=np.arange(5000.0))
    data = bytearray((tmp_path / "w").read_bytes())
    entry = data.rindex(b"PK\x01\x02")
    data[{"data": entry // 2, "checksum": entry + 16, "size": entry + 21}[damage]] ^= 0x10
    (tmp_path / "w").write_bytes(data)

    with pytest.raises(WeightportError, match=r"damaged: the member 'w\.npy'"):
        read_tensors(tmp_path / "w").tensors["w"].load()


@pytest.mark.parametrize("superblock", ["earliest", "latest"])
def test_a_cut_hdf5_file_of_either_superblock_is_called_truncated(tmp_path, superblock):
    with h5py.File(tmp_path / "w", "w", libver=superblock) as file:
        file["w"] = np.ones(500)
    (tmp_path / "w").write_bytes((tmp_path / "w").read_bytes()[:-1])

    assert "truncated" in refusal(tmp_path / "w")


def test_lists_that_double_at_each_level_are_stopped(tmp_path):
    (tmp_path / "w").write_bytes(doubling(60))

    assert "1,000,000 values" in refusal(tmp_path / "w")


def test_an_endless_pickle_is_stopped(tmp_path):
    (tmp_path / "w").write_bytes(b"\x80\x02" + b"N0" * 2_000_000)

    assert "pickle instructions" in refusal(tmp_path / "w")


@pytest.mark.parametrize("container", WRITABLE)
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, container):
    write_tensors(container, tmp_path / "w", {f"t{n}": Tensor.of(np.ones(400, "f4")) for n in range(3)})
    whole = (tmp_path / "w").read_bytes()

    for size in (20, 100, *range(300, len(whole), 397), len(whole) - 1):
        (tmp_path / "w").write_bytes(whole[:size])
        assert "truncated" in refusal(tmp_path / "w"), size


def test_the_parts_of_a_tensorflow_checkpoint_need_each_other(tmp_path):
    index, data = "tf1-saver.ckpt.index", "tf1-saver.ckpt.data-00000-of-00001"
    shutil.copy(SAMPLES / index, tmp_path)
    assert f"data file {data}, which is missing" in refusal(tmp_path / index)

    (tmp_path / data).write_bytes((SAMPLES / data).read_bytes()[:100])
    assert f"{data} is truncated" in refusal(tmp_path / index)

    (tmp_path / index).unlink()
    assert f"index file {index} is missing" in refusal(tmp_path / data)


def test_onnx_data_may_not_be_a_link_out_of_the_folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "private").write_bytes(b"1234")
    (tmp_path / "model/data").symlink_to(tmp_path / "private")
    (tmp_path / "model/w").write_bytes(onnx_with_data_at("data"))

    assert "outside its own folder" in refusal(tmp_path / "model/w")


@pytest.mark.parametrize("way", ["link", "storage", "virtual", "unwritten"])
def test_hdf5_may_not_reach_other_files_or_declare_what_it_lacks(tmp_path, way):
    other = str(tmp_path / "other")
    with h5py.File(tmp_path / "w", "w") as file:
        if way == "link":
            file["w"] = h5py.ExternalLink(other, "w")
        elif way == "storage":
            file.create_dataset("w", (4,), "u1", external=[(other, 0, 4)])
        elif way == "virtual":
            layout = h5py.VirtualLayout((4,), "u1")
            layout[:] = h5py.VirtualSource(other, "w", (4,))
            file.create_virtual_dataset("w", layout)
        else:
            file.create_dataset("w", (10**6, 10**6), "f4", chunks=(10, 10))

    assert ("compression bomb" if way == "unwritten" else "another file") in refusal(tmp_path / "w")


def test_a_file_on_which_the_hdf5_library_loops_is_called_damaged(tmp_path):
    data = bytearray((SAMPLES / "keras3.weights.h5").read_bytes())
    data[data.index(b"GCOL") + 49] = 10  # the size of a string in the global heap; found by fuzzing
    (tmp_path / "w").write_bytes(data)

    assert "damaged" in refusal(tmp_path / "w")


def test_paths_that_are_no_checkpoint(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent.pth")
    assert "holds no checkpoint" in refusal(tmp_path)
    (tmp_path / "a.pth").symlink_to("gone")
    assert "link to gone" in refusal(tmp_path / "a.pth")
    os.mkfifo(tmp_path / "b.pth")
    assert "not a regular file" in refusal(tmp_path / "b.pth")
    assert "2 checkpoints: a.pth, b.pth" in refusal(tmp_path)


@pytest.mark.parametrize(
    "name", ["*protocol0.pkl", "*views.pth", "mmengine*", "*.npz", "*0.params", "*file.ckpt"]
)
@pytest.mark.filterwarnings("ignore:invalid escape")
@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 255)), min_size=1, max_size=4))
def test_changed_bytes_give_tensors_or_a_message(tmp_path, name, changes):
    data = bytearray(next(SAMPLES.glob(name)).read_bytes())
    for position, value in changes:
        data[position % len(data)] = value
    (tmp_path / "w").write_bytes(data)

    with contextlib.suppress(WeightportError):
        assert all(t.load().shape == t.shape for t in read_tensors(tmp_path / "w").tensors.values())
