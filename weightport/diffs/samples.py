"""A few values of each tensor, by which its likely partner is found without comparing every two."""

import math
import random
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

COUNT = 128
_MOST_COMPARISONS = 2_000_000
_BANDS = 40


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def sample_of(values: np.ndarray) -> np.ndarray:
    """The same places in all arrays whose shapes differ only in 1s."""
    values = values.squeeze()
    return values[_places(values.shape)] if values.size > 1 else values.reshape(-1).copy()


@lru_cache(maxsize=1024)
def _places(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """In a matrix, the corners of rectangles: all first corners, then their opposites, then the others."""
    if len(shape) == 1:
        return (np.linspace(0, shape[0] - 1, min(shape[0], COUNT)).astype(int),)
    draw, places = random.Random(0).sample, []
    for axis, length in enumerate(shape):
        u, v = np.array([draw(range(length), 2) for _ in range(COUNT // 4)]).T
        places.append(np.concatenate([u, v, *((u, v) if axis % 2 else (v, u))]))
    return tuple(places)


def profiles(samples: np.ndarray) -> np.ndarray:
    """(N, S) to unit rows whose dot product is a correlation on which outliers have little hold."""
    return _standardised(np.sign(samples) * np.sqrt(np.abs(samples)))


def cross_ratios(samples: np.ndarray) -> np.ndarray:
    """As `profiles`, for matrices, but the same whatever factors their rows and columns were scaled by."""
    first, opposite, third, fourth = np.split(samples, 4, axis=1)
    one, other = first * opposite, third * fourth
    return _standardised(one * other / (one * one + other * other))


def _standardised(rows: np.ndarray) -> np.ndarray:
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    rows = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / np.where(lengths, lengths, 1)).astype(np.float32)


def nearest(rows: np.ndarray, others: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """For each row, the other with the largest correlation of either sign, and that correlation."""
    if len(rows) * len(others) <= _MOST_COMPARISONS:
        scores = np.abs(rows @ others.T)
        best, score = scores.argmax(axis=1), scores.max(axis=1)
    else:
        best, score = _nearest_by_signs(rows, others)
    return zip(range(len(rows)), best.tolist(), score.tolist(), strict=True)


def _nearest_by_signs(rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compares only rows that agree in the signs of some band of columns, which takes linear time."""
    best, score = np.zeros(len(rows), int), np.zeros(len(rows), np.float32)
    width, draw = min(rows.shape[1], math.ceil(math.log2(len(others) + 1)) + 1), random.Random(0).sample
    for _ in range(_BANDS):
        band, open_rows = draw(range(rows.shape[1]), width), np.flatnonzero(score < 0.98)
        own, theirs = ((side[:, band] > 0) @ (1 << np.arange(width)) for side in (rows, others))
        own, order = own[open_rows], theirs.argsort()
        start = np.searchsorted(theirs, own, sorter=order)
        for step in range(3):
            found = order[np.minimum(start + step, len(order) - 1)]
            at, found = open_rows[theirs[found] == own], found[theirs[found] == own]
            scores = np.abs(np.einsum("ij,ij->i", rows[at], others[found]))
            better = scores > score[at]
            best[at[better]], score[at[better]] = found[better], scores[better]
    return best, score
