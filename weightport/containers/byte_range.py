"""`ByteRange`: random access to an untrusted file, with every read checked against its size.

Tensors are read, not mapped: their memory goes back when they are dropped, and a file that shrinks
meanwhile gives an error instead of a bus fault.
"""

import io
import json
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from weightport.containers import refusals
from weightport.model.errors import WeightportError


@dataclass(frozen=True, eq=False)
class ByteRange:
    """A file, or a part of one.

    Attributes:
        name: what messages call it.
        fill: fills a buffer with the bytes at an offset. Called within bounds only.
    """

    name: str
    size: int
    fill: Callable[[int, memoryview], None]

    @classmethod
    def open(cls, path: Path, name: str | None = None) -> "ByteRange":
        file = _OpenFile(path, name or str(path))
        return cls(file.name, file.size, file.fill)

    @classmethod
    def of(cls, data: bytes, name: str) -> "ByteRange":
        def fill(offset: int, buffer: memoryview) -> None:
            buffer[:] = memoryview(data)[offset : offset + len(buffer)]

        return cls(name, len(data), fill)

    def require(self, offset: int, size: int, what: str = "its contents") -> None:
        if offset < 0 or size < 0:
            raise refusals.damaged(self.name, f"a negative size or position is given for {what}")
        if offset + size > self.size:
            raise refusals.truncated(
                self.name, f"it has {self.size:,} bytes, and {what} would end at byte {offset + size:,}"
            )

    def window(self, offset: int, size: int, what: str = "its contents") -> "ByteRange":
        self.require(offset, size, what)
        return ByteRange(self.name, size, lambda start, buffer: self.fill(offset + start, buffer))

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        self.require(offset, size)
        buffer = bytearray(size)
        self.fill(offset, memoryview(buffer))
        return bytes(buffer)

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def array(self, offset: int, count: int, dtype: np.dtype) -> np.ndarray:
        """(count,) values in this machine's byte order."""
        self.require(offset, count * dtype.itemsize)
        raw = np.empty(count * dtype.itemsize, np.uint8)
        self.fill(offset, raw.data)
        values = raw.view(dtype)
        return values if dtype.isnative else values.byteswap(inplace=True).view(dtype.newbyteorder("="))

    def stream(self) -> io.BufferedReader:
        return io.BufferedReader(_Stream(self))

    def json(self, what: str) -> Any:
        refusals.check_header(self.name, self.size, what)
        return parse_json(self.read(), self.name, what)


def parse_json(text: bytes, name: str, what: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise refusals.damaged(name, f"its {what} lists a name twice")
        return found

    values = text.count(b"[") + text.count(b"{") + 3 * text.count(b":") // 2  # a name costs more
    refusals.Budget(name, refusals.MAX_VALUES, "values").spend(values)
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise refusals.past_limit(name, f"its {what} is nested too deeply") from None
    except ValueError as error:
        raise refusals.damaged(name, f"its {what} is not valid JSON ({error})") from None


def check_inside(owner: str, relative: str) -> None:
    """Refuse a file name, given by the file `owner`, that points out of that file's folder."""
    parts = PureWindowsPath(relative)  # splits at both kinds of slash, and knows drives
    if parts.anchor or ".." in parts.parts or not parts.parts or not relative.isprintable():
        raise refusals.past_limit(owner, f"it refers to {refusals.shown(relative)}, outside its own folder")


def required_file(owner: Path, relative: str, role: str) -> Path:
    """The shard or data file that `owner` names."""
    check_inside(str(owner), relative)
    path = owner.parent / relative
    if not os.path.isfile(path):
        raise WeightportError(
            f"{owner} needs the {role} {relative}, which is missing.",
            f"Copy it into {owner.parent}: the checkpoint is made of several files.",
            str(path),
        )
    return path


class _OpenFile:
    """Stays open while a tensor refers to it, so that replacing the file does not change what was read."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        try:
            self._file = io.FileIO(path)
        except OSError as error:
            raise self._unreadable(error) from error
        weakref.finalize(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size
        self._lock = threading.Lock()

    def fill(self, offset: int, buffer: memoryview) -> None:
        try:
            with self._lock:
                self._file.seek(offset)
                while len(buffer):
                    count = self._file.readinto(buffer)
                    if not count:
                        raise refusals.truncated(self.name, "it shrank while it was being read")
                    buffer = buffer[count:]
        except OSError as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: OSError) -> WeightportError:
        return WeightportError(
            f"Could not read {self.name}: {error.strerror or error}.",
            "Check the file's permissions and its disk.",
            self.name,
        )


class _Stream(io.RawIOBase):
    def __init__(self, source: ByteRange) -> None:
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise OSError("position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._source.size - self._position))
        if count:
            self._source.fill(self._position, memoryview(buffer)[:count])
        self._position += count
        return count
