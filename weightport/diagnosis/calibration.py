"""The images that a network is run on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from weightport.diagnosis.generated import generated_image
from weightport.images import UnreadableImage, open_image
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.words import counted

# Stored statistics depend on the scale of the images, and nearly all were measured at this one.
SIDE = 224
_MOST_IMAGES = 2000
_GENERATED = 8
_FAILURES_ALLOWED = 200


@dataclass(frozen=True, eq=False)
class Calibration:
    """
    Attributes:
        squares: (SIDE, SIDE, 3) uint8 RGB, the middle of each image.
        paths: of those images; empty if they are generated.
        available: how many there were to choose from.
        unreadable: a sentence for each file that was tried in vain.
    """

    squares: tuple[np.ndarray, ...]
    paths: tuple[Path, ...] = ()
    available: int = 0
    unreadable: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [path.name for path in self.paths] or [f"generated {n + 1}" for n in range(len(self.squares))]

    def whole_images(self, count: int) -> Iterator[Image.Image]:
        if self.paths:
            return map(open_image, self.paths[:count])
        return map(generated_image, range(min(count, len(self.squares))))

    def __str__(self) -> str:
        count = len(self.squares)
        if not self.paths:
            return f"{count} built-in generated images"
        if count == self.available:
            return counted(count, "image")
        return f"{count} of {self.available:,} images"


def choose_calibration(paths: Sequence[Path], count: int) -> Calibration:
    """The same random `count` of these images every time, or generated ones if there are none."""
    if not 1 <= count <= _MOST_IMAGES:
        raise WeightportError(f"Cannot use {count} images.", f"Give --images from 1 to {_MOST_IMAGES}.")
    if not paths:
        return generated_calibration()
    squares, chosen, failures = [], [], []
    for index in np.random.default_rng(0).permutation(len(paths)):
        try:
            squares.append(_square(open_image(paths[index])))
            chosen.append(paths[index])
        except UnreadableImage as error:
            failures.append(error.message)
        if len(chosen) == count or len(failures) == _FAILURES_ALLOWED:
            break
    if not chosen:
        raise WeightportError(
            f"None of the {len(failures)} calibration images tried could be read. {failures[0]}",
            "Give --calib a folder of photos.",
        )
    return Calibration(tuple(squares), tuple(chosen), len(paths), tuple(failures))


@cache
def generated_calibration() -> Calibration:
    return Calibration(tuple(_square(generated_image(seed)) for seed in range(_GENERATED)))


@rule("calibration-images")
def calibration_images(calibration: Calibration, other_domain: str = "") -> Iterator[Finding]:
    """Something about the calibration images, which is never a fault of the weights.

    Files that cannot be read are skipped. Images unlike those that the network was trained on, such as
    microscope slides for ImageNet weights, do not reproduce its stored statistics, so the checks that need
    those use built-in generated images instead.
    """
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


def _square(image: Image.Image) -> np.ndarray:
    return np.asarray(ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR))
