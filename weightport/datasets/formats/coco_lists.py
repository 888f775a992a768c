"""Read the `images` and the `categories` of a COCO json."""

from pathlib import Path

from weightport.datasets.dataset import ImageRecord
from weightport.datasets.formats.coco_file import CocoFile, Entry, plain_id
from weightport.datasets.notations import CORNER_AND_SIZE
from weightport.datasets.parsing.annotation_set import Issue
from weightport.datasets.parsing.folder import Folder
from weightport.datasets.parsing.splits import common_split, stated_split
from weightport.datasets.parsing.text import UnreadableFile, pixel_count, quoted

CLEANED_VERSION = 1  # of what `check-data --fix` adds under info.weightport
# In LVIS, these say that an image is labelled for only some of the classes.
_PARTLY_LABELLED = ("neg_category_ids", "not_exhaustive_category_ids")


def read_images(file: CocoFile, folder: Folder) -> tuple[tuple[ImageRecord, ...], dict[int | str, int], Path]:
    """The images, the index of each by its id, and the folder that their names start from."""
    listed: list[Entry] = []
    names: list[str] = []
    index_of_id: dict[int | str, int] = {}
    clashes = []
    for n, entry in enumerate(file.listed("images"), 1):
        name = entry.get("file_name") or entry.get("filename") or entry.get("coco_url")
        if not isinstance(name, str) or entry.get("id") is None:
            lacking = "id" if isinstance(name, str) else "file_name"
            raise UnreadableFile(file.path, f"has no {lacking} in entry {n} of `images`")
        index = index_of_id.setdefault(plain_id(entry["id"]), len(listed))
        if index == len(listed):
            listed.append(entry)
            names.append(name)
        elif names[index] != name:
            clashes.append(f"{names[index]} and {name} both have id {entry['id']} in {file.name}")
    if not listed:
        raise UnreadableFile(file.path, "looks like COCO json, but lists no `images`")

    own_split = folder.split_of(file.path)
    splits = [stated_split(entry.get("split") or entry.get("subset"), own_split) for entry in listed]
    file.split = common_split(splits)
    file.issues += [Issue("repeated-image-id", item, file.split) for item in clashes]
    if any(entry.get(field) for entry in listed for field in _PARTLY_LABELLED):
        cause = f"{' and '.join(_PARTLY_LABELLED)}; objects that were not labelled count as background"
        file.issues.append(Issue("unread-field", f"{file.name}: {cause}", file.split))

    found = folder.find_by_split(names, splits, file.path, _stated_image_folder(file))
    images = tuple(
        ImageRecord(
            name,
            path,
            pixel_count(entry.get("width")),
            pixel_count(entry.get("height")),
            entry["id"] if isinstance(entry["id"], str) else plain_id(entry["id"]),
            file.name,
            split,
            notation=CORNER_AND_SIZE,
        )
        for entry, name, split, path in zip(listed, names, splits, found.paths, strict=True)
    )
    return images, index_of_id, Path(found.base)


def _stated_image_folder(file: CocoFile) -> str | None:
    """A file that `check-data --fix` wrote says where its images are."""
    info = file.document.get("info")
    ours = info.get("weightport") if isinstance(info, dict) else None
    if not isinstance(ours, dict):
        return None
    if ours.get("version") != CLEANED_VERSION:
        raise UnreadableFile(
            file.path,
            f"is a cleaned dataset of version {quoted(ours.get('version'))}, "
            f"and this weightport reads version {CLEANED_VERSION}",
            "Upgrade weightport.",
        )
    return str(ours.get("images", "."))


def read_categories(file: CocoFile) -> dict[int | str, Entry]:
    """By id, in the order of the ids. Each has a `name`: its id, if the file gives it none."""
    categories: dict[int | str, Entry] = {}
    listed = file.listed("categories") or [
        {"id": key} for key in {plain_id(entry.get("category_id", 1)) for entry in file.entries}
    ]
    unnamed = any(not str(entry.get("name") or "").strip() for entry in file.listed("categories"))
    used = set(map(plain_id, file.column("category_id"))) if unnamed else set()
    for entry in listed:
        if _is_heading(entry, listed, file):
            continue
        if entry.get("id") is None:
            raise UnreadableFile(file.path, f"has a category without an id: {quoted(entry)}")
        key = plain_id(entry["id"])
        name = "" if entry.get("name") is None else str(entry["name"])
        if not name.strip():
            name = str(key)
            if key in used:
                file.issues.append(Issue("unnamed-class", f"category {key} in {file.name}"))
        if categories.setdefault(key, entry | {"name": name})["name"] != name:
            raise UnreadableFile(
                file.path, f"gives category id {key} to both {categories[key]['name']!r} and {name!r}"
            )
    return dict(sorted(categories.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _is_heading(category: Entry, listed: list[Entry], file: CocoFile) -> bool:
    """Roboflow lists the parent of all classes as one more class, often under the name of a real one."""
    return (
        category.get("id") == 0
        and category.get("supercategory") == "none"
        and any(other.get("supercategory") == category.get("name") for other in listed)
        and 0 not in map(plain_id, file.column("category_id"))
    )
