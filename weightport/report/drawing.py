"""Boxes, labels, masks and keypoints drawn on an image, from plain arrays."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw, ImageFont

from weightport.datasets.masks import Patch

Colour = tuple[int, ...]

_PALETTE = (
    *("#2f7ef7", "#ff8c1a", "#1fbf5c", "#e83e8c", "#9b5de5", "#00c2d1"),
    *("#f2d024", "#b5651d", "#8ac926", "#ff6f61", "#5e60ce", "#0b8a7a"),
)
_MASK_OPACITY = 0.4
_LONGEST_LABEL = 40
_MOST_LABELLED = 100  # objects; more labels would hide the picture


def hex_colour(label: int) -> str:
    return _PALETTE[label % len(_PALETTE)]


def class_colour(label: int) -> Colour:
    return ImageColor.getrgb(hex_colour(label))


def draw_objects(
    image: Image.Image,
    boxes: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    texts: Sequence[str] | None = None,
    masks: Iterable[Patch] | None = None,
    keypoints: ArrayLike | None = None,
    edges: Sequence[tuple[int, int]] = (),
    colours: Sequence[Colour] | None = None,
    longest_side: int | None = None,
    size: tuple[int, int] | None = None,
) -> Image.Image:
    """A copy of `image` with N objects on it. Coordinates are in pixels of `image`.

    Args:
        boxes: (N, 4) x1, y1, x2, y2. They may be inverted or outside; non-finite ones are passed over.
        labels: (N,) class indices, which choose the colours unless `colours` does.
        texts: written above each box.
        masks: one for each object.
        keypoints: (N, K, 3) x, y and a value that is above 0 for the points to draw.
        edges: pairs of keypoint indices to join.
        longest_side: resize to this before drawing, so that lines and text stay sharp.
        size: (width, height) of the coordinates, where `image` is a smaller copy.
    """
    corners = np.asarray(boxes, np.float64).reshape(-1, 4)
    if colours is None:
        classes = np.zeros(len(corners)) if labels is None else np.asarray(labels)
        colours = [class_colour(int(label)) for label in classes]
    size = size or image.size
    scale = (longest_side or max(image.size)) / max(size)
    width, height = (max(1, round(side * scale)) for side in size)
    picture = image.resize((width, height), Image.Resampling.BILINEAR).convert("RGB")
    for mask, colour in zip(() if masks is None else masks, colours, strict=masks is not None):
        _tint(picture, mask, scale, colour)

    pen = ImageDraw.Draw(picture)
    is_crowded = len(corners) > _MOST_LABELLED
    line = 1 if is_crowded else max(2, round(max(picture.size) / 450))
    finite = np.flatnonzero(np.isfinite(corners).all(axis=1)).tolist()
    limit = np.array(picture.size) - 1
    ordered = np.sort(corners.reshape(-1, 2, 2) * scale, axis=1).clip(0, limit).reshape(-1, 4)
    for n in finite:
        pen.rectangle(ordered[n].tolist(), outline=colours[n], width=line)
    if keypoints is not None:
        for points, colour in zip(np.asarray(keypoints, np.float64), colours, strict=True):
            _draw_keypoints(pen, points * (scale, scale, 1), edges, colour, line, limit)
    if texts is not None and not is_crowded:
        for n in finite[::-1]:  # the first is usually the most confident, and ends on top
            _draw_label(pen, texts[n], ordered[n], colours[n], picture.size)
    return picture


def contact_sheet(pictures: Sequence[Image.Image], columns: int, gap: int = 6) -> Image.Image:
    """The pictures in rows, each in a cell the size of the largest."""
    columns = min(columns, len(pictures))
    width, height = (max(picture.size[axis] for picture in pictures) + gap for axis in (0, 1))
    rows = -(-len(pictures) // columns)
    sheet = Image.new("RGB", (columns * width - gap, rows * height - gap), "white")
    for n, picture in enumerate(pictures):
        sheet.paste(picture, (n % columns * width, n // columns * height))
    return sheet


def _tint(picture: Image.Image, mask: Patch, scale: float, colour: Colour) -> None:
    if mask.pixels.size:
        left, top, right, bottom = (round(side * scale) for side in mask.box)
        cover = Image.fromarray(mask.pixels * np.uint8(255 * _MASK_OPACITY))
        size = max(right - left, 1), max(bottom - top, 1)
        picture.paste(colour, (left, top), cover.resize(size, Image.Resampling.BILINEAR))


def _draw_keypoints(
    pen: ImageDraw.ImageDraw,
    points: np.ndarray,
    edges: Sequence[tuple[int, int]],
    colour: Colour,
    line: int,
    limit: np.ndarray,
) -> None:
    shown = (points[:, 2] > 0) & np.isfinite(points).all(axis=1)
    places = points[:, :2].clip(0, limit).tolist()
    for a, b in edges:
        if shown[a] and shown[b]:
            pen.line([*places[a], *places[b]], fill=colour, width=line)
    radius = line + 1
    for k in np.flatnonzero(shown):
        x, y = places[k]
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], class_colour(int(k)), "white")


def _draw_label(
    pen: ImageDraw.ImageDraw, text: str, box: np.ndarray, colour: Colour, size: tuple[int, int]
) -> None:
    text = " ".join(text.encode("utf-8", "replace").decode().split())[:_LONGEST_LABEL]
    if not text:
        return
    font_size = max(11, round(max(size) / 60))
    font = _font(font_size)
    width, height = pen.textlength(text, font) + 6, font_size + 4
    left = max(0.0, min(box[0], size[0] - width))
    top = box[1] - height if box[1] >= height else box[1]
    pen.rectangle([left, top, left + width, top + height], fill=colour)
    bright = np.dot(colour, (0.299, 0.587, 0.114)) > 150
    pen.text((left + 3, top + 1), text, fill="black" if bright else "white", font=font)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
