"""Read HDF5 through h5py, without the features that reach outside the file.

One changed byte can make the HDF5 library loop for ever, so it runs in a process of its own.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import checked_shape, dtype_named, numeric_dtype, stored_tensor
from weightport.containers.byte_range import ByteRange
from weightport.containers.child_process import GrantCpuTime, in_child_process
from weightport.model.tensors import Tensor

# Any other filter would make HDF5 look for a plug-in and load it.
_BUILT_IN_FILTERS = (
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
)
_HDF5_ERRORS = (OSError, LookupError, ValueError, TypeError, RuntimeError, ArithmeticError, MemoryError)
_SUPERBLOCK_BYTES = 96
# Processor time for one group or dataset, which takes under a millisecond, and for each MiB to unpack.
_OBJECT_SECONDS, _MIB_SECONDS = 1.0, 0.2


@dataclass
class Tree:
    """By path: every numeric dataset, and the text attributes of every group. The root's path is empty."""

    tensors: dict[str, Tensor]
    attributes: dict[str, dict[str, Any]]
    unread: list[str]


@dataclass(frozen=True)
class _Dataset:
    """`offset` is None unless the values lie in the file just as NumPy keeps them."""

    shape: tuple[int, ...]
    dtype: str
    offset: int | None


def read_tree(source: ByteRange, *, is_compressed: bool = False) -> Tree:
    """`is_compressed`: going back in `source` means unpacking it again."""
    seconds = _OBJECT_SECONDS + is_compressed * _MIB_SECONDS * source.size / refusals.MIB

    def index(allow: GrantCpuTime) -> tuple[Tree, dict[str, _Dataset]]:
        allow(seconds)
        with _opened(source) as file:
            return _Indexer(source, lambda: allow(seconds)).index(file)

    tree, datasets = in_child_process(index, source.name, "HDF5")
    tree.tensors = {path: _tensor(source, path, dataset, seconds) for path, dataset in datasets.items()}
    if (extra := source.size - _declared_size(source)) > 0:
        tree.unread.append(f"{extra:,} bytes after its end")
    return tree


def _tensor(source: ByteRange, path: str, dataset: _Dataset, seconds: float) -> Tensor:
    dtype = dtype_named(dataset.dtype)
    if dataset.offset is not None:
        return stored_tensor(source, dataset.offset, path, dataset.shape, dtype)

    def unpack(allow: GrantCpuTime) -> np.ndarray:
        allow(seconds + _MIB_SECONDS * math.prod(dataset.shape) * dtype.itemsize / refusals.MIB)
        with _opened(source) as file:
            values = np.asarray(file[path][()])
            return values.view(dtype) if values.dtype.kind == "V" else values.astype(dtype, copy=False)

    return Tensor(path, dataset.shape, dtype, lambda: in_child_process(unpack, source.name, "HDF5"))


@contextmanager
def _opened(source: ByteRange) -> Iterator[h5py.File]:
    try:
        with h5py.File(source.stream(), "r") as file:
            yield file
    except _HDF5_ERRORS as error:
        if source.size < _declared_size(source):
            raise refusals.truncated(source.name, "it is shorter than its HDF5 header says") from None
        raise refusals.damaged(source.name, f"HDF5 cannot read it ({error})") from None


def _declared_size(source: ByteRange) -> int:
    """The superblock gives the end of the file, as the third of its addresses."""
    if source.size < _SUPERBLOCK_BYTES:
        return _SUPERBLOCK_BYTES
    block = source.head(_SUPERBLOCK_BYTES)
    version = block[8]
    first, width = (24 + 4 * version, block[13]) if version < 2 else (12, block[9])
    return int.from_bytes(block[first + 2 * width : first + 3 * width], "little")


class _Indexer:
    def __init__(self, source: ByteRange, still_alive: Callable[[], object]) -> None:
        self._name, self._size, self._still_alive = source.name, source.size, still_alive
        self._tree, self._objects = Tree({}, {}, []), self._budget()
        self._datasets: dict[str, _Dataset] = {}
        self._seen: set[h5py.h5g.GroupID] = set()

    def _budget(self) -> refusals.Budget:
        return refusals.Budget(self._name, refusals.MAX_HDF5_OBJECTS, "HDF5 groups, datasets and attributes")

    def index(self, file: h5py.File) -> tuple[Tree, dict[str, _Dataset]]:
        """The tree without its tensors, which cannot be pickled, and the datasets to make them from."""
        objects = self._budget()

        def count(path: bytes) -> None:
            self._still_alive()
            objects.spend()
            refusals.check_depth(self._name, path.count(b"/"))

        h5py.h5o.visit(file.id, count)  # far quicker than h5py's objects, so it meets the limits first
        self._visit(file, "", 0)
        return self._tree, self._datasets

    def _visit(self, group: h5py.Group, path: str, depth: int) -> None:
        refusals.check_depth(self._name, depth)
        self._objects.spend(len(group) + len(group.attrs))
        self._tree.attributes[path] = self._text_attributes(group)
        for name in group:
            self._still_alive()
            inner, link = f"{path}/{name}".removeprefix("/"), group.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise self._leaves_file(inner)
            member = group[name] if isinstance(link, h5py.HardLink) else None
            if isinstance(member, h5py.Group):
                if member.id not in self._seen:
                    self._seen.add(member.id)
                    self._visit(member, inner, depth + 1)
            elif isinstance(member, h5py.Dataset) and (dataset := self._dataset(member, inner)):
                self._datasets[inner] = dataset
            else:
                self._tree.unread.append(inner)

    def _leaves_file(self, path: str) -> Exception:
        return refusals.past_limit(self._name, f"{refusals.shown(path)} refers to another file")

    def _text_attributes(self, owner: h5py.Group | h5py.Dataset) -> dict[str, Any]:
        found = {}
        for name in owner.attrs:
            self._still_alive()
            described = owner.attrs.get_id(name)
            shape, dtype = described.shape, described.dtype
            if shape is not None and len(shape) < 2 and h5py.check_string_dtype(dtype):
                refusals.check_header(self._name, math.prod(shape) * dtype.itemsize, "attribute")
                value = owner.attrs[name]
                found[str(name)] = [_text(item) for item in value] if shape else _text(value)
        return found

    def _dataset(self, dataset: h5py.Dataset, path: str) -> _Dataset | None:
        what, storage = f"the dataset {refusals.shown(path)}", dataset.id.get_create_plist()
        if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
            raise self._leaves_file(path)
        stored = dataset.dtype
        is_bfloat = stored.str == "|V2" and self._text_attributes(dataset).get("dtype") == "bfloat16"
        if dataset.shape is None or not (is_bfloat or numeric_dtype("<", stored.str[1:]) is not None):
            return None
        shape = checked_shape(self._name, what, dataset.shape)
        if any(storage.get_filter(at)[0] not in _BUILT_IN_FILTERS for at in range(storage.get_nfilters())):
            raise refusals.unsupported(self._name, f"compresses {what} with an HDF5 plug-in")
        refusals.check_expansion(self._name, math.prod(dataset.chunks or ()) * stored.itemsize, self._size)
        is_plain = stored.isnative and dataset.id.get_type() == h5py.h5t.py_create(stored)
        return _Dataset(
            shape, "bfloat16" if is_bfloat else stored.name, dataset.id.get_offset() if is_plain else None
        )


def _text(value: str | bytes) -> str:
    """h5py keeps bytes that are not UTF-8 as lone surrogates, which cannot be printed."""
    raw = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
    return raw.decode(errors="replace")
