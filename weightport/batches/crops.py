"""The part of an image that a training step sees, and the objects in it."""

import numpy as np

from weightport.batches.sampler import Pick
from weightport.datasets.dataset import ImageRecord, Objects
from weightport.datasets.geometry import sides

_AROUND_AN_OBJECT = 0.75  # of the crops; the rest lie anywhere, so that empty ground is learnt too
# A piece of an object is taught if it is this share of the whole, or this many pixels each way.
_LEAST_SHARE, _LEAST_SIDE = 0.25, 32


def window_of(pick: Pick, record: ImageRecord, objects: Objects) -> np.ndarray:
    """x1, y1, x2, y2 in whole pixels. Like the rest of a step, it follows from the pick's seed."""
    if pick.crop is None:
        return np.array([0, 0, *record.size])
    rng, size = np.random.default_rng(pick.seed), np.array(pick.crop[::-1])
    room, boxes = record.size - size, objects.boxes[~objects.crowd]
    start = rng.integers(0, room + 1)
    if len(boxes) and rng.random() < _AROUND_AN_OBJECT:
        centre = boxes[rng.integers(len(boxes))].reshape(2, 2).mean(axis=0)
        start = (centre - rng.random(2) * size).astype(np.int64).clip(0, room)
    return np.concatenate([start, start + size])


def in_window(boxes: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes cut to the window, which of them show at all, and which show enough to be learnt from."""
    pieces = boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
    seen = sides(pieces)
    is_enough = (seen.prod(axis=1) >= _LEAST_SHARE * sides(boxes).prod(axis=1)) | (seen >= _LEAST_SIDE).all(
        axis=1
    )
    shows = seen.min(axis=1) > 0
    return pieces, shows, shows & is_enough
