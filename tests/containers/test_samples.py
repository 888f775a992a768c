"""Files written by the real libraries give the values that tests/data/containers/README.md states."""

import shutil

import numpy as np
import pytest

from tests.support.places import DATA, shared
from weightport.containers.reading import read_tensors
from weightport.model.errors import WeightportError

SAMPLES = DATA / "containers"
KERNEL, HWIO = (4, 3, 2, 2), (2, 2, 3, 4)


def under(prefix, shapes, suffix=""):
    return {prefix + name + suffix: shape for name, shape in shapes.items()}


def vectors(prefix, *names):
    return {prefix + name: (4,) for name in names}


BLOBS = {"conv1_w": KERNEL, **vectors("res_conv1_bn_", "s", "b"), "fc1000_w": (5, 4), "fc1000_b": (5,)}
SNAPSHOT = under("blobs.", {**BLOBS, "conv1_w_momentum": KERNEL})
NORM = ("weight", "bias", "running_mean", "running_var")
LAYERS = {"conv1.weight": KERNEL, "fc.weight": (5, 4), "fc.bias": (5,)}
STATE_DICT = {**LAYERS, **vectors("bn1.", *NORM), "bn1.num_batches_tracked": ()}
KERAS = {
    "conv1_conv/kernel": HWIO,
    "conv1_conv/bias": (4,),
    "predictions/kernel": (4, 5),
    "predictions/bias": (5,),
    **vectors("conv1_bn/", "gamma", "beta", "moving_mean", "moving_variance"),
}
TENSORPACK = {
    "conv0/W": HWIO,
    "linear/W": (4, 5),
    "linear/b": (5,),
    **vectors("conv0/bn/", "gamma", "beta", "mean/EMA", "variance/EMA"),
}
MXNET = {
    "arg:conv0_weight": KERNEL,
    "arg:fc1_weight": (5, 4),
    "arg:fc1_bias": (5,),
    **vectors("", "arg:bn0_gamma", "arg:bn0_beta", "aux:bn0_moving_mean", "aux:bn0_moving_var"),
}
SAVER = {**TENSORPACK, "global_step": ()}
STATED = {
    "detectron-py2-protocol2.pkl": ("pickle", SNAPSHOT),
    "detectron-py2-protocol0.pkl": ("pickle", SNAPSHOT),
    "detectron-py2-with-cfg.pkl": ("pickle", SNAPSHOT),
    "detectron-py2-flat.pkl": ("pickle", BLOBS),
    "torch14-py2-legacy.pth": ("torch-legacy", STATE_DICT),
    "detectron2-checkpoint.pth": ("torch", under("model.", {**LAYERS, **vectors("conv1.norm.", *NORM)})),
    "mmengine-checkpoint.pth": ("torch", under("state_dict.", STATE_DICT)),
    "mxnet-0000.params": ("mxnet", MXNET),
    "mxnet-unnamed.params": ("mxnet", {"0": (2, 3), "1": (4,)}),
    "mxnet-npshape.params": ("mxnet", {"weight": (2, 3), "scalar": ()}),
    "keras2-model.h5": ("keras-h5", KERAS),
    "keras2-weights.h5": ("keras-h5", KERAS),
    "keras3-model.h5": ("keras-h5", KERAS),
    "keras3.weights.h5": ("keras-weights", KERAS),
    "keras3.keras": ("keras", KERAS),
    "tensorpack.npz": ("npz", under("", TENSORPACK, ":0")),
    "tf1-saver.ckpt.index": ("tensorflow", SAVER),
    "tf1-saver.ckpt.data-00000-of-00001": ("tensorflow", SAVER),
    "tf1-saver.ckpt": ("tensorflow", SAVER),
    "tf2-object.ckpt": (
        "tensorflow",
        under("", {"kernel": HWIO, "bias": (4,)}, "/.ATTRIBUTES/VARIABLE_VALUE"),
    ),
}


def ramp(shape):
    return (np.arange(np.prod(shape, dtype=int)) / 8).reshape(shape)


def values_of(name):
    return {path: tensor.load() for path, tensor in read_tensors(SAMPLES / name).tensors.items()}


@pytest.mark.parametrize("name", STATED)
def test_sample_has_its_stated_names_and_values(name):
    container, shapes = STATED[name]
    file = read_tensors(SAMPLES / name)

    weights = {
        path: t for path, t in file.tensors.items() if not path.startswith(("optimizer", "message_hub"))
    }
    assert file.container == container
    assert {path: tensor.shape for path, tensor in weights.items()} == shapes
    for tensor in weights.values():
        np.testing.assert_array_equal(tensor.load(), ramp(tensor.shape))


