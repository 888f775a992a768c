"""A one-stage head as an ONNX graph for one image. It follows `DenseHead.detections` step by step."""

from collections.abc import Sequence

import numpy as np

from weightport.detector.anchors import cell_anchors
from weightport.detector.dense.head import DenseHead
from weightport.export.boxes import LOWEST, NO_LIMIT, REJECTED, BoxGraph, highest, shortest_side
from weightport.export.graph import FLOAT, INT64, Shape, Value
from weightport.export.image import ImageGraph
from weightport.export.metadata import MIN_SCORE_NAME


class DenseGraph(BoxGraph):
    """RetinaNet's. Another head gives its own `_scores` and `_boxes`."""

    def __init__(self, head: DenseHead, image: ImageGraph) -> None:
        super().__init__(head.conventions, image)
        self.head = head

    def outputs(self) -> dict[str, tuple[Value, int, Shape]]:
        conventions, cells = self.conventions, cell_anchors(self.head.strides, self.head.geometry)
        candidates = (self._candidates(level, cell) for level, cell in enumerate(cells))
        boxes, scores, classes = map(self.graph.concat, zip(*candidates, strict=True))
        boxes = self._rescaled(boxes, self.size, self.original)
        clipped = self._clipped(boxes, self.original)
        has_area = shortest_side(clipped).op("Greater", 0.0)
        if conventions.clipping == "before-nms":
            boxes, scores = clipped, has_area.op("Where", scores, REJECTED)
        is_own = classes.op("Equal", np.arange(self.head.family.classes)[None, :, None])
        by_class = is_own.op("Where", scores, REJECTED)
        limits = NO_LIMIT, float(conventions.detection_nms), LOWEST
        kept = boxes.reshape(1, -1, 4).op("NonMaxSuppression", by_class, *limits).take(2, axis=1)
        best = kept.take(highest(scores.take(kept), conventions.max_detections or NO_LIMIT)[1])
        best = best.op("Compress", has_area.take(best), axis=0)
        return {
            "boxes": (clipped.take(best) - self.shift, FLOAT, ["detections", 4]),
            "scores": (scores.take(best), FLOAT, ["detections"]),
            "classes": (classes.take(best), INT64, ["detections"]),
        }

    def _candidates(self, level: int, cell: np.ndarray) -> tuple[Value, Value, Value]:
        x, stride, classes = self.levels[level], self.head.strides[level], self.head.family.classes
        maps = [y.op("Transpose", perm=[0, 2, 3, 1]) for y in self.head.on_level(x, level)]
        ranks, scores = (values.reshape(-1) for values in self._scores(maps))
        ranks, places = highest(ranks, self.conventions.proposals_before_nms)
        least = self.graph.constant(float(self.conventions.min_score), MIN_SCORE_NAME)
        rows = places / classes
        anchors = self._cell_origins(x, stride, rows / len(cell))
        anchors += self.graph.constant(cell).take(rows.op("Mod", len(cell)))
        return (
            self._boxes(maps[1].reshape(-1, 4).take(rows), anchors),
            ranks.op("Greater", least).op("Where", scores.take(places), REJECTED),
            places.op("Mod", classes),
        )

    def _scores(self, maps: Sequence[Value]) -> tuple[Value, Value]:
        probabilities = maps[0].op("Sigmoid")
        return probabilities, probabilities

    def _boxes(self, regressed: Value, anchors: Value) -> Value:
        return self._moved(regressed, anchors, self.conventions.box_weights)
