"""What the libraries save in the test's own process is read as they would read it."""

import argparse
import collections
import json
import pickle
import struct
import tarfile
import zipfile

import h5py
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from tests.containers.early_torch import torch_tar
from tests.support.places import DATA
from weightport.containers.reading import read_tensors
from weightport.model.errors import WeightportError

ARRAYS = {
    "long": np.random.default_rng(0).standard_normal((40, 30), np.float32),
    "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "permuted": np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
    "big-endian": np.arange(5, dtype=">i4"),
    "scalar": np.array(3, np.int64),
    "empty": np.zeros((0, 3), np.float16),
    "flags": np.array([True, False]),
}


def assert_holds(path, expected):
    file = read_tensors(path)
    assert set(file.tensors) == set(expected)
    for name, values in expected.items():
        tensor = file.tensors[name]
        if isinstance(values, torch.Tensor):
            assert f"torch.{tensor.dtype.name}" == str(values.dtype)
            values = values.detach().double().numpy()
        else:
            assert tensor.dtype.name == values.dtype.name
        assert tensor.shape == values.shape
        np.testing.assert_array_equal(tensor.float64(), values)
    return file


def small_network():
    network = torch.nn.Sequential(
        collections.OrderedDict(
            conv=torch.nn.Conv2d(3, 4, 1, bias=False), block=torch.nn.Sequential(torch.nn.BatchNorm2d(4))
        )
    )
    torch.nn.init.normal_(network.block[0].running_mean)
    return network.eval()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_torch_views_and_types(tmp_path, zipped, protocol):
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    tensors = {
        "channels_last": base.to(memory_format=torch.channels_last),
        "stepped": base[1, ::2, 1:, ::3],
        "expanded": torch.arange(3).expand(4, 3),
        "empty": base[:0],
        "parameter": torch.nn.Parameter(base),
        **{
            str(d): base.to(d).permute(3, 0, 1, 2)
            for d in (torch.bfloat16, torch.half, torch.bool, torch.int8)
        },
    }
    if zipped:
        tensors["float8"] = base.to(torch.float8_e4m3fn)[1]
    torch.save(tensors, tmp_path / "w", _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)

    assert_holds(tmp_path / "w", tensors)


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_a_whole_module_gives_the_names_of_its_state_dict(tmp_path, save):
    network = small_network()
    network.register_buffer("cache", torch.ones(2), persistent=False)
    network.conv.owner = [network]
    save({"ema": network}, tmp_path / "w")

    file = assert_holds(tmp_path / "w", network.state_dict(prefix="ema."))
    assert [tensor.key for tensor in file.tensors.values()] == list(network.state_dict())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gives_its_tensors(tmp_path):
    network = small_network()
    torch.jit.save(torch.jit.trace(network, torch.ones(1, 3, 2, 2)), tmp_path / "w")

    file = assert_holds(tmp_path / "w", network.state_dict())
    assert file.container == "torchscript"
    assert file.tensors["block.0.bias"].key == "block.0.bias"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_the_tar_form_of_the_first_torch_releases(tmp_path, tar_format):
    (tmp_path / "w").write_bytes(torch_tar(np.arange(6, dtype="f4"), tar_format))

    expected = torch.load(tmp_path / "w", weights_only=False)

    assert expected["bias"].tolist() == [3, 5]
    assert assert_holds(tmp_path / "w", expected).container == "torch-tar"


def test_a_torch_file_that_was_zipped_again_with_compression(tmp_path):
    tensors = {"a": torch.arange(5000.0), "b": torch.arange(9.0)[4:]}
    torch.save(tensors, tmp_path / "w")
    with (
        zipfile.ZipFile(tmp_path / "w") as old,
        zipfile.ZipFile(tmp_path / "z", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))

    assert_holds(tmp_path / "z", tensors)


def test_tensors_that_cannot_be_read_are_noted(tmp_path):
    torch.save(
        {"a": torch.ones(1), "s": torch.eye(2).to_sparse(), "m": torch.ones(1, device="meta")}, tmp_path / "w"
    )

    assert assert_holds(tmp_path / "w", {"a": torch.ones(1)}).notes[0].endswith(": s, m.")


@pytest.mark.parametrize("protocol", range(6))
def test_numpy_pickles_of_every_protocol(tmp_path, protocol):
    extras = {"args": argparse.Namespace(lr=np.float32(0.5), names=[np.str_("chat"), "été"]), (1, 2): None}
    (tmp_path / "w").write_bytes(pickle.dumps({**ARRAYS, **extras}, protocol))

    assert assert_holds(tmp_path / "w", ARRAYS).metadata == {"args.lr": 0.5, "args.names": ["chat", "été"]}


