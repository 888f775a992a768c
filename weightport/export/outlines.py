"""A mask as one polygon, which is all that a line of YOLO's can hold."""

from typing import Any

import numpy as np
from contourpy import contour_generator
from scipy.spatial import KDTree

from weightport.datasets.masks import Patch


def outline(patch: Patch) -> np.ndarray:
    """(points, 2) x and y in the image. Further parts and holes are reached by bridges of no width."""
    if not patch.pixels.any():
        return np.zeros((0, 2))
    lines: Any = contour_generator(z=np.pad(patch.pixels, 1).astype(np.float32)).lines(0.5)
    whole, *others = sorted((_corners_only(line[:-1]) for line in lines), key=len, reverse=True)
    for ring in others:
        distances, nearest = KDTree(whole).query(ring)
        start = int(distances.argmin())
        at = nearest[start]
        whole = np.vstack([whole[: at + 1], ring[start:], ring[: start + 1], whole[at:]])
    return whole + np.array([patch.left, patch.top]) - 0.5  # the padding, less half a pixel to its centre


def _corners_only(ring: np.ndarray) -> np.ndarray:
    before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    return ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]
