"""The part of a detector's ONNX graph that every head shares: from one image of any size to its levels."""

from typing import Any, NamedTuple

import numpy as np

from weightport.detector.backbone import SMALLEST_CANVAS
from weightport.detector.network import Detector
from weightport.export.graph import DOUBLE, INT64, Value
from weightport.export.layers import Layers
from weightport.model.conventions import Conventions


class ImageGraph(NamedTuple):
    """Sizes are int64 (height, width): as given, as resized, and as padded."""

    original: Value
    size: Value
    canvas: Value
    levels: list[Value]


def image_graph(detector: Detector, layers: Layers, image: Value) -> ImageGraph:
    """It follows `Detector.prepare`, and then runs the body and the neck."""
    graph, original, multiple = image.graph, image.shape(2, 4), detector.size_multiple
    size = _resized_shape(original, detector.conventions) if detector.conventions.min_size else original
    canvas = (size.op("Max", SMALLEST_CANVAS) + (multiple - 1)) / multiple * multiple
    smooth = int(detector.conventions.resize == "antialiased")
    shape = graph.concat([[1, detector.conventions.bands], size])
    image = layers.scaled(image)
    image = image.op("Resize", None, None, shape, mode="linear", antialias=smooth, exclude_outside=smooth)
    pixels: Any = layers.normalised(image).op("Pad", graph.concat([[0] * 6, canvas - size]))
    levels: Any = detector.levels(detector.stages(pixels))
    return ImageGraph(original, size, canvas, list(levels.values()))


def _resized_shape(original: Value, conventions: Conventions) -> Value:
    graph, sides = original.graph, original.cast(DOUBLE)
    limits = np.array([conventions.min_size, conventions.max_size], np.float64)
    ends = graph.concat([sides.op("ReduceMin"), sides.op("ReduceMax")])
    scale = graph.op("Div", limits, ends).op("ReduceMin")
    half = np.array(0.5 if conventions.size_rounding == "nearest" else 0.0)
    return (sides * scale + half).cast(INT64).op("Max", 1)
