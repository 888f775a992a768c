"""`write_tensors`: save named tensors in any of the writable file formats."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from weightport.model.errors import WeightportError, error_about
from weightport.model.tensors import Tensor

# container: (module, function), imported when used
_WRITERS = {
    "safetensors": ("safetensors", "write"),
    "torch": ("torch_files", "write_zip"),
    "torch-legacy": ("torch_files", "write_legacy"),
    "pickle": ("pickle_files", "write"),
    "pickle-py3": ("pickle_files", "write_for_python3"),
    "npz": ("numpy_files", "write_npz"),
    "mxnet": ("mxnet", "write"),
    "keras-h5": ("keras", "write"),
}
WRITABLE = tuple(_WRITERS)
# Zip and HDF5 writers go back to fill in headers. These only append, so a file can be read as it grows.
APPENDING = ("safetensors", "torch-legacy", "pickle", "pickle-py3", "mxnet")
_LACKING = {"safetensors": ("complex128",), "torch-legacy": ("uint64",), "mxnet": ("complex64", "complex128")}


def stored_dtype(container: str, dtype: np.dtype) -> np.dtype:
    """The type in which `container` keeps such values: their own, or a wider one that holds them exactly."""
    if dtype.name == "bfloat16" and container == "torch-legacy":
        return dtype
    if dtype.name.startswith(("bfloat", "float8")):
        is_usual = dtype.name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
        return dtype if is_usual and container in ("safetensors", "torch") else np.dtype("float32")
    if dtype.name in ("uint16", "uint32") and container in ("torch-legacy", "mxnet"):
        return np.dtype("int64")
    if dtype.name == "int16" and container == "mxnet":  # MXNet 1 has no such type
        return np.dtype("int32")
    return dtype.newbyteorder("=")


def write_tensors(
    container: str,
    path: Path,
    tensors: Mapping[str, Tensor],
    *,
    root: str = "",
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write straight to `path`, one tensor in memory at a time. Equal arguments give equal bytes.

    Args:
        container: one of `WRITABLE`. Python 2 and 3 both read "pickle"; "pickle-py3" is a third smaller
            and faster to write and read.
        root: for pickles and torch files, the key to nest the tensors under.
        metadata: plain values. They stand beside `root` (and need one), in safetensors' `__metadata__`,
            or in the attributes of an HDF5 file. npz and MXNet have no place for them.
    """
    for key, tensor in tensors.items():
        if tensor.dtype.name in _LACKING.get(container, ()):
            fault = f"is {tensor.dtype.name}, which the {container} format cannot hold."
            raise error_about(key, fault, "Choose another format.")
        if not _is_storable(container, key):
            message = f"The {container} format cannot hold a tensor named {key!r}."
            raise WeightportError(message, "Choose another format.", repr(key))
    stored = {key: tensor.astype(stored_dtype(container, tensor.dtype)) for key, tensor in tensors.items()}
    module, function = _WRITERS[container]
    getattr(import_module(f"{__package__}.{module}"), function)(path, stored, root, metadata or {})


def _is_storable(container: str, key: str) -> bool:
    if container == "safetensors" and key == "__metadata__":
        return False
    if container == "keras-h5" and {"", "."} & set(key.split("/")):
        return False
    return container.startswith(("torch", "pickle")) or key.isprintable()
