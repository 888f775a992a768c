"""The user's images as an exported file is given them, for checking and calibrating it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from weightport.detector.backbone import checked_input_size
from weightport.detector.preprocessing import as_image, resize, resized_shape
from weightport.detector.tiling import tiles_of
from weightport.images import find_images
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.pixels import band_count, read_pixels, readable_bands

_MOST = 64
_BACKBONE_SIDES = 224, 448  # short, and long at most


@dataclass(frozen=True)
class Samples:
    """Each is (bands, H, W) from 0 to 255, and is read when it is asked for."""

    paths: Sequence[Path]
    checkpoint: Checkpoint

    @classmethod
    def among(cls, places: Sequence[Path], checkpoint: Checkpoint) -> "Samples":
        samples = cls(find_images(places), checkpoint).spread(_MOST)
        stop_on_errors(list(band_count(readable_bands(samples.paths), checkpoint.conventions)))
        return samples

    def spread(self, most: int) -> "Samples":
        """Evenly over all, since neighbours by name are often alike."""
        rows = np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int)
        return replace(self, paths=[self.paths[row] for row in rows])

    def split(self) -> tuple["Samples", "Samples"]:
        """To calibrate on, and a quarter to measure on. Too few for that serve both."""
        held = self.paths[3::4]
        rest = [path for path in self.paths if path not in held]
        return replace(self, paths=rest), replace(self, paths=held or rest)

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Tensor]:
        conventions = self.checkpoint.conventions
        for number, path in enumerate(self.paths):
            image = as_image(read_pixels(path, conventions))
            size = image.shape[1], image.shape[2]
            if self.checkpoint.architecture.head is None:  # its file does not resize
                image = resize(image, resized_shape(*size, *_BACKBONE_SIDES), "antialiased")
            elif conventions.tile:
                tiles = tiles_of(image, conventions)
                image = tiles[(len(tiles) // 2 + number) % len(tiles)]
            else:
                try:
                    checked_input_size(size, None, conventions)
                except WeightportError as error:
                    raise WeightportError(f"{path}: {error.message}", "Give smaller images.") from error
            yield image.float()
