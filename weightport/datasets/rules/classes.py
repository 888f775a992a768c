"""Rules on classes, crowd flags and ids."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from weightport.datasets.annotations import Annotations
from weightport.datasets.dataset import Dataset
from weightport.datasets.rules.faults import Fault, share
from weightport.documents import WESTERN
from weightport.model.findings import rule
from weightport.model.words import counted

# Western accents come one or two at a time, within a word. More are another script, read as Western.
_ACCENT = f"[\x80-\xff{bytes(range(0x80, 0xA0)).decode('cp1252', 'ignore')}]"
_GARBLED = re.compile(f"{_ACCENT}{{3}}|(?<![A-Za-z]){_ACCENT}{{2}}(?![A-Za-z])")


@rule("similar-class-names")
def similar_class_names(dataset: Dataset, annotations: Annotations) -> Iterator[Fault]:
    """Two classes have names that differ only by case or spaces, so one kind of object is learnt as two.

    Names that are equal but for spaces around them are merged. Others are left, since `a` and `A` can be
    meant to differ. Names that could not be decoded cannot be told apart at all, which is an error.
    """
    report = partial(Fault, "similar-class-names")
    western = any(encoding in WESTERN for encoding in annotations.code_pages.values())
    undecoded = [name for name in dataset.classes if "\ufffd" in name or (western and _GARBLED.search(name))]
    if undecoded:
        message = "Some class names are garbled, because the file is not UTF-8 and states no encoding."
        yield report("error", message, "Save the files as UTF-8.", tuple(undecoded), halts=True)
    if repeated := annotations.issue_items("repeated-class"):
        message = f"{counted(len(repeated), 'class', 'is/are')} listed twice, and will be merged."
        yield report("warning", message, "Keep one of each.", repeated, change="merged")
    groups = defaultdict(list)
    for name, count in zip(dataset.classes, dataset.class_counts.tolist(), strict=True):
        key = re.sub(r"[\s_]|(?<=\w)\.$", "", unicodedata.normalize("NFKC", name).casefold())
        groups[key].append(f"{name!r} ({counted(count, 'object')})")
    if similar := tuple(" and ".join(group) for group in groups.values() if len(group) > 1):
        message = f"{counted(len(similar), 'class', 'is/are')} spelt in several ways."
        yield report("warning", message, "If they mean the same, give them one name.", similar)


@rule("empty-class")
def empty_class(dataset: Dataset) -> Iterator[Fault]:
    """A class has no examples to learn from.

    It keeps its row in the head and is never predicted. That is harmless, and a note, when it has no objects
    at all: exports often list a project's every class. It is a warning when a class has ten or more objects
    in the other splits and none in train, because each of them will count as a miss.
    """
    learnt = ~dataset.objects.crowd
    everywhere, trained = (
        dataset.count_classes(learnt),
        dataset.count_classes(learnt & dataset.in_split("train")),
    )
    if not everywhere.any():
        return
    if unused := tuple(dataset.classes[label] for label in np.flatnonzero(everywhere == 0)):
        message = f"{share(len(unused), len(dataset.classes), 'class', 'has/have')} no examples."
        yield Fault("empty-class", "note", message, items=unused)
    if len(absent := np.flatnonzero((everywhere > 0) & (trained == 0) & trained.any())):
        items = tuple(f"{dataset.classes[k]}: {counted(everywhere[k], 'object')} elsewhere" for k in absent)
        message = f"{counted(len(items), 'class', 'has/have')} no examples in train, and cannot be learnt."
        remedy = "Move some of their images to train, or label more."
        yield Fault(
            "empty-class", "warning" if everywhere[absent].max() >= 10 else "note", message, remedy, items
        )


@rule("all-crowd")
def all_crowd(dataset: Dataset) -> Iterator[Fault]:
    """Every object of a split, or of a class, is marked as a crowd.

    Crowd regions are ignored in training and scoring, so there is nothing to learn. Some converters set
    `iscrowd` on every run-length mask. It is an error for a split and a warning for a class.
    """
    objects = dataset.objects
    remedy = "Set iscrowd to 0, except on regions that cover many objects at once."
    remaining = objects.crowd.copy()
    for split in dataset.split_names if remaining.any() else ():
        rows = np.flatnonzero(dataset.in_split(split))
        if len(rows) and objects.crowd[rows].all():
            remaining[rows] = False
            scope = f" of {split}" if len(dataset.split_names) > 1 else ""
            message = (
                f"Every object{scope} is marked as a crowd ({len(rows):,} in all), and crowds are ignored."
            )
            yield Fault("all-crowd", "error", message, remedy, objects=rows)
    rows = np.flatnonzero(remaining & ~np.isin(objects.labels, objects.labels[~objects.crowd]))
    if len(rows):
        names = ", ".join(dataset.classes[label] for label in np.unique(objects.labels[rows])[:5])
        message = f"Every object of some classes ({names}) is marked as a crowd, and crowds are ignored."
        yield Fault("all-crowd", "warning", message, remedy, objects=rows)


@rule("no-objects")
def no_objects(dataset: Dataset, annotations: Annotations) -> Iterator[Fault]:
    """A split has no usable object, so it can neither teach nor score.

    Single images without objects are fine: they teach the model what background looks like. A test split
    without labels is common, and only a note.
    """
    labelled = {dataset.images[image].split for image in np.unique(dataset.objects.image).tolist()}
    remedy = "Check that the export included the labels, and see above for any that were dropped."
    if not labelled:
        yield Fault("no-objects", "error", f"{annotations.path} has no usable objects.", remedy)
        return
    for split in (split for split in dataset.split_names if split not in labelled):
        needed = split in ("train", "val", "trainval")
        message = f"The {split} split has no usable objects."
        yield Fault("no-objects", "error" if needed else "note", message, remedy if needed else "")


@rule("annotation-ids")
def annotation_ids(dataset: Dataset) -> Iterator[Fault]:
    """Annotation ids repeat within a file, or start at 0.

    weightport numbers annotations afresh and is not affected. pycocotools is: it keeps one annotation for
    each id, and takes id 0 for "unmatched", so that perfect detections score under 100. `--fix` renumbers.
    """
    ids = dataset.objects.ids
    rows = np.arange(len(ids))
    if ids.dtype == object:
        rows = rows[np.array([type(own) is int and abs(own) < 2**63 for own in ids], bool)]
    numbers = ids[rows].astype(np.int64)
    files: dict[tuple[str, str], int] = {}
    of_image = [files.setdefault((image.source, image.split), len(files)) for image in dataset.images]
    file = np.array(of_image, np.int64)[dataset.objects.image[rows]]
    order = np.lexsort((numbers, file))
    repeats = np.sort(rows[order[1:][(np.diff(numbers[order]) == 0) & (np.diff(file[order]) == 0)]])
    remedy = "For other tools, write a renumbered copy with check-data --fix."
    if len(repeats):
        message = f"{counted(len(repeats), 'annotation', 'has/have')} the id of another."
        yield Fault("annotation-ids", "warning", message, remedy, objects=repeats, change="renumbered")
    if len(zeros := np.setdiff1d(rows[numbers == 0], repeats)):
        message = "Annotation ids start at 0, which pycocotools scores as a miss. weightport is not affected."
        yield Fault("annotation-ids", "note", message, remedy, objects=zeros, change="renumbered")