@pytest.mark.parametrize("name", [name for name in STATED if not name.startswith("tf")])
def test_the_extension_does_not_matter(name, tmp_path):
    assert read_tensors(shutil.copy(SAMPLES / name, tmp_path / "w.onnx")).container == STATED[name][0]


def test_views_of_one_storage_keep_their_offsets_and_strides():
    values, base = values_of("torch14-py2-legacy-views.pth"), ramp((4, 6))

    np.testing.assert_array_equal(values["transposed"], base.T)
    np.testing.assert_array_equal(values["slice"], base[1:3, 2:5])
    for name, dtype in {"base": "f4", "half": "f2", "double": "f8", "param": "f4"}.items():
        np.testing.assert_array_equal(values[name], base.astype(dtype), strict=True)


def test_mxnet_types():
    values = values_of("mxnet-dtypes.params")

    assert len(values) == 7
    for name, array in values.items():
        expected = ramp((2, 3)) * (1 if "float" in name else 8)
        np.testing.assert_array_equal(array, expected.astype(name), strict=True)


def test_the_single_file_checkpoint_of_early_tensorflow():
    values = values_of("tf1-single-file.ckpt")

    assert values.pop("global_step") == 300
    np.testing.assert_array_equal(values.pop("half"), ramp((4,)).astype("f2"), strict=True)
    np.testing.assert_array_equal(values.pop("conv1/weights"), ramp(HWIO))
    assert list(values) == ["conv1/BatchNorm/gamma"]


def test_plain_values_come_as_metadata():
    mmengine = read_tensors(SAMPLES / "mmengine-checkpoint.pth")

    assert mmengine.metadata["meta.dataset_meta.classes"] == ["cat", "dog"]
    assert (mmengine.metadata["meta.epoch"], mmengine.metadata["meta.iter"]) == (1, 2)
    assert mmengine.tensors["state_dict.fc.bias"].key == "fc.bias"
    assert "NUM_CLASSES" in read_tensors(SAMPLES / "detectron-py2-with-cfg.pkl").metadata["cfg"]
    assert read_tensors(SAMPLES / "torch14-py2-legacy.pth").metadata["_metadata"]["bn1"] == 2


@pytest.mark.parametrize("name", ["keras2-model.h5", "keras3-model.h5", "keras3.keras"])
def test_a_keras_model_states_its_eps(name):
    assert read_tensors(SAMPLES / name).conventions == {"norm_eps": 1e-3}


@pytest.mark.parametrize(
    ("pattern", "container", "key", "shape"),
    [
        ("torch_legacy_resnet20/*.th", "torch-legacy", "state_dict.module.linear.weight", (10, 64)),
        ("torch_pth_tar_distiller/*.tar", "torch-legacy", "state_dict.module.conv1.weight", (16, 3, 3, 3)),
        ("torch_zip_fastestdet/*.pth", "torch", "backbone.first_conv.0.weight", (24, 3, 3, 3)),
        ("lightning_resnet/*.ckpt", "torch-legacy", "state_dict.model.input_net.0.weight", (16, 3, 3, 3)),
        ("mxnet_lffd/*.params", "mxnet", "arg:conv1_weight", (32, 3, 3, 3)),
        ("py2_npy_mtcnn_rnet/*.npy", "npy", "conv1.weights", (3, 3, 3, 28)),
        ("npz_chainer_vgg7/*.npz", "npz", "conv2/W", (32, 32, 3, 3)),
        ("keras_mini_xception/*.hdf5", "keras-h5", "conv2d_1/kernel", (3, 3, 1, 8)),
        ("onnx_fastestdet/*.onnx", "onnx", "onnx::Conv_760", (24, 3, 3, 3)),
    ],
)
def test_published_checkpoints_open(pattern, container, key, shape):
    file = read_tensors(next(shared("data/checkpoints").glob(pattern)))

    assert (file.container, file.tensors[key].shape) == (container, shape)
    assert all(np.isfinite(tensor.load()).all() for tensor in file.tensors.values())


@pytest.mark.parametrize(
    ("path", "named"),
    [("flax_resnet/ResNet.ckpt", "Flax"), ("caffe_mtcnn_rnet/det2.caffemodel", "a Caffe model")],
)
def test_published_files_of_other_frameworks_are_named(path, named):
    with pytest.raises(WeightportError, match=named):
        read_tensors(shared(f"data/checkpoints/{path}"))
