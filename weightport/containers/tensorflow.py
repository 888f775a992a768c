"""Read TensorFlow checkpoints: an index with data files, or the older single file.

Both are LevelDB tables of protocol buffers. Field numbers are those of tensor_bundle.proto and
saved_tensor_slice.proto.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from weightport.containers import refusals
from weightport.containers.arrays import Contents, dtype_named, whole_tensor
from weightport.containers.byte_range import ByteRange, required_file
from weightport.containers.protobuf import Message, Wire

_DTYPES = {
    **dict(enumerate(("float32", "float64", "int32", "uint8", "int16", "int8"), start=1)),
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
_FOOTER_BYTES, _BLOCK_TRAILER_BYTES = 48, 5
_HEADER_SHARDS, _HEADER_ENDIANNESS = 1, 2
_TYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _SLICES = 1, 2, 3, 4, 5, 7
# Fields of a TensorProto in the single-file form. Other integer types are in field 7.
_FLOAT_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_VALUE_FIELDS = _FLOAT_FIELDS | {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13}
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"

_Records = Iterator[tuple[bytes, Message]]


def read(source: ByteRange, path: Path) -> Contents:
    wire = Wire(source)
    entries = _table(wire)
    first_key, first_span = next(entries, (None, range(0)))
    if first_key != b"":
        raise refusals.damaged(source.name, "it is a LevelDB table without the header of a checkpoint")
    header = Message(wire, first_span)
    records = ((key, Message(wire, span)) for key, span in entries)
    contents = Contents(source.name, "tensorflow")
    if header.spans(1):  # a list of tensors, where an index has a count of shards
        unread = _read_single_file(header, records, contents)
    else:
        unread = _read_index(header, records, contents, path)
    contents.passed_over("variables that are partitioned or not numeric", unread)
    index_end = sum(_index_block(wire)) + _BLOCK_TRAILER_BYTES
    contents.passed_over_bytes(source.size - _FOOTER_BYTES - index_end, "after the first table")
    return contents


def _read_index(header: Message, records: _Records, contents: Contents, path: Path) -> list[str]:
    shards = header.integer(_HEADER_SHARDS)
    if header.integer(_HEADER_ENDIANNESS):
        raise refusals.unsupported(contents.owner, "is a big-endian TensorFlow checkpoint")

    @cache
    def data_file(shard: int) -> ByteRange:
        name = f"{path.name.removesuffix('.index')}.data-{shard:05d}-of-{shards:05d}"
        return contents.open_part(required_file(path, name, "data file"))

    unread = []
    for key, entry in records:
        name, dtype = key.decode(errors="replace"), _DTYPES.get(entry.integer(_TYPE))
        if name == _OBJECT_GRAPH or name.startswith("\0"):  # the latter: a slice of a partitioned variable
            continue
        if dtype is None or _SLICES in entry:
            unread.append(name)
            continue
        what = f"the tensor {refusals.shown(name)}"
        data = data_file(entry.integer(_SHARD)).window(entry.integer(_OFFSET), entry.integer(_SIZE), what)
        contents.add(whole_tensor(data, name, _shape(entry.message(_SHAPE)), dtype_named(dtype)))
    return unread


def _read_single_file(header: Message, records: _Records, contents: Contents) -> list[str]:
    values = {}
    for _, record in records:
        saved = record.message(2)
        values[saved.text(1)] = saved.message(3)
    unread = []
    for described in header.message(1).messages(1):
        name, type_name = described.text(1), _DTYPES.get(described.integer(3))
        if type_name is None or len(described.spans(4)) > 1:
            unread.append(name)
            continue
        if name not in values:
            raise refusals.damaged(
                contents.owner, f"the data of the tensor {refusals.shown(name)} is missing"
            )
        dtype = dtype_named(type_name)
        data = values.pop(name).numbers(_VALUE_FIELDS.get(type_name, 7), dtype)
        contents.add(whole_tensor(data, name, _shape(described.message(2)), dtype))
    return unread


def _shape(shape: Message) -> list[int]:
    return [dimension.integer(1) for dimension in shape.messages(2)]


def _index_block(wire: Wire) -> tuple[int, int]:
    """The offset and size of the table's last block."""
    wire.position = wire.source.size - _FOOTER_BYTES
    _, _, offset, size = (wire.varint() for _ in range(4))
    return offset, size


def _table(wire: Wire) -> Iterator[tuple[bytes, range]]:
    """Each key, with the place of its value."""
    for _, handle in _block(wire, *_index_block(wire)):
        wire.position = handle.start
        yield from _block(wire, wire.varint(), wire.varint())


def _block(wire: Wire, offset: int, size: int) -> Iterator[tuple[bytes, range]]:
    """Entries whose keys share a prefix with the one before; a list of offsets; a compression flag."""
    source = wire.source
    if size < 4 or offset + size >= source.size:
        raise wire.malformed()
    wire.budget.spend(2)
    trailer = wire.take(range(offset + size - 4, offset + size + 1))
    if trailer[4]:
        raise refusals.unsupported(source.name, "is a TensorFlow checkpoint with a compressed index")
    end = offset + size - 4 - 4 * int.from_bytes(trailer[:4], "little")
    if end < offset:
        raise wire.malformed()
    key = b""
    while offset < end:
        wire.budget.spend(4)
        wire.position = offset
        shared, fresh, length = wire.varint(), wire.varint(), wire.varint()
        if shared > len(key) or shared + fresh > refusals.MAX_NAME_LENGTH:
            raise wire.malformed()
        key = key[:shared] + wire.take(wire.span(fresh, end))
        wire.budget.spend(shared // 64)
        value = wire.span(length, end)
        offset = value.stop
        yield key, value
