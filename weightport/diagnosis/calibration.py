"""The images that a network is run on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from weightport.diagnosis.generated import as_bands, generated_pixels
from weightport.images import Bands, UnreadableImage, probe_image
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.words import counted
from weightport.pixels import image_findings, read_pixels, with_usual_range

# Stored statistics depend on the scale of the images, and nearly all were measured at this one.
SIDE = 224
_MOST_IMAGES = 2000
_GENERATED = 8
_FAILURES_ALLOWED = 200
_PHOTOS = Conventions()


@dataclass(frozen=True, eq=False)
class Calibration:
    """
    Attributes:
        squares: (SIDE, SIDE, bands) from 0 to 255, the middle of each image.
        paths: of those images; empty if they are generated.
        available: how many there were to choose from.
        unreadable: a sentence for each file that was tried in vain.
        conventions: of the weights, with an intensity range if the images need one.
        notes: what becomes of the images' bands and values.
    """

    squares: tuple[np.ndarray, ...]
    paths: tuple[Path, ...] = ()
    available: int = 0
    unreadable: tuple[str, ...] = ()
    conventions: Conventions = _PHOTOS
    notes: tuple[Finding, ...] = ()

    @property
    def names(self) -> list[str]:
        return [path.name for path in self.paths] or [f"generated {n + 1}" for n in range(len(self.squares))]

    @property
    def is_all_generated(self) -> bool:
        """Whether these are all of the built-in images, so that there are no others to fall back on."""
        return not self.paths and len(self.squares) == _GENERATED

    def whole_images(self, count: int) -> Iterator[np.ndarray]:
        if self.paths:
            return (read_pixels(path, self.conventions) for path in self.paths[:count])
        return (generated_pixels(seed, self.conventions) for seed in range(min(count, len(self.squares))))

    def __str__(self) -> str:
        count = len(self.squares)
        if not self.paths:
            return counted(count, "built-in generated image")
        if count == self.available:
            return counted(count, "image")
        return f"{count} of {self.available:,} images"


def choose_calibration(paths: Sequence[Path], count: int, conventions: Conventions = _PHOTOS) -> Calibration:
    """The same random `count` of these images every time, or generated ones if there are none."""
    if not 1 <= count <= _MOST_IMAGES:
        raise WeightportError(f"Cannot use {count} images.", f"Give --images from 1 to {_MOST_IMAGES}.")
    if not paths:
        generated = generated_calibration(conventions)
        return replace(generated, squares=generated.squares[:count])
    chosen: dict[Path, Bands] = {}
    failures = []
    for index in np.random.default_rng(0).permutation(len(paths)):
        try:
            chosen[paths[index]] = probe_image(paths[index]).bands
        except UnreadableImage as error:
            failures.append(error.message)
        if len(chosen) == count or len(failures) == _FAILURES_ALLOWED:
            break
    if not chosen:
        raise WeightportError(
            f"None of the {len(failures)} calibration images tried could be read. {failures[0]}",
            "Give --calib a folder of photos.",
        )
    conventions = with_usual_range(conventions, chosen.values())
    squares = tuple(_square(read_pixels(path, conventions)) for path in chosen)
    notes = image_findings({str(path): bands for path, bands in chosen.items()}, conventions)
    return Calibration(squares, tuple(chosen), len(paths), tuple(failures), conventions, tuple(notes))


def generated_calibration(conventions: Conventions = _PHOTOS) -> Calibration:
    if conventions.is_for_photos:
        return _generated_photos()
    squares = tuple(as_bands(square, conventions) for square in _generated_photos().squares)
    return Calibration(squares, conventions=conventions)


@cache
def _generated_photos() -> Calibration:
    return Calibration(tuple(_square(generated_pixels(seed, _PHOTOS)) for seed in range(_GENERATED)))


@rule("calibration-images")
def calibration_images(calibration: Calibration, other_domain: str = "") -> Iterator[Finding]:
    """Something about the calibration images, which is never a fault of the weights.

    Files that cannot be read are skipped. Images unlike those that the network was trained on, such as
    microscope slides for ImageNet weights, do not reproduce its stored statistics, so the checks that need
    those use built-in generated images instead.
    """
    yield from calibration.notes
    if calibration.unreadable:
        yield Finding.note(
            "calibration-images",
            where="",
            message=f"Skipped {counted(len(calibration.unreadable), 'file')} that could not be read.",
            items=calibration.unreadable,
        )
    if other_domain:
        yield Finding.note(
            "calibration-images",
            where="",
            message="These images are unlike those that the norms' statistics come from. That is no fault.",
            evidence=(other_domain,),
        )


def reshaped(pixels: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Pillow's crops and resizes, on (height, width, bands)."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.asarray(change(Image.fromarray(pixels)))
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    return np.stack([np.asarray(change(plane)) for plane in planes], axis=2)


def _square(pixels: np.ndarray) -> np.ndarray:
    return reshaped(pixels, lambda image: ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR))
