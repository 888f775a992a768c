"""Whether `compare` is quiet on a rightly filled target, and names a fault that is put into its middle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

import weightport
from benchmarks.pairs.pair import Case
from benchmarks.pairs.sides import Torch
from weightport.containers.reading import read_tensors

# For each cause: which layers can have it, and the attribute and value that give it.
FAULTS: dict[str, tuple[Callable[[Any], bool], str, Callable[[Any], object]]] = {
    "eps": (lambda m: isinstance(m, nn.BatchNorm2d | nn.LayerNorm), "eps", lambda m: m.eps + 1e-4),
    "padding": (
        lambda m: type(m) is nn.Conv2d and m.padding == (1, 1),
        "padding_mode",
        lambda m: "replicate",
    ),
    "train mode": (lambda m: isinstance(m, nn.BatchNorm2d), "training", lambda m: True),
    "activation": (
        lambda m: not m._modules and any(word in type(m).__name__ for word in ("ReLU", "GELU", "SiLU")),
        "forward",
        lambda m: lambda x: torch.nn.functional.elu(x),
    ),
    "weights": (
        lambda m: type(m) in (nn.Linear, nn.Conv2d),
        "weight",
        lambda m: nn.Parameter(m.weight.std() * torch.randn_like(m.weight)),
    ),
}


class Called(nn.Module):
    def __init__(self, side: Torch, path: Any) -> None:
        super().__init__()
        self.net, self.call = side.build(), side.call
        side.fill(self.net, {tensor.key: tensor.load() for tensor in read_tensors(path).tensors.values()})
        self.eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.call(self.net, x)


@contextmanager
def changed(layer: nn.Module, name: str, value: object) -> Iterator[None]:
    before = getattr(layer, name)
    setattr(layer, name, value)
    yield
    setattr(layer, name, before)


def compare_column(case: Case) -> dict[str, object]:
    pair = case.pair
    if not (isinstance(pair.source, Torch) and isinstance(pair.target, Torch)):
        return {"Healthy": "", "Faults": ""}
    theirs, mine, example = (
        Called(pair.source, case.source),
        Called(pair.target, case.ported),
        pair.example()[:2],
    )
    healthy, missed, tried, mended = weightport.compare(theirs, mine, example), [], 0, 0
    while healthy.cause == "eps" and mended < 50:  # some libraries do differ in it, so follow the advice
        mine.get_submodule(healthy.first.mine).eps = theirs.get_submodule(healthy.first.theirs).eps
        healthy, mended = weightport.compare(theirs, mine, example), mended + 1
    for cause, (can_have, name, value) in FAULTS.items():
        if layers := [(path, layer) for path, layer in mine.named_modules() if can_have(layer)]:
            path, layer = layers[len(layers) // 2]
            with changed(layer, name, value(layer)):
                found = weightport.compare(theirs, mine, example)
            tried += 1
            # An activation that is a function on one side is reported at the layer that it feeds.
            if found.cause != cause or (found.first.mine != path and cause != "activation"):
                missed.append(f"{cause} in {path} as {found.cause} in {found.first and found.first.mine}")
    return {
        "Healthy": ("quiet" if healthy.ok else healthy.findings[0].message)
        + f", once {mended} eps that it named were set" * bool(mended),
        "Faults": f"{tried - len(missed)} of {tried}" + "".join(f"; {text}" for text in missed),
    }
