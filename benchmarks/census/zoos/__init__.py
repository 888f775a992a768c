"""One module for each zoo, with a `ZOO`. They are found by being here.

A module imports its framework inside its functions only, because it is read in two environments.
"""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Built:
    """A model in its framework, with weights that are yet to be filled in.

    Attributes:
        network: the torch module.
        detect: from (H, W, 3) RGB bytes, not resized, to boxes, scores, classes and perhaps masks and
            keypoints, best first. None for a classifier.
        config: the path of the zoo's own file.
        merged: that config with its bases and defaults, as the framework dumps it.
        inference: all of the config that bears on `detect`. Models that share it and their tensors run once.
        settings: the stock values of what the census overrides for speed, by weightport's names for them.
        unexercised: options that are on and change the framework's results, but not those of `detect`.
        flags: conventions that no tensor shows, as a note tells the user of this model to state them.
    """

    network: Any
    detect: Callable[[np.ndarray], Arrays] | None = None
    config: str | None = None
    merged: str = ""
    inference: str = ""
    settings: Mapping[str, int] = field(default_factory=dict)
    unexercised: tuple[str, ...] = ()
    flags: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Zoo:
    """
    Attributes:
        peer: the environment, from tests/support/peers.py; None for the project's own.
        candidates: for each place in the census, the names to try. The first that builds takes it.
        build: from a name, and the limits on proposals and detections.
        root: the key under which the framework saves the state dict, if any.
        version: raise it to drop what is cached.
    """

    title: str
    peer: str | None
    candidates: Callable[[], Iterator[list[str]]]
    build: Callable[[str, Mapping[str, int]], Built]
    root: str | None = None
    version: int = 1


def all_zoos() -> dict[str, Zoo]:
    return {
        item.name: import_module(f"{__name__}.{item.name}").ZOO for item in pkgutil.iter_modules(__path__)
    }
