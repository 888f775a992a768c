"""Rasterise the triangles of a mesh with NumPy, all at once.

`triangles` is always (F, 3, 2) in pixels. A pixel is covered when its centre is.
"""

from collections.abc import Iterator

import numpy as np

_FACES_AT_ONCE = 4096  # bounds the memory that a mesh of many long faces takes


def silhouette(triangles: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width) booleans."""
    size = height * (width + 1)
    steps = np.zeros(size, np.int64)
    for _, rows, starts, stops in _spans(triangles, width, height):
        steps += np.bincount(rows * (width + 1) + starts, minlength=size)
        steps -= np.bincount(rows * (width + 1) + stops, minlength=size)
    return steps.reshape(height, width + 1).cumsum(1)[:, :-1] > 0


def visible_faces(triangles: np.ndarray, nearness: np.ndarray, width: int, height: int) -> np.ndarray:
    """(height, width) the nearest face at each pixel, or -1.

    Args:
        nearness: (F, 3) at each corner; it must be linear across the picture, as 1 / Z is.
    """
    corners = np.concatenate([triangles, nearness[..., None]], axis=2)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    slopes = -normals[:, :2] / np.where(normals[:, 2:] == 0, np.inf, normals[:, 2:])
    at_origin = nearness[:, 0] - (slopes * triangles[:, 0]).sum(1)

    best, visible = np.full(height * width, -np.inf), np.full(height * width, -1)
    for faces, rows, starts, stops in _spans(triangles, width, height):
        span, columns = _ranges(starts, stops)
        faces, rows = faces[span], rows[span]
        here = at_origin[faces] + slopes[faces, 0] * (columns + 0.5) + slopes[faces, 1] * (rows + 0.5)
        pixels = rows * width + columns
        np.maximum.at(best, pixels, here)
        wins = here >= best[pixels]
        visible[pixels[wins]] = faces[wins]
    return visible.reshape(height, width)


def _spans(triangles: np.ndarray, width: int, height: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Each run of pixels that a face covers in a row: the face, the row, and the columns [start, stop)."""
    for first in range(0, len(triangles), _FACES_AT_ONCE):
        part = triangles[first : first + _FACES_AT_ONCE]
        heights = part[:, :, 1]
        faces, rows = _ranges(_first_pixel(heights.min(1), height), _first_pixel(heights.max(1), height))
        (x0, y0), (x1, y1) = part[faces].T, np.roll(part, 1, axis=1)[faces].T
        centres = rows + 0.5
        crosses = (y0 <= centres) != (y1 <= centres)
        crossings = x0 + (x1 - x0) * (centres - y0) / np.where(crosses, y1 - y0, 1)
        starts = _first_pixel(np.where(crosses, crossings, np.inf).min(0), width)
        stops = _first_pixel(np.where(crosses, crossings, -np.inf).max(0), width)
        yield faces + first, rows, starts, np.maximum(starts, stops)


def _first_pixel(positions: np.ndarray, count: int) -> np.ndarray:
    """The first pixel whose centre is at or past each position, from 0 to `count`."""
    return np.ceil(positions - 0.5).clip(0, count).astype(np.int64)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the ranges [start, stop) end to end: which range each value is from, and the value."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (lengths.cumsum() - lengths - starts)[owners]
