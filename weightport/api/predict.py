"""`predict`: detect objects in images, draw them, and write them as JSON."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image
from torch import Tensor

from weightport.api.predicted_with import PredictedWith, predicted_with
from weightport.api.running import (
    detector_of,
    non_finite_outputs,
    open_runnable,
    truncated_detections,
    with_file_tiles,
)
from weightport.datasets.masks import rle_patch
from weightport.detector.devices import choose_device
from weightport.detector.preprocessing import ImageSize, as_image, checked_size
from weightport.detector.tiling import is_truncated
from weightport.evaluation.batching import Detecting, detect_all
from weightport.evaluation.pictures import write_picture
from weightport.export.labels import check_no_other_labels, label_files, write_labels
from weightport.export.metadata import Exported
from weightport.export.predictions import (
    Detection,
    Prediction,
    plain_detections,
    predictions_json,
    write_predictions,
)
from weightport.files import check_outputs, check_writable, new_folder
from weightport.images import as_picture, find_images
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.memory import OutOfMemory, if_it_fits
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions
from weightport.model.results import Progress, Result, Step, silent
from weightport.model.thresholds import USUAL_THRESHOLD
from weightport.model.tiles import check_tiles, tile_side, with_tiles
from weightport.pixels import image_findings, read_pixels, readable_bands, with_usual_range
from weightport.report.drawing import draw_objects
from weightport.report.predicted_shapes import DEFAULT_FOCAL_MM, ShapeWriter
from weightport.training.run_folder import RUNS
from weightport.training.settings import check_values, plain_value

JSON_NAME = "predictions.json"
_LONGEST_PICTURE_SIDE = 2000
# An object of its own, so that the default can be told from the same number given by a caller.
_UNSTATED = float(str(USUAL_THRESHOLD))


@dataclass(frozen=True, kw_only=True)
class Predictions(Result):
    """
    Attributes:
        folder: holds a picture for each image, and `predictions.json`.
        min_score: from which detections were drawn.
        dataset: the folder of images and labels, if `labels` asked for one.
    """

    predictions: tuple[Prediction, ...]
    folder: Path
    min_score: float
    checkpoint: PredictedWith
    is_threshold_stored: bool = False
    dataset: Path | None = None

    def json_fields(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "threshold": self.min_score,
            **({"dataset": str(self.dataset)} if self.dataset else {}),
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
    min_score: float = _UNSTATED,
    labels: str | None = None,
    batch_size: int | None = None,
    focal_length: float = DEFAULT_FOCAL_MM,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
    **reading: Unpack[ReadOptions],
) -> Predictions:
    """Run a detector on images or folders of them.

    Args:
        source: a checkpoint, or a detector's ONNX file that `convert` wrote.
        output: a folder; by default a new one under `runs`.
        image_size: the short side, or "native"; by default the checkpoint's own.
        tile: detect in tiles of this side; by default as the weights were trained.
        overlap: the share of a tile that the next one repeats.
        min_score: of what is drawn and labelled. If it is left out, weights that store a threshold use that.
            The result holds detections from the checkpoint's own cut-off, or from this if it is lower.
        labels: "coco" or "yolo", to write what is drawn as a dataset too.
        batch_size: the most images at a time; by default 1 on a CPU. It changes no result.
        focal_length: for a Mesh R-CNN's meshes, in millimetres on a sensor 32 mm across.
    """
    size, place = checked_size(image_size), choose_device(device)
    tile, overlap = plain_value(tile), plain_value(overlap)
    check_tiles(tile, overlap, size)
    check_values({"batch_size": (batch_size := plain_value(batch_size))})
    if not 0 <= min_score <= 1:
        raise WeightportError(f"{min_score} is not a score.", "Give --min-score a number from 0 to 1.")
    paths = find_images(map(Path, [images] if isinstance(images, str | os.PathLike) else images))
    if not paths:
        raise WeightportError("No images were given.", "Name images, or folders that hold some.")
    pictures = dict(zip(paths, _picture_names(paths), strict=True))
    folder = None if output is None else Path(output)
    labelled = [] if labels is None else label_files(labels, pictures)
    outputs = [folder / name for name in (JSON_NAME, *pictures.values(), *labelled) if folder]
    if folder and labelled:
        check_no_other_labels(folder, labelled)
    check_outputs(outputs, force=force, inputs=paths)
    check_writable([] if folder else [RUNS / "predict"])
    shapes = ShapeWriter(focal_length, force, paths)

    weights, findings, name = open_runnable(source, reading, device)
    if isinstance(weights, Exported):
        weights, size = with_file_tiles(weights, size, tile, overlap), None
    else:
        weights = with_tiles(weights, tile_side(weights, tile, overlap, size), overlap)
    bands = readable_bands(paths)
    weights = replace(weights, conventions=with_usual_range(weights.conventions, bands.values()))
    conventions, size = weights.conventions, None if weights.conventions.tile else size
    findings += image_findings(bands, conventions)
    detector = detector_of(weights, place)
    for finding in findings:
        progress(finding)

    stored = weights.threshold if min_score is _UNSTATED else None
    threshold = stored or min_score
    predictions, skipped, overflowed, truncated = [], list[WeightportError](), [], []
    usable = _usable_images(paths, detector, size, skipped)
    cut_off = min(min_score, threshold, conventions.min_score)

    def skip(key: tuple[Path, np.ndarray], error: OutOfMemory) -> None:
        skipped.append(OutOfMemory(f"{key[0]}: {error.message}", error.remedy, str(key[0])))

    progress(Step("Detecting", 0, len(paths)))
    for (path, pixels), found in detect_all(detector, usable, size, cut_off, batch_size, skip):
        if found.overflowed:
            overflowed.append(str(path))
        if found.is_truncated or (not conventions.tile and is_truncated(found, conventions)):
            truncated.append(str(path))
        detections = plain_detections(found, weights)
        folder = folder or new_folder(RUNS, "predict")
        photo = as_picture(pixels, 0 if "shapes" in found.extras else _LONGEST_PICTURE_SIDE)
        shown, picture = [one for one in detections if one.score >= threshold], folder / pictures[path]
        write_picture(picture, _drawn(photo, shown, found.image_size[::-1]), force=force)
        if "shapes" in found.extras:
            meshes = shapes.write(found, len(shown), photo, picture)
            detections = tuple(replace(one, mesh=meshes.get(n)) for n, one in enumerate(detections))
        predictions.append(Prediction(path, *found.image_size[::-1], picture, detections))
        progress(Step("Detecting", min(len(predictions) + len(skipped), len(paths) - 1), len(paths)))
    progress(Step("Detecting", len(paths), len(paths)))
    if folder is None or not predictions:
        raise skipped[0]

    write_predictions(folder / JSON_NAME, predictions, weights, force=force)
    return Predictions(
        findings=(
            *findings,
            *_skipped_images(skipped),
            *non_finite_outputs(overflowed, name),
            *truncated_detections(truncated, conventions, is_exported=isinstance(weights, Exported)),
            *shapes.findings(),
        ),
        predictions=tuple(predictions),
        folder=folder,
        min_score=threshold,
        is_threshold_stored=bool(stored),
        dataset=write_labels(labels, folder, predictions, weights, threshold, force=force)
        if labels
        else None,
        checkpoint=predicted_with(weights),
    )


def _usable_images(
    paths: Sequence[Path], detector: Detecting, size: ImageSize, skipped: list[WeightportError]
) -> Iterator[tuple[tuple[Path, np.ndarray], Tensor]]:
    """The others are added to `skipped`."""
    for path in paths:
        try:
            pixels = _read_for(detector, path, size)
        except WeightportError as error:
            skipped.append(error)
        else:
            yield (path, pixels), as_image(pixels)


def _read_for(detector: Detecting, path: Path, size: ImageSize) -> np.ndarray:
    if (pixels := if_it_fits(lambda: read_pixels(path, detector.conventions))) is None:
        raise OutOfMemory(f"{path}: Out of memory while decoding it.", "Close other programs.", str(path))
    try:
        if not detector.conventions.tile:
            detector.input_size((pixels.shape[0], pixels.shape[1]), size)
    except WeightportError as error:
        raise WeightportError(f"{path}: {error.message}", error.remedy, str(path)) from error
    return pixels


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
