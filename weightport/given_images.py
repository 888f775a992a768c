"""An image as a Python caller gives it: a path, a PIL image or an array."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from weightport.images import Bands, array_bands, bands_of, pillow_values, read_values
from weightport.model.conventions import UNSTATED_RANGE, Conventions
from weightport.model.errors import WeightportError, error_about

_MOST_OVERSHOOT = 0.25  # of 0-1 below black, as bicubic resizing leaves it
_LAYOUT = "An array is (height, width, bands), and a tensor is (bands, height, width)."


class GivenImage(NamedTuple):
    """`read` gives what `images.read_values` does."""

    name: str
    bands: Bands
    read: Callable[[], tuple[np.ndarray, bool]]
    is_file: bool = False


def given_image(image: object, conventions: Conventions) -> GivenImage:
    if isinstance(image, str | os.PathLike):
        path = os.fspath(image)
        if os.path.isdir(path):
            raise error_about(path, "is a folder.", "Give a list of its images, or use `weightport.predict`.")
        return GivenImage(path, bands_of(path), partial(read_values, path), is_file=True)
    if isinstance(image, Image.Image):
        values, bands = pillow_values(image)
    elif isinstance(image, np.ndarray):
        values, bands = _array(image, conventions)
    else:
        raise TypeError(f"An image is a path, a PIL image, an array or a tensor, not {type(image).__name__}.")
    if not values.size:
        raise WeightportError("The image has no pixels.", "Check how it was read or cropped.")
    return GivenImage("The image", bands, lambda: (values, bool(bands.alpha)))


def _array(values: np.ndarray, conventions: Conventions) -> tuple[np.ndarray, Bands]:
    wanted, shape = conventions.bands, values.shape
    if values.ndim not in (2, 3) or values.dtype.kind not in "uif":
        raise WeightportError(f"Values of type {values.dtype} and shape {shape} are no image.", _LAYOUT)
    values = np.atleast_3d(values)
    has_alpha = (values.shape[2], wanted) == (4, 3)
    if values.shape[2] not in (1, 3, wanted) and not has_alpha and wanted in shape[:2]:
        raise WeightportError(f"The image's {wanted} bands are on the wrong axis.", _LAYOUT)
    bands = array_bands(values, has_alpha)
    if (
        bands.extent
        and bands.extent.is_float
        and wanted == 3
        and conventions.intensity_range == UNSTATED_RANGE
    ):
        low, high, _ = bands.extent
        if low < -_MOST_OVERSHOOT * max(high, 1):
            raise WeightportError(
                f"The image has values from {low:.3g} to {high:.3g}, so it seems to be normalised already.",
                "Give its pixels from 0 to 1, or 0 to 255. The detector subtracts the mean itself.",
            )
    return values, bands
