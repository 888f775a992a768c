"""Read the folder that torch.distributed.checkpoint (FSDP, Lightning, torchtitan) saves.

A pickled index says where each chunk of each tensor lies. A chunk is a `torch.save` file within a .distcp.
"""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from weightport.containers import pickled_torch, refusals, torch_files
from weightport.containers.arrays import Contents, checked_shape, dtype_named, is_count
from weightport.containers.byte_range import ByteRange, required_file
from weightport.containers.paths import distributed_indexes
from weightport.containers.unpickler import Call, Global, Unpickler, step_budget
from weightport.containers.zips import Archive
from weightport.model.errors import error_about
from weightport.model.tensors import Tensor

_Corner = tuple[int, ...]
_CONSOLIDATE = (
    "Join it with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER out.pth`."
)


def read(source: ByteRange, path: Path) -> Contents:
    folder = _Folder(source.name, path)
    folder.add_index(source)
    for other in distributed_indexes(path.parent):
        if other != path:
            folder.add_index(folder.contents.open_part(other))
    return folder.read()


class _Folder:
    def __init__(self, owner: str, path: Path) -> None:
        self._owner, self.contents = owner, Contents(owner, "torch-distributed")
        self._path = path
        self._shard = cache(lambda name: self.contents.open_part(required_file(path, name, "shard")))
        self._described: dict[str, Any] = {}
        self._nesting: dict[str, Any] = {}
        self._sizes: dict[str, dict[_Corner, tuple[int, ...]]] = defaultdict(dict)
        self._data: dict[str, dict[_Corner, ByteRange]] = defaultdict(dict)

    def add_index(self, source: ByteRange) -> None:
        match Unpickler(source, step_budget(source.name), object_keys=True).load():
            case Call(state={"state_dict_metadata": dict(described), "storage_data": dict(places), **rest}):
                self._described |= {str(name): entry for name, entry in described.items()}
                self._nesting |= nesting if isinstance(nesting := rest.get("planner_data"), dict) else {}
            case _:
                raise self._malformed()
        for name, entry in described.items():
            match entry:
                case Call(state={"chunks": list(chunks)}):
                    self._sizes[name].update(map(self._corner_and_size, chunks))
        for chunk, place in places.items():
            self._add_place(chunk, place)

    def _corner_and_size(self, chunk: Any) -> tuple[_Corner, tuple[int, ...]]:
        match chunk:
            case Call(state={"offsets": corner, "sizes": size}):
                return self._numbers(corner), self._numbers(size)
        raise self._malformed()

    def _add_place(self, chunk: Any, place: Any) -> None:
        match chunk, place:
            case _, Call(state={"transform_descriptors": [_, *_]}):
                raise refusals.unsupported(
                    self._owner, "indexes compressed or encrypted shards", _CONSOLIDATE
                )
            case (
                Call(state={"fqn": str(name)} as index),
                Call(state={"relative_path": str(shard), "offset": start, "length": length}),
            ) if is_count(start) and is_count(length):
                data = self._shard(shard).window(start, length, f"the tensor {refusals.shown(name)}")
                self._data[name][self._numbers(index.get("offset") or ())] = data
            case _:
                raise self._malformed()

    def read(self) -> Contents:
        refusals.check_count(self._owner, len(self._described))
        steps = step_budget(self._owner)
        for name, entry in self._described.items():
            match entry:
                case Call(state={"properties": Call(state=(Global(dtype), *_)), "size": size}):
                    self._add_tensor(name, self._numbers(size), dtype.removeprefix("torch."))
                case _ if () in self._data[name]:  # any other value, such as the epoch
                    torch_files.add_saved(self.contents, self._archive(self._data[name][()]), steps, name)
                case _:
                    raise self._malformed()
        shards = sorted(self._path.parent.glob("*.distcp"))
        strays = [shard.name for shard in shards if shard not in self.contents.parts]
        self.contents.passed_over("shards that the index does not list", strays)
        return self.contents

    def _add_tensor(self, name: str, shape: tuple[int, ...], type_name: str) -> None:
        what, data = f"the tensor {refusals.shown(name)}", self._data[name]
        if type_name not in (*pickled_torch.UNTYPED_DTYPES, *pickled_torch.STORAGE_TYPES.values()):
            raise refusals.unsupported(self._owner, f"holds {what} of type {refusals.shown(type_name)}")
        dtype = dtype_named(type_name)
        sizes = {corner: size for corner, size in self._sizes[name].items() if 0 not in size}
        incomplete = error_about(
            self._owner,
            f"does not list chunks that make up the whole of {what}.",
            "Copy the files of every rank into this folder.",
        )
        if not sizes.keys() <= data.keys() or sum(map(math.prod, sizes.values())) != math.prod(shape):
            raise incomplete

        def load() -> np.ndarray:
            values, filled = np.empty(shape, dtype), np.zeros(shape, bool)
            for corner, size in sizes.items():
                if not len(corner) == len(size) == len(shape):
                    raise self._malformed()
                region: Any = (*(slice(at, at + side) for at, side in zip(corner, size, strict=True)), ...)
                chunk = self._chunk(data[corner])
                if (chunk.shape, chunk.dtype) != (values[region].shape, dtype):
                    raise refusals.damaged(data[corner].name, f"a chunk of {what} is not as its index says")
                values[region], filled[region] = chunk.load(), True
            if not filled.all():
                raise incomplete
            return values

        self.contents.tensors[name] = Tensor(self._key(name), shape, dtype, load)

    def _key(self, name: str) -> str:
        """As in `torch.save`, the name within the innermost dictionary."""
        match self._nesting.get(name):
            case (*_, str(key)) if name.endswith(key):
                return key
        return name

    def _chunk(self, data: ByteRange) -> Tensor:
        contents = Contents(data.name, "torch")
        torch_files.add_saved(contents, self._archive(data), step_budget(data.name), "")
        if len(contents.tensors) != 1:
            raise refusals.damaged(data.name, "a chunk in it is not one tensor")
        return next(iter(contents.tensors.values()))

    def _archive(self, data: ByteRange) -> Archive:
        if data.head(2) != b"PK":
            raise refusals.unsupported(
                data.name, "holds chunks in another form than torch.save's", _CONSOLIDATE
            )
        return Archive(data)

    def _numbers(self, size: Any) -> tuple[int, ...]:
        match size:
            case Call("torch.Size", (numbers,)):
                size = numbers
        return checked_shape(self._owner, "a tensor", size)

    def _malformed(self) -> Exception:
        return refusals.damaged(self._owner, "it is not a whole index of torch.distributed.checkpoint")
