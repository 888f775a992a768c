"""Read the keypoints of a COCO json, and the skeleton that its categories describe."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from weightport.datasets.formats.coco_file import CocoFile, Entry, plain_id
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.parsing.annotation_set import Issue
from weightport.datasets.parsing.text import UnreadableFile, plain_name


def read_keypoints(file: CocoFile, categories: dict[int | str, Entry]) -> tuple[Skeleton | None, np.ndarray]:
    """Categories with different keypoints share one skeleton, which holds all their names."""
    rows_by_category: dict[int | str, list[int]] = {}
    for row in file.rows_with("keypoints"):
        rows_by_category.setdefault(plain_id(file.entries[row].get("category_id")), []).append(row)
    skeletons = {
        key: _skeleton(file, category, rows_by_category[key])
        for key, category in categories.items()
        if key in rows_by_category
    }
    skeleton = Skeleton.union(list(skeletons.values()))
    keypoints = np.zeros((len(file), len(skeleton.names), 3))
    for key, own in skeletons.items():
        columns = np.array([skeleton.names.index(name) for name in own.names], np.int64)
        for row in rows_by_category[key]:
            if (points := _points(file, row, len(columns))) is not None:
                keypoints[row, columns] = points
    return skeleton if skeleton.names else None, keypoints


def _skeleton(file: CocoFile, category: Entry, rows: list[int]) -> Skeleton:
    names = category.get("keypoints")
    if not isinstance(names, list) or not names:
        lengths = Counter(np.size(np.array(file.entries[row]["keypoints"], object)) for row in rows)
        return Skeleton.numbered(lengths.most_common(1)[0][0] // 3)
    names = [plain_name(str(name)) for name in names]
    if len(set(names)) < len(names):
        raise UnreadableFile(file.path, f"names a keypoint of {category['name']!r} twice")
    skeleton = Skeleton.named(names, _edges(category.get("skeleton"), len(names)))
    try:
        if "flip_idx" in category:
            skeleton = skeleton.with_flip(category["flip_idx"])
    except ValueError as error:
        file.issues.append(Issue("flip-order", f"{category['name']} in {file.name}: {error}"))
    if "sigmas" not in category:
        return skeleton
    sigmas = category["sigmas"]
    is_full = isinstance(sigmas, list) and len(sigmas) == len(names)
    if not (is_full and all(isinstance(s, int | float) and 0 < s < np.inf for s in sigmas)):
        raise UnreadableFile(file.path, f"needs {len(names)} positive `sigmas` for {category['name']!r}")
    return replace(skeleton, sigmas=tuple(sigmas))


def _points(file: CocoFile, row: int, count: int) -> np.ndarray | None:
    entry = file.entries[row]
    try:
        points = np.array(entry["keypoints"], np.float64).ravel()
    except (ValueError, TypeError, OverflowError):
        file.add_issue("keypoint-count", row, "its keypoints are not a list of numbers")
        return None
    if len(points) != 3 * count:
        cause = f"{len(points)} numbers, where {count} keypoints take {3 * count}"
        file.add_issue("keypoint-count", row, cause)
        return None
    labelled, stated = np.count_nonzero(points[2::3]), entry.get("num_keypoints")
    if isinstance(stated, int) and stated != labelled:
        cause = f"num_keypoints is {stated}, and {labelled} are labelled"
        file.add_issue("stated-keypoint-count", row, cause)
    return np.where(points[2::3, None] == 0, 0.0, points.reshape(count, 3))


def _edges(pairs: Any, count: int) -> list[tuple[int, int]]:
    """COCO counts them from 1, and some exporters from 0. They serve only for drawing."""
    try:
        edges = np.array(pairs or [], np.int64).reshape(-1, 2)
    except (ValueError, TypeError, OverflowError):
        return []
    edges -= int(edges.all())
    return [(a, b) for a, b in edges.tolist() if 0 <= a < count and 0 <= b < count]
