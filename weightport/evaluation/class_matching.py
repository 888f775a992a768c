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
    names = _spelt_as(dataset.classes, checkpoint.class_names)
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
    dataset = dataset.with_classes(names) if by_name else dataset
    if (skeleton := dataset.skeleton) and len(skeleton.names) == len(checkpoint.keypoint_names):
        order = _spelt_as(skeleton.names, checkpoint.keypoint_names)
        if set(order) != set(skeleton.names):
            findings.append(_keypoints_by_position(order, skeleton.names))
        elif tuple(order) != skeleton.names:
            dataset = dataset.with_skeleton(Skeleton.union([skeleton], order=order))
    return dataset, findings


def _spelt_as(known: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each name as `known` spells it, if they differ only in case and punctuation and no two become one."""
    spelling = {plain_name(name): name for name in known} | {name: name for name in known}
    respelt = [spelling.get(name, spelling.get(plain_name(name), name)) for name in names]
    return respelt if len(set(respelt)) == len(names) else list(names)


@rule("class-names")
def class_names(
    checkpoint: Checkpoint | Exported, dataset: Dataset, matched: Sequence[str] | None
) -> Iterator[Finding]:
    """The detector and the dataset that it is scored on do not name the same classes or keypoints.

    Classes are matched by name, ignoring case and punctuation. One that the detector lacks scores 0. With no
    name in common they are matched by position, which is wrong if the two list them in different orders.
    Keypoints are matched by name if every name is in both, and else by position.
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


def _keypoints_by_position(predicted: Sequence[str], labelled: Sequence[str]) -> Finding:
    is_numbered = any(all(map(str.isdecimal, names)) for names in (predicted, labelled))
    return Finding(
        "class-names",
        "note" if is_numbered else "warning",
        where="",
        message="The checkpoint and the dataset name their keypoints differently, so these are matched by "
        "position.",
        items=tuple(f"{one} is taken for {other}" for one, other in zip(predicted, labelled, strict=True)),
        remedy="If a pair is wrong, give the dataset's keypoints the checkpoint's names.",
    )
