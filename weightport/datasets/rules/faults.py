"""`Fault`, which a dataset rule yields: what is wrong, the rows that it concerns, and their repair."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from weightport.datasets.dataset import Dataset
from weightport.model.findings import Finding, Severity
from weightport.model.words import counted

Mend = Callable[[Dataset], Dataset]


@dataclass(frozen=True)
class Fault:
    """A `Finding` that names its objects or images by their rows in the dataset that the rule was given.

    Attributes:
        items: the instances, where they are neither objects nor images.
        details: what to say of each of `objects`; by default, its box.
        images: what to say of each, which may be nothing.
        drop: these objects or images are left out.
        mend: returns the dataset put right, with every row in its place. Only for an unambiguous repair.
        change: what mending does to each item, such as "clipped to the image".
        halts: it is open what the labels mean. Later rules on geometry would only echo a fault in it.
        lost: the reader left the items out. That loses labels, so an error remains one after `--fix`.
        symptom: the message without its promise of a change, for where none is made.
    """

    rule: str
    severity: Severity
    message: str
    remedy: str = ""
    items: tuple[str, ...] = ()
    _: KW_ONLY
    objects: Sequence[int] | np.ndarray = ()
    details: Sequence[str] = ()
    images: Mapping[int, str] = field(default_factory=dict)
    evidence: tuple[str, ...] = ()
    consequences: Sequence["Fault"] = ()
    drop: bool = False
    mend: Mend | None = None
    change: str = ""
    halts: bool = False
    lost: bool = False
    symptom: str = ""

    @property
    def outcome(self) -> str:
        """What becomes of each item; empty if nothing does."""
        if self.drop:
            return "dropped, with its objects" if self.images else "dropped"
        return "left out" if self.lost else self.change

    def finding(self, dataset: Dataset, where: str) -> Finding:
        """In the user's own names. Its place is the annotation files of its rows, or else `where`."""
        items = self.items
        if len(rows := np.asarray(self.objects, np.int64)):
            details = self.details or [f"box {spelt(box)}" for box in dataset.objects.boxes[rows].tolist()]
            names = map(dataset.describe_object, rows.tolist())
            items = tuple(f"{name}: {detail}" for name, detail in zip(names, details, strict=True))
            where = _sources(dataset, np.unique(dataset.objects.image[rows]).tolist())
        elif self.images:
            described = (f"{dataset.describe_image(n)}: {detail}" for n, detail in self.images.items())
            items = tuple(item.removesuffix(": ") for item in described)
            where = _sources(dataset, self.images)
        following = tuple(fault.finding(dataset, where) for fault in self.consequences)
        return Finding(
            self.rule, self.severity, where, self.message, self.remedy, self.evidence, items, following
        )


def share(count: int, total: int, noun: str, verb: str) -> str:
    """`share(1, 5, "box", "is/are")` is "1 of 5 boxes is"."""
    return f"{count:,} of {counted(total, noun)} {verb.split('/')[count != 1]}"


def spelt(numbers: Sequence[float]) -> str:
    return "(" + ", ".join(f"{value:.5g}" for value in numbers) + ")"


def _sources(dataset: Dataset, images: Iterable[int]) -> str:
    names = list(dict.fromkeys(dataset.images[i].source for i in images))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} other files"
