"""TIFFs that Pillow would lose values of: more than three bands, more than 8 bits, or several pages."""

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB = 0, 1, 2
_ALPHAS = (1, 2)  # of the tag ExtraSamples; 0 is a band like any other
_ORIENTATION, _NO_DATA = 274, 42113
_LOST_PAGES = re.compile("invalid page offset|corrupted (file|tag list)|Missing data are zeroed")
_FILTERS = threading.Lock()


class Layout(NamedTuple):
    """`size` is (width, height), once turned as the file says. `has_alpha`: the last band is so marked."""

    size: tuple[int, int]
    bands: int
    has_alpha: bool


class Tiff:
    """The main image of an open `tifffile.TiffFile`. Overviews, thumbnails and GDAL's masks are not bands."""

    def __init__(self, file: Any) -> None:
        if not file.series:
            raise ValueError("it holds no image")
        first = file.series[0]
        self._page = first.keyframe
        self._series = [
            one
            for one in file.series
            if one is first
            or ((one.shape, one.dtype) == (first.shape, first.dtype) and not one.keyframe.subfiletype & 5)
        ]
        self._rows, self._columns = _plane_axes(first.axes, first.shape)
        turn = self._page.tags.valueof(_ORIENTATION)
        self._turn = int(turn) if turn in range(1, 9) else 1
        height, width = first.shape[self._rows], first.shape[self._columns]
        extras = self._page.extrasamples
        bands = len(self._series) * math.prod(first.shape) // max(height * width, 1)
        self.layout = Layout(
            (height, width) if self._turn >= 5 else (width, height),
            bands,
            bands == self._page.samplesperpixel in (2, 4) and len(extras) == 1 and extras[0] in _ALPHAS,
        )

    @property
    def is_plain(self) -> bool:
        """Pillow reads all of it. It also knows palettes, CMYK and the like."""
        page, bands = self._page, self.layout.bands
        if page.photometric not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB):
            return bands == page.samplesperpixel
        is_usual = bands == page.samplesperpixel == (3 if page.photometric == _RGB else 1)
        return is_usual and page.dtype in (np.uint8, np.bool_)

    def values(self) -> np.ndarray:
        """(height, width, bands). What a deep image marks as missing is NaN."""
        page = self._page
        if page.photometric not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB):
            raise NotImplementedError("it has several pages in colour")
        if page.dtype is None or page.dtype.kind not in "uifb":
            raise NotImplementedError("it holds values that are not real numbers")
        parts = [np.moveaxis(one.asarray(), (self._rows, self._columns), (0, 1)) for one in self._series]
        parts = [part.reshape(*part.shape[:2], -1) for part in parts]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        if values.dtype == np.bool_:
            values = values * np.uint8(255)
        if page.photometric == _MIN_IS_WHITE and values.dtype.kind == "u":
            values = max(2**page.bitspersample - 1, 255) - values
        if _NO_DATA in page.tags and values.dtype != np.uint8 and (missing := values == page.nodata).any():
            values = np.where(missing, np.float32("nan"), values)
        return turned(values, self._turn)


@contextmanager
def rich_tiff(file: Any) -> Iterator[Tiff | None]:
    """None for an open file that is better left to Pillow."""
    if file.read(4) not in _SIGNATURES:
        yield None
        return
    import tifffile  # slow to import, and few datasets need it

    file.seek(0)
    # Just this file: OME metadata can name others.
    with _complaints() as complaints, tifffile.TiffFile(file, _multifile=False) as opened:
        tiff = Tiff(opened)
        if any(map(_LOST_PAGES.search, complaints)):
            raise ValueError("some of its pages are missing")
        yield None if tiff.is_plain else tiff


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """tifffile logs damage and reads on. This takes the messages of this thread, so they are not printed."""
    messages, thread, logger = list[str](), threading.get_ident(), logging.getLogger("tifffile")

    def is_anothers(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            messages.append(record.getMessage())
        return record.thread != thread

    with _FILTERS:  # the list is replaced, as another thread may be going through it
        logger.filters = [*logger.filters, is_anothers]
    try:
        yield messages
    finally:
        with _FILTERS:
            logger.filters = [one for one in logger.filters if one is not is_anothers]


def turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """(height, width, bands), upright according to an EXIF orientation."""
    values = values.swapaxes(0, 1) if orientation >= 5 else values
    rows, columns = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[::rows, ::columns]


def _plane_axes(axes: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """Unless it is told the axes, tifffile stores an array (height, width, bands) as `height` pages."""
    if axes == "QYX" and shape[2] < min(shape[:2]):
        return 0, 1
    return axes.index("Y"), axes.index("X")
