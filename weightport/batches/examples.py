"""Load one training example: the image and its targets, resized and augmented."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from weightport.batches.augmentation import recoloured, turned
from weightport.batches.crops import in_window, window_of
from weightport.batches.sampler import Pick, Sampler
from weightport.datasets.dataset import Dataset, ImageRecord, Objects
from weightport.datasets.masks import decode_patch
from weightport.datasets.meshes.targets import shape_target
from weightport.detector.preprocessing import as_image, resize
from weightport.detector.structures import Target
from weightport.model.conventions import Conventions
from weightport.model.meshes import ShapeTarget

IMAGES_SHOWN = 8
_MOST_MASK_PIXELS = 2**26  # of one image's masks as whole planes
_WINDOW_SIDE = 64  # of each beyond that: over twice the side of the mask that a head learns


@dataclass(frozen=True)
class Example:
    """
    Attributes:
        image: (bands, height, width), 0-255, of the pick's turned shape.
        target: in pixels of that image.
        rows: (G,) the row of each of its objects in `Dataset.objects`.
    """

    pick: Pick
    image: torch.Tensor
    target: Target
    rows: np.ndarray

    def pinned(self) -> "Example":
        return replace(self, image=self.image.pin_memory(), target=self.target.pin_memory())


def sampler_for(dataset: Dataset, conventions: Conventions, batch_size: int) -> Sampler:
    shapes = tuple((image.height, image.width) for image in dataset.images)
    return Sampler(shapes, batch_size, conventions.min_size, conventions.max_size, tile=conventions.tile)


def load_example(
    dataset: Dataset,
    pick: Pick,
    task: str,
    conventions: Conventions,
    rows: np.ndarray | None = None,
    read: Callable[[ImageRecord, Conventions], np.ndarray] = ImageRecord.pixels,
) -> Example:
    """`rows` chooses among the image's objects; by default, all that are not crowds."""
    record, own = dataset.images[pick.index], dataset.rows_of(pick.index)
    window = window_of(pick, record, dataset.objects[own])
    boxes, is_learnt = dataset.objects.boxes[own], ~dataset.objects.crowd[own]
    is_ignored = ~is_learnt
    if pick.crop:
        boxes, shows, is_enough = in_window(boxes, window)
        is_learnt &= is_enough
        is_ignored = shows & ~is_learnt
    rows = np.arange(own.start, own.stop)[is_learnt] if rows is None else rows
    objects, (left, top, right, bottom) = dataset.objects[rows], window
    pixels = (
        np.array(read(record, conventions)[top:bottom, left:right])
        if pick.crop
        else read(record, conventions)
    )
    image = resize(as_image(pixels), pick.shape, conventions.resize)
    masks, mask_windows = _masks(objects, record, window, pick) if task in ("mask", "mesh") else (None, None)
    target = Target(
        boxes=_boxes(boxes[rows - own.start], window, pick),
        classes=torch.from_numpy(objects.labels),
        masks=masks,
        mask_windows=mask_windows,
        keypoints=_keypoints(objects, window, pick, dataset) if task == "keypoint" else None,
        ignored=_boxes(boxes[is_ignored], window, pick),
        extras={"shapes": _shapes(objects, record, pick)} if task == "mesh" else {},
    )
    if pick.colour:
        image = recoloured(image, pick.colour)
    return Example(pick, *turned(image.flip(-1) if pick.flipped else image, target, pick.turns), rows)


def _moved(points: np.ndarray, window: np.ndarray, pick: Pick) -> np.ndarray:
    """(..., 2) x and y, from the stored image to the picked one, which shows `window` of it."""
    moved = (points - window[:2]) * (pick.shape[::-1] / (window[2:] - window[:2]))
    if pick.flipped:
        moved[..., 0] = pick.shape[1] - moved[..., 0]
    return moved


def _boxes(boxes: np.ndarray, window: np.ndarray, pick: Pick) -> torch.Tensor:
    boxes = _moved(boxes.reshape(-1, 2, 2), window, pick).reshape(-1, 4)
    return torch.from_numpy(boxes[:, [2, 1, 0, 3]] if pick.flipped else boxes).float().contiguous()


def _masks(
    objects: Objects, record: ImageRecord, window: np.ndarray, pick: Pick
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """As `Target` has them, with their windows. An object without one gets an empty mask."""
    patches = (decode_patch(mask, *record.size) for mask in objects.masks)
    is_whole = (
        len(objects) * max(math.prod(pick.shape), math.prod(window[2:] - window[:2]) // 4)
        <= _MOST_MASK_PIXELS
    )
    masks = np.zeros((len(objects), *(pick.shape if is_whole else (_WINDOW_SIDE, _WINDOW_SIDE))), bool)
    windows = np.tile(window, (len(objects), 1))
    # One pixel of the picked image, and one cell of the mask, stay empty around each object.
    margin = math.ceil((window[2] - window[0]) / pick.shape[1])
    for mask, own, patch in zip(masks, windows, patches, strict=True):
        if not is_whole:
            own[:] = np.clip(patch.box, np.tile(window[:2], 2), np.tile(window[2:], 2))
            own += np.array([-1, -1, 1, 1]) * (margin + 2 * max(own[2:] - own[:2]) // _WINDOW_SIDE)
        if patch.pixels.size:
            view = Image.fromarray(patch.pixels * np.uint8(255)).crop(tuple(own - np.tile(patch.box[:2], 2)))
            mask[:] = np.asarray(view.resize(mask.shape[::-1], Image.Resampling.BILINEAR)) > 127
    planes = torch.from_numpy(masks[:, :, ::-1].copy() if pick.flipped else masks)
    return planes, None if is_whole else _boxes(windows, window, pick)


def _shapes(objects: Objects, record: ImageRecord, pick: Pick) -> list[ShapeTarget | None]:
    sizes = record.size, (pick.shape[1], pick.shape[0])
    return [None if pose is None else shape_target(pose, *sizes, pick.flipped) for pose in objects.poses]


def _keypoints(objects: Objects, window: np.ndarray, pick: Pick, dataset: Dataset) -> torch.Tensor:
    points = objects.keypoints.copy()
    if pick.crop:
        points[((points[..., :2] < window[:2]) | (points[..., :2] > window[2:])).any(axis=-1)] = 0
    points[..., :2] = _moved(points[..., :2], window, pick)
    points[points[..., 2] <= 0] = 0
    if pick.flipped and dataset.skeleton:
        points = points[:, list(dataset.skeleton.flip)]
    return torch.from_numpy(points).float().contiguous()


def first_examples(dataset: Dataset, task: str, conventions: Conventions, count: int) -> list[Example]:
    """The first batch of a run that has the default seed."""
    picks = sampler_for(dataset, conventions, count).picks(0)
    return [load_example(dataset, pick, task, conventions) for pick in picks]


def sample_examples(dataset: Dataset, task: str, conventions: Conventions) -> list[Example]:
    """A few different images, as a run would load them."""
    return first_examples(
        dataset, task, conventions, min(IMAGES_SHOWN, len(sampler_for(dataset, conventions, 1).epoch))
    )
