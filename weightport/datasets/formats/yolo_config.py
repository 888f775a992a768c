"""Read a YOLO dataset's data.yaml, or its plain list of class names."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from weightport.datasets.keypoints import COCO_KEYPOINTS, Skeleton
from weightport.datasets.parsing.annotation_set import Issue
from weightport.datasets.parsing.splits import split_called
from weightport.datasets.parsing.text import TextReader, UnreadableFile, plain_name
from weightport.images import visible_files

MAX_CLASSES = 100_000
_NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt", "names.txt")
_LARGEST_YAML = 2**22


@dataclass(frozen=True)
class YoloConfig:
    """
    Attributes:
        names: None where nothing names the classes. One that was left out is empty.
        places: each split's image folders or lists of images.
        point_size: 2 or 3 numbers to a keypoint.
        task: as the file states it, such as "obb" or "segment".
    """

    path: str = ""
    names: list[str] | None = None
    places: dict[str, list[str]] = field(default_factory=dict)
    skeleton: Skeleton | None = None
    point_size: int = 3
    issues: list[Issue] = field(default_factory=list)
    task: str = ""


def read_data_yaml(path: str, read: TextReader) -> YoloConfig | None:
    """None for YAML of some other kind. Nothing in it is run, `download` included."""
    if os.path.isfile(path) and os.path.getsize(path) > _LARGEST_YAML:
        return None
    text = read.text(path).replace("\t", "  ")
    try:
        # The base loader leaves every value as text, so that a class may be called `no` or `1.10`.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UnreadableFile(path, f"is not valid YAML ({' '.join(str(error).split())})") from error
    if not isinstance(document, dict) or not ("names" in document or {"nc", "train"} <= document.keys()):
        return None
    issues = list(_duplicate_keys(yaml.compose(text, yaml.BaseLoader), os.path.basename(path)))
    places: dict[str, list[str]] = {}
    for key, value in document.items():
        if (split := split_called(key)) and value not in ("", "null", "~"):
            for written in _texts(value if isinstance(value, list) else [value], key, path):
                if found := _located(written, document.get("path"), os.path.dirname(path)):
                    places.setdefault(split, []).append(found)
                elif split != "test":  # Roboflow lists a test split whether or not there is one
                    item = f"{key}: {written} in {os.path.basename(path)}"
                    issues.append(Issue("absent-split", item, split))
    skeleton, point_size = _skeleton(document, path, issues)
    return YoloConfig(
        path, _names(document, path), places, skeleton, point_size, issues, str(document.get("task", ""))
    )


def _duplicate_keys(root: Any, file: str) -> Iterator[Issue]:
    """Those of the document, and of `names` and the like."""
    for mapping in (root, *(value for _, value in root.value if isinstance(value, yaml.MappingNode))):
        lines: dict[str, int] = {}
        for key, _ in mapping.value:
            line = key.start_mark.line + 1
            if key.value in lines:
                yield Issue(
                    "duplicate-key", f"`{key.value}` in lines {lines[key.value]} and {line} of {file}"
                )
            lines[key.value] = line


def config_near(labels: str, top: str, read: TextReader) -> YoloConfig:
    """The class names for a folder of labels, from the nearest file up to the folder `top`."""
    while True:
        _, names = next(visible_files(labels, strict=False), ("", []))
        for name in (name for name in names if name.lower() in ("data.yaml", "dataset.yaml")):
            if config := read_data_yaml(os.path.join(labels, name), read):
                return config
        for path in (os.path.join(labels, name) for name in names if is_name_list(name)):
            if lines := read.lines(path):
                return _listed(lines, read.text(path), path)
        if len(labels) <= len(top):
            return YoloConfig()
        labels = os.path.dirname(labels)


def is_name_list(name: str) -> bool:
    return name.lower() in _NAME_LISTS or name.lower().endswith(".names")


def _listed(lines: list[tuple[int, str]], text: str, path: str) -> YoloConfig:
    """Some tools count a blank line as a class and some do not, so one among the names is reported."""
    blanks = {n for n, line in enumerate(text.split("\n"), 1) if not line.strip()}
    file = os.path.basename(path)
    issues = [
        Issue("blank-class-line", f"line {n - 1} of {file}: {name!r} is taken for class {index}")
        for index, (n, name) in enumerate(lines)
        if n - 1 in blanks
    ]
    if len(lines) > 2 and len(issues) >= len(lines) - 1:  # double-spaced throughout
        issues = []
    return YoloConfig(path, _checked([name for _, name in lines], path), issues=issues)


def _located(written: str, stated_root: Any, home: str) -> str | None:
    """Paths are often another machine's, or start with `../` as Roboflow's do: their ends still fit."""
    parts = [part for part in written.replace("\\", "/").split("/") if part]
    roots = [home]
    if isinstance(stated_root, str) and stated_root:
        stated = stated_root.replace("\\", "/").rstrip("/")
        roots += [os.path.join(home, stated), os.path.join(home, os.path.basename(stated))]
    inside = [part for part in parts if part != ".."]
    tails = [inside[n:] for n in range(max(1, len(inside)))]
    candidates = [os.path.join(root, *tails[0]) for root in roots]
    candidates += [os.path.join(home, *tail) for tail in tails[1:-1]]
    candidates += [os.path.join(root, written.replace("\\", "/")) for root in roots]
    if len(inside) > 1 and (not any(map(split_called, inside[:-1])) or split_called(inside[-1])):
        candidates.append(os.path.join(home, inside[-1]))
    return next((os.path.normpath(path) for path in candidates if os.path.exists(path)), None)


def _names(document: dict[str, Any], path: str) -> list[str] | None:
    names, count = document.get("names"), document.get("nc")
    if isinstance(names, dict):
        if not all(key.isdecimal() and len(key) < 6 for key in names):
            raise UnreadableFile(path, "must number its `names` 0, 1, 2 and so on")
        by_index = dict(zip(map(int, names), _texts(list(names.values()), "names", path), strict=True))
        names = [by_index.get(index, "") for index in range(max(by_index, default=-1) + 1)]
    if not names:
        return None
    names = _texts(names, "names", path)
    if isinstance(count, str) and count.isdecimal() and int(count) != len(names):
        raise UnreadableFile(path, f"has `nc: {count}` and {len(names)} names", "Make the two agree.")
    return _checked(names, path)


def _checked(names: list[str], path: str) -> list[str]:
    if len(names) > MAX_CLASSES:
        raise UnreadableFile(path, f"names more than {MAX_CLASSES:,} classes, which is the limit")
    return [name.strip() for name in names]


def _skeleton(document: dict[str, Any], path: str, issues: list[Issue]) -> tuple[Skeleton | None, int]:
    match document.get("kpt_shape"):
        case None:
            return None, 3
        case [str(count), "2" | "3" as size] if count.isdecimal() and 0 < int(count) < 10_000:
            skeleton = Skeleton.numbered(int(count))
        case _:
            raise UnreadableFile(path, "needs `kpt_shape: [number of keypoints, 2 or 3]`")
    names = document.get("kpt_names")
    if names:
        names = _texts(next(iter(names.values())) if isinstance(names, dict) else names, "kpt_names", path)
        names = [plain_name(name) for name in names]
        if len(set(names)) != len(names) or len(names) != int(count):
            raise UnreadableFile(path, f"needs {count} different `kpt_names`, as `kpt_shape` says")
        skeleton = Skeleton.named(names)
    if "flip_idx" in document:
        try:
            skeleton = skeleton.with_flip(document["flip_idx"])
        except ValueError as error:
            issues.append(Issue("flip-order", f"{os.path.basename(path)}: {error}"))
    person = Skeleton.named(COCO_KEYPOINTS)
    return person if not names and skeleton.flip == person.flip else skeleton, int(size)


def _texts(values: Any, key: str, path: str) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise UnreadableFile(path, f"needs a list of plain values for `{key}`")
    return values
