"""A Cascade R-CNN's head as an ONNX graph. It follows `CascadeHead.classified`."""

from weightport.detector.rcnn.cascade import CascadeHead, MeanOfMasks
from weightport.export.graph import Value
from weightport.export.rcnn import RcnnGraph


class CascadeGraph(RcnnGraph):
    head: CascadeHead

    def _classified(self, proposals: Value) -> tuple[Value, Value, Value]:
        stages, averages_logits, scores = self.head.stages, self.conventions.score_fusion == "logits", []
        for stage in stages:
            logits, deltas = stage(self._box_features(proposals))
            scores.append(logits if averages_logits else logits.op("Softmax"))
            if stage is not stages[-1]:
                best = (
                    logits.cut(1, stop=-1).op("ArgMax", axis=1).op("Min", len(stage.deltas.weight) // 4 - 1)
                )
                own = deltas.reshape(0, -1, 4).op("GatherND", best, batch_dims=1)
                proposals = self._decoded(own, proposals, stage.box_weights, self.size)
        mean = self.graph.op("Mean", *scores)
        return proposals, mean.op("Softmax") if averages_logits else mean, deltas

    def _masks(self, head: object, pooled: Value, classes: Value) -> Value:
        heads = head.values() if isinstance(head, MeanOfMasks) else [head]
        return self.graph.op("Mean", *(RcnnGraph._masks(self, one, pooled, classes) for one in heads))
