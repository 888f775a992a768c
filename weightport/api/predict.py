"""predict: detect objects in images, draw them, and write them as JSON."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from PIL import Image

from weightport.api.predicted_with import PredictedWith, predicted_with
from weightport.datasets.masks import rle_patch
from weightport.detector.devices import choose_device
from weightport.detector.network import Detector
from weightport.detector.preprocessing import ImageSize, as_image, checked_size
from weightport.detector.structures import Detections
from weightport.detector.tiling import is_truncated
from weightport.evaluation.pictures import write_picture
from weightport.evaluation.weight_checks import weight_findings
from weightport.export.predictions import (
    Detection,
    Prediction,
    plain_detections,
    predictions_json,
    write_predictions,
)
from weightport.files import check_outputs, check_writable, new_folder
from weightport.images import as_picture, find_images
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions
from weightport.model.results import Progress, Result, Step, silent
from weightport.model.tiles import check_tiles, tile_side, with_tiles
from weightport.pixels import image_findings, read_pixels, readable_bands, with_usual_range
from weightport.reading.opening import Opened, open_checkpoint
from weightport.report.drawing import draw_objects
from weightport.report.predicted_shapes import DEFAULT_FOCAL_MM, ShapeWriter
from weightport.training.run_folder import RUNS
from weightport.training.settings import plain_value

JSON_NAME = "predictions.json"
_LONGEST_PICTURE_SIDE = 2000


@dataclass(frozen=True, kw_only=True)
class Predictions(Result):
    """
    Attributes:
        folder: holds a picture for each image, and `predictions.json`.
        min_score: from which detections were drawn.
    """

    predictions: tuple[Prediction, ...]
    folder: Path
    min_score: float
    checkpoint: PredictedWith

    def json_fields(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            **predictions_json(self.predictions, self.checkpoint.conventions, self.checkpoint.keypoint_names),
        }


def predict(
    source: CheckpointArgument,
    images: PathArgument | Iterable[PathArgument],
    *,
    output: PathArgument | None = None,
    image_size: ImageSize = None,
    tile: int | None = None,
    overlap: float | None = None,
    min_score: float = 0.5,
    focal_length: float = DEFAULT_FOCAL_MM,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
    **reading: Unpack[ReadOptions],
) -> Predictions:
    """Run a detector on images or folders of them.

    Args:
        output: a folder; by default a new one under `runs`.
        image_size: the short side, or "native"; by default the checkpoint's own.
        tile, overlap: detect in tiles of this side; by default as the weights were trained.
        min_score: of what is drawn. The result holds detections from the checkpoint's own, or this if lower.
        focal_length: for a Mesh R-CNN's meshes, in millimetres on a sensor 32 mm across.
    """
    size, place = checked_size(image_size), choose_device(device)
    tile, overlap = plain_value(tile), plain_value(overlap)
    check_tiles(tile, overlap, size)
    if not 0 <= min_score <= 1:
        raise WeightportError(f"{min_score} is not a score.", "Give --min-score a number from 0 to 1.")
    paths = find_images(map(Path, [images] if isinstance(images, str | os.PathLike) else images))
    if not paths:
        raise WeightportError("No images were given.", "Name images, or folders that hold some.")
    pictures = _picture_names(paths)
    folder = None if output is None else Path(output)
    check_outputs([folder / name for name in (JSON_NAME, *pictures) if folder], force=force, inputs=paths)
    check_writable([] if folder else [RUNS / "predict"])
    shapes = ShapeWriter(focal_length, force, paths)

    opened = open_checkpoint(source, reading)
    findings = weight_findings(opened)
    tile = tile_side(opened.checkpoint, tile, overlap, size)
    size, checkpoint = None if tile else size, with_tiles(opened.checkpoint, tile, overlap)
    bands = readable_bands(paths)
    checkpoint = replace(checkpoint, conventions=with_usual_range(checkpoint.conventions, bands.values()))
    findings += image_findings(bands, checkpoint.conventions)
    detector = Detector(checkpoint, fast=True).to(place)
    for finding in findings:
        progress(finding)

    predictions, skipped, overflowed, truncated = [], [], [], []
    for done, (path, picture) in enumerate(zip(paths, pictures, strict=True)):
        progress(Step("Detecting", done, len(paths)))
        try:
            photo, found = _detected(detector, path, size, min(min_score, checkpoint.conventions.min_score))
        except WeightportError as error:
            skipped.append(error)
            continue
        if found.overflowed:
            overflowed.append(str(path))
        if found.is_truncated or (not tile and is_truncated(found, checkpoint.conventions)):
            truncated.append(str(path))
        detections = plain_detections(found, checkpoint)
        folder = folder or new_folder(RUNS, "predict")
        shown = [detection for detection in detections if detection.score >= min_score]
        write_picture(folder / picture, _drawn(photo, shown, found.image_size[::-1]), force=force)
        if "shapes" in found.extras:
            meshes = shapes.write(found, len(shown), photo, folder / picture)
            detections = tuple(replace(one, mesh=meshes.get(n)) for n, one in enumerate(detections))
        predictions.append(Prediction(path, *found.image_size[::-1], folder / picture, detections))
    progress(Step("Detecting", len(paths), len(paths)))
    if folder is None or not predictions:
        raise skipped[0]

    write_predictions(folder / JSON_NAME, predictions, checkpoint, force=force)
    return Predictions(
        findings=(
            *findings,
            *_skipped_images(skipped),
            *_non_finite_outputs(overflowed, opened),
            *_truncated(truncated, checkpoint.conventions),
            *shapes.findings(),
        ),
        predictions=tuple(predictions),
        folder=folder,
        min_score=min_score,
        checkpoint=predicted_with(checkpoint),
    )


def _detected(
    detector: Detector, path: Path, size: ImageSize, min_score: float
) -> tuple[Image.Image, Detections]:
    pixels = read_pixels(path, detector.conventions)
    try:
        found = detector.detect([as_image(pixels)], size, min_score)[0].cpu()
        return as_picture(pixels, 0 if "shapes" in found.extras else _LONGEST_PICTURE_SIDE), found
    except WeightportError as error:
        raise WeightportError(f"{path}: {error.message}", error.remedy, str(path)) from error


def _picture_names(paths: Sequence[Path]) -> list[str]:
    """Images from different folders may share a stem, and some file systems ignore case."""
    names, uses = [], dict[str, int]()
    for path in paths:
        name = stem = os.fsencode(path.stem)[:200].decode(errors="ignore")
        while name.casefold() in uses:
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        names.append(f"{name}.jpg")
    return names


def _drawn(photo: Image.Image, detections: Sequence[Detection], size: tuple[int, int]) -> Image.Image:
    masks = [d.mask for d in detections if d.mask]
    return draw_objects(
        photo,
        [d.box for d in detections],
        labels=[d.label for d in detections],
        texts=[f"{d.name} {d.score:.2f}" for d in detections],
        masks=map(rle_patch, masks) if masks else None,
        size=size,
        keypoints=[d.keypoints for d in detections if d.keypoints] or None,
        longest_side=min(max(photo.size), _LONGEST_PICTURE_SIDE),
    )


def _truncated(images: Sequence[str], conventions: Conventions) -> Iterator[Finding]:
    if images and conventions.source_of("max_detections") != "flag":
        limit = conventions.max_detections
        yield Finding.warning(
            "detection-limits",
            where=images[0],
            message=f"In {len(images)} of the images, the limit of {limit:,} detections cut off sure ones.",
            items=tuple(images),
            remedy=f"Raise it, as with --set max_detections={10 * limit}, or use --tile.",
        )


@rule("skipped-images")
def _skipped_images(errors: Sequence[WeightportError]) -> Iterator[Finding]:
    """`predict` could not read some images, or they are too large or have other bands, so they get no entry.

    The other images are processed as usual. Each file is listed with its cause.
    """
    if errors:
        yield Finding.warning(
            "skipped-images",
            where=errors[0].where,
            message=f"{len(errors)} of the images could not be used, and got no prediction.",
            items=tuple(error.message for error in errors),
            remedy=errors[0].remedy,
        )


@rule("non-finite-outputs")
def _non_finite_outputs(images: Sequence[str], opened: Opened) -> Iterator[Finding]:
    """The detector gave NaN or infinity for an image, although its weights are finite.

    Such boxes are left out, so an empty result does not mean an empty image, and `evaluate` counts it as an
    error. The activations overflow somewhere; `verify` names the layer and the cause.
    """
    if images:
        yield Finding.warning(
            "non-finite-outputs",
            where=images[0],
            message=f"The network overflowed on {len(images)} of the images, so detections are missing.",
            items=tuple(images),
            remedy=f"To find the layer and the cause: weightport verify {opened.file.source}",
        )
