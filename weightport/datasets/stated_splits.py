"""Give a split to images whose own annotations state none, from anything else in the dataset that does."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from weightport.datasets.dataset import UNSPLIT, ImageRecord, joined
from weightport.datasets.parsing.annotation_set import AnnotationSet
from weightport.datasets.parsing.folder import Folder, stem
from weightport.datasets.parsing.splits import BROAD_SPLITS, SPLIT_ORDER, common_split, split_called, split_in
from weightport.datasets.parsing.text import UnreadableFile

_LISTS = (".txt", ".csv", ".tsv", ".lst", ".json")
_LIST_WORDS = re.compile(r"(file)?(lists?|names|files|ids|splits)", re.IGNORECASE)
_ABOUT_SPLITS = re.compile("split|subset|partition|metadata", re.IGNORECASE)
_SPLIT_COLUMNS = ("split", "subset", "set", "partition")
_LARGEST_LIST = 2**26


def with_splits(source: AnnotationSet, splits: Sequence[Iterable[str]]) -> AnnotationSet:
    """Move each image of a broad split to those in `splits`. An image with two is listed in both."""
    dataset, rows = source.dataset, dict[str, list[int]]()
    for n, (image, stated) in enumerate(zip(dataset.images, splits, strict=True)):
        narrow = set(stated) - set(BROAD_SPLITS) if image.split in BROAD_SPLITS else set()
        for split in narrow or [image.split]:
            rows.setdefault(split, []).append(n)
    if all(dataset.images[n].split == split for split, own in rows.items() for n in own):
        return source
    parts = []
    for split in sorted(rows, key=SPLIT_ORDER.index):
        part = dataset.with_images(rows[split])
        parts.append(replace(part, images=tuple(replace(image, split=split) for image in part.images)))
    # An issue that kept the old split would be left out with it when a command takes train or val.
    new = common_split(rows)
    issues = (issue._replace(split=new) if issue.split in BROAD_SPLITS else issue for issue in source.issues)
    return replace(source, dataset=joined(parts, dataset.classes), issues=tuple(issues))


def with_listed_splits(
    sources: Sequence[AnnotationSet], folder: Folder, annotation_files: set[str]
) -> tuple[list[AnnotationSet], set[str]]:
    """From lists of names, and else from the images' own folders. Also gives the lists that were used."""
    unsplit = [i for source in sources for i in source.dataset.images if i.split in BROAD_SPLITS]
    if not unsplit:
        return list(sources), set()
    stated: dict[str, set[str]] = {}
    used = set()
    by_stem: dict[str, list[ImageRecord]] = {}
    for image in unsplit:
        by_stem.setdefault(_parts(image.path or image.name)[-1], []).append(image)
    for path in _lists(folder, annotation_files):
        for name, split in _entries(path, folder):
            for image in _named(name, by_stem):
                stated.setdefault(image.path or image.name, set()).add(split)
                used.add(path)
    if not stated:
        homes = {image.path: _split_of_folder(image.path, folder) for image in unsplit if image.path}
        # One such folder among the images of a single file is only where they happen to lie.
        stated = {path: {split} for path, split in homes.items()} if len(set(homes.values())) > 1 else {}
    return [
        with_splits(source, [stated.get(image.path or image.name, ()) for image in source.dataset.images])
        for source in sources
    ], used


def _lists(folder: Folder, annotation_files: set[str]) -> Iterator[str]:
    for place, names in folder.files.items() if folder.whole else ():
        is_for_voc = "ImageSets" in place and os.path.basename(place) not in ("Main", "ImageSets")
        for name in () if is_for_voc else names:
            own, suffix = os.path.splitext(name)
            if suffix.lower() in _LISTS and (_split_of_list(name) or _ABOUT_SPLITS.search(own)):
                path = os.path.join(place, name)
                is_new = folder.relative(path) not in annotation_files and os.path.isfile(path)
                if is_new and os.path.getsize(path) <= _LARGEST_LIST:
                    yield path


def _split_of_list(name: str) -> str | None:
    return split_called(_LIST_WORDS.sub("_", os.path.splitext(name)[0]))


def _entries(path: str, folder: Folder) -> Iterator[tuple[str, str]]:
    """Each thing in the file that may be an image's name, with its split."""
    own = _split_of_list(os.path.basename(path))
    with suppress(UnreadableFile, csv.Error):  # one that matters is reported as an annotation file
        if path.lower().endswith(".json"):
            yield from _json_entries(folder.read.json(path), own)
            return
        lines = [line for _, line in folder.read.lines(path)]
        delimiter = max(",;\t", key=lines[0].count) if lines else ","
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter) if row]
        header = [cell.lower() for cell in rows[0]] if rows else []
        column = next((header.index(name) for name in _SPLIT_COLUMNS if name in header), None)
        named = next((n for n, cell in enumerate(header) if re.search("file|image|name|path|id$", cell)), 0)
        for row in rows:
            stated = row[column] if column is not None and column < len(row) else row[-1]
            if (split := own or split_called(stated)) and named < len(row):
                yield row[named], split


def _json_entries(document: Any, own: str | None) -> Iterator[tuple[str, str]]:
    """A list of names, {"train": [names], ...} or {name: "train", ...}."""
    for key, value in document.items() if isinstance(document, dict) else [(own or "", document)]:
        if isinstance(value, list) and (split := split_called(key)):
            yield from ((name, split) for name in value if isinstance(name, str))
        elif isinstance(value, str) and (split := split_in(value)):
            yield key, split


def _named(name: str, by_stem: dict[str, list[ImageRecord]]) -> list[ImageRecord]:
    """Of images that share a name, those whose folders agree with it most."""
    parts = _parts(name)
    images = by_stem.get(parts[-1], [])
    shared = [len(os.path.commonprefix([parts[::-1], _parts(image.path)[::-1]])) for image in images]  # noqa: RUF071
    return [image for image, count in zip(images, shared, strict=True) if count == max(shared)]


def _parts(name: str) -> list[str]:
    *folders, last = name.replace("\\", "/").split("/")
    return [*folders, stem(re.sub(r"\.(xml|json|txt)$", "", last, flags=re.IGNORECASE))]


def _split_of_folder(path: str, folder: Folder) -> str:
    names = os.path.dirname(folder.relative(path)).split(os.sep)
    return next(filter(None, map(split_called, reversed(names))), UNSPLIT)
