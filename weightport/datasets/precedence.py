"""Choose which annotations to take, where several files or formats describe the same images."""

import hashlib
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.parsing.annotation_set import AnnotationSet
from weightport.datasets.parsing.folder import base_name, stem
from weightport.datasets.parsing.splits import BROAD_SPLITS, SPLIT_ORDER
from weightport.datasets.stated_splits import with_splits

# Where several describe the same images equally fully, the first is taken.
_FORMATS = ("COCO", "Pix3D", "CVAT XML", "Pascal VOC", "YOLO", "LabelMe", "VIA", "CSV", "instance masks")
_USUAL_NAMES = ("instances", "_annotations", "annotations", "via_region_data.json", "data.yaml")


def choose(sources: list[AnnotationSet], task: str | None) -> tuple[list[AnnotationSet], list[AnnotationSet]]:
    """Each image is taken from one source, unless two splits of one format both claim it: that is a fault."""
    if len(sources) == 1:
        return sources, []
    keys = dict(zip(map(id, sources), _content_keys(sources), strict=True))
    labelled: dict[str, set[object]] = {}
    for source in sources:
        own = keys[id(source)]
        labelled.setdefault(source.format, set()).update(
            own[i] for i in np.unique(source.dataset.objects.image)
        )
    most = max(map(len, labelled.values()))

    def preference(source: AnnotationSet) -> tuple[object, ...]:
        splits, name = source.dataset.split_names, os.path.basename(source.name)
        return (
            task is not None and task not in source.dataset.tasks,
            len(labelled[source.format]) < 0.9 * most,
            _FORMATS.index(source.format),
            not len(source.dataset.objects),
            min(map(SPLIT_ORDER.index, splits)),
            not name.startswith(_USUAL_NAMES),
            -len(source.dataset),
            source.name,
        )

    stated: dict[object, set[str]] = {}
    for source in sources:
        for key, image in zip(keys[id(source)], source.dataset.images, strict=True):
            stated.setdefault(key, set()).add(image.split)

    taken: list[AnnotationSet] = []
    passed_over: list[AnnotationSet] = []
    claims: dict[object, tuple[str, str]] = {}
    for source in sorted(sources, key=preference):
        images, own = source.dataset.images, keys[id(source)]
        fresh = [
            n for n, key in enumerate(own) if not _repeats(claims.get(key), source.format, images[n].split)
        ]
        if len(fresh) < len(images):
            rivals = {claims[key] for key in own if key in claims}
            # Beside val.json alone, trainval.json is the only source of the training images.
            completes = all(format == source.format and split in ("val", "test") for format, split in rivals)
            broad = set(source.dataset.split_names) <= set(BROAD_SPLITS)
            if not fresh or (len(fresh) < len(images) / 2 and not (completes and broad)):
                passed_over.append(source)
                continue
            repeated = np.setdiff1d(np.arange(len(images)), fresh)
            passed_over.append(replace(source, dataset=source.dataset.with_images(repeated)))
        for n in fresh:
            claims.setdefault(own[n], (source.format, images[n].split))
        # Annotations that are passed over may be the only ones that state the split.
        part = replace(source, dataset=source.dataset.with_images(fresh))
        taken.append(with_splits(part, [stated[own[n]] for n in fresh]))
    taken.sort(key=lambda source: min(map(SPLIT_ORDER.index, source.dataset.split_names)))
    return taken, passed_over


def _repeats(claim: tuple[str, str] | None, format: str, split: str) -> bool:
    return claim is not None and (claim[0] != format or claim[1] == split or split in BROAD_SPLITS)


def _content_keys(sources: list[AnnotationSet]) -> list[list[object]]:
    """A key for each image, the same for the copies of it that exports in different formats carry.

    Bytes are read only where name and size agree, as they also do for the bitmaps of two videos.
    """
    listed = [[(image.path, _name_and_size(image)) for image in source.dataset.images] for source in sources]
    files = Counter(key for _, key in set(chain.from_iterable(listed)))
    digest = cache(_digest)
    return [[(key, digest(path)) if files[key] > 1 else key for path, key in own] for own in listed]


def _name_and_size(image: ImageRecord) -> object:
    try:
        return stem(base_name(image.path)), os.path.getsize(image.path)
    except OSError:
        return stem(base_name(image.name))


def _digest(path: str) -> bytes:
    """Empty for a file that cannot be read, which the rules report."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return hashlib.file_digest(file, "sha1").digest()
    return b""
