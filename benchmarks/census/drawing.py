"""Weights by the formula of tests/data/recordings/weights.py, so that both sides can draw them.

The noise is kept in memory, since most models of a zoo share most of their names.
"""

import zlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.census.cache import Listing, write_text


class Row(NamedTuple):
    shape: tuple[int, ...]
    loc: float
    scale: float
    kind: str = "normal"


@lru_cache(maxsize=1500)
def _noise(key: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape), np.float32)


def draw(key: str, row: Row) -> np.ndarray:
    z = np.float32(row.scale) * _noise(key, row.shape)
    return np.asarray(row.loc * np.exp(z) if row.kind == "positive" else row.loc + z, np.float32)


def first_rows(listing: Listing) -> dict[str, Row]:
    """For every float tensor, from its name and shape alone."""
    return {key: _first_row(key, shape) for key, (shape, dtype) in listing.items() if dtype == "float32"}


def _first_row(key: str, shape: tuple[int, ...]) -> Row:
    if len(shape) > 1:
        return Row(shape, 0, float(np.prod(shape[1:])) ** -0.5)
    if key.endswith("bbox_reg.bias") and shape == (
        4,
    ):  # FCOS's distances; from 0, half its boxes have no area
        return Row(shape, 2, 0.1)
    if key.endswith(("bias", "running_mean")):
        return Row(shape, 0, 0.1)
    return Row(shape, 1, 0.2, "positive")


def write_rows(path: Path, rows: dict[str, Row]) -> None:
    lines = (
        f"{key}\t{'x'.join(map(str, r.shape))}\t{r.loc}\t{r.scale}\t{r.kind}\n" for key, r in rows.items()
    )
    write_text(path, "".join(lines))


def read_rows(path: Path) -> dict[str, Row]:
    return {
        key: Row(tuple(int(n) for n in shape.split("x") if n), float(loc), float(scale), kind)
        for key, shape, loc, scale, kind in (line.split("\t") for line in path.read_text().splitlines())
    }
