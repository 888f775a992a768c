"""A state dict or an `nn.Module` as named tensors, as if it had been saved. torch is never imported."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import Contents, dtype_named
from weightport.model.errors import WeightportError, error_about
from weightport.model.tensors import Tensor, TensorFile

_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_MOST_ITEMS = 64  # in a module's attribute; more is data and no setting


def is_module(value: object) -> bool:
    return callable(getattr(value, "state_dict", None)) and callable(getattr(value, "named_modules", None))


def source_name(source: object) -> str:
    """What messages call a checkpoint: its path, or the object's kind in angle brackets."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"<{type(source).__name__ if is_module(source) else 'state_dict'}>"


def is_object_name(name: str) -> bool:
    return name.startswith("<") and name.endswith(">")


def read_object(source: object) -> TensorFile:
    """Values are copied when they are loaded, so nothing that follows can change the user's tensors."""
    if not (is_module(source) or isinstance(source, Mapping)):
        raise TypeError(f"A checkpoint is a path, a state dict or an nn.Module, not {type(source).__name__}.")
    name = source_name(source)
    contents, unread = Contents(name, "memory"), list[str]()
    _visit(source, "", "", contents, unread, 0)
    contents.passed_over("values that are not dense numeric tensors", unread)
    if not contents.tensors:
        fault = " ".join(["holds no tensors.", *contents.notes])
        raise error_about(name, fault, "Give a module that has weights, or its state_dict().")
    return TensorFile(
        source=name,
        path=None,
        container=contents.container,
        tensors=contents.tensors,
        metadata=contents.metadata,
        notes=tuple(contents.notes),
        passed_over=tuple(contents.unread),
        module_attributes=contents.module_attributes,
    )


def _visit(node: Any, path: str, key: str, contents: Contents, unread: list[str], depth: int) -> None:
    refusals.check_depth(contents.owner, depth)
    if _is_plain(node):
        contents.metadata |= {} if node is None else {path: _plain(node)}
        return
    if is_module(node):
        for name, module in node.named_modules(prefix=path, remove_duplicate=False):
            contents.module_attributes |= _attributes(
                name, {"__class__": type(module).__name__} | vars(module)
            )
        node = node.state_dict()
    if isinstance(node, Mapping):
        for name, value in node.items():
            _visit(value, _joined(path, name), str(name), contents, unread, depth + 1)
        if versions := {name: one.get("version") for name, one in getattr(node, "_metadata", {}).items()}:
            contents.metadata[_joined(path, "_metadata")] = versions
    elif isinstance(node, list | tuple):
        for at, value in enumerate(node):
            _visit(value, _joined(path, at), _joined(key, at), contents, unread, depth + 1)
    elif hasattr(node, "dtype"):
        if path in contents.tensors:
            raise error_about(contents.owner, f"holds two tensors at {path}.", "Rename one of them.")
        if tensor := _tensor(node, key, contents.owner):
            contents.tensors[path] = tensor
        else:
            unread.append(path)


def _joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _tensor(value: Any, key: str, owner: str) -> Tensor | None:
    if not hasattr(value, "is_meta"):  # NumPy's, or another library's that NumPy can read
        array = np.asarray(value)
        is_numeric = array.dtype.kind in "biufc" or "float" in array.dtype.name
        return Tensor(key, array.shape, array.dtype, lambda: np.array(value)) if is_numeric else None
    if "Uninitialized" in type(value).__name__:
        remedy = "Run the module once, so that its lazy layers make their weights."
        raise WeightportError(f"{key} of {owner} has no shape yet.", remedy, key)
    if value.is_quantized or value.is_nested or str(value.layout) != "torch.strided":
        return None
    try:
        dtype = dtype_named(str(value.dtype).removeprefix("torch."))
    except (TypeError, AttributeError):
        return None

    def load() -> np.ndarray:
        if value.is_meta:
            remedy = "Build the module on a real device, and load its weights."
            raise WeightportError(
                f"{key} of {owner} is on the meta device, so it has no values.", remedy, key
            )
        is_numpy_type = not dtype.name.startswith(("bfloat", "float8"))
        return (value if is_numpy_type else value.detach().float()).numpy(force=True).astype(dtype)

    return Tensor(key, tuple(value.shape), dtype, load)


def _attributes(
    path: str, attributes: Mapping[Any, Any], is_helper: bool = False
) -> Iterator[tuple[str, Any]]:
    """A module's, and those of the dictionaries and helper objects that it holds directly."""
    for name, value in attributes.items():
        held = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        if _is_plain(value):
            if not isinstance(value, list | tuple) or len(value) <= _MOST_ITEMS:
                yield _joined(path, name), _plain(value)
        elif (
            isinstance(held, dict)
            and not is_helper
            and name not in _MODULE_PARTS
            and len(held) <= _MOST_ITEMS
        ):
            yield from _attributes(_joined(path, name), held, is_helper=True)


def _is_plain(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple):
        return depth < 8 and all(_is_plain(item, depth + 1) for item in value)
    return value is None or isinstance(value, str | int | float | np.number)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.number) else value
