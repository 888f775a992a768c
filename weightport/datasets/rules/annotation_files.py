"""Rules on the annotation files themselves: what was taken, and what could not be read."""

import os
from collections.abc import Iterator
from functools import partial

from weightport.datasets.annotations import Annotations
from weightport.datasets.parsing.annotation_set import AnnotationSet
from weightport.datasets.rules.faults import Fault
from weightport.documents import encoding_note
from weightport.model.findings import Finding, rule
from weightport.model.words import counted


@rule("unreadable-annotations")
def unreadable_annotations(annotations: Annotations) -> Iterator[Fault]:
    """An annotation file, or an object in one, cannot be read.

    It is an error, because training on the rest would teach the model that those objects are background.
    Each item gives the file, the place and the cause. A file that a split's list names, and a train or
    val path in data.yaml, are warnings when absent, as are lines and cuboids, which enclose no area.
    """
    report = partial(Fault, "unreadable-annotations")
    unreadable = partial(report, "error", remedy="Mend them, or export the dataset again.", lost=True)
    if items := annotations.issue_items("unreadable-file"):
        yield unreadable(f"{counted(len(items), 'annotation file')} cannot be read.", items=items)
    if items := annotations.issue_items("unreadable-object"):
        yield unreadable(f"{counted(len(items), 'annotation')} cannot be read.", items=items)
    if items := annotations.issue_items("no-area"):
        message = f"{counted(len(items), 'shape')} will be left out: a line or a cuboid gives no box."
        remedy = "Draw objects as boxes, polygons, ellipses or masks."
        yield report("warning", message, remedy, items, lost=True)
    if items := annotations.issue_items("absent-file"):
        message = f"{counted(len(items), 'annotation file')} that a split lists cannot be found."
        yield report("warning", message, "Restore them, or take their names off the list.", items)
    if items := annotations.issue_items("absent-split"):
        message = f"{counted(len(items), 'path')} in the dataset's YAML cannot be found."
        yield report("warning", message, "Correct the path, or remove the line.", items)


@rule("unknown-id")
def unknown_id(annotations: Annotations) -> Iterator[Fault]:
    """An annotation refers to an image or a class that the dataset does not list.

    An unknown class is an error: it usually means that classes are counted from 0 in one place and from 1 in
    another, so that every other label is wrong too. Annotations of an unknown image are dropped with a
    warning; they are what remains when images are deleted from a file by hand. Two images with one id are an
    error, since nothing says which of them an annotation means.
    """
    if items := annotations.issue_items("unknown-class"):
        message = f"{counted(len(items), 'annotation', 'has/have')} a class that the dataset does not list."
        remedy = "Add the class to the list, and check that both count from the same number."
        yield Fault("unknown-id", "error", message, remedy, items, lost=True)
    if items := annotations.issue_items("unknown-image"):
        message = f"{counted(len(items), 'annotation')} will be dropped: no image has that id."
        remedy = "Add the images to `images`, or remove these annotations."
        yield Fault("unknown-id", "warning", message, remedy, items, lost=True)
    if items := annotations.issue_items("repeated-image-id"):
        message = f"{counted(len(items), 'image', 'has/have')} the id of another image."
        remedy = "Give each image its own id. This happens when COCO files are joined without renumbering."
        yield Fault("unknown-id", "error", message, remedy, items, halts=True)


@rule("unnamed-class")
def unnamed_class(annotations: Annotations) -> Iterator[Fault]:
    """A class that has objects has no name, or a list of class names has a blank line in it.

    The class is called by its number. Classes are matched by name, across splits and against a detector's,
    so it may be matched wrongly or not at all. A blank line in YOLO's `classes.txt` is not counted as a
    class; if the labels do count it, every later class has the wrong name.
    """
    if items := annotations.issue_items("unnamed-class"):
        message = f"{counted(len(items), 'class')} without a name will be called by number."
        yield Fault("unnamed-class", "warning", message, "Name each class in the list.", items)
    if items := annotations.issue_items("blank-class-line"):
        message = f"{counted(len(items), 'blank line')} among the class names will not count as a class."
        remedy = "Remove the line. If it stands for a class, write that class's name on it."
        yield Fault("unnamed-class", "warning", message, remedy, items)


