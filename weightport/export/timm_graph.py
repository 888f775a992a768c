"""A timm model as ONNX operators. Its code is not ours to run on a graph's values, so torch traces it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from weightport.detector.bodies.timm_body import TimmModel
from weightport.export.graph import Value
from weightport.export.tracing import traced


class _Outputs(nn.Module):
    def __init__(self, body: TimmModel) -> None:
        super().__init__()
        self.timm, self._body = body.model, body

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return *self._body.maps(pixels), *([self._body.classify(pixels)] if self._body.has_head else [])


@contextmanager
def writing(body: TimmModel) -> Iterator[None]:
    """Inside, the body adds its operators to a graph, and computes nothing."""
    graph, count = traced(_Outputs(body), body.family), len(body.strides)
    body.layers["timm"].eval()  # drops any table that the model has cached from the trace
    outputs: list[Value] = []

    def maps(pixels: Value) -> list[Value]:
        outputs.extend(pixels.graph.inline(graph, pixels))
        return outputs[:count]

    vars(body).update(maps=maps, classify=lambda pixels: outputs[count])
    try:
        yield
    finally:
        del body.maps, body.classify
