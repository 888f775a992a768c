"""Load a dataset for a command: read, checked, cleaned and split.

These raise only when nothing usable can be read. Callers stop on errors among the findings.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from weightport.datasets.annotations import Annotations, read_annotations
from weightport.datasets.checking import Checked, check
from weightport.datasets.dataset import UNSPLIT, Dataset, joined
from weightport.datasets.geometry import TrainingSize
from weightport.datasets.hold_out import hold_out
from weightport.datasets.parsing.annotation_set import AnnotationSet
from weightport.datasets.parsing.splits import split_called, split_in
from weightport.images import Bands
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, NotChecked
from weightport.model.results import Progress, silent
from weightport.model.seen_images import is_seen
from weightport.model.shell import quote
from weightport.model.words import counted

_TRAINABLE = ("train", "trainval", UNSPLIT)


@dataclass(frozen=True)
class TrainingData:
    """Both have the same classes and skeleton. `val` is None where no image can be spared for it."""

    train: Dataset
    val: Dataset | None
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    bands: Mapping[str, Bands]
    digests: Mapping[str, bytes]


@dataclass(frozen=True)
class EvaluationData:
    dataset: Dataset
    split: str
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    bands: Mapping[str, Bands]
    digests: Mapping[str, bytes]


def check_dataset(
    data: str | Path, *, image_size: TrainingSize | None = None, progress: Progress = silent
) -> Checked:
    """Every split."""
    return check(read_annotations(data, progress=progress), image_size=image_size, progress=progress)


def training_data(
    data: str | Path,
    val: str | Path | None = None,
    *,
    task: str | None = None,
    seed: int = 0,
    image_size: TrainingSize | None = None,
    progress: Progress = silent,
) -> TrainingData:
    """The test split is neither used nor checked. `task` chooses among files on the same images."""
    whole = read_annotations(data, task=task, progress=progress)
    annotations = _as_split(whole, own := _training_split(whole), "train")
    if val is not None:
        other = read_annotations(val, task=task, progress=progress)
        prefix = Path(other.folder.root).name + "/"  # the two files are often called alike
        annotations = _together(annotations, _as_split(other, _validation_split(other), "val", prefix))
    elif own != "val":  # even without images, for the issues that say why val has none
        annotations = _together(annotations, _as_split(whole, "val", "val"))
    checked = check(annotations, image_size=image_size, progress=progress)
    findings = [*checked.findings, *_unused(whole)]
    train, validation = checked.dataset.split("train"), checked.dataset.split("val")
    if "val" not in annotations.split_names:
        train, validation, finding = hold_out(checked, seed)
        findings.append(finding)
    return TrainingData(
        train,
        validation if len(validation) else None,
        tuple(findings),
        tuple(checked.not_checked),
        checked.bands,
        checked.digests,
    )


def evaluation_data(
    data: str | Path,
    split: str | None = None,
    *,
    task: str | None = None,
    seed: int = 0,
    seen: frozenset[bytes] = frozenset(),
    image_size: TrainingSize | None = None,
    progress: Progress = silent,
) -> EvaluationData:
    """Without `split`: val, else test, else all there is.

    Asked for the `val` of a dataset without one, it gives the training images that are not among those
    `seen`; if none of them is, those that `training_data` holds out.
    """
    whole = read_annotations(data, task=task, progress=progress)
    names = whole.split_names
    wanted = next((name for name in ("val", "test") if name in names), names[0])
    if split is not None:
        wanted = split_in(split) or split
    if wanted in names:
        parts = [wanted]
    elif wanted == "trainval" and {"train", "val"} <= set(names):
        parts = ["train", "val"]
    elif wanted == UNSPLIT or (names == [UNSPLIT] and wanted == split_in(whole.path.name)):
        parts = names
    elif wanted == "val" and set(names) & set(_TRAINABLE):
        held = training_data(data, task=task, seed=seed, image_size=image_size, progress=progress)
        both = joined([held.train, held.val], held.train.classes) if held.val else held.train
        unseen = [
            n for n, image in enumerate(both.images) if not is_seen(held.digests.get(image.path, b""), seen)
        ]
        val = both.with_images(unseen) if 0 < len(unseen) < len(both) else held.val
        if val is None:
            raise WeightportError(
                f"{data} is too small to hold out a validation split.", "Leave out --split."
            )
        findings = tuple(f for f in held.findings if val is held.val or f.rule != "validation-split")
        bands = {image.path: held.bands[image.path] for image in val.images if image.path in held.bands}
        return EvaluationData(val, wanted, findings, held.not_checked, bands, held.digests)
    else:
        raise _no_split(whole, f"split {split!r}", f"Choose among: {', '.join(names)}.")
    checked = check(whole.only(parts), image_size=image_size, progress=progress)
    return EvaluationData(
        checked.dataset,
        wanted,
        tuple(checked.findings),
        tuple(checked.not_checked),
        checked.bands,
        checked.digests,
    )


def _training_split(annotations: Annotations) -> str:
    names = annotations.split_names
    if own := next((name for name in _TRAINABLE if name in names), None):
        return own
    pointed_at = not annotations.folder.whole or names == [split_called(annotations.path.resolve().name)]
    if pointed_at and len(names) == 1:
        return names[0]
    source = quote(str(Path(annotations.folder.root, annotations.sources[0].name)))
    remedy = f"Add a train split. To train on these images all the same, give --data {source}"
    raise _no_split(annotations, f"training split, only {' and '.join(names)}", remedy)


def _validation_split(annotations: Annotations) -> str:
    names = annotations.split_names
    if "val" in names or len(names) == 1:
        return "val" if "val" in names else names[0]
    remedy = "Give --val the annotation file or folder of one split."
    raise _no_split(annotations, f"validation split, only {' and '.join(names)}", remedy)


def _no_split(annotations: Annotations, lacking: str, remedy: str) -> WeightportError:
    """The split may be in a file that could not be read."""
    message = f"{annotations.path} has no {lacking}."
    if damaged := annotations.issue_items("unreadable-file"):
        message, remedy = f"{message} {damaged[0]}.", "Mend that file, or export it again."
    return WeightportError(message, remedy, str(annotations.path))


def _as_split(annotations: Annotations, own: str, name: str, prefix: str = "") -> Annotations:
    part = annotations.only([own])

    def renamed(source: AnnotationSet) -> AnnotationSet:
        images = tuple(
            replace(image, split=name, source=prefix + image.source) for image in source.dataset.images
        )
        return replace(source, dataset=replace(source.dataset, images=images))

    return part if own == name and not prefix else replace(part, sources=tuple(map(renamed, part.sources)))


def _together(first: Annotations, second: Annotations) -> Annotations:
    return replace(
        first,
        sources=(*first.sources, *second.sources),
        passed_over=tuple({id(s): s for s in (*first.passed_over, *second.passed_over)}.values()),
        issues=tuple(dict.fromkeys((*first.issues, *second.issues))),
        classes=tuple(dict.fromkeys((*first.classes, *second.classes))),
        code_pages=first.code_pages | second.code_pages,
    )


def _unused(annotations: Annotations) -> list[Finding]:
    images = [image for source in annotations.sources for image in source.dataset.images]
    splits = (_training_split(annotations), "val", "test")
    placed = {image.identity for image in images if image.split in splits}
    names = tuple(image.name for image in images if image.identity not in placed)
    if not names:
        return []
    message = (
        f"{counted(len(names), 'image', 'is/are')} in none of train, val and test, and will not be used."
    )
    where, remedy = str(annotations.path), "Add them to train to use them."
    return [Finding("validation-split", "warning", where, message, remedy, items=names)]
