"""Find the annotation files of a dataset, and tell their format from their content."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from weightport.datasets.formats.box_table import EXPECTED_COLUMNS, is_box_header, is_box_row, read_box_table
from weightport.datasets.formats.coco import is_coco, read_coco
from weightport.datasets.formats.cvat import is_cvat, read_cvat
from weightport.datasets.formats.dataset_dicts import dicts_as_coco, is_dataset_dicts
from weightport.datasets.formats.labelme import is_labelme, read_labelme
from weightport.datasets.formats.mask_folders import read_mask_folders
from weightport.datasets.formats.pix3d import as_coco, is_pix3d
from weightport.datasets.formats.via import is_via_header, read_via, via_entries, via_entries_of_sheet
from weightport.datasets.formats.voc import is_voc, read_voc
from weightport.datasets.formats.yolo import read_described, read_label_folder
from weightport.datasets.formats.yolo_config import YoloConfig, read_data_yaml
from weightport.datasets.parsing.annotation_set import AnnotationSet, Issue
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.sheet import parse_sheet
from weightport.datasets.parsing.splits import split_in
from weightport.datasets.parsing.text import UnreadableFile, quoted
from weightport.model.results import Progress, Step

_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".csv", ".tsv", ".txt")
_TEXTS_TRIED_AS_TABLES = 20
_ANNOTATION_NAME = re.compile(
    r"annot|label|instances|keypoints|coco|pix3d|via_|split|^data(set)?\.", re.IGNORECASE
)
_ANNOTATION_START = re.compile(rb'"(images|annotations|licenses|shapes|regions|imagePath)"|<annotations?\b')


class Discovery:
    """Reads the files that may be annotations, and sorts them by how that went.

    Attributes:
        sources: every set of annotations that could be read.
        damaged: files that seem to be annotations and cannot be read.
        unrecognised: other files that might have been, each with what it is instead.
    """

    def __init__(self, folder: Folder, progress: Progress) -> None:
        self.sources: list[AnnotationSet] = []
        self.damaged: list[UnreadableFile] = []
        self.unrecognised: dict[str, str] = {}
        self._folder, self._progress = folder, progress
        self._done = self._total = 0

    def read_file(self, path: str) -> None:
        place, name = os.path.split(path)
        suffix = os.path.splitext(name)[1].lower()
        self._total = 1
        if suffix in (".yaml", ".yml"):
            if (config := self._read_yaml(path)) and not config.places:
                raise UnreadableFile(
                    path, "leads to no folder of images", "Correct its `train` and `val` paths."
                )
        elif suffix == ".txt" and (labels := read_label_folder(place, [name], self._folder, None)):
            self.sources.append(labels)
        elif kind := suffix if suffix in (".json", ".xml") else _suffix_by_content(path):
            self._read_documents(kind, place, [path])
        else:
            self._read_sheet(path)

    def read_folder(self) -> None:
        listed = {
            place: [name for name in names if name.lower().endswith(_SUFFIXES)]
            for place, names in self._folder.files.items()
        }
        self._total = sum(len(_ending(names, ".json", ".xml")) for names in listed.values())
        configs = [
            self._read_yaml(os.path.join(place, name))
            for place, names in listed.items()
            for name in _ending(names, ".yaml", ".yml")
        ]
        described = {image.source for source in self.sources for image in source.dataset.images}
        config = next(filter(None, configs), None)
        for place, names in listed.items():
            paths = [os.path.join(place, name) for name in names]
            self._read_documents(".json", place, _ending(paths, ".json"))
            self._read_documents(".xml", place, _ending(paths, ".xml"))
            for path in _ending(paths, ".csv", ".tsv"):
                self._read_sheet(path)
            texts = _ending(names, ".txt")
            if described.isdisjoint(self._folder.relative(os.path.join(place, name)) for name in texts):
                self._read_texts(place, texts, config)
        if not self.sources and not self.damaged:  # beside other annotations, masks are often just pictures
            self.sources += read_mask_folders(self._folder, self._progress)

    def issues(self) -> Iterator[Issue]:
        for error in self.damaged:
            # A damaged test file concerns that split alone. Any other may hold training images.
            split = "test" if self._folder.split_of(error.where) == "test" else None
            yield Issue("unreadable-file", f"{self._folder.relative(error.where)} {error.cause}", split)

    def _read_yaml(self, path: str) -> YoloConfig | None:
        try:
            config = read_data_yaml(path, self._folder.read)
            if config and config.places:
                self.sources.append(read_described(config, self._folder))
        except UnreadableFile as error:
            self._set_aside(error)
            return None
        if config is None and not self._folder.whole:
            self.unrecognised[path] = "YAML without the `names` of a YOLO dataset"
        return config

    def _read_texts(self, place: str, names: list[str], config: YoloConfig | None) -> None:
        if labels := read_label_folder(place, names, self._folder, config):
            self.sources.append(labels)
            return
        for name in islice(filter(_is_named_like_annotations, names), _TEXTS_TRIED_AS_TABLES):
            self._read_sheet(os.path.join(place, name))

    def _read_documents(self, suffix: str, place: str, paths: list[str]) -> None:
        pages = self._single_image_files(suffix, paths)
        if first := next(pages, None):
            reader = read_labelme if suffix == ".json" else read_voc
            self.sources.append(reader(chain([first], pages), place, self._folder))

    def _single_image_files(self, suffix: str, paths: list[str]) -> Iterator[tuple[str, Any]]:
        """Yields those, one at a time to keep memory low, and reads the other files on the way."""
        read = self._folder.read
        parse, describes_one = (read.json, is_labelme) if suffix == ".json" else (read.xml, is_voc)
        failures, any_found = [], False
        for path in paths:
            try:
                document = parse(path)
                if describes_one(document):
                    any_found = True
                    yield path, document
                else:
                    (self._read_json if suffix == ".json" else self._read_xml)(document, path)
                del document
            except UnreadableFile as error:
                failures.append(error)
            self._done += 1
            self._progress(Step("Reading annotations", self._done, self._total))
        for failure in failures:
            self._set_aside(failure, among_annotations=any_found)

    def _read_json(self, document: Any, path: str) -> None:
        if is_coco(document):
            self.sources.append(read_coco(document, path, self._folder))
        elif entries := via_entries(document):
            self.sources.append(read_via(entries, path, self._folder))
        elif is_dataset_dicts(document):
            self.sources.append(read_coco(dicts_as_coco(document), path, self._folder))
        elif is_pix3d(document):
            self.sources.append(read_coco(as_coco(document, path), path, self._folder, "Pix3D"))
        else:
            self.unrecognised[path] = _kind_of_json(document)

    def _read_xml(self, root: Any, path: str) -> None:
        if is_cvat(root):
            self.sources.append(read_cvat(root, path, self._folder))
        else:
            self.unrecognised[path] = f"XML of no known format, with <{root.tag}> at its root"

    def _read_sheet(self, path: str) -> None:
        folder, is_text = self._folder, path.lower().endswith(".txt")
        try:
            text = folder.read.text(path)
            sheet = parse_sheet(path, text, lambda row: is_via_header(row) or is_box_header(row), is_box_row)
            if sheet and is_via_header(sheet.header):
                self.sources.append(read_via(via_entries_of_sheet(sheet), path, folder))
            elif sheet:
                self.sources.append(read_box_table(sheet, folder))
            elif not (folder.whole and is_text):
                first = next((f"begins {quoted(line)}" for _, line in folder.read.lines(path)), "is empty")
                kind = f"not a table of boxes: it {first}, and a table needs {EXPECTED_COLUMNS}"
                self.unrecognised[path] = kind
        except UnreadableFile as error:
            self._set_aside(error, among_annotations=not is_text)

    def _set_aside(self, error: UnreadableFile, *, among_annotations: bool = False) -> None:
        """A damaged settings file is no fault of the dataset, and a damaged val.json is."""
        name = os.path.basename(error.where)
        is_likely = _is_named_like_annotations(name) or _ANNOTATION_START.search(_start(error.where))
        if among_annotations or is_likely or not self._folder.whole:
            self.damaged.append(error)
        else:
            self.unrecognised[error.where] = f"a file that {error.cause}"


def _is_named_like_annotations(name: str) -> bool:
    return bool(_ANNOTATION_NAME.search(name) or split_in(name))


def _ending(names: list[str], *suffixes: str) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def _start(path: str) -> bytes:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(4096).replace(b"\0", b"")
    return b""


def _suffix_by_content(path: str) -> str | None:
    first = _start(path).lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")[:1]
    return {b"{": ".json", b"[": ".json", b"<": ".xml"}.get(first)


def _kind_of_json(document: Any) -> str:
    match document:
        case {"annotations": [{"caption": _}, *_]}:
            return "COCO captions, which describe no objects"
        case {"annotations": [{"segments_info": _}, *_]}:
            return "COCO panoptic segments; use the instances file"
        case [{"image_id": _, "score": _}, *_]:
            return "a list of COCO results, not annotations"
        case [{"data": _, "annotations": _}, *_]:
            return "Label Studio's own json; export it as COCO"
        case {"project": _, "metadata": _}:
            return "a VIA 3 project; export it as COCO"
        case [dict(first), *_] | dict(first):
            return f"JSON of no known format, with the keys {quoted(list(first))}"
    return "JSON of no known format"
