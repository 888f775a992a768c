"""Read the protocol buffer wire format, without a schema and without copying long fields."""

import struct
from collections.abc import Iterator

import numpy as np

from weightport.containers import refusals
from weightport.containers.byte_range import ByteRange

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED32: 4, _FIXED64: 8}
_LONGEST_VARINT = 10


class Wire:
    """A source that holds messages, with one budget of work for all of them."""

    def __init__(self, source: ByteRange) -> None:
        self.source, self.position = source, 0
        self._page, self._page_start = b"", 0
        self.budget = refusals.Budget(source.name, refusals.MAX_VALUES, "values")
        self._text = refusals.Budget(source.name, refusals.MAX_TEXT_BYTES, "bytes of names and text")

    def varint(self) -> int:
        at = self.position - self._page_start
        if not 0 <= at <= len(self._page) - _LONGEST_VARINT:
            self._page_start, at = min(self.position, self.source.size), 0
            self._page = self.source.read(self._page_start, min(4096, self.source.size - self._page_start))
        value = shift = 0
        for byte in self._page[at : at + _LONGEST_VARINT]:
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value & (1 << 64) - 1
            shift += 7
        if self.position >= self.source.size:
            raise refusals.truncated(self.source.name, "it ends in the middle of a record")
        raise self.malformed()

    def take(self, span: range) -> bytes:
        self._text.spend(len(span))
        at = span.start - self._page_start
        if 0 <= at <= len(self._page) - len(span):
            return self._page[at : at + len(span)]
        return self.source.read(span.start, len(span))

    def span(self, size: int, end: int) -> range:
        """The next `size` bytes, which are then skipped. They must stop by `end`."""
        start = self.position
        if start + size > end:
            if end == self.source.size:
                self.source.require(start, size, "a record")
            raise self.malformed()
        self.position = start + size
        return range(start, start + size)

    def malformed(self) -> Exception:
        return refusals.damaged(self.source.name, f"a record near byte {self.position:,} is malformed")


class Message:
    """The fields of one message, by number. Fields of an unexpected kind read as absent."""

    def __init__(self, wire: Wire, span: range) -> None:
        self.wire = wire
        self._fields: dict[int, list[int | range]] = {}
        wire.budget.spend(2)
        wire.position = span.start
        while wire.position < span.stop:
            wire.budget.spend(3)
            number, kind = divmod(wire.varint(), 8)
            if kind == _VARINT:
                value: int | range = wire.varint()
            elif kind in (_SIZED, _FIXED32, _FIXED64):
                value = wire.span(_FIXED_BYTES.get(kind) or wire.varint(), span.stop)
            else:
                raise wire.malformed()
            self._fields.setdefault(number, []).append(value)
        if wire.position > span.stop:
            raise wire.malformed()

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def spans(self, number: int) -> list[range]:
        return [value for value in self._fields.get(number, ()) if isinstance(value, range)]

    def messages(self, number: int) -> Iterator["Message"]:
        return (Message(self.wire, span) for span in self.spans(number))

    def message(self, number: int) -> "Message":
        return Message(self.wire, (self.spans(number) or [range(0)])[-1])

    def texts(self, number: int) -> tuple[str, ...]:
        return tuple(self.wire.take(span).decode(errors="replace") for span in self.spans(number))

    def text(self, number: int) -> str:
        return (self.texts(number) or ("",))[-1]

    def integers(self, number: int) -> list[int]:
        """Signed, whether stored one by one or packed."""
        values = []
        for value in self._fields.get(number, ()):
            if isinstance(value, int):
                values.append(value)
                continue
            self.wire.position = value.start
            while self.wire.position < value.stop:
                self.wire.budget.spend()
                values.append(self.wire.varint())
        return [value - (value >> 63 << 64) for value in values]

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def float32(self, number: int) -> float:
        spans = [span for span in self.spans(number) if len(span) == 4]
        return struct.unpack("<f", self.wire.take(spans[-1]))[0] if spans else 0.0

    def data(self, number: int) -> ByteRange:
        """The bytes of a field, or of a repeated fixed-width field, joined."""
        spans = self.spans(number)
        if len(spans) == 1:
            return self.wire.source.window(spans[0].start, len(spans[0]))
        return ByteRange.of(b"".join(map(self.wire.take, spans)), self.wire.source.name)

    def numbers(self, number: int, dtype: np.dtype) -> ByteRange:
        """A repeated field as little-endian values. Integers and narrow floats are decoded when read."""
        if dtype.name in ("float32", "float64", "complex64", "complex128"):
            return self.data(number)
        values, width = self._fields.get(number, []), dtype.itemsize
        if len(values) == 1 and isinstance(values[0], range):
            return _packed(self.data(number), width)
        raw = b"".join(value.to_bytes(8, "little", signed=True)[:width] for value in self.integers(number))
        return ByteRange.of(raw, self.wire.source.name)


def _packed(packed: ByteRange, width: int) -> ByteRange:
    """Half-precision weights can be stored so, and there are too many for a Python loop."""

    def pieces() -> Iterator[np.ndarray]:
        """Bytes that hold whole numbers."""
        position = 0
        while position < packed.size:
            raw = packed.array(position, min(refusals.MIB, packed.size - position), np.dtype(np.uint8))
            whole = len(raw) - int(np.argmax(raw[::-1] < 0x80))
            if raw[whole - 1] >= 0x80:
                raise refusals.damaged(packed.name, "a list of numbers is malformed")
            position += whole
            yield raw[:whole]

    def fill(offset: int, buffer: memoryview) -> None:
        parts = []
        for raw in pieces():
            starts = np.flatnonzero(np.concatenate([[True], raw[:-1] < 0x80]))
            places = np.arange(len(raw)) - np.repeat(starts, np.diff(starts, append=len(raw)))
            digits = (raw & 0x7F).astype(np.uint64) << (7 * np.minimum(places, 9)).astype(np.uint64)
            parts.append(np.add.reduceat(digits, starts).astype(f"<u{width}").tobytes())
        buffer[:] = memoryview(b"".join(parts))[offset : offset + len(buffer)]

    return ByteRange(packed.name, width * sum(int(np.count_nonzero(raw < 0x80)) for raw in pieces()), fill)
