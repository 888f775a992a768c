"""Load one training example: the image and its targets, resized and perhaps mirrored."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from weightport.batches.sampler import Pick, Sampler
from weightport.datasets.dataset import Dataset, ImageRecord, Objects
from weightport.datasets.masks import decode_mask
from weightport.datasets.meshes.targets import shape_target
from weightport.detector.preprocessing import as_image, resize
from weightport.detector.structures import Target
from weightport.model.conventions import Conventions
from weightport.model.meshes import ShapeTarget

IMAGES_SHOWN = 8


@dataclass(frozen=True)
class Example:
    """
    Attributes:
        image: (bands, height, width), 0-255, of the pick's shape.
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
    return Sampler(shapes, batch_size, conventions.min_size, conventions.max_size)


def load_example(
    dataset: Dataset, pick: Pick, task: str, conventions: Conventions, rows: np.ndarray | None = None
) -> Example:
    """`rows` chooses among the image's objects; by default, all that are not crowds."""
    record = dataset.images[pick.index]
    own = dataset.rows_of(pick.index)
    own_rows, is_crowd = np.arange(own.start, own.stop), dataset.objects.crowd[own]
    crowds = dataset.objects[own_rows[is_crowd]]
    rows = own_rows[~is_crowd] if rows is None else rows
    objects = dataset.objects[rows]
    image = resize(as_image(record.pixels(conventions)), pick.shape, conventions.resize)
    target = Target(
        boxes=_boxes(objects, record, pick),
        classes=torch.from_numpy(objects.labels),
        masks=_masks(objects, record, pick) if task in ("mask", "mesh") else None,
        keypoints=_keypoints(objects, record, pick, dataset) if task == "keypoint" else None,
        ignored=_boxes(crowds, record, pick),
        extras={"shapes": _shapes(objects, record, pick)} if task == "mesh" else {},
    )
    return Example(pick, image.flip(-1) if pick.flipped else image, target, rows)


def _moved(points: np.ndarray, record: ImageRecord, pick: Pick) -> np.ndarray:
    """(..., 2) x and y, from the stored image to the picked one."""
    height, width = pick.shape
    moved = points * (width / record.width, height / record.height)
    if pick.flipped:
        moved[..., 0] = width - moved[..., 0]
    return moved


def _boxes(objects: Objects, record: ImageRecord, pick: Pick) -> torch.Tensor:
    boxes = _moved(objects.boxes.reshape(-1, 2, 2), record, pick).reshape(-1, 4)
    return torch.from_numpy(boxes[:, [2, 1, 0, 3]] if pick.flipped else boxes).float().contiguous()


def _masks(objects: Objects, record: ImageRecord, pick: Pick) -> torch.Tensor:
    """An object without a mask gets an empty plane, which the loss passes over."""
    planes = np.zeros((len(objects), *pick.shape), bool)
    for plane, mask in zip(planes, objects.masks, strict=True):
        if mask is not None:
            stored = Image.fromarray(decode_mask(mask, *record.size).astype(np.uint8) * 255)
            plane[:] = np.asarray(stored.resize(pick.shape[::-1], Image.Resampling.BILINEAR)) > 127
    return torch.from_numpy(planes[:, :, ::-1].copy() if pick.flipped else planes)


def _shapes(objects: Objects, record: ImageRecord, pick: Pick) -> list[ShapeTarget | None]:
    sizes = record.size, (pick.shape[1], pick.shape[0])
    return [None if pose is None else shape_target(pose, *sizes, pick.flipped) for pose in objects.poses]


def _keypoints(objects: Objects, record: ImageRecord, pick: Pick, dataset: Dataset) -> torch.Tensor:
    points = objects.keypoints.copy()
    points[..., :2] = _moved(points[..., :2], record, pick)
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
    return first_examples(dataset, task, conventions, min(IMAGES_SHOWN, len(dataset)))
