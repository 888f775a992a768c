"""YOLO: a text file for each image, with a line of normalised numbers for each box, polygon or pose."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.formats.drawn_shapes import box_around
from weightport.datasets.formats.yolo_config import MAX_CLASSES, YoloConfig, config_near, is_name_list
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.notations import NORMALISED_CENTRE
from weightport.datasets.parsing.annotation_set import AnnotationSet, Collector, Issue, Shape
from weightport.datasets.parsing.folder import Folder, stem
from weightport.datasets.parsing.splits import split_called
from weightport.datasets.parsing.text import TextReader, UnreadableFile, number
from weightport.images import is_image_name, visible_files

_LABEL_LINE = re.compile(r"\d+(\.0*(e\+00)?)?([\s,;]+[-+]?[\d.]+(e[-+]?\d+)?){4,}[\s,;]*", re.IGNORECASE)
_IMAGE_FOLDERS = ("images", "JPEGImages", "imgs", "img")
_LABEL_FOLDERS = ("labels", "annotations")
_FILES_SNIFFED = 200
_SKEW = 0.05  # of a box's extent: what rounding does to its corners


@dataclass(frozen=True)
class _Pair:
    """Either file may be absent: an image without labels has no objects."""

    name: str
    image: str
    labels: str
    split: str


def read_described(config: YoloConfig, folder: Folder) -> AnnotationSet:
    """The splits that data.yaml lists."""
    pairs = [
        pair
        for split, places in config.places.items()
        for place in places
        for pair in (_in_folders(place, split) if os.path.isdir(place) else _in_list(place, split, folder))
    ]
    return _read(pairs, config, config.path, folder)


def read_label_folder(
    place: str, names: list[str], folder: Folder, config: YoloConfig | None
) -> AnnotationSet | None:
    """The .txt files `names` in the folder `place`, if they are YOLO's labels."""
    names = [name for name in names if _could_be_labels(name)]
    filled = filter(_size, (os.path.join(place, name) for name in names))  # negatives may come first
    if not any(map(_holds_labels, islice(filled, _FILES_SNIFFED))):
        return None
    stems = [name[:-4] for name in names]
    paths = folder.find(stems, place).paths
    if any(map(is_image_name, stems)):  # a.png.txt may belong to a.png.jpg, as well as to a.png
        longer = folder.find([f"{own}.jpg" for own in stems], place).paths
        paths = [exact or path for exact, path in zip(longer, paths, strict=True)]
    if not any(paths) and folder.whole and "labels" not in place.lower().split(os.sep)[-3:]:
        return None
    split = folder.split_of(place)
    pairs = [
        _Pair(os.path.basename(path) or own, path, os.path.join(place, name), split)
        for own, name, path in zip(stems, names, paths, strict=True)
    ]
    if folder.whole:
        pairs = _with_listed_splits(pairs + _unlabelled(place, set(paths), split), place, folder)
    top = os.path.dirname(os.path.dirname(folder.root)) if _is_a_part(folder.root) else folder.root
    if (near := config_near(place, top, folder.read)).names or config is None:
        config = near
    # The labels were found by their folder, so paths in the YAML that lead nowhere do not matter.
    issues = [issue for issue in config.issues if issue.kind != "absent-split"]
    return _read(pairs, replace(config, issues=issues), place, folder)


def _is_a_part(root: str) -> bool:
    name = os.path.basename(root)
    return bool(split_called(name)) or name.lower() in _LABEL_FOLDERS


def _could_be_labels(name: str) -> bool:
    return name.lower().endswith(".txt") and not is_name_list(name) and not name.upper().startswith("README")


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _holds_labels(path: str) -> bool:
    try:
        return _size(path) < 2**24 and any(
            _LABEL_LINE.fullmatch(line) for _, line in TextReader().lines(path)
        )
    except UnreadableFile:
        return False


def _twin(place: str, own: tuple[str, ...], others: tuple[str, ...]) -> str:
    """`labels/train` for `images/train`, or the reverse; the folder itself where it has no twin."""
    parts = place.split(os.sep)
    for n in reversed(range(len(parts))):
        if parts[n].lower() in map(str.lower, own):
            for other in (*others, *map(str.title, others)):
                if os.path.isdir(twin := os.sep.join([*parts[:n], other, *parts[n + 1 :]])):
                    return twin
            break
    return place


def _files_in(place: str) -> list[str]:
    return next(visible_files(place))[1]


