"""Which annotations to take, where several files or formats describe the same images."""

import os
from dataclasses import replace

import numpy as np

from weightport.datasets.dataset import UNSPLIT, ImageRecord
from weightport.datasets.reading.folder import base_name, stem
from weightport.datasets.reading.source import Source
from weightport.datasets.reading.splits import SPLIT_ORDER

# Where several describe the same images equally fully, the first is taken.
_FORMATS = ("COCO", "Pix3D", "CVAT XML", "Pascal VOC", "YOLO", "LabelMe", "VIA", "CSV")
_USUAL_NAMES = ("instances", "_annotations", "annotations", "via_region_data.json", "data.yaml")
_BROAD = ("trainval", UNSPLIT)


def choose(sources: list[Source], task: str | None) -> tuple[list[Source], list[Source]]:
    """Each image is taken from one source, unless two splits of one format both claim it: that is a fault."""
    if len(sources) == 1:
        return sources, []
    keys = {id(source): [_content_key(image) for image in source.dataset.images] for source in sources}
    labelled: dict[str, set[object]] = {}
    for source in sources:
        own = keys[id(source)]
        labelled.setdefault(source.format, set()).update(
            own[i] for i in np.unique(source.dataset.objects.image)
        )
    most = max(map(len, labelled.values()))

    def preference(source: Source) -> tuple[object, ...]:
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

    taken: list[Source] = []
    passed_over: list[Source] = []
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
            broad = set(source.dataset.split_names) <= set(_BROAD)
            if not fresh or (len(fresh) < len(images) / 2 and not (completes and broad)):
                passed_over.append(source)
                continue
        for n in fresh:
            claims.setdefault(own[n], (source.format, images[n].split))
        taken.append(replace(source, dataset=source.dataset.with_images(fresh)))
    taken.sort(key=lambda source: min(map(SPLIT_ORDER.index, source.dataset.split_names)))
    return taken, passed_over


def _repeats(claim: tuple[str, str] | None, format: str, split: str) -> bool:
    return claim is not None and (claim[0] != format or claim[1] == split or split in _BROAD)


def _content_key(image: ImageRecord) -> object:
    """The same for the copies of an image that exports in different formats carry."""
    try:
        return stem(base_name(image.path)), os.path.getsize(image.path)
    except OSError:
        return stem(base_name(image.name))
