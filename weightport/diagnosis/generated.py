"""Stand-in photos, for when the user gives none.

They are "dead leaves": shapes of every size that cover one another, which gives edges and textures with
roughly the statistics of photos.
"""

import numpy as np
from PIL import Image, ImageDraw

from weightport.model.conventions import INPUT_PRESETS, Conventions
from weightport.rules.patches import natural_photos

_SIDE = 448
_LEAVES = 900
_SMALLEST, _LARGEST = 4, 200  # radius in pixels


def generated_image(seed: int) -> Image.Image:
    rng = np.random.default_rng(seed)
    photos = natural_photos()
    palette = rng.multivariate_normal(photos.mean, photos.covariance[0, 0], 12, method="cholesky")
    picture = Image.new("RGB", (_SIDE, _SIDE), _colour(palette[0]))
    pen = ImageDraw.Draw(picture)
    # A power law of sizes looks the same at every scale.
    radii = rng.uniform(_LARGEST**-1.0, _SMALLEST**-1.0, _LEAVES) ** -1.0
    for radius in radii:
        centre = rng.uniform(0, _SIDE, 2)
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.choice([3, 4, 24])))
        outline = np.stack([np.cos(angles), np.sin(angles) * rng.uniform(0.2, 1)], axis=1) * radius
        turn = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
        outline = outline @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]] + centre
        pen.polygon(outline.ravel().tolist(), _colour(rng.choice(palette) + rng.normal(0, 15)))
    shading = sum(_smooth_noise(rng, cells) * strength for cells, strength in ((4, 25), (24, 8), (160, 8)))
    pixels = np.asarray(picture) + np.asarray(shading)[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def generated_pixels(seed: int, conventions: Conventions) -> np.ndarray:
    return as_bands(np.asarray(generated_image(seed)), conventions)


def as_bands(photo: np.ndarray, conventions: Conventions) -> np.ndarray:
    """For weights that take other images: further bands are grey, and none varies more than its std."""
    if conventions.is_for_photos:
        return photo
    given, usual = conventions.input, INPUT_PRESETS["imagenet"].for_bands(conventions.bands)
    pixels = photo.mean(axis=2, keepdims=True).repeat(given.bands, axis=2)
    if given.bands >= 3:
        pixels[..., :3] = photo
    # A std of 1 and a mean of 0 say only that the step is left out.
    mean, std = np.array(given.pixel_mean), np.array(given.pixel_std)
    gain = np.where(std == 1, 1, np.minimum(std / usual.pixel_std, 1))
    return ((pixels - usual.pixel_mean) * gain + np.where(mean == 0, usual.pixel_mean, mean)).astype(
        np.float32
    )


def _colour(values: np.ndarray) -> tuple[int, ...]:
    return tuple(values.clip(0, 255).astype(int).tolist())


def _smooth_noise(rng: np.random.Generator, cells: int) -> np.ndarray:
    coarse = Image.fromarray(rng.standard_normal((cells, cells), dtype=np.float32))
    return np.asarray(coarse.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
