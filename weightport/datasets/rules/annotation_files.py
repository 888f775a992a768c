"""Rules on the annotation files themselves: what was taken, and what could not be read."""

import os
from collections.abc import Iterator
from functools import partial

from weightport.datasets.annotations import UNREAD, Annotations
from weightport.datasets.parsing.annotation_set import AnnotationSet, IssueKind
from weightport.datasets.rules.faults import Fault
from weightport.documents import encoding_note
from weightport.model.findings import Finding, Severity, rule
from weightport.model.words import counted


@rule("unreadable-annotations")
def unreadable_annotations(annotations: Annotations) -> Iterator[Fault]:
    """An annotation file, or an object in one, cannot be read.

    It is an error, because training on the rest would teach the model that those objects are background.
    Each item gives the file, the place and the cause. A file that a split's list names, and a train or
    val path in data.yaml, are warnings when absent, as are lines and cuboids, which enclose no area.
    """
    mend = "Mend them, or export the dataset again."
    report = partial(_issue_faults, annotations, "unreadable-annotations")
    yield from report("unreadable-file", "error", "annotation file", "cannot be read.", mend)
    yield from report("unreadable-object", "error", "annotation", "cannot be read.", mend)
    yield from report(
        "no-area",
        "warning",
        "shape",
        "will be left out: a line or a cuboid gives no box.",
        "Draw objects as boxes, polygons, ellipses or masks.",
    )
    yield from report(
        "absent-file",
        "warning",
        "annotation file",
        "that a split lists cannot be found.",
        "Restore them, or take their names off the list.",
    )
    yield from report(
        "absent-split",
        "warning",
        "path",
        "in the dataset's YAML cannot be found.",
        "Correct the path, or remove the line.",
    )


@rule("unknown-id")
def unknown_id(annotations: Annotations) -> Iterator[Fault]:
    """An annotation refers to an image or a class that the dataset does not list.

    An unknown class is an error: it usually means that classes are counted from 0 in one place and from 1 in
    another, so that every other label is wrong too. Annotations of an unknown image are dropped with a
    warning; they are what remains when images are deleted from a file by hand. Two images with one id are an
    error, since nothing says which of them an annotation means.
    """
    report = partial(_issue_faults, annotations, "unknown-id")
    yield from report(
        "unknown-class",
        "error",
        "annotation",
        "cannot be given a class.",
        "Add the class to the list, and check that both count from the same number.",
    )
    yield from report(
        "unknown-image",
        "warning",
        "annotation",
        "will be dropped: no image has that id.",
        "Add the images to `images`, or remove these annotations.",
    )
    yield from report(
        "repeated-image-id",
        "error",
        "image id",
        "cannot be told from another.",
        "Give each image its own id. This happens when COCO files are joined without renumbering.",
    )


@rule("unnamed-class")
def unnamed_class(annotations: Annotations) -> Iterator[Fault]:
    """A class that has objects has no name, or a list of class names has a blank line in it.

    The class is called by its number. Classes are matched by name, across splits and against a detector's,
    so it may be matched wrongly or not at all. A blank line in YOLO's `classes.txt` is not counted as a
    class; if the labels do count it, every later class has the wrong name.
    """
    report = partial(_issue_faults, annotations, "unnamed-class")
    yield from report(
        "unnamed-class",
        "warning",
        "class",
        "without a name will be called by number.",
        "Name each class in the list.",
    )
    yield from report(
        "blank-class-line",
        "warning",
        "gap",
        "in the list of class names will not count as a class.",
        "Remove the line. If it stands for a class, write that class's name on it.",
    )


@rule("annotation-source")
def annotation_source(annotations: Annotations) -> Iterator[Fault]:
    """Says which annotations were taken, where a folder offers a choice.

    Of several files or formats that describe the same images, one is read, so that no image counts twice.
    To use another, give that file instead of the folder. Files of no known format are listed too, and so is
    the VIA attribute that was taken for the class. It is a warning when `a.xml` names `b.jpg` and both
    `a.jpg` and `b.jpg` exist; `a.jpg` is taken.
    """
    where = str(annotations.path)
    if annotations.passed_over:
        taken = [_described(source) for source in annotations.sources]
        message = (
            f"Took {', '.join(taken[:3])}{' and more' * (len(taken) > 3)}. These describe the same images:"
        )
        used = {(source.format, source.name) for source in annotations.sources}
        items = tuple(
            "part of " * ((source.format, source.name) in used) + _described(source)
            for source in annotations.passed_over
        )
        remedy = "To use one of them instead, give that file rather than the folder."
        yield Fault(
            Finding.note("annotation-source", where=where, message=message, remedy=remedy, items=items)
        )
    if annotations.unrecognised:
        message = f"{counted(len(annotations.unrecognised), 'file', 'was/were')} passed over."
        items = tuple(f"{file} is {kind}" for file, kind in annotations.unrecognised.items())
        yield Fault(Finding.note("annotation-source", where=where, message=message, items=items))
    report = partial(_issue_faults, annotations, "annotation-source")
    yield from report(
        "class-attribute",
        "note",
        "VIA file",
        "could have its classes in several attributes.",
        "To take another, call it `class` in VIA.",
    )
    yield from report(
        "no-class-column",
        "warning",
        "table",
        "may have classes in a column that was not read. Every box is of the class `object`.",
        "If one of these columns holds the class, call it `class`.",
    )
    yield from report(
        "two-images",
        "warning",
        "annotation file",
        "could describe either of two images.",
        "Give each file the name of its image, and the same name inside it.",
    )


@rule("text-encoding")
def text_encoding(annotations: Annotations) -> Iterator[Fault]:
    """An annotation file, a mapping table or a config is not Unicode. The note names the encoding taken.

    That is Western Windows, unless XML declares another. Bytes do not say which code page they are in, so
    a Central European or Turkish name comes out with wrong accents. For a dataset, the note lists the class
    names that are not ASCII as they were read. If one is wrong, save the file as UTF-8.
    """
    if annotations.code_pages:
        names = ", ".join(name for name in annotations.classes if not name.isascii())
        yield Fault(
            encoding_note(annotations.code_pages, (f"class names as read: {names}",) if names else ())
        )


@rule("unlisted-image")
def unlisted_image(annotations: Annotations) -> Iterator[Fault]:
    """Images lie among the annotated ones, and no annotation file mentions them.

    They are not used, since they may well show objects that nobody has labelled yet. To train on one as a
    negative, list it without objects. YOLO is different: there, an image without a label file is a negative.
    """
    if items := annotations.unlisted:
        message = f"{counted(len(items), 'image', 'is/are')} in no annotation file, and will not be used."
        yield Fault(Finding.note("unlisted-image", where=str(annotations.path), message=message, items=items))


def _issue_faults(
    annotations: Annotations,
    name: str,
    kind: IssueKind,
    severity: Severity,
    noun: str,
    rest: str,
    remedy: str,
) -> Iterator[Fault]:
    if items := annotations.issue_items(kind):
        message = f"{counted(len(items), noun)} {rest}"
        finding = Finding(name, severity, str(annotations.path), message, remedy, items=items)
        lost = kind in (*UNREAD, "unreadable-file")
        yield Fault(
            finding, change="left out" if lost else "", stands=True, halts=kind == "repeated-image-id"
        )


def _described(source: AnnotationSet) -> str:
    name = "the files in this folder" if source.name == os.curdir else source.name
    return f"{name} ({source.format}, {counted(len(source.dataset.objects), 'object')})"