def _label_files(images: str) -> dict[str, str]:
    for place in (_twin(images, _IMAGE_FOLDERS, _LABEL_FOLDERS), images):
        if names := list(filter(_could_be_labels, _files_in(place))):
            stems = set(map(stem, filter(is_image_name, _files_in(images))))
            return {_image_stem(name, stems): os.path.join(place, name) for name in names}
    return {}


def _image_stem(label_file: str, stems: set[str]) -> str:
    exact = stem(f"{label_file[:-4]}.jpg")
    return exact if exact in stems else stem(label_file[:-4])


def _in_folders(top: str, split: str) -> Iterator[_Pair]:
    for place, names in visible_files(top):
        labels = _label_files(place)
        images = list(filter(is_image_name, names))
        for name in images:
            yield _Pair(name, os.path.join(place, name), labels.get(stem(name), ""), split)
        if images or place == top:
            for orphan in sorted(labels.keys() - set(map(stem, images))):
                if _holds_labels(labels[orphan]):
                    yield _Pair(os.path.basename(labels[orphan])[:-4], "", labels[orphan], split)


def _in_list(path: str, split: str, folder: Folder) -> Iterator[_Pair]:
    names = [line for _, line in folder.read.lines(path)]
    labels: dict[str, dict[str, str]] = {}
    for name, image in zip(names, folder.find(names, path).paths, strict=True):
        place = os.path.dirname(image)
        if place not in labels:
            labels[place] = _label_files(place) if image else {}
        yield _Pair(name, image, labels[place].get(stem(os.path.basename(image)), ""), split)


def _unlabelled(place: str, labelled: set[str], split: str) -> list[_Pair]:
    home = _twin(place, _LABEL_FOLDERS, _IMAGE_FOLDERS)
    paths = (os.path.join(home, name) for name in _files_in(home) if is_image_name(name))
    known = {stem(path) for path in labelled}
    return [_Pair(os.path.basename(path), path, "", split) for path in paths if stem(path) not in known]


def _with_listed_splits(pairs: list[_Pair], place: str, folder: Folder) -> list[_Pair]:
    """Darknet's train.txt and valid.txt, for labels whose folder is not itself called after a split."""
    if any(map(split_called, folder.relative(place).split(os.sep))):
        return pairs
    listed = [
        (split, *("/" + line).replace("\\", "/").split("/")[-2:])
        for name in folder.files[folder.root]
        if name.lower().endswith(".txt") and (split := split_called(name[:-4])) and split != "trainval"
        for _, line in folder.read.lines(os.path.join(folder.root, name))
    ]
    # Frames of different videos share their names, so lines about this very folder come first.
    here = [entry for entry in listed if entry[1] == os.path.basename(place)]
    splits: dict[str, list[str]] = {}
    for split, _, name in here or listed:
        splits.setdefault(stem(name), []).append(split)
    return [
        replace(pair, split=split)
        for pair in pairs
        for split in dict.fromkeys(splits.get(stem(pair.name), [pair.split]))
    ]


def _read(pairs: list[_Pair], config: YoloConfig, path: str, folder: Folder) -> AnnotationSet:
    collector = Collector("YOLO", path, folder)
    collector.classes = [own or str(index) for index, own in enumerate(config.names or ())]
    collector.issues += config.issues
    lines: list[tuple[int, str, list[float]]] = []
    for pair in pairs:
        source = folder.relative(pair.labels or path)
        try:
            written = folder.read.lines(pair.labels) if pair.labels else []
        except UnreadableFile as error:
            collector.issues.append(Issue("unreadable-file", f"{source} {error.cause}", pair.split))
            continue
        record = ImageRecord(
            pair.name, pair.image, source=source, split=pair.split, notation=NORMALISED_CENTRE
        )
        image = collector.add_image(record)
        for line, text in written:
            with collector.parsing(image, place := f"line {line}"):
                lines.append((image, place, _numbers(text)))

    skeleton, point_size = config.skeleton, config.point_size
    if not config.task and skeleton is None and _are_rotated_boxes([numbers for _, _, numbers in lines]):
        config = replace(config, task="obb")
    if skeleton is None and config.task != "obb":
        skeleton, point_size = _implied_skeleton([numbers for _, _, numbers in lines])
    collector.keypoint_names = list(skeleton.names) if skeleton else []
    for image, place, numbers in lines:
        with collector.parsing(image, place):
            _add_object(collector, image, place, numbers, config, point_size)
    used = {int(numbers[0]) for _, _, numbers in lines}
    if config.names is None:
        collector.classes = [str(index) for index in range(max(used, default=-1) + 1)]
    collector.issues += [
        Issue("unnamed-class", f"class {index} in {os.path.basename(config.path)}")
        for index, own in enumerate(config.names or ())
        if not own and index in used
    ]
    result = collector.finish(first_class_id=0, as_written=True)
    return replace(result, dataset=replace(result.dataset, skeleton=skeleton))


