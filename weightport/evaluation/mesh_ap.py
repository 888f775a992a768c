"""Mesh AP, by the protocol of Mesh R-CNN's Pix3D evaluation.

A detection is right if it has an unclaimed object's class, and its surface matches that object's with an
F1 above 0.5. One image cannot give an object's distance, so the true one is used, with the true focal length.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torchvision.ops import box_iou

from weightport.datasets.dataset import Dataset
from weightport.datasets.meshes.files import read_mesh
from weightport.datasets.meshes.voxels import surface_points
from weightport.detector.structures import Detections
from weightport.model.meshes import Mesh, Pose, PredictedShape

_POINTS = 10_000
_REACH = 0.3  # two points match within this, once the true mesh's longest side is scaled to 10
_RIGHT_F1 = 0.5
# Pix3D leaves most objects unlabelled, so a detection that overlaps no labelled one by this is not judged.
_JUDGED_IOU = 0.3


@dataclass(frozen=True)
class MeshMatch:
    """One detection. `f1` is against the unclaimed object of its class that it matches best, from 0 to 1."""

    label: int
    score: float
    f1: float


@dataclass(frozen=True)
class ComparedImage:
    """`first_f1` has, for each object with a pose, the F1 of its most confident detection; 0 without one."""

    matches: list[MeshMatch]
    first_f1: list[float]


def surface_f1(predicted: Mesh, true: Mesh) -> float:
    """The harmonic mean of the shares of each surface that lie near the other. Both in the same frame."""
    from scipy.spatial import KDTree

    if not len(predicted.faces) or not np.isfinite(predicted.vertices).all():
        return 0.0
    reach = _REACH * np.ptp(true.vertices, axis=0).max() / 10
    ours, theirs = surface_points(predicted, _POINTS), surface_points(true, _POINTS)
    precision, recall = (
        np.isfinite(KDTree(others, balanced_tree=False).query(points, distance_upper_bound=reach)[0]).mean()
        for points, others in ((ours, theirs), (theirs, ours))
    )
    return float(2 * precision * recall / (precision + recall)) if precision else 0.0


def compare_shapes(dataset: Dataset, index: int, detections: Detections) -> ComparedImage:
    """Judge the detections in one image. They are on the CPU."""
    objects = dataset.objects_of(index)
    objects = objects[objects.has_pose & ~objects.crowd]
    size = dataset.images[index].size
    near = (box_iou(detections.boxes.double(), torch.from_numpy(objects.boxes)) > _JUDGED_IOU).numpy()
    unclaimed = np.ones(len(objects), bool)
    first_f1: dict[int, float] = {}
    matches = []
    for n in detections.scores.argsort(descending=True, stable=True).tolist():
        if not near[n].any():
            continue
        label, shape = int(detections.classes[n]), detections.extras["shapes"][n]
        f1 = {
            row: _posed_f1(shape, detections.boxes[n].numpy(), objects.poses[row], size)
            for row in np.flatnonzero(near[n] & unclaimed & (objects.labels == label)).tolist()
        }
        if f1:
            best = max(f1, key=f1.__getitem__)
            first_f1.setdefault(best, f1[best])
            unclaimed[best] = f1[best] <= _RIGHT_F1
        matches.append(MeshMatch(label, float(detections.scores[n]), max(f1.values(), default=0)))
    return ComparedImage(matches, [first_f1.get(row, 0) for row in range(len(objects))])


def _posed_f1(shape: PredictedShape, box: np.ndarray, pose: Pose, size: tuple[int, int]) -> float:
    model = read_mesh(pose.model)
    true = Mesh(pose.to_camera(model.vertices), model.faces)
    distance = (true.vertices[:, 2].min() + true.vertices[:, 2].max()) / 2
    return surface_f1(shape.in_camera(box, size, pose.focal, distance), true)


def mesh_metrics(dataset: Dataset, compared: list[ComparedImage]) -> dict[str, float | None]:
    """From 0 to 100: "AP", the mean over the classes that have objects, and "F1", the mean over objects."""
    per_class = [ap for ap in mesh_ap_by_class(dataset, compared).values() if ap is not None]
    f1 = [100 * value for image in compared for value in image.first_f1]
    return {
        name: round(float(np.mean(of)), 3) if of else None for name, of in (("AP", per_class), ("F1", f1))
    }


def mesh_ap_by_class(dataset: Dataset, compared: list[ComparedImage]) -> dict[str, float | None]:
    """From 0 to 100, and None for a class without posed objects."""
    counts = dataset.count_classes(dataset.objects.has_pose & ~dataset.objects.crowd)
    ranked = sorted((one for image in compared for one in image.matches), key=lambda one: -one.score)
    by_class: dict[str, float | None] = {}
    for label, name in enumerate(dataset.classes):
        right = np.array([one.f1 > _RIGHT_F1 for one in ranked if one.label == label], bool)
        by_class[name] = round(100 * _average_precision(right, counts[label]), 3) if counts[label] else None
    return by_class


def _average_precision(right: np.ndarray, objects: int) -> float:
    """The area under the precision's envelope, as in Pascal VOC. `right` is in order of falling score."""
    precision = right.cumsum() / np.arange(1, len(right) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][right].sum() / objects)
