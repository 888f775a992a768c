"""A dataset as it is annotated: the sources that count, joined into one."""

import gc
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from weightport.datasets.dataset import UNSPLIT, Dataset, ImageRecord, Objects
from weightport.datasets.discovery import Discovery
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.reading.folder import Folder, base_name, stem
from weightport.datasets.reading.source import Flaw, Source, in_order
from weightport.datasets.reading.splits import SPLIT_ORDER
from weightport.datasets.rules.faults import counted
from weightport.images import is_image_name
from weightport.model.errors import WeightportError
from weightport.model.results import Progress, silent

# Where several describe the same images equally fully, the first is taken.
FORMATS = ("COCO", "Pix3D", "CVAT XML", "Pascal VOC", "YOLO", "LabelMe", "VIA", "CSV")
_USUAL_NAMES = ("instances", "_annotations", "annotations", "via_region_data.json", "data.yaml")
_BROAD = ("trainval", UNSPLIT)
UNREAD = ("unreadable-object", "no-area", "unknown-image", "unknown-class")


@dataclass(frozen=True)
class Annotations:
    """
    Attributes:
        sources: those that were taken.
        passed_over: other annotations of the same images.
        foreign: files of no known format, with what each is.
        unlisted: images among the annotated ones that nothing annotates.
        unreadable: damaged annotation files, which `flaws` describes.
    """

    path: Path
    folder: Folder
    sources: tuple[Source, ...]
    passed_over: tuple[Source, ...]
    foreign: dict[str, str]
    unreadable: tuple[str, ...]
    unlisted: tuple[str, ...]
    flaws: tuple[Flaw, ...]
    classes: tuple[str, ...]

    @cached_property
    def dataset(self) -> Dataset:
        return joined([source.dataset for source in self.sources], self.classes)

    @property
    def format(self) -> str:
        return " and ".join(dict.fromkeys(source.format for source in self.sources))

    @property
    def split_names(self) -> list[str]:
        names = {name for source in self.sources for name in source.dataset.split_names}
        return sorted(names, key=SPLIT_ORDER.index)

    def counts(self) -> tuple[int, int]:
        """Images and objects. An image that two splits list counts once, and an unreadable object counts."""
        first_split: dict[object, str] = {}
        own = np.array(
            [first_split.setdefault(_identity(i), i.split) == i.split for i in self.dataset.images], bool
        )
        unread = sum(flaw.kind in UNREAD for flaw in self.flaws)
        return len(first_split), int(own[self.dataset.objects.image].sum()) + unread

    def only(self, splits: Collection[str]) -> "Annotations":
        """These splits, with the classes of all."""
        parts = (replace(source, dataset=source.dataset.split(*splits)) for source in self.sources)
        return replace(
            self,
            sources=tuple(part for part in parts if len(part.dataset)),
            flaws=tuple(flaw for flaw in self.flaws if flaw.split is None or flaw.split in splits),
        )


def read_annotations(
    data: str | Path, *, task: str | None = None, progress: Progress = silent
) -> Annotations:
    """`task` decides between files that describe the same images, such as instances and keypoints."""
    path = Path(data)
    if not path.exists():
        raise WeightportError(
            f"{path} does not exist.", "Give a dataset's folder or annotation file.", str(path)
        )
    if path.is_file() and is_image_name(path.name):
        raise WeightportError(
            f"{path} is an image.", "Give a dataset's folder or annotation file.", str(path)
        )
    folder = Folder(path)
    found = Discovery(folder, progress)
    with collection_paused():
        if folder.whole:
            found.read_folder()
        else:
            found.read_file(os.path.abspath(path))
    sources = [source for source in found.sources if len(source.dataset)]
    if not sources:
        raise found.damaged[0] if found.damaged else _nothing_found(path, found, folder)
    taken, passed_over = _choose(sources, task)
    flaws = (*found.flaws(), *dict.fromkeys(flaw for source in taken for flaw in source.flaws))
    foreign = {folder.relative(file): kind for file, kind in found.foreign.items()}
    unreadable = tuple(error.where for error in found.damaged)
    return Annotations(
        path,
        folder,
        tuple(taken),
        tuple(passed_over),
        foreign,
        unreadable,
        _unlisted(sources, folder),
        flaws,
        _classes(taken),
    )


