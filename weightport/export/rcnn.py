"""An R-CNN's head as an ONNX graph for one image. It follows `RcnnHead.detections` step by step."""

import math
from typing import Any

from weightport.detector.anchors import cell_anchors
from weightport.detector.pooling import CANONICAL_LEVEL, CANONICAL_SIDE
from weightport.detector.rcnn.head import RcnnHead
from weightport.detector.rcnn.rpn import RPN_WEIGHTS
from weightport.export.boxes import (
    LOWEST,
    NO_LIMIT,
    REJECTED,
    BoxGraph,
    highest,
    shortest_side,
    sides_of,
    survivors,
)
from weightport.export.graph import BOOL, FLOAT, INT64, GraphBuilder, Shape, Value
from weightport.export.image import ImageGraph
from weightport.export.metadata import MIN_SCORE_NAME


class RcnnGraph(BoxGraph):
    def __init__(self, head: RcnnHead, image: ImageGraph) -> None:
        super().__init__(head.conventions, image)
        self.head = head

    def outputs(self) -> dict[str, tuple[Value, int, Shape]]:
        head = self.head
        boxes, scores, classes = self._best_boxes(self._proposals())
        outputs: dict[str, tuple[Value, int, Shape]] = {
            "boxes": (boxes - self.shift, FLOAT, ["detections", 4]),
            "scores": (scores, FLOAT, ["detections"]),
            "classes": (classes, INT64, ["detections"]),
        }
        if head.mask is None and head.keypoint is None:
            return outputs
        regions = self._with_spare(self._rescaled(boxes, self.original, self.size))
        if head.mask is not None:
            pooled = self._pooled(regions, head.mask_side)
            side = head.mask_side * (1 if head.mask_reads_tail else 2)
            masks = self._masks(head.mask, pooled, self.graph.concat([classes, [0]])).cut(0, stop=-1)
            outputs["mask_probabilities"] = masks, FLOAT, ["detections", side, side]
        if head.keypoint is not None:
            pooled = self._pooled(regions, self.conventions.keypoint_side)
            count = head.keypoint.logits.weight.shape[1]
            keypoints = self._keypoints(pooled, regions - self.shift, count).cut(0, stop=-1)
            outputs["keypoints"] = keypoints, FLOAT, ["detections", count, 3]
        return outputs

    def _proposals(self) -> Value:
        conventions, rpn, strides = self.conventions, self.head.rpn, self.head.strides
        candidates, ranks = [], []
        for level, stride, cell in zip(self.levels, strides, cell_anchors(strides, conventions), strict=True):
            logits, deltas = (x.op("Transpose", perm=[0, 2, 3, 1]) for x in rpn.on_level(level))
            scores, best = highest(logits.reshape(-1), conventions.proposals_before_nms)
            anchors = self._cell_origins(level, stride, best / len(cell))
            anchors += self.graph.constant(cell).take(best.op("Mod", len(cell)))
            boxes = self._decoded(deltas.reshape(-1, 4).take(best), anchors, RPN_WEIGHTS, self.size)
            usable = shortest_side(boxes).op("GreaterOrEqual", float(conventions.proposal_min_size))
            if least := conventions.proposal_min_score:
                usable = usable.op("And", scores.op("Sigmoid").op("GreaterOrEqual", float(least)))
            row = usable.op("Where", scores, REJECTED).reshape(1, -1)
            kept = survivors(boxes.reshape(1, -1, 4), row, conventions.proposal_nms, LOWEST).take(1, axis=1)
            candidates.append(boxes.take(kept))
            ranks.append(scores.take(kept))
        _, best = highest(self.graph.concat(ranks), conventions.proposals_after_nms)
        return self.graph.concat(candidates).take(best)

    def _classified(self, proposals: Value) -> tuple[Value, Value, Value]:
        """The boxes to which the deltas refer, the probabilities, and the deltas."""
        logits, deltas = self.head.box(self._box_features(proposals))
        return proposals, logits.op("Softmax"), deltas

    def _box_features(self, boxes: Value) -> Any:
        return self._region_features(self._pooled(boxes, self.head.family.pooled_side))

    def _best_boxes(self, proposals: Value) -> tuple[Value, Value, Value]:
        conventions, classes = self.conventions, self.head.family.classes
        proposals, scores, deltas = self._classified(self._with_spare(proposals))
        # Classes go first, since NMS keeps the entries of its first axis apart.
        scores = scores.cut(1, stop=-1).op("Transpose")
        deltas = deltas.reshape(0, -1, 4).op("Transpose", perm=[1, 0, 2])
        references = self._rescaled(proposals, self.size, self.original)
        boxes = self._decoded(
            deltas.op("Expand", [classes, 1, 1]), references, conventions.box_weights[-4:], self.original
        )
        scores = shortest_side(boxes).op("Greater", 0.0).op("Where", scores, REJECTED)
        scores = scores.cut(1, stop=-1).op("Pad", [0, 0, 0, 1], REJECTED)  # the spare
        kept = survivors(
            boxes,
            scores,
            conventions.detection_nms,
            self.graph.constant(float(conventions.min_score), MIN_SCORE_NAME),
        )
        places = kept.take(0, axis=1) * scores.shape(1, 2) + kept.take(1, axis=1)
        scores, best = highest(scores.reshape(-1).take(places), conventions.max_detections or NO_LIMIT)
        return boxes.reshape(-1, 4).take(places.take(best)), scores, kept.take(0, axis=1).take(best)

    def _masks(self, head: Any, pooled: Value, classes: Value) -> Value:
        logits = head.of_every_class(self._region_features(pooled) if self.head.mask_reads_tail else pooled)
        channels = classes.op("Min", len(head.logits.weight) - 1).reshape(-1, 1)
        return logits.op("GatherND", channels, batch_dims=1).op("Sigmoid")

    def _keypoints(self, pooled: Value, boxes: Value, count: int) -> Value:
        head, doubling = self.head.keypoint, [1.0, 1.0, 2.0, 2.0]
        assert head is not None
        x = head.coarse(pooled)
        if head.zero_padded:
            x = (
                x.op("Pad", [0, 0, 1, 1] * 2)
                .op("Resize", None, doubling, mode="linear")
                .cut(2, 2, -2)
                .cut(3, 2, -2)
            )
        else:
            x = x.op("Resize", None, doubling, mode="linear")
        extents = sides_of(boxes).op("Max", 1.0)
        pixels = extents.op("Ceil")

        loop = GraphBuilder(self.graph)  # each heatmap is resized to its own box
        row, go_on = loop.input("row", INT64, []).reshape(1), loop.input("go_on", BOOL, [])
        size = loop.op("Gather", pixels, row).reshape(2).take([1, 0]).cast(INT64)
        resized = loop.op("Gather", x, row).op(
            "Resize", None, None, loop.concat([[1, count], size]), mode="cubic"
        )
        resized = resized.reshape(count, -1)
        results: dict[str, tuple[Value, int, Shape]] = {
            "still_going": (go_on, BOOL, []),
            "peak": (resized.op("ReduceMax", [1]), FLOAT, [count, 1]),
            "place": (resized.op("ArgMax", axis=1), INT64, [count, 1]),
        }
        body = loop.finished("keypoint peaks", results)
        peaks, places = self.graph.ops("Loop", 2, x.shape(0, 1).take(0), True, body=body)

        widths = pixels.cut(1, stop=1).cast(INT64).reshape(-1, 1, 1)
        cells = self.graph.concat([places.op("Mod", widths), places / widths], 2).cast(FLOAT)
        points = (cells + 0.5) * (extents / pixels).reshape(-1, 1, 2) + boxes.cut(1, stop=2).reshape(-1, 1, 2)
        shares = (peaks - x.reshape(0, 0, -1).op("ReduceLogSumExp", [2])).op("Exp").op("Min", 1.0)
        factors = (self.original.cast(FLOAT) / self.size.cast(FLOAT)).take([1, 0])
        return self.graph.concat([points * factors, shares], 2)

    def _with_spare(self, boxes: Value) -> Value:
        """One box more, dropped after the head, because runtimes differ on tensors with no rows."""
        return self.graph.concat([boxes, [[0.0, 0.0, 8.0, 8.0]]])

    def _region_features(self, pooled: Any) -> Any:
        return self.head.region_features(pooled)

    def _pooled(self, boxes: Value, side: int) -> Value:
        if (count := len(self.head.pooled_strides)) == 1:
            return self._from_level(0, boxes, side)
        relative = sides_of(boxes).op("ReduceProd", [1], keepdims=0).relu().op("Sqrt") / float(CANONICAL_SIDE)
        levels = ((relative + 1e-6).op("Log") / math.log(2) + float(CANONICAL_LEVEL)).op("Floor")
        levels = levels.op("Clip", 0.0, count - 1.0).cast(INT64)
        rows = [levels.op("Equal", level).op("NonZero").take(0) for level in range(count)]
        parts = [self._from_level(level, boxes.take(own), side) for level, own in enumerate(rows)]
        _, order = self.graph.ops("TopK", 2, self.graph.concat(rows), boxes.shape(0, 1), largest=0)
        return self.graph.concat(parts).take(order)

    def _from_level(self, level: int, boxes: Value, side: int) -> Value:
        conventions, boxes, scale = self.conventions, boxes - self.shift, 1 / self.head.strides[level]
        if conventions.pooling == "max":
            rois = boxes.op("Pad", [0, 1, 0, 0])
            return self.levels[level].op("MaxRoiPool", rois, pooled_shape=[side, side], spatial_scale=scale)
        return self.levels[level].op(
            "RoiAlign",
            boxes,
            self.graph.op("Expand", 0, boxes.shape(0, 1)),
            output_height=side,
            output_width=side,
            spatial_scale=scale,
            sampling_ratio=conventions.pooling_samples,
            coordinate_transformation_mode="half_pixel"
            if conventions.pooling == "aligned"
            else "output_half_pixel",
        )
