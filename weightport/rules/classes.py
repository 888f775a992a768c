"""The number of classes in a head, against the number that something else states."""

from collections.abc import Iterator, Sequence

from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.words import counted


@rule("class-count")
def class_count(
    checkpoint: Checkpoint, expected: int, holder: str, names: Sequence[str] = ()
) -> Iterator[Finding]:
    """The head predicts another number of classes than the dataset or the config has.

    Frameworks report this as a shape error about other numbers (84 against 72 means 21 classes against 18,
    with four box deltas each), or skip the layer and leave it random. Counts here leave out the background,
    which Detectron, mx-rcnn and torchvision include in theirs.
    """
    architecture = checkpoint.architecture
    found, scores = architecture.classes, architecture.slot_with(rows="class")
    if found is None or scores is None or found == expected:
        return
    key = checkpoint.key_of(scores.name)
    evidence = [f"With the background that is {found + 1} against {expected + 1}, the rows of {key}."]
    evidence *= scores.background
    if (deltas := architecture.slot_with(rows="class", per_row=4)) and deltas.outputs > 4:
        evidence.append(
            f"A framework's shape error may speak of {4 * found + 4} and {4 * expected + 4}, or of "
            f"{4 * found} and {4 * expected}: {checkpoint.key_of(deltas.name)} has four rows for each class."
        )
    if names and (known := checkpoint.class_names):
        for owner, own, other in ("the head", known, names), (holder, names, known):
            if extra := [name for name in own if name not in other]:
                evidence.append(f"Only in {owner}: {', '.join(extra[:8])}{', ...' * bool(extra[8:])}")
    yield Finding.error(
        "class-count",
        where=key,
        message=f"The head predicts {counted(found, 'class')}, but {holder} has {expected}.",
        evidence=tuple(evidence),
        remedy="To train on these classes the head's outputs must be replaced. `weightport finetune` does "
        "that, and keeps the rows of the classes that both have.",
    )
