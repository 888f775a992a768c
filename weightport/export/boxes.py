"""Box arithmetic in an ONNX graph, for any head."""

import math
from collections.abc import Sequence

import numpy as np

from weightport.detector.boxes import corner_shift
from weightport.export.graph import FLOAT, Value
from weightport.export.image import ImageGraph
from weightport.model.conventions import Conventions

REJECTED, LOWEST, NO_LIMIT = -3e38, -1e38, 2**31 - 1


class BoxGraph:
    """Boxes are continuous until they leave the graph."""

    def __init__(self, conventions: Conventions, image: ImageGraph) -> None:
        self.conventions, self.graph = conventions, image.original.graph
        self.original, self.size, self.canvas, self.levels = image
        self.shift = np.array(corner_shift(conventions), np.float32)

    def _cell_origins(self, level: Value, stride: int, cells: Value) -> Value:
        width = level.shape(3, 4)
        places = self.graph.concat([(cells / width).reshape(-1, 1), cells.op("Mod", width).reshape(-1, 1)], 1)
        steps = self.canvas / level.shape(2, 4) if self.conventions.anchor_stride == "measured" else stride
        return (places * steps).take([1, 0, 1, 0], axis=1).cast(FLOAT)

    def _decoded(self, deltas: Value, references: Value, weights: Sequence[float], size: Value) -> Value:
        """Decoded, and clipped to `size`."""
        return self._clipped(self._moved(deltas, references, weights), size)

    def _moved(self, deltas: Value, references: Value, weights: Sequence[float]) -> Value:
        deltas = deltas / np.array(weights, np.float32)
        sides, cap = sides_of(references), self.conventions.delta_cap
        centre = deltas.cut(-1, stop=2) * sides + (references.cut(-1, stop=2) + sides / 2.0)
        growth = deltas.cut(-1, 2).op("Min", math.log(cap)) if cap else deltas.cut(-1, 2)
        half = growth.op("Exp") * sides / 2.0
        return self.graph.concat([centre - half, centre + half], -1)

    def _clipped(self, boxes: Value, size: Value) -> Value:
        far = size.take([1, 0, 1, 0]).cast(FLOAT) - self.shift[::-1]
        return boxes.op("Max", self.shift).op("Min", far)

    def _rescaled(self, boxes: Value, old: Value, new: Value) -> Value:
        return (boxes - self.shift) * (new.cast(FLOAT) / old.cast(FLOAT)).take([1, 0, 1, 0]) + self.shift


def sides_of(boxes: Value) -> Value:
    return boxes.cut(-1, 2) - boxes.cut(-1, stop=2)


def shortest_side(boxes: Value) -> Value:
    return sides_of(boxes).op("ReduceMin", [-1], keepdims=0)


def highest(scores: Value, limit: int) -> list[Value]:
    """The highest scores, and their rows."""
    return scores.graph.ops("TopK", 2, scores, scores.shape(0, 1).op("Min", limit))


def survivors(boxes: Value, scores: Value, threshold: float, lowest: Value | float) -> Value:
    """For (groups, R, 4) and (groups, R): the (group, row) of each box that NMS keeps within its group."""
    kept = boxes.op("NonMaxSuppression", scores.reshape(0, 1, -1), NO_LIMIT, float(threshold), lowest)
    return kept.take([0, 2], axis=1)