@rule("annotation-source")
def annotation_source(annotations: Annotations) -> Iterator[Fault]:
    """Says which annotations were taken, where a folder offers a choice.

    Of several files or formats that describe the same images, one is read, so that no image counts twice.
    To use another, give that file instead of the folder. Files of no known format are listed too, and so is
    the VIA attribute that was taken for the class. It is a warning when `a.xml` names `b.jpg` and both
    `a.jpg` and `b.jpg` exist; `a.jpg` is taken.
    """
    report = partial(Fault, "annotation-source")
    if annotations.passed_over:
        taken = [_described(source) for source in annotations.sources]
        listed = ", ".join(taken[:3]) + " and more" * (len(taken) > 3)
        used = {(source.format, source.name) for source in annotations.sources}
        items = tuple(
            "part of " * ((source.format, source.name) in used) + _described(source)
            for source in annotations.passed_over
        )
        remedy = "To use one of them instead, give that file rather than the folder."
        message = f"Read {listed}. These other annotations of the same images are not used:"
        yield report("note", message, remedy, items)
    if annotations.unrecognised:
        items = tuple(f"{file} is {kind}" for file, kind in annotations.unrecognised.items())
        yield report("note", f"{counted(len(items), 'file', 'was/were')} passed over.", items=items)
    if items := annotations.issue_items("class-attribute"):
        message = f"{counted(len(items), 'VIA file')} could have its classes in several attributes."
        yield report("note", message, "To take another, call it `class` in VIA.", items)
    if items := annotations.issue_items("no-class-column"):
        message = f"{counted(len(items), 'table')} may have classes in a column that was not read."
        remedy = "If one of these columns holds the class, call it `class`."
        yield report("warning", f"{message} Every box is of the class `object`.", remedy, items)
    if items := annotations.issue_items("two-images"):
        message = f"{counted(len(items), 'annotation file')} could describe either of two images."
        remedy = "Give each file the name of its image, and the same name inside it."
        yield report("warning", message, remedy, items)


@rule("rotated-box")
def rotated_box(annotations: Annotations) -> Iterator[Fault]:
    """Some boxes are rotated. The detectors here give upright ones, so each becomes the box around it.

    They are not taken as masks. YOLO writes a rotated box as it writes a polygon of four corners, so a
    dataset counts as rotated boxes if all its lines are such, nearly all are rectangles, and one is turned.
    `task: obb` or `task: segment` in data.yaml settles it.
    """
    if items := annotations.issue_items("rotated-box"):
        message = f"{counted(len(items), 'rotated box', 'is/are')} replaced by the upright box around it."
        yield Fault("rotated-box", "note", message, items=items)


@rule("duplicate-key")
def duplicate_key(annotations: Annotations) -> Iterator[Fault]:
    """A key stands twice in data.yaml. The last is taken, as Ultralytics takes it.

    With two `train` lines, the images of the first are not used. To use both, write `train: [a, b]`.
    """
    if items := annotations.issue_items("duplicate-key"):
        message = f"{counted(len(items), 'key', 'stands/stand')} twice, and only the last value counts."
        yield Fault("duplicate-key", "warning", message, "Keep one of each, or join them in a list.", items)


@rule("label-meaning")
def label_meaning(annotations: Annotations) -> Iterator[Fault]:
    """The annotations have a field that changes what a label means, and weightport ignores it.

    Examples are LVIS's partly labelled images, LabelMe's `__ignore__` regions and a table's column of angles.
    Mask images are reported when they do not seem to have one value for each object. VOC's `difficult`
    objects get a note: they are learnt and scored like any other, while VOC's own scoring leaves them out.
    """
    if items := annotations.issue_items("unread-field"):
        message = "The annotations have fields that change what the labels mean, and weightport ignores them."
        yield Fault("label-meaning", "warning", message, "Export them without it, if it matters.", items)
    if items := annotations.issue_items("mask-meaning"):
        message = f"{counted(len(items), 'mask image')} may not tell the objects apart."
        remedy = "Give each object its own value or its own file. Otherwise objects that touch become one."
        yield Fault("label-meaning", "warning", message, remedy, items)
    if items := annotations.issue_items("difficult"):
        message = (
            f"{counted(len(items), 'object', 'is/are')} marked difficult, and will count like any other."
        )
        yield Fault("label-meaning", "note", message, items=items)


@rule("text-encoding")
def text_encoding(annotations: Annotations) -> Iterator[Finding]:
    """An annotation file, a mapping table or a config is not Unicode. The note names the encoding taken.

    That is Western Windows, unless XML declares another. Bytes do not say which code page they are in, so
    a Central European or Turkish name comes out with wrong accents. For a dataset, the note lists the class
    names that are not ASCII as they were read. If one is wrong, save the file as UTF-8.
    """
    if annotations.code_pages:
        names = ", ".join(name for name in annotations.classes if not name.isascii())
        yield encoding_note(annotations.code_pages, (f"class names as read: {names}",) if names else ())


@rule("unlisted-image")
def unlisted_image(annotations: Annotations) -> Iterator[Fault]:
    """Images lie among the annotated ones, and no annotation file mentions them.

    They are not used, since they may well show objects that nobody has labelled yet. To train on one as a
    negative, list it without objects. YOLO is different: there, an image without a label file is a negative.
    """
    if items := annotations.unlisted:
        message = f"{counted(len(items), 'image', 'is/are')} in no annotation file, and will not be used."
        yield Fault("unlisted-image", "note", message, items=items)


def _described(source: AnnotationSet) -> str:
    name = "the files in this folder" if source.name == os.curdir else source.name
    return f"{name} ({source.format}, {counted(len(source.dataset.objects), 'object')})"
