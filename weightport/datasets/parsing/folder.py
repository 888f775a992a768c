"""List a dataset's files, and find the image that each annotation names."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from weightport.datasets.dataset import UNSPLIT
from weightport.datasets.parsing.splits import BROAD_SPLITS, split_called, split_of
from weightport.datasets.parsing.text import TextReader
from weightport.images import IMAGE_SUFFIXES, is_image_name, visible_files
from weightport.model.errors import WeightportError

_STRIPPED = (*IMAGE_SUFFIXES, ".heic")
_NAMES_SAMPLED = 300
_FOLDERS_SEARCHED = 20_000  # around an annotation file, which may lie anywhere
_OF_IMAGES = re.compile(r"image|img|photo|picture|frames", re.IGNORECASE)
_OF_LABELS = re.compile(r"(annot|anns?$|labels?$|jsons?$|xmls?$)", re.IGNORECASE)
_OF_MASKS = re.compile(r"mask|segmentation(class|object)|panoptic|depth|visuali[sz]|thumb", re.IGNORECASE)

# Where a file's images are: a folder, and how many leading parts of each name to leave out.
_Home = tuple[str, int]


@dataclass(frozen=True)
class ImagePaths:
    """`paths` has "" for an image that was not found. `base` is the folder that the names start from."""

    paths: list[str]
    base: str


class Folder:
    """Everything under the dataset's folder; for a dataset that is one file, under that file's folder."""

    def __init__(self, dataset: Path) -> None:
        self.whole = dataset.is_dir()
        self.root = os.path.abspath(dataset if self.whole else dataset.parent)
        self.read = TextReader()

    @cached_property
    def files(self) -> dict[str, list[str]]:
        walk = visible_files(self.root, strict=self.whole)
        return dict(walk if self.whole else islice(walk, _FOLDERS_SEARCHED))

    def relative(self, path: str) -> str:
        inside = self.root + os.sep
        return path[len(inside) :] if path.startswith(inside) else os.path.relpath(path, self.root)

    def split_of(self, path: str) -> str:
        return split_of(self.relative(path)) if self.whole else UNSPLIT

    def find_by_split(
        self, names: Sequence[str], splits: Sequence[str], listed_in: str, stated_folder: str | None = None
    ) -> ImagePaths:
        """For one file that lists them all. A split with a folder of its own is looked for apart."""
        apart = self._splits_with_images() if len(set(splits)) > 1 and stated_folder is None else set()
        if not apart:
            return self.find(names, listed_in, stated_folder=stated_folder)
        groups: dict[str | None, list[int]] = {}
        for n, split in enumerate(splits):
            groups.setdefault(split if split in apart else None, []).append(n)
        paths = [""] * len(names)
        for own, rows in groups.items():
            found = self.find([names[n] for n in rows], listed_in, split=own)
            for n, path in zip(rows, found.paths, strict=True):
                paths[n] = path
        return ImagePaths(paths, found.base)

    def _splits_with_images(self) -> set[str]:
        """Those that some folder of images is called after."""
        places = (place for place, names in self.files.items() if any(map(is_image_name, names)))
        return {split_of(self.relative(place)) for place in places} - {UNSPLIT}

    def find(
        self,
        names: Sequence[str],
        listed_in: str,
        *,
        stated_folder: str | None = None,
        split: str | None = None,
    ) -> ImagePaths:
        """The images that one annotation file, or one folder of them, names.

        The names vote on a home, so that a missing `train/1.jpg` is not replaced by `val/1.jpg`.
        `stated_folder` is where the file itself says that they are, relative to it. `split` is theirs,
        if not that of the file.
        """
        split = split or split_of(self.relative(listed_in))
        near = listed_in if os.path.isdir(listed_in) else os.path.dirname(listed_in)
        parts = [name.strip().replace("\\", "/").split("/") for name in names]
        sample = parts[:: max(1, len(parts) // _NAMES_SAMPLED)]
        expected = os.path.normpath(os.path.join(near, stated_folder or ""))
        present = (os.path.isfile(os.path.join(expected, *name)) for name in sample)
        may_trust_sample = not self.whole and len(sample) == len(parts)
        if any(present) if stated_folder else may_trust_sample and all(present):
            index, home = _Index({}), (expected, 0)  # nothing needs to be searched
        else:
            index, home = self._home(sample, listed_in, near, split)
        paths = [index.at(home, name) for name in parts]
        taken = set(paths)
        for n in [n for n, path in enumerate(paths) if not path]:
            strays = [
                path
                for path in index.called(parts[n][-1])
                if path not in taken and self._plausibility(os.path.dirname(path), split) >= 1
            ]
            literal = (os.path.join(start, "/".join(parts[n])) for start in (home[0], near))
            paths[n] = next(filter(os.path.isfile, literal), strays[0] if len(strays) == 1 else "")
            paths[n] = paths[n] and os.path.normpath(paths[n])
        return ImagePaths(paths, home[0])

    def _home(self, sample: list[list[str]], listed_in: str, near: str, split: str) -> tuple["_Index", _Home]:
        index = self._inside
        votes = index.votes(sample)
        if not votes:
            index = self._around
            votes = index.votes(sample)
        if not votes:
            above = os.path.dirname(near)
            there = any(os.path.isfile(os.path.join(above, *name)) for name in sample)
            return index, (above if there else near, 0)

        def merit(home: _Home) -> tuple[float, int, int, bool]:
            base, left_out = home
            return (
                round(votes[home] * self._plausibility(base, split), 3),
                -left_out,
                len(os.path.commonpath([base, near])),
                base == near,
            )

        ranked = sorted(votes, key=merit, reverse=True)
        best = ranked[0]
        for rival in (home for home in ranked[1:] if merit(home) == merit(best)):
            pairs = ((index.at(best, name), index.at(rival, name)) for name in sample[:20])
            if any(one and other and not filecmp.cmp(one, other, shallow=False) for one, other in pairs):
                raise WeightportError(
                    f"The images of {self.relative(listed_in)} could be those in {self.relative(best[0])} "
                    f"or those in {self.relative(rival[0])}: same names, other pictures.",
                    "Rename the right folder to `images`, or move the other out of the dataset.",
                    listed_in,
                )
        return index, best

    def _plausibility(self, folder: str, ours: str) -> float:
        """Under 1 for a folder of masks or of a split that is not `ours`; over 1 for a telling name."""
        relative = self.relative(folder)
        theirs = split_of(relative)
        weight = 0.2 if _OF_MASKS.search(relative) else 1.0
        if ours not in BROAD_SPLITS and theirs not in BROAD_SPLITS:
            weight *= 1.1 if theirs == ours else 0.2
        name = os.path.basename(folder).lower()
        return weight * (1.05 if name in ("images", "jpegimages") else 1)

    @cached_property
    def _inside(self) -> "_Index":
        return _Index(self.files)

    @cached_property
    def _around(self) -> "_Index":
        """The folders beside the dataset's own that its images could well be in, such as `../images`."""
        files: dict[str, list[str]] = {}
        current = self.root
        for _ in range(2):
            name, above = os.path.basename(current), os.path.dirname(current)
            of_labels = bool(_OF_LABELS.match(name))
            _, own_files = next(visible_files(above, strict=False), ("", []))
            if of_labels:
                files[above] = own_files
            for sibling in _subfolders(above):
                called = os.path.basename(sibling)
                is_likely = split_called(called) or _OF_IMAGES.match(called) or called == "JPEGImages"
                if sibling != current and (of_labels or is_likely):
                    files.update(islice(visible_files(sibling, strict=False), _FOLDERS_SEARCHED))
            if not (split_called(name) or _OF_LABELS.match(os.path.basename(above))):
                break
            current = above
        return _Index(files)