def _numbers(text: str) -> list[float]:
    words = text.partition("#")[0].replace(";", " ").split()
    if len(words) < 5 or any(word.endswith(",") for word in words):
        words = text.replace(",", " ").split() if "." in text else words
    numbers = [number(word) for word in words]
    if len(numbers) < 5:
        raise ValueError(f"it has {len(numbers)} numbers, and a box takes 5")
    if not (0 <= numbers[0] < MAX_CLASSES and numbers[0].is_integer()):
        raise ValueError(f"it starts with {words[0]}, which is not a class number")
    return numbers


def _are_rotated_boxes(lines: list[list[float]]) -> bool:
    """They are written as polygons are. Normalised, a rectangle's diagonals still halve each other."""
    if not lines or any(len(numbers) != 9 for numbers in lines):
        return False
    corners = np.array(lines)[:, 1:].reshape(-1, 4, 2)
    slack = _SKEW * np.ptp(corners, axis=1)
    is_box = (np.abs(corners[:, 0] + corners[:, 2] - corners[:, 1] - corners[:, 3]) <= slack).all(axis=1)
    is_clipped = ((corners <= 0) | (corners >= 1)).any(axis=(1, 2))
    is_turned = (np.abs(corners[:, 1] - corners[:, 0]) > slack).all(axis=1)
    return bool((is_box | is_clipped).mean() >= 0.9 and (is_box & is_turned).any())


def _implied_skeleton(lines: list[list[float]]) -> tuple[Skeleton | None, int]:
    """Without `kpt_shape`: poses are all of one length, and their points lie about the box before them."""
    longer = [numbers for numbers in lines if len(numbers) > 6]
    if len({len(numbers) for numbers in longer}) != 1:
        return None, 3
    table = np.array(longer)
    rest = table[:, 5:]
    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():
        return Skeleton.numbered(rest.shape[1] // 3), 3
    if rest.shape[1] % 2 == 0:
        points, centres, sizes = rest.reshape(len(table), -1, 2), table[:, None, 1:3], table[:, None, 3:5]
        near = (np.abs(points - centres) <= 0.6 * sizes).all(axis=2) | (points == 0).all(axis=2)
        boxes_fit = (np.abs(centres - 0.5) + sizes / 2 <= 0.51).all()
        # Taken for a polygon's second corner, a box's width and height lie far from all the other corners.
        others = np.concatenate([centres, np.where(points > 0, points, centres)], axis=1)
        astray = np.linalg.norm(others - sizes, axis=2).min(axis=1) > np.ptp(others, axis=1).max(axis=1)
        if boxes_fit and near.mean() > 0.95 and astray.mean() >= 0.5:
            return Skeleton.numbered(rest.shape[1] // 2), 2
    return None, 3


def _add_object(
    collector: Collector, image: int, place: str, numbers: list[float], config: YoloConfig, point_size: int
) -> None:
    index, rest, names = int(numbers[0]), numbers[5:], collector.keypoint_names
    if config.names is not None and index >= len(config.names):
        known = f"{os.path.basename(config.path)} names 0 to {len(config.names) - 1}"
        collector.add_issue("unknown-class", image, place, f"it is of class {index}, and {known}")
        return
    shape = Shape(collector.classes[index] if config.names else str(index), place, numbers[1:5])
    if names and len(rest) == len(names) * point_size:
        points = np.reshape(rest, (-1, point_size))
        flags = points[:, 2] if point_size == 3 else np.where(points.max(axis=1) > 0, 2.0, 0.0)
        shape.keypoints = dict(zip(names, zip(points[:, 0], points[:, 1], flags, strict=True), strict=True))
    elif names and rest:
        cause = f"{len(rest)} numbers, where {len(names)} keypoints take {len(names) * point_size}"
        collector.add_issue("keypoint-count", image, place, cause)
    elif len(rest) % 2:
        hint = " (the last may be a prediction's score)" if len(rest) == 1 else ""
        raise ValueError(f"it has {len(numbers)} numbers, which make neither a box nor a polygon{hint}")
    elif len(rest) == 4 and config.task == "obb":
        low, high = np.reshape(box_around(np.reshape(numbers[1:], (4, 2))), (2, 2))
        shape.box, shape.is_rotated = [*(low + high) / 2, *(high - low)], True
    elif rest:
        shape.box, shape.mask = None, (np.array(numbers[1:]),)
    collector.add_object(image, shape)
