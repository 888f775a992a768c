"""`Fault`, which a dataset rule yields: a finding, the rows that it concerns, and their repair."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, Unpack

import numpy as np

from weightport.datasets.dataset import Dataset
from weightport.model.findings import Finding, Severity
from weightport.model.words import counted

Rows = Sequence[int] | np.ndarray
Mend = Callable[[Dataset], Dataset]


def _no_rows() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Fault:
    """
    Attributes:
        objects, images: rows of the dataset that the rule was given.
        drop: these objects or images are left out.
        mend: returns the dataset put right, with every row in its place. Only for an unambiguous repair.
        change: what dropping or mending does to each item, such as "clipped to the image".
        halts: it is open what the labels mean. Later rules on geometry would only echo a fault in it.
        stands: the change loses labels, so an error remains one after it.
        symptom: the message without its promise of a change, for where none is made.
    """

    finding: Finding
    objects: np.ndarray = field(default_factory=_no_rows)
    images: np.ndarray = field(default_factory=_no_rows)
    drop: bool = False
    mend: Mend | None = None
    change: str = ""
    halts: bool = False
    stands: bool = False
    symptom: str = ""


class Repair(TypedDict, total=False):
    """As in `Fault`."""

    drop: bool
    mend: Mend | None
    change: str
    halts: bool
    symptom: str


def object_fault(
    dataset: Dataset,
    rule: str,
    severity: Severity,
    rows: Rows,
    message: str,
    remedy: str,
    *,
    details: Sequence[str] | None = None,
    **repair: Unpack[Repair],
) -> Fault:
    """Names the image and annotation of each row, followed by its entry in `details`, or else by its box."""
    rows = np.asarray(rows, np.int64)
    if details is None:
        details = [f"box {spelt(box)}" for box in dataset.objects.boxes[rows].tolist()]
    items = tuple(f"{dataset.describe_object(r)}: {d}" for r, d in zip(rows.tolist(), details, strict=True))
    where = _sources(dataset, np.unique(dataset.objects.image[rows]))
    if repair.get("drop"):
        repair["change"] = "dropped"
    return Fault(Finding(rule, severity, where, message, remedy, items=items), objects=rows, **repair)


def image_fault(
    dataset: Dataset,
    rule: str,
    severity: Severity,
    details: Mapping[int, str],
    message: str,
    remedy: str,
    **repair: Unpack[Repair],
) -> Fault:
    """`details` has an entry, which may be empty, for each image at fault."""
    rows = np.array(list(details), np.int64)
    items = tuple(
        f"{dataset.describe_image(n)}: {detail}".removesuffix(": ") for n, detail in details.items()
    )
    if repair.get("drop"):
        repair["change"] = "dropped, with its objects"
    finding = Finding(rule, severity, _sources(dataset, rows), message, remedy, items=items)
    return Fault(finding, images=rows, **repair)


def share(count: int, total: int, noun: str, verb: str) -> str:
    """`share(1, 5, "box", "is/are")` is "1 of 5 boxes is"."""
    return f"{count:,} of {counted(total, noun)} {verb.split('/')[count != 1]}"


def spelt(numbers: Sequence[float]) -> str:
    return "(" + ", ".join(f"{value:.5g}" for value in numbers) + ")"


def _sources(dataset: Dataset, images: np.ndarray) -> str:
    names = list(dict.fromkeys(dataset.images[i].source for i in images.tolist()))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} other files"
