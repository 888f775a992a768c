"""Tell train, val or test from the name of a file or folder."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePath

from weightport.datasets.dataset import UNSPLIT

SPLIT_ORDER = ("train", "val", "test", "trainval", UNSPLIT)
BROAD_SPLITS = ("trainval", UNSPLIT)  # their images may turn out to be in train, val or test
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(
        ("val", "valid", "validation", "validate", "valset", "minival", "eval", "evaluation", "dev"), "val"
    ),
    **dict.fromkeys(("test", "testing", "testset", "holdout", "heldout"), "test"),
    "trainval": "trainval",
}
_FILLERS = {"set", "data", "images", "imgs", "labels", "annotations", "split"}


def split_in(name: str) -> str | None:
    """The split that a name mentions as a word: `instances_val2017` is val, and `interval` is none."""
    found = [_SPELLINGS[word] for word in _words(name) if word in _SPELLINGS]
    if found[-2:] == ["train", "val"]:
        return "trainval"
    if "dev" in _words(name) and len(found) > 1:  # test-dev
        found.remove("val")
    return found[-1] if found else None


def split_called(name: str) -> str | None:
    """The split, if the name says nothing else: `valid`, `train2017` or `test_images`."""
    return split_in(name) if all(word in _SPELLINGS or word in _FILLERS for word in _words(name)) else None


def split_of(relative: str) -> str:
    """Of a path inside the dataset. A folder called after a split outweighs a word in a longer name."""
    parts = PurePath(relative).parts[::-1]
    for match in (split_called, split_in):
        for part in parts:
            if split := match(re.sub(r"\.(json|xml|csv|tsv|txt)$", "", part, flags=re.IGNORECASE)):
                return split
    return UNSPLIT


def stated_split(value: object, otherwise: str) -> str:
    """Of a field that holds an image's split."""
    return (split_in(value) if isinstance(value, str) else None) or otherwise


def common_split(splits: Iterable[str]) -> str | None:
    """The one that all of these are; None if they differ."""
    distinct = set(splits)
    return distinct.pop() if len(distinct) == 1 else None


def _words(name: str) -> list[str]:
    name = unicodedata.normalize("NFKC", name)  # full-width letters
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
