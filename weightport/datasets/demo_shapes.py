"""A small dataset of coloured shapes, drawn on demand for `demo`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from weightport.files import write_text

CORNERS = {"triangle": 3, "square": 4, "disc": 32}
_CELLS = 2  # along each side. A cell holds one shape at most, so none hides another


def write_shapes(folder: Path, splits: dict[str, int], side: int, seed: int = 0) -> None:
    """`splits` counts the images of each. They go to `<split>/`, and COCO labels to `<split>.json`."""
    rng = np.random.default_rng(seed)
    categories = [{"id": number, "name": name} for number, name in enumerate(CORNERS, 1)]
    for split, count in splits.items():
        (folder / split).mkdir(parents=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id in range(1, count + 1):
            picture, objects = _scene(rng, side)
            name = f"{split}/{split}-{image_id:03}.png"
            picture.save(folder / name)
            images.append({"id": image_id, "file_name": name, "width": side, "height": side})
            for entry in objects:
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **entry})
        document = {"images": images, "annotations": annotations, "categories": categories}
        write_text(folder / f"{split}.json", json.dumps(document))


def _scene(rng: np.random.Generator, side: int) -> tuple[Image.Image, list[dict[str, Any]]]:
    blotches = Image.fromarray(rng.integers(20, 110, (5, 5, 3), np.uint8))
    picture = blotches.resize((side, side), Image.Resampling.BICUBIC)
    cell, objects = side / _CELLS, []
    for place in rng.permutation(_CELLS**2)[: rng.integers(2, _CELLS**2 + 1)]:
        label = int(rng.integers(len(CORNERS)))
        corners = list(CORNERS.values())[label]
        radius = rng.uniform(0.28, 0.48) * cell
        centre = np.array(divmod(place, _CELLS)) * cell + rng.uniform(radius, cell - radius, 2)
        angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
        outline = centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        ImageDraw.Draw(picture).polygon(outline.ravel().tolist(), tuple(rng.integers(120, 256, 3).tolist()))
        box = np.concatenate([outline.min(axis=0), np.ptp(outline, axis=0)]).round(2)
        objects.append({"category_id": label + 1, "bbox": box.tolist(), "iscrowd": 0})
    return picture, objects
