"""The files that weightport is given."""

import json
import struct
from math import prod
from pathlib import Path

import numpy as np
import torch

from benchmarks.census.cache import Listing
from benchmarks.census.drawing import Row, draw, first_rows
from weightport.passes.buffers import window_index

_CODES = {"float32": "F32", "float64": "F64", "int64": "I64", "int32": "I32", "uint8": "U8", "bool": "BOOL"}


def _sound_values(key: str, shape: tuple[int, ...], dtype: str) -> np.ndarray | None:
    """For the tensors in which zeros are a fault: a window's index, and positions, which must be smooth."""
    if key.endswith("relative_position_index"):
        return window_index(round(prod(shape) ** 0.25)).reshape(shape).astype(dtype)
    if key.endswith(("pos_embedding", "pos_embed", "relative_position_bias_table")) and len(shape) < 4:
        return np.broadcast_to(np.linspace(-1, 1, shape[-2], dtype=dtype)[:, None], shape)
    return None


def write_hollow(path: Path, listing: Listing) -> Path:
    """A sound safetensors file whose kernels are holes, so that a model of any size is written at once.

    Vectors get values, because a norm's statistics can decide how it is read.
    """
    header, end = {}, 0
    for key, (shape, dtype) in listing.items():
        offsets = [end, end := end + prod(shape) * np.dtype(dtype).itemsize]
        header[key] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        start = file.write(struct.pack("<Q", len(text)) + text)
        for key, row in first_rows(listing).items():
            if len(row.shape) < 2:
                file.seek(start + header[key]["data_offsets"][0])
                file.write(draw(key, row).tobytes())
        for key, (shape, dtype) in listing.items():
            if (values := _sound_values(key, shape, dtype)) is not None:
                file.seek(start + header[key]["data_offsets"][0])
                file.write(values.tobytes())
        file.truncate(start + end)
    return path


def write_drawn(path: Path, listing: Listing, rows: dict[str, Row], root: str | None) -> Path:
    """As the framework saves it."""

    def values(key: str, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        sound = draw(key, rows[key]) if key in rows else _sound_values(key, shape, dtype)
        return np.zeros(shape, dtype) if sound is None else sound

    state = {key: torch.from_numpy(values(key, *kind)) for key, kind in listing.items()}
    torch.save({root: state} if root else state, path)
    return path
