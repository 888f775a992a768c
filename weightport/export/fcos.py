"""FCOS's scores and boxes in an ONNX graph, as `FcosHead` computes them."""

from collections.abc import Sequence

from weightport.export.boxes import sides_of
from weightport.export.dense import DenseGraph
from weightport.export.graph import Value


class FcosGraph(DenseGraph):
    def _scores(self, maps: Sequence[Value]) -> tuple[Value, Value]:
        probabilities = maps[0].op("Sigmoid")
        product = probabilities * maps[2].op("Sigmoid")
        if self.conventions.centerness_score == "root":
            return (root := product.op("Sqrt")), root
        return probabilities, product

    def _boxes(self, regressed: Value, anchors: Value) -> Value:
        sides = sides_of(anchors)
        is_exp = self.conventions.distances == "exp"
        distances = regressed.op("Exp") if is_exp else regressed.relu() * sides.cut(-1, stop=1)
        points = anchors.cut(-1, stop=2) + sides / 2.0
        return self.graph.concat([points - distances.cut(-1, stop=2), points + distances.cut(-1, 2)], -1)