@contextmanager
def collection_paused() -> Iterator[None]:
    """The garbage collector would walk millions of new objects again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def joined(parts: Sequence[Dataset], classes: Sequence[str]) -> Dataset:
    """Classes and keypoints are matched by name, since ids can differ from file to file."""
    own_ids: dict[str, int | str] = {}
    for part in parts:
        for name, own in zip(part.classes, part.class_ids, strict=True):
            own_ids.setdefault(name, own)
    class_ids = tuple(own_ids.get(name, -1) for name in classes)
    if len(own_ids) < len(classes) or len(set(class_ids)) < len(classes):
        class_ids = parts[0].with_classes(classes).class_ids
    if len(parts) == 1 and parts[0].classes == tuple(classes):
        return parts[0]

    skeleton = Skeleton.union([part.skeleton for part in parts if part.skeleton])
    position = {name: label for label, name in enumerate(classes)}
    tables, first_image = [], 0
    for part in parts:
        keypoints = np.zeros((len(part.objects), len(skeleton.names), 3))
        if part.skeleton:
            keypoints[:, [skeleton.names.index(name) for name in part.skeleton.names]] = (
                part.objects.keypoints
            )
        labels = np.array([position[name] for name in part.classes], np.int64)[part.objects.labels]
        tables.append(
            replace(part.objects, image=part.objects.image + first_image, labels=labels, keypoints=keypoints)
        )
        first_image += len(part)
    columns = (
        np.concatenate([getattr(table, column.name) for table in tables]) for column in fields(Objects)
    )
    images = tuple(image for part in parts for image in part.images)
    return Dataset(images, Objects(*columns), tuple(classes), class_ids, skeleton if skeleton.names else None)


def _unlisted(sources: Sequence[Source], folder: Folder) -> tuple[str, ...]:
    if not folder.whole:
        return ()
    paths = {image.path for source in sources for image in source.dataset.images}
    places = {path.rpartition(os.sep)[0] for path in paths}
    beside = (place + os.sep + name for place in sorted(places) for name in folder.files.get(place, ()))
    return tuple(folder.relative(path) for path in beside if path not in paths and is_image_name(path))


def _classes(sources: Sequence[Source]) -> tuple[str, ...]:
    """In the declared order. Formats that declare none are sorted, however their folders divide them."""
    names = tuple(dict.fromkeys(name for source in sources for name in source.dataset.classes))
    undeclared = all(source.format in ("Pascal VOC", "LabelMe", "VIA", "CSV") for source in sources)
    return tuple(in_order(names)) if undeclared else names


def _choose(sources: list[Source], task: str | None) -> tuple[list[Source], list[Source]]:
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
            FORMATS.index(source.format),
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


def _identity(image: ImageRecord) -> object:
    return image.path or (image.name, image.split)


def _nothing_found(path: Path, found: Discovery, folder: Folder) -> WeightportError:
    remedy = "Export the labels as COCO json, Pascal VOC, YOLO, a CSV of boxes, CVAT XML, LabelMe or VIA."
    if not folder.whole:
        kind = next(iter(found.foreign.values()), "a file that lists no images")
        return WeightportError(f"{path} is {kind}.", remedy, str(path))
    names = [name for own in folder.files.values() for name in own]
    images = sum(map(is_image_name, names))
    message = f"{path} holds {counted(images, 'image')} and no annotations of a known format."
    for kind, count in Counter(found.foreign.values()).most_common(3):
        example = folder.relative(next(file for file, own in found.foreign.items() if own == kind))
        message += f"\n{example}{f', like {count - 1:,} more,' if count > 1 else ''} is {kind}."
    if archive := next(
        (name for name in names if name.lower().endswith((".zip", ".tar", ".gz", ".tgz"))), None
    ):
        remedy = f"Unpack {archive}, if the dataset is in it."
    elif not found.foreign and images:
        remedy = "Give the folder that holds both the images and their labels, or the annotation file."
    return WeightportError(message, remedy, str(path))
