"""`CocoFile`: a COCO json's annotations, read a field at a time because there may be a million of them."""

from contextlib import suppress
from itertools import compress, repeat
from typing import Any

import numpy as np

from weightport.datasets.dataset import ImageRecord, Place, object_column
from weightport.datasets.parsing.annotation_set import Issue, IssueKind
from weightport.datasets.parsing.text import UnreadableFile, quoted

Entry = dict[str, Any]


class CocoFile:
    """The N annotations of one file, and what is found wrong with them as they are read.

    Attributes:
        name: of the file, relative to the dataset.
        split: that of all its images; None if they are in several.
        fields: those that any annotation has.
        image: (N,) each one's index into `images`; -1 for an image that is not listed.
        unread: (N,) whether each is left out.
    """

    def __init__(self, document: Entry, path: str, name: str) -> None:
        self.document, self.path, self.name = document, path, name
        self.entries = self.listed("annotations")
        self.fields: set[str] = set().union(*self.entries)
        self.images: tuple[ImageRecord, ...] = ()
        self.image = np.full(len(self), -1)
        self.unread = np.zeros(len(self), bool)
        self.issues: list[Issue] = []
        self.split: str | None = None

    def __len__(self) -> int:
        return len(self.entries)

    def set_images(self, images: tuple[ImageRecord, ...], index_of_id: dict[int | str, int]) -> None:
        self.images, self.image = images, self.look_up("image_id", index_of_id, "unknown-image")

    def listed(self, key: str) -> list[Entry]:
        """One of the document's lists: `images`, `annotations` or `categories`."""
        entries = self.document.get(key) or []
        if not isinstance(entries, list) or not set(map(type, entries)) <= {dict}:
            raise UnreadableFile(self.path, f"looks like COCO json, but its `{key}` is not a list of objects")
        return entries

    def column(self, field: str) -> list[Any]:
        """Each annotation's value, or None."""
        return list(map(dict.get, self.entries, repeat(field)))

    def rows_with(self, field: str) -> list[int]:
        return list(compress(range(len(self)), self.column(field))) if field in self.fields else []

    def look_up(self, field: str, table: dict[int | str, int], if_absent: IssueKind) -> np.ndarray:
        """(N,) the table's value for each annotation's id. One that the table lacks is -1, and left out."""
        values = self.column(field)
        if not set(map(type, values)) <= {int}:
            values = list(map(plain_id, values))
        found = np.fromiter(map(table.get, values, repeat(-1)), np.int64, len(values))
        for row in np.flatnonzero(found < 0).tolist():
            self.leave_out(if_absent, row, f"its {field} is {quoted(self.entries[row].get(field))}")
        return found

    def ids(self) -> np.ndarray:
        ids = self.column("id")
        if set(map(type, ids)) <= {int}:
            with suppress(OverflowError):
                return np.array(ids, np.int64)
        return object_column(
            Place(f"entry {n}") if own is None else plain_id(own) for n, own in enumerate(ids, 1)
        )

    def leave_out(self, kind: IssueKind, row: int, cause: str) -> None:
        if not self.unread[row]:
            self.unread[row] = True
            self.add_issue(kind, row, cause)

    def add_issue(self, kind: IssueKind, row: int, cause: str) -> None:
        own = self.entries[row].get("id")
        place = f"entry {row + 1}" if own is None else f"annotation {own}"
        split = self.split
        if self.image[row] >= 0:
            image = self.images[self.image[row]]
            place, split = f"{image.name}, {place}", image.split
        self.issues.append(Issue(kind, f"{place} in {self.name}: {cause}", split))


def plain_id(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 19 else text
