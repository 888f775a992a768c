"""Open a checkpoint or an exported detector for `predict`, `evaluate` and `load`, and warn of lost boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from weightport.containers.reading import read_tensors
from weightport.datasets.crowding import most_objects, with_limits
from weightport.datasets.dataset import Dataset
from weightport.detector.network import Detector
from weightport.detector.preprocessing import ImageSize
from weightport.evaluation.batching import Detecting
from weightport.evaluation.weight_checks import weight_findings
from weightport.export.metadata import Exported, check_is_our_detector
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import ALL_FIELDS, Conventions
from weightport.model.errors import WeightportError, error_about
from weightport.model.findings import Finding, rule
from weightport.model.options import CheckpointArgument, ReadOptions, given_options
from weightport.model.shell import quote
from weightport.model.tiles import check_overlap
from weightport.model.words import counted
from weightport.reading.opening import open_tensors


class Runnable(NamedTuple):
    weights: Checkpoint | Exported
    findings: list[Finding]
    source: str


def open_runnable(source: CheckpointArgument, reading: ReadOptions, device: str) -> Runnable:
    """With a mapping table, an ONNX file is read for its tensors like any other."""
    file = read_tensors(source)
    if file.container != "onnx" or file.path is None or reading.get("mapping"):
        opened = open_tensors(file, reading)
        return Runnable(opened.checkpoint, weight_findings(opened), file.source)
    check_is_our_detector(file.source, file.metadata)
    from weightport.export.runtime import read_exported

    if given_options(reading):
        fault = "has its preprocessing and settings built in, so options that read a checkpoint do not apply."
        raise error_about(file.source, fault, "Give them to `weightport convert --to onnx` instead.")
    if str(device).strip().lower() not in ("auto", "cpu"):
        raise WeightportError("ONNX files are run on the CPU.", "Leave out --device.", "--device")
    exported = read_exported(file.source, file.path)
    return Runnable(exported, _older_onnx_file(exported), file.source)


def with_file_tiles(exported: Exported, size: ImageSize, tile: int | None, overlap: float | None) -> Exported:
    """The file resizes as it was built to. So it takes no other size, and tiles only if it does not."""
    own = exported.built_in
    side, is_known = own.tile if tile is None and size is None else tile or 0, exported.states_conventions
    wanted = 0 if side or size == "native" else size
    if wanted is not None and not (is_known and wanted == own.min_size):
        does = f"resizes images to a short side of {own.min_size}" if own.min_size else "does not resize"
        raise error_about(
            exported.source,
            f"{does if is_known else 'resizes images'}, and that is built in.",
            f"Leave out {'--tile' if side else '--image-size'}, or export again with --set min_size={wanted}",
        )
    check_overlap(overlap, side)
    values = {"tile": side, "tile_overlap": own.tile_overlap if overlap is None else overlap}
    return replace(exported, conventions=own.updated(values))


def built_in_limits(exported: Exported, dataset: Dataset) -> list[Finding]:
    """A checkpoint's limits on detections follow the data, and a file's cannot."""
    own = exported.conventions
    needed = with_limits(own, dataset)
    raised = [f"--set {n}={getattr(needed, n)}" for n in ALL_FIELDS if getattr(needed, n) != getattr(own, n)]
    if not raised or not exported.states_conventions:
        return []
    fullest = f"The fullest {'tile' if own.tile else 'image'} has {most_objects(dataset, own.tile):,} objects"
    message = f"{fullest}, and the limits that are built into {exported.source} are too low for that."
    remedy = f"Export it again with {' '.join(raised)}"
    return [Finding.warning("detection-limits", where="", message=message, remedy=remedy)]


def detector_of(weights: Checkpoint | Exported, device: torch.device) -> Detecting:
    if isinstance(weights, Checkpoint):
        return Detector(weights, fast=True).to(device)
    from weightport.export.runtime import OnnxDetector

    return OnnxDetector(weights)


@rule("older-onnx-file")
def _older_onnx_file(exported: Exported) -> list[Finding]:
    """An ONNX file from the first release runs, but does not say all that `predict` and `evaluate` ask.

    It does not state its image size, its limit on detections, how its masks are pasted, a threshold, or the
    images that it was trained on. Its boxes, scores and keypoints are unaffected.
    """
    if exported.states_conventions:
        return []
    masks = " Its masks are pasted at pixel centres." * ("mask" in exported.architecture.heads)
    message = f"{exported.source} does not state its settings or the images that it was trained on.{masks}"
    return [Finding.note("older-onnx-file", where="", message=message, remedy="Export it again.")]


def truncated_detections(
    images: Sequence[str], conventions: Conventions, *, is_exported: bool = False
) -> Iterator[Finding]:
    """detection-limits, for images that hold more objects than `max_detections`, unless the user set it."""
    if images and conventions.source_of("max_detections") != "flag":
        limit = conventions.max_detections
        remedy = f"Raise it, as with --set max_detections={10 * limit}"
        yield Finding.warning(
            "detection-limits",
            where=images[0],
            message=f"In {counted(len(images), 'image')}, the limit of {limit:,} detections cut off "
            "confident ones.",
            items=tuple(images),
            remedy=f"{remedy}, when you export." if is_exported else f"{remedy}, or predict with --tile.",
        )


@rule("non-finite-outputs")
def non_finite_outputs(images: Sequence[str], source: str) -> Iterator[Finding]:
    """The detector gave NaN or infinity for an image, although its weights are finite.

    Such boxes are left out, so an empty result does not mean an empty image, and `evaluate` counts it as an
    error. The activations overflow somewhere; `verify` names the layer and the cause.
    """
    if images:
        yield Finding.warning(
            "non-finite-outputs",
            where=images[0],
            message=f"The network overflowed on {counted(len(images), 'image')}, so detections are missing.",
            items=tuple(images),
            remedy=f"To find the layer and the cause: weightport verify {quote(source)}",
        )
