"""Labels and detections from plain rows, with no images and no detector."""

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord, Objects, object_column
from weightport.evaluation.detections import ImageDetections

CLASSES = ("cat", "dog", "bird")


def scored(labels, detections, classes=CLASSES):
    """For each image, rows of x1, y1, x2, y2, class, and then a label's crowd flag or a detection's score."""
    rows = np.array([[n, *row] for n, own in enumerate(labels) for row in own], float).reshape(-1, 7)
    count, nothing = len(rows), object_column([None] * len(rows))
    objects = Objects(
        image=rows[:, 0].astype(np.int64),
        labels=rows[:, 5].astype(np.int64),
        boxes=rows[:, 1:5],
        crowd=rows[:, 6] > 0,
        areas=np.full(count, np.nan),
        ids=np.arange(1, count + 1),
        masks=nothing,
        mask_boxes=np.full((count, 4), np.nan),
        keypoints=np.zeros((count, 0, 3)),
        poses=nothing,
    )
    images = tuple(ImageRecord(f"{n}.png", width=400, height=400, id=n) for n in range(len(labels)))
    tables = [np.array(sorted(own, key=lambda row: -row[5]), float).reshape(-1, 6) for own in detections]
    answers = [ImageDetections(n, t[:, :4], t[:, 5], t[:, 4].astype(np.int64)) for n, t in enumerate(tables)]
    return Dataset(images, objects, classes, tuple(range(len(classes)))), answers


def faulty_scenes(seed, images=12, crowds=0.0):
    """The rows of a detector that makes every kind of error, on objects that may overlap."""
    rng, labels, detections = np.random.default_rng(seed), [], []

    def box():
        corner = rng.uniform(0, 280, 2)
        return np.hstack([corner, corner + rng.uniform(40, 110, 2)])

    for _ in range(images):
        labels.append(
            [
                [*box().round(1), int(rng.integers(3)), int(rng.random() < crowds)]
                for _ in range(rng.integers(9))
            ]
        )
        found = [
            [*box().round(1), int(rng.integers(3)), rng.uniform(0.05, 0.7)] for _ in range(rng.integers(4))
        ]
        for *own, label, _ in labels[-1]:
            for _ in range(rng.choice(4, p=[0.15, 0.5, 0.25, 0.1])):
                moved = own + np.tile(rng.normal(0, rng.choice([3, 16]), 2), 2)
                called = label if rng.random() < 0.8 else int(rng.integers(3))
                found.append([*moved.round(1), called, rng.uniform(0.05, 1)])
        detections.append([[*row[:5], round(row[5], 6)] for row in found])
    return labels, detections
