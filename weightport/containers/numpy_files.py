"""Read NumPy's .npy and .npz (a zip of them), and write .npz."""

import io
import math
import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import Contents, byte_count, checked_shape, chunks, loaded, numeric_dtype
from weightport.containers.byte_range import ByteRange
from weightport.containers.pickle_tree import Flattener
from weightport.containers.unpickler import Unpickler, step_budget
from weightport.containers.zips import Archive, write_member
from weightport.model.tensors import Tensor

# The header is Python source. Three patterns read it, so that nothing has to evaluate it.
_DESCR = re.compile(r"""['"]descr['"]:\s*(?:['"]([<>|=]?)([\w\[\]]+)['"]|\[)""")
_FORTRAN = re.compile(r"""['"]fortran_order['"]:\s*(True|False)""")
_SHAPE = re.compile(r"""['"]shape['"]:\s*\(([\dL, ]{0,1000})\)""", re.ASCII)
_MAX_NPY_HEADER = 1 << 16


def read_npy(source: ByteRange, path: Path) -> Contents:
    reader = _Reader(source.name, "npy")
    reader.read(lambda: source, "")
    return reader.finish()


def read_npz(archive: Archive) -> Contents:
    reader = _Reader(archive.source.name, "npz")
    for name in archive.entries:
        if name.endswith(".npy"):
            reader.read(partial(archive.member, name), name.removesuffix(".npy"))
        else:
            reader.unread.append(name)
    return reader.finish()


class _Reader:
    def __init__(self, owner: str, container: str) -> None:
        self._owner, self._contents, self._steps = owner, Contents(owner, container), step_budget(owner)
        self._flattener = Flattener(self._contents, self._steps)
        self.unread: list[str] = []

    def finish(self) -> Contents:
        self._flattener.finish()
        self._contents.passed_over("members that are not numeric arrays", self.unread)
        return self._contents

    def read(self, opened: Callable[[], ByteRange], key: str) -> None:
        """`opened` gives the bytes afresh, so that no decompressor is kept for each of many members."""
        source, what = opened(), f"the array {refusals.shown(key)}" if key else "its array"
        start, order, code, is_fortran, shape = self._header(source, what)
        count, dtype = math.prod(shape), numeric_dtype(order, code)
        if code.startswith("O"):
            unpickler = Unpickler(source, self._steps, start)
            self._flattener.add(unpickler.load(), key)
            self._contents.passed_over_bytes(source.size - unpickler.position, f"after {what}")
        elif dtype is not None:
            source.require(start, count * dtype.itemsize, what)
            self._contents.passed_over_bytes(source.size - start - count * dtype.itemsize, f"after {what}")

            def load() -> np.ndarray:
                data = opened()
                data.read(0, start)  # the member's checksum covers its header too
                return data.array(start, count, dtype).reshape(shape, order="F" if is_fortran else "C")

            self._contents.add(Tensor(key or "tensor", shape, dtype.newbyteorder("="), load))
        elif re.fullmatch(r"U[1-9]\d{0,5}", code, re.ASCII) and len(shape) < 2 and order != ">":
            width = 4 * int(code[1:])
            self._flattener.text.spend((width + 64) * count)
            raw = source.read(start, width * count)
            padded = (raw[at : at + width] for at in range(0, len(raw), width))
            texts = [text.decode("utf-32-le", "replace").rstrip("\0") for text in padded]
            self._contents.metadata[key] = texts if shape else texts[0]
        else:
            self.unread.append(key)

    def _header(self, source: ByteRange, what: str) -> tuple[int, str, str, bool, tuple[int, ...]]:
        """Where the data starts, byte order, type code, whether in Fortran order, and shape."""
        opening = source.read(0, 12)
        if not opening.startswith(b"\x93NUMPY"):
            raise refusals.damaged(self._owner, f"{what} does not start as a .npy file does")
        if opening[6] > 3:
            raise refusals.unsupported(self._owner, f"uses version {opening[6]} of the .npy format")
        first = 10 if opening[6] == 1 else 12
        length = int.from_bytes(opening[8:first], "little")
        if length > _MAX_NPY_HEADER:
            raise refusals.past_limit(self._owner, f"the header of {what} takes {length:,} bytes")
        self._flattener.text.spend(length)
        text = (opening + source.read(12, max(0, first + length - 12)))[first:].decode("latin1")
        descr, fortran, shape = _DESCR.search(text), _FORTRAN.search(text), _SHAPE.search(text)
        if not (descr and fortran and shape):
            raise refusals.damaged(self._owner, f"the header of {what} is malformed")
        sides = checked_shape(self._owner, what, [int(side) for side in re.findall(r"\d+", shape[1])])
        return first + length, descr[1] or "", descr[2] or "", fortran[1] == "True", sides


def write_npz(path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any]) -> None:
    """Uncompressed, because trained weights barely shrink."""
    with zipfile.ZipFile(path, "w") as archive:
        for key, tensor in tensors.items():
            header, shape = io.BytesIO(), tuple(map(int, tensor.shape))
            fields = {"descr": tensor.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(header, fields)
            pieces = chain([header.getbuffer()], chunks(loaded(tensor)))
            write_member(archive, f"{key}.npy", byte_count(tensor), pieces)
