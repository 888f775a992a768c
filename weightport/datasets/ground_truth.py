"""Convert a `Dataset` to COCO annotations, for scoring and for writing."""

import io
from collections import Counter
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from weightport.datasets.dataset import Dataset
from weightport.datasets.masks import RunLengths, coco_rle
from weightport.datasets.parsing.folder import base_name


def ground_truth(dataset: Dataset) -> COCO:
    """For COCOeval: image i has id i + 1, class k has id k + 1, and object n has id n + 1.

    The dataset's own ids will not do. They may repeat or be text, and COCOeval takes annotation id 0
    for "unmatched". Set `params.kpt_oks_sigmas` from `dataset.skeleton`.
    """
    annotations = []
    for row, (image, label) in enumerate(zip(dataset.objects.image, dataset.objects.labels, strict=True)):
        entry: dict[str, Any] = {"id": row + 1, "image_id": int(image) + 1, "category_id": int(label) + 1}
        entry |= annotation_fields(dataset, row)
        width, height = dataset.images[image].size
        entry.setdefault("segmentation", coco_rle(RunLengths(height, width, [width * height]), width, height))
        annotations.append(entry)
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [
            {"id": i + 1, "file_name": image.name, "width": image.width, "height": image.height}
            for i, image in enumerate(dataset.images)
        ],
        "annotations": annotations,
        "categories": [{"id": k + 1, "name": name} for k, name in enumerate(dataset.classes)],
    }
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
    return truth


def own_image_ids(dataset: Dataset) -> list[int | str]:
    """For COCO results: the dataset's own id of each image, or its file's stem where the format has none.

    Images that share a stem get their paths.
    """
    stems = [base_name(image.name).rsplit(".", 1)[0] for image in dataset.images]
    counts = Counter(stems)
    return [
        image.id if image.id is not None else stem if counts[stem] == 1 else str(image.path)
        for image, stem in zip(dataset.images, stems, strict=True)
    ]


def annotation_fields(dataset: Dataset, row: int) -> dict[str, Any]:
    """One object's COCO annotation, without its ids."""
    objects = dataset.objects
    image, mask = dataset.images[objects.image[row]], objects.masks[row]
    x1, y1, x2, y2 = objects.boxes[row].tolist()
    entry: dict[str, Any] = {
        "bbox": [round(value, 6) for value in (x1, y1, x2 - x1, y2 - y1)],
        "iscrowd": int(objects.crowd[row]),
    }
    if isinstance(mask, tuple):
        entry["segmentation"] = [part.tolist() for part in mask]
    elif mask is not None:
        entry["segmentation"] = coco_rle(mask, *image.size)
    # Scripts write 0 or 1 for an area that they did not compute, and keypoints are scored against it.
    if 0.01 < objects.areas[row] / ((x2 - x1) * (y2 - y1)) < 1.5:
        entry["area"] = float(objects.areas[row])
    elif mask is not None and image.width > 0:
        entry["area"] = float(coco_mask.area(coco_rle(mask, *image.size)))
    else:
        entry["area"] = round((x2 - x1) * (y2 - y1), 6)
    if dataset.skeleton:
        points = objects.keypoints[row]
        entry["keypoints"] = [value for x, y, flag in points.tolist() for value in (x, y, int(flag))]
        entry["num_keypoints"] = int(np.count_nonzero(points[:, 2]))
    return entry
