"""The page that `check-data --report` writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from weightport.datasets.checking import Checked, Exhibit
from weightport.datasets.dataset import Dataset
from weightport.datasets.geometry import TrainingSize, sides, sides_in_training
from weightport.datasets.summary import split_summaries, totals, verdict
from weightport.images import ImageInfo, UnreadableImage
from weightport.model.findings import SEVERITIES
from weightport.report.drawing import draw_objects, hex_colour
from weightport.report.mesh_drawing import pose_picture
from weightport.report.page import render_page

_SIDE = 340
_RING = 22  # radius of the circle around a box that is too small to notice
_CULPRIT, _MASK, _BYSTANDER, _BEYOND = (230, 30, 40), (0, 200, 230), (160, 160, 160), (70, 70, 70)
_SIZE_STEPS = (0, 8, 16, 32, 64, 128, 256, 512)
_SIZES = {f"{low} to {high}": high for low, high in pairwise(_SIZE_STEPS)} | {"over 512": np.inf}
_SHAPES = {"under 1:3": 1 / 3, "1:3 to 2:3": 2 / 3, "2:3 to 3:2": 3 / 2, "3:2 to 3:1": 3, "over 3:1": np.inf}
_CLASSES_SHOWN, _DOTS_SHOWN, _POSES_SHOWN = 300, 1500, 6
_SCATTER_OCTAVES = (2, 11)  # 4 to 2048 pixels

Picture = tuple[Image.Image, str]


@dataclass(frozen=True)
class _Bar:
    name: str
    count: int
    share: float
    by_split: Sequence[int] = ()
    colour: str = ""


def data_report(checked: Checked, batch: Sequence[Image.Image], image_size: TrainingSize) -> str:
    """`batch` is what training would see; empty if it would not start."""
    annotations, dataset = checked.annotations, checked.dataset
    images, objects = annotations.counts()
    outcomes = sorted(checked.outcomes, key=lambda outcome: SEVERITIES.index(outcome.finding.severity))
    scaled = sides_in_training(dataset, image_size)
    measured = (scaled > 0).all(axis=1) & np.isfinite(scaled).all(axis=1) & ~dataset.objects.crowd
    scaled, labels = scaled[measured], dataset.objects.labels[measured]
    kept = len({image.path for image in dataset.images} - {""})
    opens = np.array(
        [isinstance(checked.image_infos.get(image.path), ImageInfo) for image in dataset.images], bool
    )
    posed = np.flatnonzero(dataset.objects.has_pose & opens[dataset.objects.image])[:_POSES_SHOWN]
    return render_page(
        "data.html",
        name=annotations.path.resolve().name,
        findings=checked.findings,
        verdict=verdict(checked.findings),
        facts=[
            ("Dataset", annotations.path),
            ("Format", annotations.format),
            ("Annotated", totals(images, objects, len(annotations.classes))),
            ("After cleaning", totals(kept, len(dataset.objects), len(dataset.classes))),
        ],
        splits=split_summaries(annotations),
        cards=[(o.finding, list(filter(None, map(_exhibit, o.exhibits)))) for o in outcomes],
        not_checked=checked.not_checked,
        classes=_class_bars(annotations.dataset, annotations.split_names),
        more_classes=max(0, len(annotations.classes) - _CLASSES_SHOWN),
        image_size=image_size,
        sizes=_histogram(_SIZES, np.sqrt(scaled.prod(axis=1))),
        shapes=_histogram(_SHAPES, scaled[:, 0] / scaled[:, 1]),
        dots=_dots(scaled, labels),
        ticks=[(2**octave, _along_axis(2**octave)) for octave in (3, 5, 7, 9)],
        poses=[(pose_picture(dataset, row), dataset.describe_object(row)) for row in posed],
        batch=batch,
    )


def _bars(names: Sequence[str], counts: np.ndarray) -> list[_Bar]:
    longest = counts.max(initial=1)
    return [_Bar(name, int(count), count / longest) for name, count in zip(names, counts, strict=True)]


def _histogram(upper_edges: Mapping[str, float], values: np.ndarray) -> list[_Bar]:
    return _bars(list(upper_edges), np.histogram(values, [0, *upper_edges.values()])[0])


def _class_bars(dataset: Dataset, splits: Sequence[str]) -> list[_Bar]:
    by_split = np.array([dataset.split(split).class_counts for split in splits])
    bars = [
        replace(bar, by_split=by_split[:, label].tolist(), colour=hex_colour(label))
        for label, bar in enumerate(_bars(dataset.classes, dataset.distinct().class_counts))
    ]
    return sorted(bars, key=lambda bar: -bar.count)[:_CLASSES_SHOWN]


def _dots(scaled: np.ndarray, labels: np.ndarray) -> list[tuple[float, float, str]]:
    chosen = np.random.default_rng(0).permutation(len(scaled))[:_DOTS_SHOWN]
    return [
        (_along_axis(w), _along_axis(h), hex_colour(k))
        for (w, h), k in zip(scaled[chosen], labels[chosen], strict=True)
    ]


def _along_axis(pixels: float) -> float:
    """From 0 to 100, on a logarithmic scale."""
    return round(float(np.interp(np.log2(pixels), _SCATTER_OCTAVES, (0, 100))), 1)


@np.errstate(all="ignore")  # culprits may hold NaN and infinity
def _exhibit(exhibit: Exhibit) -> Picture | None:
    """The culprits in red and their polygons in blue. Grey is what lies beyond the image."""
    dataset, culprits = exhibit.dataset, exhibit.culprits
    try:
        photo = dataset.images[0].open()
    except UnreadableImage:
        return None
    if exhibit.of_pose:
        return pose_picture(dataset, int(culprits[0])), exhibit.caption

    objects = dataset.objects
    boxes = np.sort(objects.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    left, top, right, bottom = _view(boxes[culprits], photo.size)
    scale = _SIDE / max(right - left, bottom - top)
    picture = photo.transform(
        (max(1, round((right - left) * scale * 2)), max(1, round((bottom - top) * scale * 2))),
        Image.Transform.EXTENT,
        (left, top, right, bottom),
        Image.Resampling.BILINEAR,
        fillcolor=_BEYOND,
    ).reduce(2)
    boxes = (boxes - (left, top, left, top)) * scale
    in_view = ((boxes[:, :2] < picture.size) & (boxes[:, 2:] > 0)).all(axis=1)
    pen = ImageDraw.Draw(picture)
    for box in boxes[np.setdiff1d(np.flatnonzero(in_view), culprits)]:
        pen.rectangle(box.clip(-1, _SIDE + 1).tolist(), outline=_BYSTANDER)
    for mask in objects.masks[culprits]:
        for part in mask if isinstance(mask, tuple) else ():
            points = (part[: len(part) // 2 * 2].reshape(-1, 2) - (left, top)) * scale
            points = points[np.isfinite(points).all(axis=1)].clip(-_SIDE, 2 * _SIDE)
            pen.line(np.concatenate([points, points[:1]]).ravel().tolist(), _MASK, width=2)
    own = boxes[culprits]
    unseen = own[(sides(own) < _RING).all(axis=1) & in_view[culprits]]
    for x, y in ((unseen[:, :2] + unseen[:, 2:]) / 2).tolist():
        pen.ellipse([x - _RING, y - _RING, x + _RING, y + _RING], outline=_CULPRIT, width=3)
    keypoints = (objects.keypoints[culprits] - (left, top, 0)) * (scale, scale, 1)
    return draw_objects(picture, own, keypoints=keypoints, colours=[_CULPRIT] * len(own)), exhibit.caption


def _view(boxes: np.ndarray, size: tuple[int, int]) -> tuple[float, ...]:
    """The whole image and what overhangs it, or a close-up of one small object inside it."""
    frame = np.array(size, np.float64)
    boxes = boxes[np.isfinite(boxes).all(axis=1)]
    low = boxes[:, :2].min(axis=0, initial=0).clip(min=-frame / 2)
    high = np.maximum(boxes[:, 2:].max(axis=0, initial=0), frame).clip(max=frame * 1.5)
    if (low < 0).any() or (high > frame).any():
        low, high = low - 0.02 * frame, high + 0.02 * frame
    elif len(boxes) == 1 and (sides(boxes) < frame / 20).all():
        low = ((boxes[0, :2] + boxes[0, 2:]) / 2 - frame / 6).clip(0, frame * 2 / 3)
        high = low + frame / 3
    return *low.tolist(), *high.tolist()
