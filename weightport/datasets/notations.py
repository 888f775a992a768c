"""Box notations (xyxy, xywh, cxcywh; pixels or normalised) and conversions between them."""

from typing import Literal, NamedTuple

import numpy as np

_SPELT = {
    "xyxy": "x1, y1, x2, y2",
    "xywh": "x, y, width, height",
    "cxcywh": "centre x, centre y, width, height",
}


class Notation(NamedTuple):
    """In the methods, `sizes` is (N, 2): the width and height of each box's image."""

    order: Literal["xyxy", "xywh", "cxcywh"]
    normalised: bool = False

    def __str__(self) -> str:
        return (
            f"{_SPELT[self.order]} ({self.order}) {'normalised to 0-1' if self.normalised else 'in pixels'}"
        )

    def boxes(self, numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(N, 4) as written, to x1, y1, x2, y2 in pixels."""
        if self.normalised:
            numbers = numbers * np.tile(sizes, 2)
        first, second = numbers[:, :2], numbers[:, 2:]
        if self.order == "cxcywh":
            return np.hstack([first - second / 2, first + second / 2])
        return np.hstack([first, first + second]) if self.order == "xywh" else numbers

    def numbers(self, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The inverse of `boxes`."""
        if self.normalised:
            boxes = boxes / np.tile(sizes, 2)
        low, high = boxes[:, :2], boxes[:, 2:]
        if self.order == "cxcywh":
            return np.hstack([(low + high) / 2, high - low])
        return np.hstack([low, high - low]) if self.order == "xywh" else boxes


CORNERS = Notation("xyxy")
CORNER_AND_SIZE = Notation("xywh")
NORMALISED_CENTRE = Notation("cxcywh", normalised=True)
NOTATIONS = (
    CORNERS,
    CORNER_AND_SIZE,
    Notation("cxcywh"),
    Notation("xyxy", normalised=True),
    Notation("xywh", normalised=True),
    NORMALISED_CENTRE,
)
