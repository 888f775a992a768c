"""Datasets of deep and many-banded images."""

import numpy as np
import tifffile
from PIL import Image


def write_yolo(folder, images, labels="0 0.5 0.5 0.5 0.5\n", classes="thing\n"):
    """`images` are arrays by file name. A TIFF is written as GDAL writes bands."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for name, values in images.items():
        if name.endswith(".tif"):
            bands = {"planarconfig": "contig"} if values.ndim == 3 else {}
            tifffile.imwrite(
                folder / "images" / name, values, photometric="minisblack", metadata=None, **bands
            )
        else:
            Image.fromarray(values).save(folder / "images" / name)
        (folder / "labels" / name).with_suffix(".txt").write_text(labels)
    (folder / "classes.txt").write_text(classes)
    return folder


def thermal(folder, count=8):
    """A background of about 3000. Half of the objects lie under 4096, and half over."""
    rng, images = np.random.default_rng(0), {}
    for number in range(count):
        images[f"{number}.png"] = values = rng.integers(2990, 3011, (64, 64)).astype(np.uint16)
        values[16:48, 16:48] = 4000 if number % 2 else 4200
    return write_yolo(folder, images)


def last_band_only(folder, bands, suffix=".tif", dtype=np.uint8, count=8):
    """Objects that only the last band shows."""
    rng, images = np.random.default_rng(0), {}
    for number in range(count):
        images[f"{number}{suffix}"] = values = rng.integers(90, 110, (64, 64, bands)).astype(dtype)
        values[16:48, 16:48, -1] = 240
    return write_yolo(folder, images)