class _Index:
    """Image files by folder and by stem, whatever their case and extension."""

    def __init__(self, files: dict[str, list[str]]) -> None:
        self._by_folder: dict[str, tuple[str, dict[str, list[str]]]] = {}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for folder, names in files.items():
            stems: dict[str, list[str]] = {}
            for name in filter(is_image_name, names):
                stems.setdefault(stem(name), []).append(name)
            self._by_folder[folder] = (folder, stems)
            self._by_folder.setdefault(_folded(folder), (folder, stems))
            for key in stems:
                self._by_stem[key].append(folder)

    def votes(self, names: Iterable[list[str]]) -> dict[_Home, float]:
        votes: dict[_Home, float] = defaultdict(float)
        for *folders, name in names:
            for folder in self._by_stem.get(stem(name)) or self._by_stem.get(stem(unquote(name))) or []:
                base, left_out = folder, len(folders)
                while left_out and _folded(os.path.basename(base)) == _folded(folders[left_out - 1]):
                    base, left_out = os.path.dirname(base), left_out - 1
                votes[base, left_out] += 1 if name in self._by_folder[folder][1].get(stem(name), ()) else 0.8
        return votes

    def at(self, home: _Home, parts: list[str]) -> str:
        base, left_out = home
        wanted, name = os.sep.join([base, *parts[left_out:-1]]), parts[-1]
        entry = self._by_folder.get(wanted) or self._by_folder.get(_folded(wanted))
        if entry is None:
            return ""
        folder, stems = entry
        choices = stems.get(stem(name)) or stems.get(stem(unquote(name)))
        if not choices:
            return ""
        if name not in choices:
            name = min(choices, key=lambda c: (_folded(c) != _folded(name), _suffix_rank(c)))
        return folder + os.sep + name

    def called(self, name: str) -> list[str]:
        key = stem(name)
        return [
            folder + os.sep + found
            for folder in self._by_stem.get(key, ())
            for found in self._by_folder[folder][1][key]
            if found == name or not is_image_name(name)
        ]


def stem(name: str) -> str:
    """Without an image's extension, and folded for comparison."""
    name = _folded(name)
    return name.rpartition(".")[0] if name.endswith(_STRIPPED) else name


def file_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def base_name(name: str) -> str:
    """The last part of a path from any system."""
    return name.strip().replace("\\", "/").rpartition("/")[2]


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def _suffix_rank(name: str) -> int:
    return IMAGE_SUFFIXES.index("." + name.rpartition(".")[2].lower())


def _subfolders(folder: str) -> list[str]:
    _, names, _ = next(os.walk(folder), ("", [], []))
    return [os.path.join(folder, name) for name in sorted(names) if not name.startswith(".")]
