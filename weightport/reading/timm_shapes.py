"""How well each of timm's architectures fits the names and shapes of a file's tensors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from weightport.model.families.timm_body import TimmBody
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.timm_index import catalogue
from weightport.named_tensors.wrappers import unwrapped, wrapper_rule

# With more of a body's layers amiss than this, a file is some other network and not a damaged one.
_MOST_AMISS = 0.1
_OTHER_LEAVES = ("bias", "running_mean", "running_var", "num_batches_tracked")


class Fit(NamedTuple):
    """How well an architecture describes the tensors under one prefix.

    Attributes:
        explained: the keys that it has a place for.
        amiss: a clause for each layer of its body that is absent or has another shape.
        extra: the keys, among those of its body, that it has no place for.
        gaps: the number of layers of its head that are there without their bias.
    """

    body: TimmBody
    explained: set[str]
    amiss: list[str]
    extra: list[str]
    gaps: int

    @property
    def is_exact(self) -> bool:
        return not self.amiss and not self.extra

    @property
    def is_close(self) -> bool:
        return not self.extra and len(self.amiss) <= _MOST_AMISS * len(self.body.layers)


class ShapeMatcher:
    """Tries timm's architectures on the tensors of one file."""

    def __init__(self, file: TensorFile) -> None:
        self._tensors = {unwrapped(p): t for p, t in file.tensors.items() if not wrapper_rule(p, t)}
        self._prefixes: dict[tuple[str, int], list[str]] = defaultdict(list)
        for key, tensor in self._tensors.items():
            if len(tensor.shape) > 1:
                starts = [0, *(at + 1 for at, letter in enumerate(key) if letter == ".")]
                for start in starts:
                    self._prefixes[key[start:], tensor.shape[0]].append(key[:start])

    def fits(self) -> list[Fit]:
        """The architectures that describe it best: exactly if any does, else but for a few layers."""
        places = [
            (name, prefix)
            for name, (_, landmarks) in catalogue()["architectures"].items()
            if any((key, size) in self._prefixes for key, size in landmarks)
            for prefix, count in self._places(landmarks).most_common(1)
            if count > 1
        ]
        likely = [self._fit(TimmBody.named(n), prefix) for n, prefix in places if self._has_layers(n, prefix)]
        found = [fit for fit in likely if fit.is_exact] or [
            self._fit(TimmBody.named(n), p) for n, p in places
        ]
        close = [fit for fit in found if fit.is_exact] or [fit for fit in found if fit.is_close]
        merits = [(len(fit.explained), -len(fit.amiss) - fit.gaps) for fit in close]
        return [fit for fit, merit in zip(close, merits, strict=True) if merit == max(merits)]

    def fit_of(self, body: TimmBody) -> Fit:
        marks = [(layer.key, layer.shape[0]) for layer in body.layers.values() if len(layer.shape) > 1]
        return self._fit(body, next((prefix for prefix, _ in self._places(marks).most_common(1)), ""))

    def _has_layers(self, name: str, prefix: str) -> bool:
        """A quick test, which ends at the first layer that is amiss."""
        layers = (layer for layer in TimmBody.named(name).description.layers if layer.level > 0)
        held = ((self._tensors.get(prefix + unwrapped(layer.key)), layer) for layer in layers)
        return all(tensor and tensor.shape == layer.shape for tensor, layer in held)

    def _places(self, landmarks: Sequence[Sequence[Any]]) -> Counter[str]:
        return Counter(
            prefix for key, size in landmarks for prefix in self._prefixes.get((unwrapped(key), size), ())
        )

    def _fit(self, body: TimmBody, prefix: str) -> Fit:
        left = {key[len(prefix) :]: t for key, t in self._tensors.items() if key.startswith(prefix)}
        held, amiss, tops, gaps = set(left), [], set(), 0
        first = next((layer for layer in body.layers.values() if layer.path == body.first_layer), None)
        for name, layer in body.layers.items():
            layer = layer._replace(path=unwrapped(layer.path))
            weight = left.pop(layer.key, None)
            others = _OTHER_LEAVES[: 4 if "batchnorm" in layer.kind else layer.has_bias]
            bias, *_ = [left.pop(f"{layer.path}.{leaf}", None) for leaf in others] or [None]
            if name.startswith("classifier"):
                gaps += weight is not None and layer.has_bias and bias is None
                continue
            tops.add(layer.path.partition(".")[0])
            if weight is None or (layer.has_bias and bias is None):
                amiss.append(f"{prefix}{f'{layer.path}.bias' if weight else layer.key} is missing")
            elif not _has_shape(
                weight,
                layer.shape,
                any_inputs=first is not None and layer.shape[1:2] == first.shape[1:2] and layer.level == 0,
            ):
                amiss.append(f"{weight.key} has shape {weight.shape}, where it has {layer.shape}")
        known = {*body.description.buffers, "num_batches_tracked"}
        extra = [
            tensor.key
            for key, tensor in left.items()
            if tensor.is_float and key.partition(".")[0] in tops and key.rpartition(".")[2] not in known
        ]
        return Fit(body, {prefix + key for key in held - left.keys()}, amiss, extra, gaps)


def _has_shape(tensor: Tensor, shape: tuple[int, ...], *, any_inputs: bool) -> bool:
    if any_inputs and shape[1:2] == (3,):
        return (tensor.shape[:1], tensor.shape[2:]) == (shape[:1], shape[2:])
    return tensor.shape == shape
