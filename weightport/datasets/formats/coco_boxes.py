"""Read the boxes of a COCO json, following Detectron2's `bbox_mode` and CVAT's rotation."""

from dataclasses import replace

import numpy as np

from weightport.datasets.formats.coco_file import CocoFile, Entry, plain_id
from weightport.datasets.formats.drawn_shapes import enclosed
from weightport.datasets.notations import CORNER_AND_SIZE, CORNERS, Notation
from weightport.datasets.parsing.annotation_set import NO_BOX
from weightport.datasets.parsing.text import number, quoted

# Detectron2's, in the order of their numbers.
_BOX_MODES = {
    "XYXY_ABS": CORNERS,
    "XYWH_ABS": CORNER_AND_SIZE,
    "XYXY_REL": Notation("xyxy", normalised=True),
    "XYWH_REL": Notation("xywh", normalised=True),
    "XYWHA_ABS": Notation("cxcywh"),
}


def read_boxes(file: CocoFile) -> np.ndarray:
    """(N, 4) x1, y1, x2, y2; NaN without a box. A `bbox_mode` that all share becomes the images' notation."""
    modes, degrees = np.ones(len(file), np.int64), np.zeros(len(file))
    for row, entry in enumerate(file.entries if file.fields & {"bbox_mode", "attributes"} else ()):
        try:
            modes[row], degrees[row] = _mode_and_angle(entry)
        except ValueError as error:
            file.leave_out("unreadable-object", row, str(error))
    numbers = _as_written(file)
    boxes = CORNER_AND_SIZE.boxes(numbers, np.empty(0))
    for mode, notation in enumerate(_BOX_MODES.values()):
        if notation != CORNER_AND_SIZE and (rows := (modes == mode) & (file.image >= 0)).any():
            sizes = np.array([image.size for image in file.images], np.float64)[file.image[rows]]
            boxes[rows] = notation.boxes(numbers[rows], sizes)
            if rows.all():
                file.images = tuple(replace(image, notation=notation) for image in file.images)
    for row in np.flatnonzero(degrees).tolist():
        boxes[row] = enclosed(boxes[row].tolist(), np.radians(degrees[row]))
        file.add_issue("rotated-box", row, "enclosed")
    return boxes


def _as_written(file: CocoFile) -> np.ndarray:
    written = [box or NO_BOX for box in file.column("bbox")]
    try:
        return np.array(written, np.float64).reshape(len(written), 4)
    except (ValueError, TypeError, OverflowError):
        boxes = np.full((len(written), 4), np.nan)
    for row, box in enumerate(written):
        try:
            if not isinstance(box, list | tuple) or len(box) != 4:
                raise ValueError(f"its bbox is {quoted(box)}, not four numbers")
            boxes[row] = [np.nan if value is None else number(value) for value in box]
        except ValueError as error:
            file.leave_out("unreadable-object", row, str(error))
    return boxes


def _mode_and_angle(entry: Entry) -> tuple[int, float]:
    """The number of its `bbox_mode`, and degrees. An angle that stands in `bbox` is taken out of it."""
    written, names = entry.get("bbox_mode"), list(_BOX_MODES)
    mode = 1 if written is None else plain_id(str(written).removeprefix("BoxMode."))
    if mode not in (*names, *range(len(names))):
        raise ValueError(f"its bbox_mode is {quoted(written)}, which Detectron2 does not have")
    mode = names.index(mode) if isinstance(mode, str) else mode
    box, attributes = entry.get("bbox"), entry.get("attributes")
    if names[mode] == "XYWHA_ABS" and isinstance(box, list) and len(box) == 5:
        return mode, number(box.pop())
    # With a mask, CVAT has already turned the shape, and the box is the mask's.
    is_turned = isinstance(attributes, dict) and not entry.get("segmentation")
    return mode, number(entry["attributes"].get("rotation") or 0) if is_turned else 0
