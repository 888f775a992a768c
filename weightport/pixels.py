"""From an image file to the pixels that a network takes: the right bands, from 0 to 255."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from weightport.images import Bands, Extent, UnreadableImage, bands_of, read_values, scaled, usual_range
from weightport.model.conventions import UNSTATED_RANGE, Conventions
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.words import counted

_SIXTEEN_BITS = 65535
# Of the intensity range: an image that goes further beyond it, or fills less of it, is on another scale.
_BEYOND, _LEAST_FILLED = 0.25, 0.02


class OtherBands(WeightportError):
    def __init__(self, path: str, bands: int, wanted: int) -> None:
        message = f"{path} has {counted(bands, 'band')}, and the weights take {wanted}."
        super().__init__(message, _remedy(bands), path)
        self.args = (path, bands, wanted)  # what pickling passes back to __init__


def read_pixels(path: str | Path, conventions: Conventions, *, upright: bool = True) -> np.ndarray:
    """(height, width, bands) from 0 to 255: uint8, or float32 from a deeper image."""
    return fitted_pixels(*read_values(path, upright=upright), str(path), conventions)


def fitted_pixels(values: np.ndarray, has_alpha: bool, name: str, conventions: Conventions) -> np.ndarray:
    count, wanted = values.shape[2], conventions.bands
    if has_alpha and count != wanted:
        values = values[..., :-1]
    if (values.shape[2], wanted) == (3, 1) and (values == values[..., :1]).all():  # grey, saved as colour
        values = values[..., :1]
    if values.shape[2] != wanted and (values.shape[2], wanted) != (1, 3):
        raise OtherBands(name, count, wanted)
    pixels = scaled(values, conventions.intensity_range)
    return pixels if pixels.shape[2] == wanted else pixels.repeat(wanted, axis=2)


def readable_bands(paths: Iterable[Path]) -> dict[str, Bands]:
    """Of those that can be opened. The others are reported when they are read."""
    found = {}
    for path in paths:
        with suppress(UnreadableImage):
            found[str(path)] = bands_of(path)
    return found


def fits(path: str, bands: Bands, conventions: Conventions) -> bool:
    """Whether `read_pixels` can give this image to the network."""
    colours, wanted = bands.count - bool(bands.alpha), conventions.bands
    if (colours, wanted) != (3, 1):
        return wanted in (bands.count, colours) or (colours, wanted) == (1, 3)
    try:
        read_pixels(path, conventions)
    except OtherBands:
        return False
    return True


def joint_extent(images: Iterable[Bands]) -> Extent | None:
    """The least and the greatest value in those that have more than 8 bits."""
    extents = [image.extent for image in images if image.extent]
    if not extents:
        return None
    low, high = min(extent.low for extent in extents), max(extent.high for extent in extents)
    return Extent(low, high if high > low else low + 1, any(extent.is_float for extent in extents))


def with_usual_range(conventions: Conventions, images: Iterable[Bands]) -> Conventions:
    """With one intensity range for all these images, if they need one and the weights have none."""
    extent = joint_extent(images)
    if extent is None or conventions.intensity_range != UNSTATED_RANGE:
        return conventions
    given = conventions.input
    if given.range > 255:
        return conventions.updated({"intensity_range": (0, given.range)}, conventions.source_of("range"))
    if max(*given.pixel_mean, *given.pixel_std) > 255:  # such a mean is for the values as they are stored
        raw = replace(given, range=given.range * _SIXTEEN_BITS / 255)
        return conventions.with_input(raw).updated({"intensity_range": (0, _SIXTEEN_BITS)}, "assumed")
    return conventions.updated({"intensity_range": usual_range(extent)}, "assumed")


def image_findings(images: Mapping[str, Bands], conventions: Conventions) -> list[Finding]:
    """What becomes of these images, by their paths, when they are given to such weights."""
    return [*dropped_band(images, conventions.bands), *intensity_scale(images, conventions)]


@rule("band-count")
def band_count(images: Mapping[str, Bands], conventions: Conventions) -> Iterator[Finding]:
    """Images have another number of bands than the weights take.

    Grey images suit weights for one band or for three, and a band that is marked as transparency can be left
    out. Anything else would lose bands or invent them. `finetune --in-channels N` adapts the first layer.
    `check-data` has no weights: it says which flag the images need, and fails if no number suits them all.
    """
    misfits = {path: bands.count for path, bands in images.items() if not fits(path, bands, conventions)}
    if misfits:
        counts = Counter(misfits.values())
        wanted = counted(conventions.bands, "band")
        is_mixed = len(misfits) < len(images) or len(counts) > 1
        yield Finding.error(
            "band-count",
            where=next(iter(misfits)),
            message=f"{len(misfits):,} of {counted(len(images), 'image')} cannot be given to weights "
            f"that take {wanted}.",
            items=tuple(f"{path} has {counted(count, 'band')}" for path, count in misfits.items()),
            remedy="Give every image the same bands." if is_mixed else _remedy(next(iter(counts))),
        )


@rule("dropped-band")
def dropped_band(images: Mapping[str, Bands], wanted: int) -> Iterator[Finding]:
    """The last band of some images is marked as transparency and is not used, although its values vary.

    Many tools mark any fourth band so, infrared and depth included. If it holds data, train with
    `--in-channels 4`. If it is transparency, the network sees the colours that lie under it. It is
    only a note where the images are not TIFFs and most pixels are wholly opaque or wholly clear.
    """
    lost = {path: bands.alpha for path, bands in images.items() if bands.count > wanted}
    if paths := [path for path, alpha in lost.items() if alpha in ("cut-out", "varied")]:
        count = images[paths[0]].count
        yield Finding(
            "dropped-band",
            "warning" if "varied" in lost.values() else "note",
            where=paths[0],
            message=f"Band {count} of {counted(len(paths), 'image')} is dropped, as transparency.",
            items=tuple(paths),
            remedy=f"If it holds data, train with --in-channels {count}.",
        )


@rule("intensity-scale")
def intensity_scale(images: Mapping[str, Bands], conventions: Conventions) -> Iterator[Finding]:
    """Which values of 16-bit and float images are taken as black and as white.

    One range serves all images and all bands, and values beyond it are clipped. `finetune` takes the least
    and the greatest value of its training images and stores them with the weights, where `evaluate`,
    `predict` and ONNX files find them. Weights without a range get the narrowest of 0-1 and 8, 10, 12, 14 or
    16 bits that holds all the images. `--set intensity_range=BLACK,WHITE` states another.

    It is a warning when images do not suit the range: they have only 8 bits, or lie far outside it, or
    all lie in a sliver of it.
    """
    black, white = conventions.intensity_range
    if (black, white) == UNSTATED_RANGE:
        return
    deep = {path: bands.extent for path, bands in images.items() if bands.extent}
    slack, scale = _BEYOND * (white - black), f"{black:g} is black and {white:g} is white"
    odd = [f"{path} has 8 bits, and is taken as it is" for path in images if path not in deep]
    odd += [
        f"{path} has values from {extent.low:g} to {extent.high:g}, which are clipped"
        for path, extent in deep.items()
        if extent.low < black - slack or extent.high > white + slack
    ]
    joint = joint_extent(images.values())
    if joint and joint.is_float and joint.high <= 1 and joint.high - black < _LEAST_FILLED * (white - black):
        odd.append(f"all values lie between {joint.low:g} and {joint.high:g}, which is black")
    remedy = "To state another: --set intensity_range=BLACK,WHITE"
    if odd:
        message = f"Some images are on another scale than the one in use, on which {scale}."
        yield Finding.warning("intensity-scale", where="", message=message, items=tuple(odd), remedy=remedy)
    elif deep and conventions.source_of("intensity_range") == "assumed":
        message = f"{counted(len(deep), 'image', 'has/have')} more than 8 bits. In all of them, {scale}."
        yield Finding.note("intensity-scale", where="", message=message, remedy=remedy)


def _remedy(bands: int) -> str:
    return f"Use weights for such images. `finetune` and `convert` make some with --in-channels {bands}."
