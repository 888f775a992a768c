"""Pix3D's own pix3d.json: a list with an entry for each object. It is restated in Mesh R-CNN's COCO style."""

from typing import Any

from weightport.datasets.parsing.text import UnreadableFile
from weightport.model.meshes import SENSOR_WIDTH_MM

_SAME_IN_BOTH = ("model", "voxel", "rot_mat", "trans_mat")


def is_pix3d(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and {"img", "rot_mat"} <= first.keys()


def as_coco(entries: list[Any], path: str) -> dict[str, Any]:
    """Each annotation's id is its entry's position, from 1.

    An entry must name an image and a class. Other faults are left for the checks, which say more.
    """
    for number, entry in enumerate(entries, 1):
        for field in ("img", "category"):
            if not isinstance(entry, dict) or not isinstance(entry.get(field), str) or not entry[field]:
                raise UnreadableFile(path, f"is in Pix3D's format, but entry {number} has no `{field}`")
    class_ids = {name: own for own, name in enumerate(sorted({entry["category"] for entry in entries}), 1)}

    images: dict[str, dict[str, Any]] = {}
    annotations = []
    for number, entry in enumerate(entries, 1):
        image = images.setdefault(entry["img"], {"id": len(images) + 1, "file_name": entry["img"]})
        annotation = {"id": number, "image_id": image["id"], "category_id": class_ids[entry["category"]]}
        annotation |= {field: entry.get(field) for field in _SAME_IN_BOTH}
        annotation["segmentation"] = entry.get("mask")
        if _are_numbers(box := entry.get("bbox"), 4):
            annotation["bbox"] = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
        if _are_numbers(size := entry.get("img_size"), 2):
            image["width"], image["height"] = size
            if _are_numbers([millimetres := entry.get("focal_length")], 1):
                annotation["K"] = [millimetres * size[0] / SENSOR_WIDTH_MM, size[0] / 2, size[1] / 2]
        annotations.append(annotation)
    return {
        "images": list(images.values()),
        "annotations": annotations,
        "categories": [{"id": own, "name": name} for name, own in class_ids.items()],
    }


def _are_numbers(values: Any, count: int) -> bool:
    if not isinstance(values, list) or len(values) != count:
        return False
    return all(isinstance(value, int | float) and abs(value) < 1e15 for value in values)
