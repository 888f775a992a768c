"""COCO's average precision, by pycocotools, over as many detections as the fullest image needs."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from weightport.datasets.crowding import detection_limit, most_objects
from weightport.datasets.dataset import Dataset
from weightport.datasets.ground_truth import ground_truth, own_image_ids
from weightport.evaluation.detections import ImageDetections
from weightport.evaluation.matching import SparseCocoEval
from weightport.evaluation.mesh_ap import mesh_ap_by_class, mesh_metrics
from weightport.export.metadata import Exported
from weightport.model.checkpoint import Checkpoint

Metrics = dict[str, dict[str, float | None]]

_IOU_TYPES = {"box": "bbox", "mask": "segm", "keypoint": "keypoints"}


@dataclass(frozen=True)
class Scores:
    """All by task, from 0 to 100. None stands for 0/0: there was nothing of that kind to find.

    Attributes:
        per_class: AP by class name.
        precision: by class name, at an overlap of 0.5, for recalls of 0, 1, ... 100%. Without absent classes.
    """

    metrics: Metrics
    per_class: Metrics
    precision: Mapping[str, Mapping[str, np.ndarray]]

    @property
    def headline(self) -> str:
        return "  ".join(
            f"{task} {name} {'-' if value is None else format(value, '.1f')}"
            for task, values in self.metrics.items()
            for name, value in values.items()
            if name in ("AP", "AP50")
        )


def tasks_of(checkpoint: Checkpoint | Exported) -> tuple[str, ...]:
    """What a detector can do, the richest last. Voxels give a mesh even without a head to refine it."""
    needed = {"box": "box", "mask": "mask", "keypoint": "keypoint", "mesh": "voxel"}
    return tuple(task for task, head in needed.items() if head in checkpoint.architecture.heads)


def scorable_tasks(checkpoint: Checkpoint | Exported, dataset: Dataset) -> tuple[str, ...]:
    """Those that the detector has a head for and the dataset has labels for."""
    fits = dataset.skeleton is not None and len(dataset.skeleton.names) == checkpoint.architecture.keypoints
    return tuple(
        task for task in tasks_of(checkpoint) if task in dataset.tasks and (fits or task != "keypoint")
    )


def score(dataset: Dataset, answers: Sequence[ImageDetections], tasks: Sequence[str]) -> Scores:
    """`answers` holds one for each image, in order."""
    metrics: Metrics = {}
    per_class: Metrics = {}
    curves = {}
    for task in tasks:
        if task == "mesh":
            compared = [answer.shapes for answer in answers if answer.shapes]
            metrics[task] = mesh_metrics(dataset, compared)
            per_class[task] = mesh_ap_by_class(dataset, compared)
            continue
        with redirect_stdout(io.StringIO()):
            evaluation = _evaluated(dataset, answers, task)
        metrics[task] = _summary(evaluation, task)
        # (overlap, recall, class, area, most detections); the first area is "all". Absent classes are -1.
        precision = evaluation.eval["precision"][..., 0, -1]
        per_class[task] = {name: _percent(precision[..., k].mean()) for k, name in enumerate(dataset.classes)}
        curves[task] = {
            name: 100 * precision[0, :, k]
            for k, name in enumerate(dataset.classes)
            if precision[0, 0, k] >= 0
        }
    return Scores(metrics, per_class, curves)


def coco_results(
    dataset: Dataset, answers: Sequence[ImageDetections], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """COCO's results format with the dataset's own ids, for the detections of `classes`."""
    image_ids = own_image_ids(dataset)
    return [
        {"image_id": image_ids[answer.index], "category_id": dataset.class_ids[label], **entry}
        for answer in answers
        for label, entry in _entries(answer)
        if dataset.classes[label] in classes
    ]


def images_without_masks(dataset: Dataset) -> np.ndarray:
    """Those that hold an object without one. A right mask would count as a false one there."""
    objects = dataset.objects
    return np.unique(objects.image[~objects.has_mask & ~objects.crowd])


def _evaluated(dataset: Dataset, answers: Sequence[ImageDetections], task: str) -> COCOeval:
    truth = ground_truth(dataset)  # anew for each task, as COCOeval changes it
    field = {"box": "bbox", "mask": "segmentation", "keypoint": "keypoints"}[task]
    # With only the task's own field, pycocotools takes each detection's area from that field.
    results = [
        {"image_id": answer.index + 1, "category_id": label + 1, "score": entry["score"], field: entry[field]}
        for answer in answers
        for label, entry in _entries(answer)
    ]
    evaluation = SparseCocoEval(truth, truth.loadRes(results) if results else COCO(), _IOU_TYPES[task])
    if task == "mask":
        evaluation.params.imgIds = np.setdiff1d(truth.getImgIds(), images_without_masks(dataset) + 1).tolist()
    if task == "keypoint" and dataset.skeleton:
        evaluation.params.kpt_oks_sigmas = np.array(dataset.skeleton.sigmas)
    usual = evaluation.params.maxDets
    evaluation.params.maxDets = sorted({*usual, detection_limit(most_objects(dataset), usual[-1])})
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def _summary(evaluation: COCOeval, task: str) -> dict[str, float | None]:
    """pycocotools' own summary gives no AP at any limit but its usual one."""

    def mean(values: np.ndarray) -> float | None:
        return _percent(values[values > -1].mean()) if (values > -1).any() else None

    # The axes are overlap, (recall,) class, area and limit. The overlaps go from 0.5 in steps of 0.05.
    precision, recall = evaluation.eval["precision"][..., -1], evaluation.eval["recall"]
    sizes = {name[0]: area for area, name in enumerate(evaluation.params.areaRngLbl) if area}
    metrics = {
        "AP": mean(precision[..., 0]),
        "AP50": mean(precision[0, ..., 0]),
        "AP75": mean(precision[5, ..., 0]),
    }
    metrics |= {f"AP{size}": mean(precision[..., area]) for size, area in sizes.items()}
    if task == "keypoint":
        most = recall[..., 0, -1]
        metrics |= {"AR": mean(most), "AR50": mean(most[0]), "AR75": mean(most[5])}
    else:
        metrics |= {
            f"AR{limit}": mean(recall[..., 0, n]) for n, limit in enumerate(evaluation.params.maxDets)
        }
    return metrics | {f"AR{size}": mean(recall[..., area, -1]) for size, area in sizes.items()}


def _entries(answer: ImageDetections) -> Iterator[tuple[int, dict[str, Any]]]:
    for n, (x1, y1, x2, y2) in enumerate(answer.boxes.tolist()):
        entry: dict[str, Any] = {
            "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": float(answer.scores[n]),
        }
        if answer.masks is not None:
            entry["segmentation"] = dict(answer.masks[n])
        if answer.keypoints is not None:
            entry["keypoints"] = [round(value, 3) for value in answer.keypoints[n].ravel().tolist()]
        yield int(answer.classes[n]), entry


def _percent(share: float) -> float | None:
    return round(100 * float(share), 3) if share >= 0 else None
