"""One library's implementation of a network: how it is built, run, filled and saved."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

Arrays = dict[str, np.ndarray]


def keras() -> Any:
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    return keras


def logits(model: Any, x: torch.Tensor) -> torch.Tensor:
    return model(x).logits


def hidden(model: Any, x: torch.Tensor) -> torch.Tensor:
    return model(x).last_hidden_state


@dataclass(frozen=True)
class Torch:
    """`container` is pth, which keeps the order of definition, or safetensors, which sorts the keys."""

    library: str
    build: Callable[[], Any]
    call: Callable[[Any, torch.Tensor], torch.Tensor] = lambda model, x: model(x)
    container: str = "pth"

    def arrays(self, model: Any) -> Arrays:
        return {key: value.numpy().copy() for key, value in model.state_dict().items()}

    def fill(self, model: Any, arrays: Mapping[str, np.ndarray]) -> None:
        model.load_state_dict({key: torch.tensor(value) for key, value in arrays.items()})

    @torch.no_grad()
    def run(self, model: Any, x: torch.Tensor) -> np.ndarray:
        return self.call(model.eval(), x).numpy()

    @torch.no_grad()
    def calibrate(self, model: Any, x: torch.Tensor) -> None:
        for module in model.eval().modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train().momentum = 1.0
        self.call(model, x)

    def save(self, model: Any, path: Path) -> None:
        if self.container == "safetensors":
            save_file({key: value.contiguous() for key, value in model.state_dict().items()}, path)
        else:
            torch.save(model.state_dict(), path)


@dataclass(frozen=True)
class Keras:
    """`container` is keras, weights.h5 or h5. Images come channels first, as for the other side."""

    build: Callable[[], Any]
    container: str = "keras"
    library: str = "Keras"

    def arrays(self, model: Any) -> Arrays:
        return {weight.path: weight.value.detach().numpy().copy() for weight in model.weights}

    def fill(self, model: Any, arrays: Mapping[str, np.ndarray]) -> None:
        if strays := arrays.keys() ^ {weight.path for weight in model.weights}:
            raise RuntimeError(f"Missing or unexpected: {sorted(strays)}")
        model.set_weights([arrays[weight.path] for weight in model.weights])

    @torch.no_grad()
    def run(self, model: Any, x: torch.Tensor, training: bool = False) -> np.ndarray:
        return model(x.permute(0, 2, 3, 1) if x.ndim == 4 else x, training=training).numpy()

    def calibrate(self, model: Any, x: torch.Tensor) -> None:
        for layer in model.layers:
            if isinstance(layer, keras().layers.BatchNormalization):
                layer.momentum = 0.0
        self.run(model, x, training=True)

    def save(self, model: Any, path: Path) -> None:
        (model.save_weights if self.container == "weights.h5" else model.save)(path)
