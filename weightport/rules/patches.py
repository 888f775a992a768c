"""The mean and covariance of small image patches: all that a first convolution's statistics depend on."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from weightport.model.errors import WeightportError

PRIOR = Path(__file__).with_name("natural-photos.json")
PRIOR_VERSION = 1
PATCH_SIDE = 7


@dataclass(frozen=True, eq=False)
class PatchStatistics:
    """Of RGB pixels from 0 to 255, taken to be the same everywhere in an image and in its mirror images.

    Attributes:
        name: of the images, for messages.
        mean: (3,).
        covariance: (PATCH_SIDE, PATCH_SIDE, 3, 3), between two pixels that many rows and columns apart.
    """

    name: str
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, images: Iterable[np.ndarray], name: str) -> "PatchStatistics":
        """From (height, width, 3) images, each of which counts the same."""
        means, products = zip(*((image.mean((0, 1)), _products(image)) for image in images), strict=True)
        mean = np.mean(means, axis=0)
        return cls(name, mean, np.mean(products, axis=0) - np.outer(mean, mean))

    def variance_of(self, kernel: np.ndarray) -> np.ndarray:
        """The variance of each filter's response. kernel: (out, 3, height, width), for RGB."""
        rows, columns = (axis.ravel() for axis in np.indices(kernel.shape[2:]))
        between = self.covariance[abs(rows[:, None] - rows), abs(columns[:, None] - columns)]
        flat = kernel.reshape(len(kernel), -1)
        matrix = between.transpose(2, 0, 3, 1).reshape(flat.shape[1], -1)
        return np.maximum(((flat @ matrix) * flat).sum(axis=1), 0)


@cache
def natural_photos() -> PatchStatistics:
    """Computed by `python -m benchmarks.natural_prior`."""
    table = json.loads(PRIOR.read_text("utf-8"))
    if table["version"] != PRIOR_VERSION:
        raise WeightportError(f"{PRIOR} has version {table['version']}.", "Install weightport again.")
    return PatchStatistics("natural photos", np.array(table["mean"]), np.array(table["covariance"]))


def _products(image: np.ndarray) -> np.ndarray:
    """Mean products of pixels by their distance, with the image mirrored at its edges.

    Going through the cosine transform keeps the result positive semi-definite. Shifted crops do not, and
    their error is as large as the response of an edge filter.
    """
    from scipy.fft import dctn  # slow to import, and `convert` needs only the stored table

    height, width = image.shape[:2]
    spectrum = dctn(image.transpose(2, 0, 1).astype(np.float64), axes=(1, 2), norm="ortho")
    power = spectrum[:, None] * spectrum[None] / (height * width)
    down, across = (
        np.cos(np.pi / n * np.outer(np.arange(PATCH_SIDE), np.arange(n))) for n in (height, width)
    )
    return (down @ power @ across.T).transpose(2, 3, 0, 1)
