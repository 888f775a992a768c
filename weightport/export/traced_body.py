"""A body as ONNX operators, by tracing it: for those whose code cannot run on a graph's values."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from weightport.detector.backbone import Backbone
from weightport.export.graph import Value
from weightport.export.tracing import traced


class _Outputs(nn.Module):
    """What a detector's neck reads; or a bare body's stages, and its logits if it has a classifier."""

    def __init__(self, network: Backbone) -> None:
        super().__init__()
        self.layers, self._body = nn.ModuleDict(network.body_part.layers), network.body_part
        self._architecture = network.architecture

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        stages = self._body.stages(pixels)
        if self._architecture.neck:
            return tuple(self._body.features(stages).values())
        return *stages.values(), *(
            [self._body.logits(stages)] if self._architecture.classifier_outputs else []
        )


@contextmanager
def writing(network: Backbone) -> Iterator[None]:
    """Inside, the body adds its operators to a graph, and computes nothing."""
    body, names = network.body_part, [feature.name for feature in network.architecture.body.features()]
    graph, outputs = traced(_Outputs(network), network.architecture.body), list[Value]()

    def stages(pixels: Value, last: str = "") -> dict[str, Value]:
        outputs.extend(pixels.graph.inline(graph, pixels))
        return dict(zip(names, outputs, strict=False))

    stand_ins = {"stages": stages, "features": lambda maps: maps, "logits": lambda maps: outputs[-1]}
    vars(body).update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            delattr(body, name)
