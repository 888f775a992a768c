"""Detectron2's dataset dicts, saved as json: a list of images, each with its own annotations."""

from typing import Any


def is_dataset_dicts(document: Any) -> bool:
    return (
        isinstance(document, list)
        and bool(document)
        and all(isinstance(image, dict) and "file_name" in image for image in document)
        and any("annotations" in image for image in document)
        and all(_is_list_of_objects(image.get("annotations", [])) for image in document)
    )


def dicts_as_coco(document: list[dict[str, Any]]) -> dict[str, Any]:
    """Without `categories`, since dataset dicts name no classes."""
    ids = [image.get("image_id", n) for n, image in enumerate(document)]
    return {
        "images": [image | {"id": own} for image, own in zip(document, ids, strict=True)],
        "annotations": [
            entry | {"image_id": own}
            for image, own in zip(document, ids, strict=True)
            for entry in image.get("annotations", [])
        ],
    }


def _is_list_of_objects(entries: Any) -> bool:
    return isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
