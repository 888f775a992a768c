"""`read_annotations`: find a dataset's annotation files, read them, and join them into one `Dataset`."""

import gc
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from weightport.datasets.dataset import Dataset, joined
from weightport.datasets.discovery import Discovery
from weightport.datasets.parsing.annotation_set import AnnotationSet, Issue, IssueKind, in_order
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.splits import SPLIT_ORDER
from weightport.datasets.precedence import choose
from weightport.datasets.stated_splits import with_listed_splits
from weightport.images import is_image_name
from weightport.model.errors import WeightportError
from weightport.model.meshes import Pose
from weightport.model.results import Progress, silent
from weightport.model.words import counted

_LISTS = (".txt", ".names", ".labels", ".yaml", ".yml", ".lst")
_UNREAD = ("unreadable-object", "no-area", "unknown-image", "unknown-class")


@dataclass(frozen=True)
class Annotations:
    """All that was read of a dataset, before any check or repair.

    Attributes:
        sources: those that were taken.
        passed_over: other annotations of the same images.
        unrecognised: files of no known format, with what each is.
        unlisted: images among the annotated ones that nothing annotates.
        code_pages: the encoding that was taken for each file that is not Unicode.
        unreadable: damaged annotation files, which `issues` describes.
    """

    path: Path
    folder: Folder
    sources: Sequence[AnnotationSet]
    passed_over: Sequence[AnnotationSet]
    unrecognised: dict[str, str]
    unreadable: tuple[str, ...]
    unlisted: tuple[str, ...]
    issues: tuple[Issue, ...]
    classes: tuple[str, ...]
    code_pages: dict[str, str]
    split_lists: tuple[str, ...] = ()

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
        dataset = self.dataset.distinct()
        unread = {issue.item for issue in self.issues if issue.kind in _UNREAD}
        return len({image.identity for image in dataset.images}), len(dataset.objects) + len(unread)

    def issue_items(self, kind: IssueKind) -> tuple[str, ...]:
        return tuple(issue.item for issue in self.issues if issue.kind == kind)

    def files(self) -> Iterator[Path]:
        """Annotations, images, masks and meshes, and any file that may list the classes or a split."""
        root = self.folder.root
        for source in (*self.sources, *self.passed_over):
            images, objects = source.dataset.images, source.dataset.objects
            names = {source.name, *(name for image in images for name in (image.source, image.path))}
            yield from (Path(root, name) for name in names if name)
            yield from (mask for mask in objects.masks if isinstance(mask, Path))
            for pose in objects.poses:
                if isinstance(pose, Pose):
                    yield from filter(None, (pose.model, pose.voxels))
        yield from (Path(root, name) for name in (*self.unreadable, *self.split_lists))
        for place, listed in self.folder.files.items():
            yield from (Path(place, name) for name in listed if name.lower().endswith(_LISTS))

    def only(self, splits: Collection[str]) -> "Annotations":
        """These splits, with the classes of all."""
        parts = (replace(source, dataset=source.dataset.split(*splits)) for source in self.sources)
        return replace(
            self,
            sources=tuple(part for part in parts if len(part.dataset)),
            issues=tuple(issue for issue in self.issues if issue.split is None or issue.split in splits),
        )


def read_annotations(
    data: str | Path, *, task: str | None = None, progress: Progress = silent
) -> Annotations:
    """`task` decides between files that describe the same images, such as instances and keypoints."""
    path = Path(data)
    if not path.exists() or (path.is_file() and is_image_name(path.name)):
        cause = "is an image" if path.exists() else "does not exist"
        raise WeightportError(f"{path} {cause}.", "Give a dataset's folder or annotation file.", str(path))
    folder = Folder(path)
    found = Discovery(folder, progress)
    with collection_paused(), np.errstate(all="ignore"):  # NaN and infinity are left for the rules
        if folder.whole:
            found.read_folder()
        else:
            found.read_file(os.path.abspath(path))
    sources = [source for source in found.sources if len(source.dataset)]
    if not sources:
        raise found.damaged[0] if found.damaged else _nothing_found(path, found, folder)
    taken, passed_over = choose(sources, task)
    taken, lists = with_listed_splits(taken, folder, {source.name for source in sources})
    found.unrecognised = {file: kind for file, kind in found.unrecognised.items() if file not in lists}
    issues = (*found.issues(), *dict.fromkeys(issue for source in taken for issue in source.issues))
    unrecognised = {folder.relative(file): kind for file, kind in found.unrecognised.items()}
    code_pages = {
        folder.relative(f): page for f, page in folder.read.code_pages.items() if f not in found.unrecognised
    }
    unreadable, unlisted = tuple(error.where for error in found.damaged), _unlisted(sources, folder)
    return Annotations(
        path,
        folder,
        taken,
        passed_over,
        unrecognised,
        unreadable,
        unlisted,
        issues,
        _classes(taken),
        code_pages,
        tuple(sorted(lists)),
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


def _unlisted(sources: Sequence[AnnotationSet], folder: Folder) -> tuple[str, ...]:
    if not folder.whole:
        return ()
    paths = {image.path for source in sources for image in source.dataset.images}
    places = {path.rpartition(os.sep)[0] for path in paths}
    beside = (place + os.sep + name for place in sorted(places) for name in folder.files.get(place, ()))
    return tuple(folder.relative(path) for path in beside if path not in paths and is_image_name(path))


def _classes(sources: Sequence[AnnotationSet]) -> tuple[str, ...]:
    """In the declared order. Formats that declare none are sorted, however their folders divide them."""
    names = tuple(dict.fromkeys(name for source in sources for name in source.dataset.classes))
    undeclared = all(source.format in ("Pascal VOC", "LabelMe", "VIA", "CSV") for source in sources)
    return tuple(in_order(names)) if undeclared else names


def _nothing_found(path: Path, found: Discovery, folder: Folder) -> WeightportError:
    remedy = (
        "Export the labels as COCO json, Pascal VOC, YOLO, a CSV of boxes, CVAT XML, LabelMe, VIA or masks."
    )
    if not folder.whole:
        kind = next(iter(found.unrecognised.values()), "a file that lists no images")
        return WeightportError(f"{path} is {kind}.", remedy, str(path))
    names = [name for own in folder.files.values() for name in own]
    images = sum(map(is_image_name, names))
    message = f"{path} holds {counted(images, 'image')} and no annotations of a known format."
    for kind, count in Counter(found.unrecognised.values()).most_common(3):
        example = folder.relative(next(file for file, own in found.unrecognised.items() if own == kind))
        message += f" {example}{f', like {count - 1:,} more,' if count > 1 else ''} is {kind}."
    if archives := [name for name in names if name.lower().endswith((".zip", ".tar", ".gz", ".tgz"))]:
        remedy = f"Unpack {archives[0]}, if the dataset is in it."
    elif not found.unrecognised and images:
        remedy = "Give the folder that holds both the images and their labels, or the annotation file."
    return WeightportError(message, remedy, str(path))
