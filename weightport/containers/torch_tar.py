"""Read the oldest `torch.save` format, a tar of four members, which early model-zoo files still use."""

import struct
from pathlib import Path
from typing import Any

from weightport.containers import refusals
from weightport.containers.arrays import Contents, is_count
from weightport.containers.byte_range import ByteRange
from weightport.containers.pickle_tree import Flattener
from weightport.containers.pickled_torch import Storage, Storages
from weightport.containers.unpickler import Call, Persistent, Unpickler, as_text, step_budget

_BLOCK = 512
_MEMBERS = ("storages", "tensors", "pickle")
_MOST_PADDING = 22 * _BLOCK  # two empty blocks, then zeros to the end of a record of twenty
_MOST_HEADERS = 16  # a member may come with an extended header


def read(source: ByteRange, path: Path) -> Contents:
    (members, end), steps = _members(source), step_budget(source.name)
    data, references = _storages(Unpickler(members["storages"], steps))
    tensors = _tensors(Unpickler(members["tensors"], steps), references)

    def resolve(identity: Any) -> Any:
        """Other references are to the source code of classes."""
        return tensors.get(_key(identity)) if not isinstance(identity, tuple) else None

    tree = Unpickler(members["pickle"], steps, resolve=resolve).load()
    contents = Flattener(Contents(source.name, "torch-tar"), steps, Storages(data.__getitem__)).flatten(tree)
    if source.size - end > _MOST_PADDING:
        contents.passed_over_bytes(source.size - end, "after the checkpoint")
    return contents


def _members(source: ByteRange) -> tuple[dict[str, ByteRange], int]:
    """The members, and where the last one ends."""
    members, position = {}, 0
    for _ in range(_MOST_HEADERS):
        header = source.read(position, _BLOCK)
        try:
            size = int(header[124:136].strip(b"\0 "), 8)
        except ValueError:
            break
        name = header[:100].partition(b"\0")[0].decode("latin1")
        members[name] = source.window(position + _BLOCK, size, f"its member {refusals.shown(name)}")
        position += _BLOCK + size + -size % _BLOCK
        if set(_MEMBERS) <= set(members):
            return members, position
    raise refusals.damaged(source.name, "it lacks members that a torch tar file has")


def _key(value: Any) -> str:
    """Objects go by their address: a number in the lists, and its digits in the main pickle."""
    return str(value) if is_count(value) else as_text(value) or ""


def _counted(pickles: Unpickler) -> range:
    count = pickles.load()
    if not is_count(count):
        raise refusals.damaged(pickles.source.name, "its count of tensors is malformed")
    refusals.check_count(pickles.source.name, count)
    return range(count)


def _record(pickles: Unpickler) -> tuple[str, Any, Any]:
    match pickles.load():
        case (key, second, third):
            return _key(key), second, third
    raise refusals.damaged(pickles.source.name, "the record of a tensor is malformed")


def _integers(pickles: Unpickler, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", pickles.raw(8 * count).read())


def _storages(pickles: Unpickler) -> tuple[dict[str, ByteRange], dict[str, tuple[Any, ...]]]:
    """The bytes of each storage, and the reference by which the later legacy form would name it."""
    owner = pickles.source.name
    data, references = {}, {}
    for _ in _counted(pickles):
        key, _, kind = _record(pickles)
        references[key] = ("storage", kind, key, "cpu", *_integers(pickles, 1))
        storage = Storage.parse(owner, Persistent(references[key]))
        if storage is None:
            raise refusals.damaged(owner, "a storage has no type")
        data[key] = pickles.raw(storage.count * storage.dtype.itemsize)
    views = pickles.load()
    for view in views if isinstance(views, list | tuple) else ():
        match view:
            case (key, root, first, count) if _key(root) in data:
                references[_key(key)] = (*references[_key(root)][:5], (None, first, count))
    return data, references


def _tensors(pickles: Unpickler, references: dict[str, tuple[Any, ...]]) -> dict[str, Call]:
    tensors = {}
    for _ in _counted(pickles):
        key, storage, _ = _record(pickles)
        rank = _integers(pickles, 1)[0] & 0xFFFFFFFF
        if rank > refusals.MAX_DIMENSIONS:
            raise refusals.damaged(pickles.source.name, f"a tensor has {rank:,} dimensions")
        shape, strides, (offset,) = (_integers(pickles, count) for count in (rank, rank, 1))
        reference = Persistent(references.get(_key(storage)))
        tensors[key] = Call("torch._utils._rebuild_tensor", (reference, offset, shape, strides))
    return tensors
