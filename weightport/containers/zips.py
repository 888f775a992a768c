"""Read and write the members of a zip file, as torch, .npz and .keras files hold them.

`zipfile` reads the directory and inflates. Stored members are read in place and summed by ISA-L: with zlib's
checksum, which `zipfile` uses, `convert` misses the 4x goal of benchmarks/conversion_speed.py.
"""

import io
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterable
from functools import cache

from isal.isal_zlib import crc32

from weightport.containers import refusals
from weightport.containers.byte_range import ByteRange

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END_RECORD_BYTES = 22
_ALIGNMENT = 64  # torch maps storages straight from the file when they are aligned so


class Archive:
    def __init__(self, source: ByteRange) -> None:
        self.source = source
        tail = source.read(max(0, source.size - 66_000))
        if b"PK\x05\x06" not in tail[:-18]:
            raise refusals.truncated(source.name, "it is a zip file without the directory that ends one")
        try:
            self._zip = zipfile.ZipFile(_DirectoryReader(source))
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
            raise refusals.damaged(source.name, f"its zip directory cannot be read ({error})") from None
        entries = [entry for entry in self._zip.infolist() if not entry.filename.endswith("/")]
        self.entries = {entry.filename: entry for entry in entries}
        if len(self.entries) < len(entries):
            raise refusals.damaged(source.name, "its zip directory lists a name twice")
        # zipfile takes the last archive in a file, and ignores what lies around it.
        self.bytes_before = min((entry.header_offset for entry in self._zip.infolist()), default=0)
        self.bytes_after = len(tail) - tail.rfind(b"PK\x05\x06") - _END_RECORD_BYTES - len(self._zip.comment)
        refusals.check_expansion(source.name, sum(entry.file_size for entry in entries), source.size)

    def member(self, name: str) -> ByteRange:
        """The member's bytes. Its checksum is compared once they have been read from first to last."""
        owner, what = self.source.name, f"the member {refusals.shown(name)}"
        entry = self.entries.get(name)
        if entry is None:
            raise refusals.damaged(owner, f"{what} is missing from the zip file")
        if entry.flag_bits & 1:
            raise refusals.unsupported(owner, "is an encrypted zip file", "Unpack it with its password.")
        signature, name_size, extra_size = _LOCAL_HEADER.unpack(
            self.source.read(entry.header_offset, _LOCAL_HEADER.size)
        )
        if signature != b"PK\x03\x04":
            raise refusals.damaged(owner, f"{what} is not where the zip directory says")
        start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        data = self.source.window(start, entry.compress_size, what)
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            return self._inflated(entry, what)
        if entry.compress_type != zipfile.ZIP_STORED:
            raise refusals.unsupported(
                owner, "is a zip file compressed by a method other than deflate", "Zip it again with deflate."
            )
        if entry.file_size != entry.compress_size:
            raise refusals.damaged(owner, f"{what} has two different sizes")
        return _checked(data, entry.CRC, what) if entry.CRC else data  # torch can leave checksums out

    def _inflated(self, entry: zipfile.ZipInfo, what: str) -> ByteRange:
        owner, lock = self.source.name, threading.Lock()
        opened = cache(lambda: self._zip.open(entry))

        def fill(offset: int, buffer: memoryview) -> None:
            try:
                with lock:
                    opened().seek(offset)
                    while len(buffer):
                        if not (piece := opened().read(min(len(buffer), refusals.MIB))):
                            raise EOFError
                        buffer[: len(piece)] = piece
                        buffer = buffer[len(piece) :]
                    if opened().tell() == entry.file_size:
                        opened.cache_clear()  # frees the decompressor's window
            except EOFError:
                raise refusals.damaged(owner, f"{what} is shorter than it declares") from None
            except (zipfile.BadZipFile, zlib.error, NotImplementedError, ValueError) as error:
                opened.cache_clear()
                raise refusals.damaged(owner, f"{what} does not decompress ({error})") from None

        return ByteRange(owner, entry.file_size, fill)


class _DirectoryReader(io.BufferedReader):
    """`zipfile` takes the whole directory in one read, so this is where its size can be refused."""

    def __init__(self, source: ByteRange) -> None:
        super().__init__(source.stream().detach())
        self._name = source.name

    def read(self, size: int | None = -1) -> bytes:
        refusals.check_header(self._name, size or 0, "zip directory")
        data = super().read(size)
        refusals.check_count(self._name, data.count(b"PK\x01\x02") - 16)  # some members are not tensors
        return data


def _checked(data: ByteRange, expected: int, what: str) -> ByteRange:
    progress = (0, 0)  # bytes summed, and their sum

    def fill(offset: int, buffer: memoryview) -> None:
        nonlocal progress
        data.fill(offset, buffer)
        done, checksum = progress
        if offset <= done < offset + len(buffer):
            done, checksum = progress = offset + len(buffer), crc32(buffer[done - offset :], checksum)
        if done == data.size and checksum != expected:
            raise refusals.damaged(data.name, f"{what} does not match its checksum")

    return ByteRange(data.name, data.size, fill)


def write_member(
    archive: zipfile.ZipFile, name: str, size: int, pieces: Iterable[bytes | memoryview]
) -> None:
    """Store a member uncompressed, aligned, and with no trace of the time or the machine."""
    entry = zipfile.ZipInfo(name)
    entry.create_system = 3
    large = size > zipfile.ZIP64_LIMIT // 2
    assert archive.fp is not None
    start = archive.fp.tell() + _LOCAL_HEADER.size + len(name.encode()) + 4 + (20 if large else 0)
    padding = -start % _ALIGNMENT
    entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
    with archive.open(entry, "w", force_zip64=large) as member:
        for piece in pieces:
            member.write(piece)