def test_tensors_that_share_a_dotted_path_are_both_kept(tmp_path):
    (tmp_path / "w").write_bytes(pickle.dumps({"a.b": np.zeros(1), "a": {"b": np.ones(1)}}))

    assert "a.b#1" in assert_holds(tmp_path / "w", {"a.b": np.zeros(1), "a.b#1": np.ones(1)}).notes[0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_text_and_pickled_members(tmp_path, save):
    save(tmp_path / "w.npz", **ARRAYS, classes=["cat", "zebra"], more={"w": ARRAYS["long"]})

    file = assert_holds(tmp_path / "w.npz", {**ARRAYS, "more.w": ARRAYS["long"]})
    assert file.metadata == {"classes": ["cat", "zebra"]}


@pytest.mark.parametrize("magic", [None, 0xF993FAC8])
def test_mxnet_records_from_before_version_2(tmp_path, magic):
    shape = struct.pack("<3I", 2, 2, 3) if magic is None else struct.pack("<2I2q", magic, 2, 2, 3)
    values = np.arange(6, dtype="f4").reshape(2, 3)
    record = shape + struct.pack("<3i", 2, 1, 0) + values.tobytes()
    (tmp_path / "w").write_bytes(
        struct.pack("<3Q", 0x112, 0, 1) + record + struct.pack("<2Q", 1, 5) + b"arg:w"
    )

    assert_holds(tmp_path / "w", {"arg:w": values})


@pytest.mark.parametrize("form", ["raw", "fields", "external"])
def test_onnx_initializers(tmp_path, form):
    values = np.array([[-300, 0, 1], [2, 127, 70000]])
    arrays = {
        dtype: values.astype(dtype) for dtype in ("float32", "float64", "int64", "int32", "int8", "uint64")
    }
    arrays["float16"] = ARRAYS["long"].astype("float16")
    initializers = [
        onnx.helper.make_tensor(name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape, a.ravel())
        if form == "fields"
        else onnx.numpy_helper.from_array(a, name)
        for name, a in arrays.items()
    ]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], initializers))
    onnx.save(
        model, tmp_path / "w", save_as_external_data=form == "external", location="w.data", size_threshold=0
    )

    assert_holds(tmp_path / "w", arrays)
    if form == "external":
        (tmp_path / "w.data").unlink()
        with pytest.raises(WeightportError, match=r"data file w\.data, which is missing"):
            read_tensors(tmp_path / "w")


def test_the_oldest_keras_names_and_nested_models(tmp_path):
    layers = {
        "conv1": {"conv1_W_1:0": "conv1/kernel", "conv1_b_1:0": "conv1/bias"},
        "bn1": {"bn1_running_std": "bn1/moving_variance"},
        "fc": {"fc_2/kernel:0": "fc/kernel"},
        "resnet": {"a/kernel:0": "resnet/a/kernel", "b/kernel:0": "resnet/b/kernel"},
    }
    expected = {}
    with h5py.File(tmp_path / "w", "w") as file:
        file.attrs["layer_names"] = np.array(list(layers), "S")
        for layer, weights in layers.items():
            file.create_group(layer).attrs["weight_names"] = np.array(list(weights), "S")
            for stored, name in weights.items():
                expected[name] = np.arange(4.0) + len(expected)
                file[layer].create_dataset(
                    stored, data=expected[name], compression="gzip" if layer == "fc" else None
                )

    assert_holds(tmp_path / "w", expected)


def test_an_attribute_that_is_not_utf8_is_still_text(tmp_path):
    data = (DATA / "containers" / "keras2-model.h5").read_bytes()
    (tmp_path / "w").write_bytes(data.replace(b'"name": "tiny"', b'"name": "t\x9cny"'))

    assert "t\ufffdny" in read_tensors(tmp_path / "w").metadata["model_config"]


def test_an_early_keras_archive_takes_its_names_from_the_config(tmp_path):
    with zipfile.ZipFile(DATA / "containers" / "keras3.keras") as archive:
        archive.extractall(tmp_path)
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        for layer in file["layers"].values():
            del layer["vars"].attrs["name"]
    with zipfile.ZipFile(tmp_path / "w", "w") as archive:
        for name in ("config.json", "model.weights.h5"):
            archive.write(tmp_path / name, name)

    assert {"conv1_bn/moving_mean", "predictions/kernel"} < set(read_tensors(tmp_path / "w").tensors)
    assert "layers/dense/vars/0" in read_tensors(tmp_path / "model.weights.h5").tensors


def test_a_sharded_model_folder(tmp_path):
    tensors = {"a": torch.ones(2, dtype=torch.bfloat16), "b": torch.arange(3)}
    homes = {key: f"model-0000{number}-of-00002.safetensors" for number, key in enumerate(tensors, 1)}
    for key, name in homes.items():
        safetensors.torch.save_file({key: tensors[key]}, tmp_path / name, {"format": "pt"})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (tmp_path / "config.json").write_text("{}")

    file = assert_holds(tmp_path, tensors)
    assert (file.container, file.metadata) == ("safetensors", {"format": "pt"})
    assert file.beside == (tmp_path / "config.json",)
    assert "one shard" in read_tensors(tmp_path / homes["a"]).notes[0]
    (tmp_path / homes["b"]).unlink()
    with pytest.raises(WeightportError, match=f"shard {homes['b']}, which is missing"):
        read_tensors(tmp_path)


def test_a_model_folder_under_a_tilde_has_its_config(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    np.savez(tmp_path / "r50.npz", w=np.ones(1))
    (tmp_path / "config.json").touch()

    assert read_tensors("~").beside == (tmp_path / "config.json",)


def test_only_files_of_the_same_stem_are_beside_a_checkpoint(tmp_path):
    np.savez(tmp_path / "r50.npz", w=np.ones(1))
    for name in ("r50.yaml", "r50.py", "r101.yaml", "config.json"):
        (tmp_path / name).touch()

    assert [path.name for path in read_tensors(tmp_path / "r50.npz").beside] == ["r50.yaml", "r50.py"]
    assert [p.name for p in read_tensors(DATA / "containers/mxnet-0000.params").beside] == [
        "mxnet-symbol.json"
    ]


def test_replacing_the_file_does_not_change_what_was_opened(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(3))
    tensor = read_tensors(tmp_path / "w.npz").tensors["w"]
    np.savez(tmp_path / "new.npz", w=np.zeros(3))
    (tmp_path / "new.npz").replace(tmp_path / "w.npz")

    assert tensor.load().sum() == 3
