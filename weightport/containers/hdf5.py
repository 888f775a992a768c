"""HDF5 through h5py, without the features that reach outside the file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import checked_shape, dtype_named, stored_tensor
from weightport.containers.source import Source
from weightport.model.tensors import Tensor

# Any other filter would make HDF5 look for a plug-in and load it.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
}
_SUPERBLOCK_BYTES = 96
_HDF5_ERRORS = (
    OSError,
    KeyError,
    ValueError,
    TypeError,
    RuntimeError,
    OverflowError,
    MemoryError,
    AssertionError,
)


@dataclass
class Tree:
    """By path: every numeric dataset, and the text attributes of every group. The root's path is empty."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    attributes: dict[str, dict[str, str | list[str]]] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)


@contextmanager
def _opened(source: Source) -> Iterator[h5py.File]:
    try:
        with h5py.File(source.stream(), "r") as file:
            yield file
    except _HDF5_ERRORS as error:
        if "truncated file" in str(error) or source.size < _SUPERBLOCK_BYTES:
            raise refusals.truncated(source.name, "it is shorter than its HDF5 header says") from None
        raise refusals.damaged(source.name, f"HDF5 cannot read it ({error})") from None


def read_tree(source: Source) -> Tree:
    tree, seen, objects = Tree(), set(), _budget(source)

    def visit(group: h5py.Group, path: str, depth: int) -> None:
        refusals.check_depth(source.name, depth)
        objects.spend(len(group) + len(group.attrs))
        tree.attributes[path] = _text_attributes(group, source)
        for name in group:
            inner, link = f"{path}/{name}".removeprefix("/"), group.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise _leaves_file(source, inner)
            member = group[name] if isinstance(link, h5py.HardLink) else None
            if isinstance(member, h5py.Group):
                if member.id not in seen:
                    seen.add(member.id)
                    visit(member, inner, depth + 1)
            elif isinstance(member, h5py.Dataset) and (tensor := _tensor(source, member, inner)):
                tree.tensors[inner] = tensor
            else:
                tree.unread.append(inner)

    with _opened(source) as file:
        _count_quickly(file, source)
        visit(file, "", 0)
    return tree


def _count_quickly(file: h5py.File, source: Source) -> None:
    """HDF5's own walk is far quicker than h5py's objects, so it meets the limits first."""
    objects = _budget(source)

    def count(path: bytes) -> None:
        objects.spend()
        refusals.check_depth(source.name, path.count(b"/"))

    h5py.h5o.visit(file.id, count)


def _budget(source: Source) -> refusals.Budget:
    return refusals.Budget(source.name, refusals.MAX_HDF5_OBJECTS, "HDF5 groups, datasets and attributes")


def _leaves_file(source: Source, path: str) -> Exception:
    return refusals.past_limit(source.name, f"{refusals.shown(path)} refers to another file")


def _text_attributes(owner: h5py.Group | h5py.Dataset, source: Source) -> dict[str, Any]:
    found = {}
    for name in owner.attrs:
        described = owner.attrs.get_id(name)
        if (
            described.shape is None
            or len(described.shape) > 1
            or not h5py.check_string_dtype(described.dtype)
        ):
            continue
        refusals.check_header(source.name, math.prod(described.shape) * described.dtype.itemsize, "attribute")
        value = owner.attrs[name]
        found[str(name)] = [_text(item) for item in value] if described.shape else _text(value)
    return found


def _text(value: str | bytes) -> str:
    """h5py keeps bytes that are not UTF-8 as lone surrogates, which cannot be printed."""
    raw = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
    return raw.decode(errors="replace")


def _tensor(source: Source, dataset: h5py.Dataset, path: str) -> Tensor | None:
    what, storage = f"the dataset {refusals.shown(path)}", dataset.id.get_create_plist()
    if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
        raise _leaves_file(source, path)
    stored = dtype = dataset.dtype
    if (
        stored.kind == "V"
        and stored.itemsize == 2
        and _text_attributes(dataset, source).get("dtype") == "bfloat16"
    ):
        dtype = dtype_named("bfloat16")
    elif stored.kind not in "biufc" or stored.name in ("float128", "complex256"):
        return None
    if dataset.shape is None:
        return None
    shape = checked_shape(source.name, what, dataset.shape)
    if any(storage.get_filter(index)[0] not in _BUILT_IN_FILTERS for index in range(storage.get_nfilters())):
        raise refusals.unsupported(source.name, f"compresses {what} with an HDF5 plug-in")
    refusals.check_expansion(source.name, math.prod(dataset.chunks or ()) * dtype.itemsize, source.size)
    offset = dataset.id.get_offset()
    if offset is not None and dtype.isnative and dataset.id.get_type() == h5py.h5t.py_create(stored):
        return stored_tensor(source, offset, path, shape, dtype)

    def load() -> np.ndarray:
        with _opened(source) as file:
            return np.asarray(file[path][()], stored).view(dtype).astype(dtype.newbyteorder("="), copy=False)

    return Tensor(path, shape, dtype.newbyteorder("="), load)
