"""Folders of instance masks: an image of labels for each photo, or a folder with one mask for each object."""

import os
import re
from collections.abc import Iterator

import numpy as np
from PIL import Image

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.masks import Patch, encode_patch
from weightport.datasets.parsing.annotation_set import UNNAMED_CLASS, AnnotationSet, Collector, Issue, Shape
from weightport.datasets.parsing.folder import Folder, stem
from weightport.images import UnreadableImage, is_image_name, read_values
from weightport.model.results import Progress, Step

FORMAT = "instance masks"
_OF_MASKS = re.compile(r"mask|instance|segmentationobject|^(labels?|gt|ground.?truth|annotations?)$", re.I)
_ENDING = re.compile(r"[-_. ]?(masks?|labels?|instances?|inst|seg|gt)$")
_LOSSLESS = (".png", ".tif", ".tiff", ".bmp", ".gif")
_VOID = 255  # in a palette, as VOC marks outlines
_SCATTERED = 0.5  # the share of an image's objects in several pieces, from which its values look like classes


def read_mask_folders(folder: Folder, progress: Progress) -> list[AnnotationSet]:
    masks = _masks_by_photo(folder)
    collectors: dict[str, Collector] = {}
    for done, (photo, files) in enumerate(masks.items(), 1):
        split = folder.split_of(os.path.dirname(photo))
        if split not in collectors:
            places = [
                files[0] for own, files in masks.items() if folder.split_of(os.path.dirname(own)) == split
            ]
            collectors[split] = Collector(
                FORMAT, os.path.commonpath(list(map(os.path.dirname, places))), folder
            )
        _add_photo(collectors[split], photo, files, split)
        progress(Step("Reading masks", done, len(masks)))
    return [collector.finish() for collector in collectors.values()]


def _masks_by_photo(folder: Folder) -> dict[str, list[str]]:
    photos: dict[str, list[str]] = {}
    masks = []
    for place, names in folder.files.items():
        parts = folder.relative(place).split(os.sep)
        for name in filter(is_image_name, names):
            is_mask = any(map(_OF_MASKS.search, parts)) or re.search(r"[-_. ]masks?$", stem(name))
            if is_mask and name.lower().endswith(_LOSSLESS):
                masks.append(os.path.join(place, name))
            elif not is_mask and "segmentationclass" not in place.lower():
                photos.setdefault(stem(name), []).append(os.path.join(place, name))
    paired: dict[str, list[str]] = {}
    for mask in masks:
        *above, name = folder.relative(mask).split(os.sep)
        # A folder that is named after the photo outweighs a mask's own name, which may be just its number.
        keys = (*map(stem, reversed(above)), stem(name), _ENDING.sub("", stem(name)))
        if candidates := next((photos[key] for key in keys if key in photos), None):
            split = folder.split_of(os.path.dirname(mask))
            nearest = max(
                candidates,
                key=lambda photo: (
                    folder.split_of(os.path.dirname(photo)) == split,
                    len(os.path.commonpath([photo, mask])),
                ),
            )
            paired.setdefault(nearest, []).append(mask)
    return paired


def _add_photo(collector: Collector, photo: str, files: list[str], split: str) -> None:
    source = collector.folder.relative(files[0] if len(files) == 1 else os.path.dirname(files[0]))
    try:
        labels = _labels(files[0])
        height, width = labels.shape
        # The size is the masks', so that the checks hold it against the photo's.
        record = ImageRecord(os.path.basename(photo), photo, width, height, source=source, split=split)
        image = collector.add_image(record)
        for file in files:
            labels = labels if file == files[0] else _labels(file)
            if labels.shape != (height, width):
                raise UnreadableImage(file, "has another size than the other masks of its image")
            is_alone = len(files) == 1 and stem(os.path.basename(photo)) in stem(os.path.basename(file))
            for place, patch in _objects(labels, collector, image, is_alone):
                place = place if is_alone else os.path.basename(file)
                collector.add_object(
                    image, Shape(UNNAMED_CLASS, place, patch.box, encode_patch(patch, width, height))
                )
    except UnreadableImage as error:
        item = f"{collector.folder.relative(error.where)} {error.cause}"
        collector.issues.append(Issue("unreadable-file", item, split))


def _labels(path: str) -> np.ndarray:
    """(height, width): 0 for the background, and from 1 a number for each value or colour."""
    values, has_alpha = read_values(path, upright=False)
    codes = np.zeros(values.shape[:2], np.int64)
    for band in np.moveaxis(values[..., : min(3, values.shape[2] - has_alpha)], 2, 0):
        codes = codes * 65536 + np.nan_to_num(band).astype(np.int64)
    if path.lower().endswith(".png"):
        with Image.open(path) as image:
            if image.mode == "P":
                codes = np.array(image, np.int64)
                codes[codes == _VOID] = 0 if len(np.unique(codes)) > 2 else _VOID
    codes = codes.clip(min=0)
    return np.searchsorted(np.union1d(codes, [0]), codes)


def _objects(
    labels: np.ndarray, collector: Collector, image: int, is_alone: bool
) -> Iterator[tuple[str, Patch]]:
    from scipy import ndimage  # slow to import

    touching = np.ones((3, 3))
    if is_alone and labels.max() == 1:
        labels, count = ndimage.label(labels, touching)
        if count > 1:
            collector.add_issue(
                "mask-meaning", image, "its mask", f"one value, so its {count} regions are the objects"
            )
    scattered = 0
    for number, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        pixels = labels[rows, columns] == number
        scattered += ndimage.label(pixels, touching)[1] > 1
        yield f"object {number}", Patch(columns.start, rows.start, pixels)
    if scattered > 1 and scattered >= _SCATTERED * labels.max():
        cause = (
            f"{scattered} of its {labels.max()} values lie in several pieces, as classes or blurred edges do"
        )
        collector.add_issue("mask-meaning", image, "its mask", cause)
