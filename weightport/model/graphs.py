"""Look up producers, consumers and stored tensors in an ONNX file's graph."""

from collections import defaultdict

from weightport.model.tensors import Operation, Tensor, TensorFile


class StoredGraph:
    """`Identity` is seen through: exporters store equal tensors once and copy them with it."""

    def __init__(self, file: TensorFile) -> None:
        self._stored = dict(file.tensors)
        self._producers: dict[str, Operation] = {}
        self._consumers: dict[str, list[Operation]] = defaultdict(list)
        self.operations: list[Operation] = []
        originals: dict[str, str] = {}
        for step in file.graph:
            inputs = tuple(originals.get(name, name) for name in step.inputs if name)
            # A name that is made twice could close a loop, and no sound graph has one.
            if not step.outputs or step.outputs[0] in self._producers or step.outputs[0] in self._consumers:
                continue
            if step.kind in ("Identity", "Dropout") and inputs:
                originals[step.outputs[0]] = inputs[0]
            elif step.kind == "Constant" and isinstance(step.attributes.get("value"), Tensor):
                self._stored.setdefault(step.outputs[0], step.attributes["value"])
            elif inputs and step.outputs[0] not in inputs:
                self.operations.append(Operation(step.kind, inputs, step.outputs, step.attributes))
                self._producers[step.outputs[0]] = self.operations[-1]
                for name in dict.fromkeys(inputs):
                    self._consumers[name].append(self.operations[-1])

    def stored(self, operation: Operation, position: int) -> Tensor | None:
        """The operation's input, if it is a stored tensor."""
        return self._stored.get(operation.inputs[position]) if position < len(operation.inputs) else None

    def before(self, operation: Operation, position: int = 0) -> Operation | None:
        return self._producers.get(operation.inputs[position])

    def after(self, operation: Operation, *kinds: str) -> list[Operation]:
        return [step for step in self._consumers.get(operation.outputs[0], ()) if step.kind in kinds]

    def first_conv(self) -> Operation | None:
        return next((operation for operation in self.operations if operation.kind == "Conv"), None)
