"""Read and write the files of `torch.save` (zip and legacy), and read those of `torch.jit.save`."""

import math
import re
import struct
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from pickle import BINPERSID
from typing import Any

from weightport.containers import pickled_torch, refusals
from weightport.containers.arrays import Contents, byte_count, chunks, loaded
from weightport.containers.byte_range import ByteRange
from weightport.containers.pickle_tree import Flattener
from weightport.containers.pickled_torch import Storages
from weightport.containers.pickler import Encoded, called, encode, named, nested, pickled
from weightport.containers.unpickler import Unpickler, step_budget
from weightport.containers.zips import Archive, write_member
from weightport.model.tensors import Tensor

_STORAGE_NAMES = {dtype: name for name, dtype in pickled_torch.STORAGE_TYPES.items()}


def saved_folder(archive: Archive) -> str | None:
    """The top directory, with its slash, in which torch keeps a pickle and its storages."""
    for name in archive.entries:
        folder = name.removesuffix("data.pkl")
        if re.fullmatch(r"[^/]+/data\.pkl", name) and any(
            folder + mark in archive.entries for mark in ("version", ".data/version", "data/0")
        ):
            return folder
    return None


def read_zip(archive: Archive, folder: str) -> Contents:
    name = archive.source.name
    is_script = f"{folder}constants.pkl" in archive.entries
    contents, steps = Contents(name, "torchscript" if is_script else "torch"), step_budget(name)
    add_saved(contents, archive, steps, "")
    if is_script:
        add_saved(contents, archive, steps, "constants", part="constants")
        contents.metadata.pop("constants", None)
        contents.notes.append("Only the tensors of this TorchScript archive were read; its code was not.")
    strays = [name for name in archive.entries if not name.startswith((folder, "__MACOSX/"))]
    contents.passed_over(f"members outside {folder}", strays)
    return contents


def add_saved(
    contents: Contents, archive: Archive, steps: refusals.Budget, path: str, part: str = "data"
) -> None:
    """Add what one `torch.save` wrote, under `path`."""
    folder = saved_folder(archive)
    if folder is None:
        raise refusals.damaged(archive.source.name, "it lacks the members that torch.save writes")
    order = f"{folder}byteorder"
    big_endian = order in archive.entries and archive.member(order).head(3) == b"big"
    tree = Unpickler(_whole(archive.member(f"{folder}{part}.pkl")), steps).load()
    storages = Storages(cache(lambda key: archive.member(f"{folder}{part}/{key}")), big_endian)
    Flattener(contents, steps, storages).flatten(tree, path)


def _whole(member: ByteRange) -> ByteRange:
    """Reading it in one piece has its checksum compared. A larger one holds NumPy arrays: leave it there."""
    return ByteRange.of(member.read(), member.name) if member.size <= refusals.MAX_HEADER_BYTES else member


def read_legacy(source: ByteRange, path: Path) -> Contents:
    steps = step_budget(source.name)
    pickles = Unpickler(source, steps)
    tree, storages = pickled_torch.load_legacy(pickles)
    contents = Flattener(Contents(source.name, "torch-legacy"), steps, storages).flatten(tree)
    contents.passed_over_bytes(source.size - pickles.position, "after the checkpoint")
    return contents


def write_zip(path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any]) -> None:
    tree = _pickle(tensors, root, metadata, legacy=False)
    with zipfile.ZipFile(path, "w") as archive:
        write_member(archive, "archive/data.pkl", len(tree), [tree])
        write_member(archive, "archive/byteorder", 6, [b"little"])
        for index, tensor in enumerate(tensors.values()):
            write_member(archive, f"archive/data/{index}", byte_count(tensor), chunks(loaded(tensor)))
        write_member(archive, "archive/version", 2, [b"3\n"])


def write_legacy(path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any]) -> None:
    system = {
        "protocol_version": pickled_torch.LEGACY_VERSION,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    with path.open("wb") as file:
        for value in (pickled_torch.LEGACY_MAGIC, pickled_torch.LEGACY_VERSION, system):
            file.writelines(pickled(value))
        file.write(_pickle(tensors, root, metadata, legacy=True))
        file.writelines(pickled([str(index) for index in range(len(tensors))]))
        for tensor in tensors.values():
            file.write(struct.pack("<Q", tensor.size))
            file.writelines(chunks(loaded(tensor)))


def _pickle(tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any], legacy: bool) -> bytes:
    records = {key: _record(str(index), tensors[key], legacy) for index, key in enumerate(tensors)}
    return b"".join(pickled(nested(records, root, metadata)))


def _record(storage_key: str, tensor: Tensor, legacy: bool) -> Encoded:
    shape = tuple(tensor.shape)
    strides = tuple(math.prod(side or 1 for side in shape[axis + 1 :]) for axis in range(len(shape)))
    if tensor.dtype.name in _STORAGE_NAMES:
        kind, count = named("torch", _STORAGE_NAMES[tensor.dtype.name]), tensor.size
        rebuild, dtype = "_rebuild_tensor_v2", []
    else:
        kind, count = named("torch.storage", "UntypedStorage"), byte_count(tensor)
        rebuild, dtype = "_rebuild_tensor_v3", [named("torch", tensor.dtype.name)]
    identity = ("storage", kind, storage_key, "cpu", count, *[None] * legacy)
    storage = Encoded([*encode(identity), BINPERSID])
    hooks = called(named("collections", "OrderedDict"))
    return called(named("torch._utils", rebuild), storage, 0, shape, strides, False, hooks, *dtype)
