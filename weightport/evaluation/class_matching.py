"""Match a dataset's classes and keypoints to those of the detector that is scored on it."""

from collections.abc import Iterator, Sequence

from weightport.datasets.dataset import Dataset
from weightport.datasets.keypoints import Skeleton
from weightport.detector.new_heads import plain_name
from weightport.export.metadata import Exported
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import stop_on_errors
from weightport.model.findings import Finding, rule
from weightport.model.words import counted
from weightport.rules.classes import class_count


def in_detector_order(dataset: Dataset, checkpoint: Checkpoint | Exported) -> tuple[Dataset, list[Finding]]:
    """The dataset, relabelled so that its class k and keypoint k are the detector's."""
    spelling = {plain_name(name): name for name in dataset.classes} | {name: name for name in dataset.classes}
    names = [spelling.get(name, spelling.get(plain_name(name), name)) for name in checkpoint.class_names]
    if len(set(names)) < len(names):
        names = list(checkpoint.class_names)
    by_name = len(set(names)) == len(names) and bool(set(names) & set(dataset.classes))
    if not by_name and isinstance(checkpoint, Checkpoint):
        stop_on_errors(list(class_count(checkpoint, len(dataset.classes), "the dataset", dataset.classes)))
    elif not by_name and checkpoint.architecture.classes != len(dataset.classes):
        count, expected = checkpoint.architecture.classes, len(dataset.classes)
        has = f"predicts {counted(count, 'class')}" if count else "does not say how many classes it predicts"
        message = f"The ONNX file {has}, and the dataset has {expected}."
        remedy = "Score it on data with its own classes." if count else "Export it again."
        stop_on_errors([Finding.error("class-count", where="", message=message, remedy=remedy)])
    findings = list(class_names(checkpoint, dataset, names if by_name else None))
    return _with_keypoints(dataset.with_classes(names) if by_name else dataset, checkpoint), findings


@rule("class-names")
def class_names(
    checkpoint: Checkpoint | Exported, dataset: Dataset, matched: Sequence[str] | None
) -> Iterator[Finding]:
    """The detector and the dataset that it is scored on do not name the same classes.

    Classes are matched by name, ignoring case and punctuation. One that the detector lacks scores 0. With no
    name in common they are matched by position, which is wrong if the two list them in different orders.
    """
    if matched is None:
        has_names = bool(checkpoint.class_names)
        if has_names or len(dataset.classes) > 1:
            cause = "shares no class name with the dataset" if has_names else "does not name its classes"
            yield Finding(
                "class-names",
                "warning" if has_names else "note",
                where="",
                message=f"The checkpoint {cause}, so classes are matched by position.",
                items=tuple(f"class {k} is taken for {name}" for k, name in enumerate(dataset.classes)),
                remedy="If the AP is far too low, compare this order with the one that it was trained with.",
            )
        return
    present = {dataset.classes[label] for label in set(dataset.objects.labels.tolist())}
    if unknown := [name for name in dataset.classes if name in present and name not in matched]:
        yield Finding.warning(
            "class-names",
            where="",
            message=f"The detector lacks {len(unknown)} of the dataset's classes, and scores 0 on them.",
            items=tuple(unknown),
            remedy="Compare the spellings, or fine-tune on this dataset.",
        )


def _with_keypoints(dataset: Dataset, checkpoint: Checkpoint | Exported) -> Dataset:
    skeleton, wanted = dataset.skeleton, checkpoint.keypoint_names
    if skeleton is None or skeleton.names == wanted or sorted(skeleton.names) != sorted(wanted):
        return dataset
    return dataset.with_skeleton(Skeleton.union([skeleton], order=wanted))
