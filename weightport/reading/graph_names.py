"""Names for the tensors of a ResNet, by their place in its graph.

Exporters rename tensors and fold norms into convolutions, so the stored names cannot be trusted even where
they look familiar. The graph also tells where the strides and the padding are.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightport.model.graphs import StoredGraph
from weightport.model.tensors import Operation, Tensor, TensorFile

_SAME = "same"  # stands for the margins of TensorFlow's SAME, which depend on the size
_SAME_MARGINS = {7: (2, 2, 3, 3), 3: (0, 0, 1, 1)}


class NotAResNet(Exception):
    """Its argument completes the sentence "The graph is not that of a plain ResNet: ..."."""


@dataclass(frozen=True)
class _Unit:
    """A convolution with its norm. `end` is the operation that gives their result."""

    conv: Operation
    end: Operation
    tensors: dict[str, Tensor]
    kernel: int
    stride: int
    is_pooled: bool = False  # its stride is that of an average over 2x2 cells before it


def with_graph_names(file: TensorFile, prefix: str) -> TensorFile:
    """Canonical names after `prefix`. Each tensor keeps its key, for messages.

    A network that does not start as a ResNet does is returned as it is. One that does and then departs
    from it raises NotAResNet.
    """
    graph = StoredGraph(file)
    first = graph.first_conv()
    kernel = graph.stored(first, 1) if first else None
    if first is None or kernel is None or kernel.shape[2:] not in ((7, 7), (3, 3)):
        return file
    walk = _Walk(graph)
    stem = walk.path(first, 3 if kernel.shape[2] == 3 else 1)
    if kernel.shape[2] == 3 and [(unit.kernel, unit.stride) for unit in stem] != [(3, 2), (3, 1), (3, 1)]:
        return file
    walk.network(stem)
    tensors = {prefix + name: tensor for name, tensor in walk.tensors.items()}
    used = {tensor.key for tensor in walk.tensors.values()}
    for path, tensor in file.tensors.items():
        if tensor.key not in used:
            is_plumbing = not tensor.is_float or tensor.size <= len(file.conventions.get("mean", [0]))
            tensors[f"{prefix}constant.{path}" if is_plumbing else f"{prefix}other.{path}"] = tensor
    return replace(file, tensors=tensors, conventions={**file.conventions, **walk.conventions})


class _Walk:
    def __init__(self, graph: StoredGraph) -> None:
        self._graph = graph
        self.tensors: dict[str, Tensor] = {}
        self.conventions: dict[str, Any] = {}

    def path(self, conv: Operation | None, most: int) -> list[_Unit]:
        """The units that follow one another from this convolution, with a ReLU between them."""
        units: list[_Unit] = []
        while conv and len(units) < most and (unit := self._unit(conv)):
            units.append(unit)
            conv = self._next(self._next(unit.end, "Relu"), "Conv")
        return units

    def network(self, stem: list[_Unit]) -> None:
        if not stem or stem[0].stride != 2:
            raise NotAResNet("its first convolution does not have stride 2 and a stored norm")
        pool = self._next(self._next(stem[-1].end, "Relu"), "MaxPool")
        if pool is None or (pool.attributes.get("kernel_shape"), _stride(pool)) != ((3, 3), 2):
            raise NotAResNet("no 3x3 max-pool of stride 2 follows its first convolution")
        for name, unit in zip(("stem", "stem2", "stem3"), stem, strict=False):
            self._keep(name, unit)
        strided, last, stage, block = stem[:1], pool, 2, 0
        while found := self._block(last):
            path, shortcut, last = found
            if shortcut and shortcut.stride == 2:
                stage, block = stage + 1, 0
                strided += self._strided(path)
            elif any(unit.stride != 1 for unit in path):
                raise NotAResNet(f"the block of {path[0].tensors['weight'].key} has no strided shortcut")
            for number, unit in enumerate(path, 1):
                self._keep(f"res{stage}.{block}.conv{number}", unit)
            if shortcut:
                self._keep(f"res{stage}.{block}.{'pooled_' * shortcut.is_pooled}shortcut", shortcut)
            block += 1
        if stage != 5:
            raise NotAResNet(f"it has {stage - 2} strided residual blocks of the usual form, and not 3")
        self.conventions["padding"] = _padding(strided, pool)
        self._classifier(last)

    def _keep(self, name: str, unit: _Unit) -> None:
        self.tensors |= {f"{name}.{leaf}": tensor for leaf, tensor in unit.tensors.items()}

    def _next(self, operation: Operation | None, *kinds: str) -> Operation | None:
        following = self._graph.after(operation, *kinds) if operation else []
        return following[0] if len(following) == 1 else None

    def _unit(self, conv: Operation) -> _Unit | None:
        weight, bias = self._graph.stored(conv, 1), self._graph.stored(conv, 2)
        if weight is None or len(weight.shape) != 4 or not weight.size:
            return None
        if len(conv.inputs) > 2 and not bias and not self._makes_zeros(self._graph.before(conv, 2)):
            return None
        kernel, stride = weight.shape[2], _stride(conv)
        if conv.attributes.get("dilations", (1, 1)) != (1, 1):
            raise NotAResNet(f"{weight.key} is dilated")
        if stride == 1 and _margins(conv) not in ((kernel // 2,) * 4, _SAME):
            return None
        tensors = {"weight": weight} | ({"bias": bias} if bias else {})
        if norm := self._next(conv, "BatchNormalization"):
            leaves = ("norm.weight", "norm.bias", "norm.mean", "norm.var")
            stored = {leaf: t for at, leaf in enumerate(leaves, 1) if (t := self._graph.stored(norm, at))}
            return _Unit(conv, norm, tensors | stored, kernel, stride) if len(stored) == 4 else None
        width, product = weight.shape[0], self._next(conv, "Mul")
        total = self._next(product, "Add")
        if product and total:  # a frozen norm
            scale, shift = (self._per_channel(step, width) for step in (product, total))
            if scale and shift:
                return _Unit(
                    conv, total, tensors | {"norm.scale": scale, "norm.shift": shift}, kernel, stride
                )
        # The norm was folded in. What is left of it is the bias, which exporters leave out if it is zero.
        ones, zeros = (Tensor.of(np.full(width, value, weight.dtype), weight.key) for value in (1, 0))
        return _Unit(
            conv, conv, {"weight": weight, "norm.scale": ones, "norm.shift": bias or zeros}, kernel, stride
        )

    def _makes_zeros(self, step: Operation | None) -> bool:
        """An unoptimised export computes a bias of zeros for a convolution that has none."""
        while step and step.kind in ("Expand", "Cast", "CastLike"):
            if value := self._graph.stored(step, 0):
                return not value.float64().any()
            step = self._graph.before(step)
        return False

    def _keeps_order(self, step: Operation) -> bool:
        """Some exports flatten by gathering every element in turn."""
        if step.kind != "Gather":
            return True
        indices = self._graph.stored(step, 1)
        return indices is not None and np.array_equal(indices.load().ravel(), np.arange(indices.size))

    def _per_channel(self, operation: Operation, width: int) -> Tensor | None:
        constant = self._graph.stored(operation, 1) or self._graph.stored(operation, 0)
        if constant is None or constant.shape not in ((1, width, 1, 1), (width, 1, 1)):
            return None
        return constant.then(np.ravel, (width,))

    def _block(self, entry: Operation) -> tuple[list[_Unit], _Unit | None, Operation] | None:
        """The main path, the shortcut and the last operation of the residual block that reads `entry`."""
        starts = [unit for conv in self._graph.after(entry, "Conv")[:8] if (unit := self._unit(conv))]
        for start in starts:
            path = self.path(start.conv, 3)
            total = self._next(path[-1].end, "Add")
            end = self._next(total, "Relu")
            if total is None or end is None or [unit.kernel for unit in path] not in ([3, 3], [1, 3, 1]):
                continue
            other = set(total.inputs) - {path[-1].end.outputs[0]}
            if other == {entry.outputs[0]}:
                return path, None, end
            for shortcut in (*starts, *self._pooled(entry)):
                if other == {shortcut.end.outputs[0]} and shortcut.kernel == 1 and shortcut.stride in (1, 2):
                    return path, shortcut, end
        return None

    def _pooled(self, entry: Operation) -> list[_Unit]:
        pool = self._next(entry, "AveragePool")
        window = pool and (pool.attributes.get("kernel_shape"), _stride(pool), _margins(pool))
        units = self.path(self._next(pool, "Conv"), 1) if window == ((2, 2), 2, (0, 0, 0, 0)) else []
        return [replace(unit, stride=2, is_pooled=True) for unit in units if unit.stride == 1]

    def _strided(self, path: list[_Unit]) -> list[_Unit]:
        strides = [unit.stride for unit in path]
        placement = {(2, 1, 1): "1x1", (1, 2, 1): "3x3", (2, 1): "3x3"}.get(tuple(strides))
        if placement is None or self.conventions.setdefault("stride_in", placement) != placement:
            raise NotAResNet(f"the block of {path[0].tensors['weight'].key} has the strides {strides}")
        return [unit for unit in path if unit.stride == 2 and unit.kernel == 3]

    def _classifier(self, last: Operation) -> None:
        step = self._next(last, "GlobalAveragePool", "ReduceMean", "AveragePool")
        while (flat := self._next(step, "Flatten", "Reshape", "Squeeze", "Gather")) and self._keeps_order(
            flat
        ):
            step = flat
        linear = self._next(step, "Gemm", "MatMul")
        weight = self._graph.stored(linear, 1) if linear else None
        if linear is None or weight is None or len(weight.shape) != 2:
            return
        if (linear.attributes.get("alpha", 1), linear.attributes.get("beta", 1)) != (1, 1):
            return
        total = self._next(linear, "Add")
        bias = self._graph.stored(linear, 2)
        if total and not bias:
            bias = self._graph.stored(total, 1) or self._graph.stored(total, 0)
        is_transposed = not linear.attributes.get("transB")
        self.tensors["classifier.weight"] = (
            weight.then(np.transpose, weight.shape[::-1]) if is_transposed else weight
        )
        if bias:
            self.tensors["classifier.bias"] = bias


def _stride(operation: Operation) -> int:
    """0 for any but the usual ones."""
    return {(1, 1): 1, (2, 2): 2}.get(operation.attributes.get("strides", (1, 1)), 0)


def _margins(operation: Operation) -> Any:
    """(top, left, bottom, right)."""
    if operation.attributes.get("auto_pad") == "SAME_UPPER":
        return _SAME
    return operation.attributes.get("pads", (0, 0, 0, 0))


def _padding(strided: list[_Unit], pool: Operation) -> str:
    def style(operation: Operation, kernel: int) -> str:
        half = kernel // 2
        styles: dict[Any, str] = {(half,) * 4: "symmetric", (half, half, half - 1, half - 1): "leading"}
        styles |= dict.fromkeys((_SAME, _SAME_MARGINS[kernel]), "same")
        return styles.get(_margins(operation), "other")

    convs, pooling = {style(unit.conv, unit.kernel) for unit in strided}, style(pool, 3)
    if pool.attributes.get("ceil_mode"):  # Caffe's unpadded pool takes the windows of SAME on even sizes
        pooling = "same" if _margins(pool) == (0, 0, 0, 0) else "other"
    if convs == {pooling} != {"other"}:
        return pooling
    if (convs, pooling) == ({"symmetric"}, "same"):
        return "same-pool"
    raise NotAResNet("its strided layers are padded in a way that weightport cannot compute")
