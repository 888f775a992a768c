"""Run a detector over a dataset, keeping each image's detections in a compact form."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from weightport.batches.prefetch import prefetched
from weightport.datasets.dataset import Dataset
from weightport.datasets.masks import patch_rle
from weightport.detector.masks import each_patch
from weightport.detector.preprocessing import as_image
from weightport.detector.structures import Detections
from weightport.evaluation.batching import Detecting, detect_all
from weightport.evaluation.mesh_ap import ComparedImage, compare_shapes
from weightport.model.conventions import Conventions
from weightport.model.findings import Finding

LOADERS = 2
_LARGE = 30_000_000  # pixels; each loader holds one image ahead


@dataclass(frozen=True)
class ImageDetections:
    """The D detections of one image, best first, in its stored pixels.

    Attributes:
        boxes: (D, 4) x1, y1, x2, y2.
        masks: COCO's compressed run-length codes.
        keypoints: (D, K, 3) x, y, score.
        shapes: how its meshes compare with the true ones.
    """

    index: int
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    masks: Sequence[dict[str, Any]] | None = None
    keypoints: np.ndarray | None = None
    shapes: ComparedImage | None = None
    overflowed: bool = False


def detect_each(
    detector: Detecting,
    dataset: Dataset,
    indices: Sequence[int],
    tasks: Sequence[str],
    batch_size: int | None = None,
) -> Iterator[ImageDetections]:
    """No result depends on the other images, or on `batch_size`."""
    if isinstance(detector, nn.Module):
        detector.eval()
    conventions = detector.conventions
    min_score = min(conventions.min_score, Conventions.min_score)  # a higher cut-off only loses AP
    loaders = 1 if np.nanmax(dataset.sizes.prod(axis=1), initial=0) > _LARGE else LOADERS
    images = prefetched(lambda n: (n, as_image(dataset.images[n].pixels(conventions))), indices, loaders)
    with closing(images):
        for index, found in detect_all(detector, images, None, min_score, batch_size):
            keypoints = found.keypoints if "keypoint" in tasks else None
            yield ImageDetections(
                index,
                found.boxes.numpy(),
                found.scores.numpy(),
                found.classes.numpy(),
                masks=_run_lengths(found, conventions) if "mask" in tasks else None,
                keypoints=None if keypoints is None else keypoints.numpy(),
                shapes=compare_shapes(dataset, index, found) if "mesh" in tasks else None,
                overflowed=found.overflowed,
            )


def overflows(dataset: Dataset, found: Sequence[ImageDetections]) -> Iterator[Finding]:
    """The network gave NaN or infinity on some images, so detections are missing from the AP."""
    if images := [dataset.describe_image(answer.index) for answer in found if answer.overflowed]:
        yield Finding.error(
            "non-finite-outputs",
            where=images[0],
            message=f"The network gave NaN or infinity on {len(images)} of {len(found)} images.",
            items=tuple(images),
            remedy="Find the first bad layer with `weightport verify` on the checkpoint.",
        )


def _run_lengths(found: Detections, conventions: Conventions) -> list[dict[str, Any]]:
    return [patch_rle(*patch, found.image_size) for patch in each_patch(found, conventions)]
