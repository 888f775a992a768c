"""In a framework's environment: build each model of a zoo, and cache its keys and its merged config."""

import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from statistics import mode
from unittest.mock import patch

import torch

from benchmarks.census.cache import Index, Model, write_listing, write_text
from benchmarks.census.zoos import Built, Zoo


def build_uninitialised(zoo: Zoo, name: str, limits: Mapping[str, int]) -> Built:
    """Random initialisers take most of the time. The meta device would not show that a CPU can build it."""
    with ExitStack() as stack:
        for owner, function in (
            (torch.Tensor, "normal_"),
            (torch.Tensor, "uniform_"),
            (torch.nn.init, "trunc_normal_"),
        ):
            stack.enter_context(patch.object(owner, function, lambda tensor, *_, **__: tensor))
        return zoo.build(name, limits)


def list_zoo(zoo: Zoo, folder: Path, places: Iterable[list[str]]) -> None:
    models, unbuilt = [], {}
    for names in places:
        reasons = {}
        for name in names:
            try:
                built = build_uninitialised(zoo, name, {})
            except Exception as error:  # noqa: BLE001 - whatever stops it is the reason to list
                reasons[name] = reason_of(error)
                continue
            models.append(_cached(zoo, folder, name, built))
            break
        else:
            commonest = mode(reasons.values())
            unbuilt[next(name for name in names if reasons[name] == commonest)] = commonest
    Index(zoo.version, models, unbuilt).write(folder)


def reason_of(error: BaseException) -> str:
    """The first sentence, without addresses or paths."""
    sentence = re.split(r"\n|\.\s|,\s+(?:please|the current)", str(error).strip())[0]
    return f"{type(error).__name__}: " + re.sub(r"\S*/\S+/\S*", "...", sentence).rstrip(".")


def _cached(zoo: Zoo, folder: Path, name: str, built: Built) -> Model:
    inference = sha256(built.inference.encode()).hexdigest()
    model = Model(
        folder,
        name,
        bool(built.detect),
        built.config,
        inference,
        built.settings,
        built.unexercised,
        built.flags,
    )
    state = built.network.state_dict()
    listing = {key: (tuple(t.shape), str(t.dtype).removeprefix("torch.")) for key, t in state.items()}
    write_listing(model.listing_path, listing)
    if built.merged:
        write_text(folder / "configs" / name, built.merged)
    return model
