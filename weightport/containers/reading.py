"""`read_tensors`: open any checkpoint as named tensors, telling its format by content, not extension."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from weightport.containers import refusals, wrong_files
from weightport.containers.arrays import Contents, byte_count
from weightport.containers.byte_range import ByteRange, check_inside, required_file
from weightport.containers.paths import files_beside, is_shard, last_checkpoint, locate
from weightport.model.errors import error_about
from weightport.model.options import CheckpointArgument
from weightport.model.tensors import TensorFile

if TYPE_CHECKING:
    from weightport.containers.zips import Archive

_TENSORFLOW_MAGIC = bytes.fromhex("57fb808b247547db")  # ends the index, a LevelDB table
# (pattern at the start of the file, module, function). The first match reads it; its module is imported then.
_READERS = (
    (rb'.{4}\x00{4}\{|.{8}\{"', "safetensors", "read"),
    (rb"(\x80.(\x95.{8})?)\x8a\nl\xfc\x9cF\xf9 |L119547037146038801333356", "torch_files", "read_legacy"),
    (rb"PK(\x03\x04|\x05\x06)", "reading", "_read_zip"),
    (rb"(\./\./@PaxHeader\x00.{1009})?(sys_info|pickle)\x00.{240,260}ustar", "torch_tar", "read"),
    (rb"\x93NUMPY", "numpy_files", "read_npy"),
    (rb"\x12\x01\x00{14}", "mxnet", "read"),
    (rb"\x89HDF\r\n\x1a\n", "keras", "read_hdf5"),
    (rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "onnx_files", "read"),
    (rb"\x80.{1,12}torch\.distributed\.checkpoint\.metadata.{1,3}Metadata", "torch_distributed", "read"),
    (rb"\x80[\x02-\x09]|\(+[dl]p\d|[}\]][q(]|c[\w.]+\n\w+\n[pq(]", "pickle_files", "read"),
)


def read_tensors(source: CheckpointArgument) -> TensorFile:
    """Open a file, a model folder or hf://owner/name[@revision][/file], a state dict or a module.

    Values are read when asked for.

    Raises:
        WeightportError: it is absent, damaged, past a limit or not a checkpoint. A tensor's `load` raises
            it too, for damage that shows only in the data.
    """
    if not isinstance(source, str | os.PathLike):
        from weightport.containers.in_memory import read_object

        return read_object(source)
    typed = os.fspath(source)
    repository = None
    if typed.startswith("hf://"):
        from weightport.containers.hub import Repository

        repository = Repository(typed)
    path = repository.weights() if repository else locate(typed)

    def find_shard(name: str) -> Path:
        check_inside(typed, name)
        return repository.shard(name) if repository else required_file(path, name, "shard")

    file = ByteRange.open(path, typed if repository else str(path))
    contents = _read_shards(file, find_shard) if _is_index(file) else read_contents(file, path)
    if repository:
        contents.notes += repository.fetch_configs()
    if "DCP_SHARDING_INFO" in contents.metadata:
        raise refusals.unsupported(
            file.name,
            "holds one rank's pieces of tensors",
            "Join the ranks' files with torch.distributed.checkpoint's consolidate_safetensors_files.",
        )
    if is_shard(path.name):
        contents.notes.append("This is one shard of a checkpoint. To read all of it, give its folder.")
    expanded = os.path.expanduser(typed)
    is_folder = os.path.isdir(expanded)
    if is_folder and last_checkpoint(path.parent) == path.name:
        contents.notes.append(f"This is {path.name}, which the folder's last_checkpoint names.")
    elif is_folder and path.parent == Path(expanded, "weights"):
        contents.notes.append(f"This is the run's weights/{path.name}.")
    return TensorFile(
        source=typed,
        path=path,
        container=contents.container,
        tensors=contents.tensors,
        metadata=contents.metadata,
        parts=tuple(contents.parts),
        beside=files_beside(path, is_model_folder=repository is not None or is_folder),
        conventions=contents.conventions,
        notes=tuple(contents.notes),
        graph=tuple(contents.graph),
        module_attributes=contents.module_attributes,
        passed_over=tuple(contents.unread),
    )


def read_contents(file: ByteRange, path: Path) -> Contents:
    """One file. `path` is where its data files are looked for."""
    contents = _reader_of(file)(file, path)
    if not contents.tensors:
        fault = " ".join([f"holds no tensors. Its format is {contents.container}.", *contents.notes])
        remedy = "Check that this is the weights file, and not a log, a config or a list of results."
        raise error_about(file.name, fault, remedy)
    declared = sum(map(byte_count, contents.tensors.values()))
    refusals.check_expansion(file.name, declared, file.size + sum(contents.parts.values()))
    return contents


def _reader_of(file: ByteRange) -> Callable[[ByteRange, Path], Contents]:
    head = file.head(2048)
    for pattern, module, function in _READERS:
        if re.match(pattern, head, re.DOTALL) and not (module == "safetensors" and wrong_files.is_text(head)):
            return getattr(import_module(f"{__package__}.{module}"), function)
    if file.size >= 48 and file.read(file.size - 8) == _TENSORFLOW_MAGIC:
        return import_module(f"{__package__}.tensorflow").read
    raise wrong_files.error_for(file, head)


def _read_zip(file: ByteRange, path: Path) -> Contents:
    from weightport.containers.zips import Archive

    archive = Archive(file)
    contents = _read_archive(archive)
    contents.passed_over_bytes(archive.bytes_before, "before the last zip archive in the file")
    contents.passed_over_bytes(archive.bytes_after, "after the zip archive")
    return contents


def _read_archive(archive: "Archive") -> Contents:
    from weightport.containers.torch_files import read_zip, saved_folder

    if folder := saved_folder(archive):
        return read_zip(archive, folder)
    if "model.weights.h5" in archive.entries and "config.json" in archive.entries:
        return import_module(f"{__package__}.keras").read_zip(archive)
    if 2 * sum(name.endswith(".npy") for name in archive.entries) >= max(1, len(archive.entries)):
        from weightport.containers.numpy_files import read_npz

        return read_npz(archive)
    if any(name.endswith("/archive_format") for name in archive.entries):
        remedy = "Load it with torch.export.load, and save its state_dict with torch.save."
        raise refusals.unsupported(archive.source.name, "is a torch.export archive", remedy)
    raise wrong_files.archive_of(archive.source.name, "zip", archive.entries, "unzip")


def _is_index(file: ByteRange) -> bool:
    head = file.head(1 << 16)
    return (
        wrong_files.is_text(head)
        and head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{"
        and b'"weight_map"' in head
    )


def _read_shards(index: ByteRange, find_shard: Callable[[str], Path]) -> Contents:
    """A model in several files, with an index that says which file has each tensor."""
    homes = index.json("index").get("weight_map")
    if not isinstance(homes, dict) or not homes or not all(isinstance(home, str) for home in homes.values()):
        raise refusals.damaged(index.name, "its weight_map does not map tensor names to file names")
    refusals.check_count(index.name, len(homes))
    paths = [find_shard(name) for name in dict.fromkeys(homes.values())]
    whole = Contents(index.name, "")
    for path in paths:
        shard = read_contents(whole.open_part(path), path)
        whole.parts |= shard.parts
        whole.container = shard.container
        whole.metadata |= shard.metadata
        whole.notes += shard.notes
        whole.unread += shard.unread
        for tensor in shard.tensors.values():
            whole.add(tensor)
    for key, home in homes.items():
        if key not in whole.tensors:
            cause = f"the shard {refusals.shown(home)} lacks the tensor {refusals.shown(key)}"
            raise refusals.damaged(index.name, cause)
    return whole
