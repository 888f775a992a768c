"""A run's inputs and settings, their allowed values, and args.yaml, which stores them."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypedDict, get_origin, get_type_hints

import numpy as np
import yaml

from weightport.batches.presets import NONE, PRESETS, presets_in
from weightport.detector.preprocessing import SHORT_SIDES
from weightport.model.conventions import MOST_BANDS, Conventions
from weightport.model.errors import WeightportError
from weightport.model.families import head_choices
from weightport.model.findings import Finding
from weightport.model.tiles import check_tiles
from weightport.training.precision import PRECISIONS
from weightport.training.recipes import RECIPES, Recipe

VERSION = 3
TASK_HEADS = {
    "box": ("box",),
    "mask": ("box", "mask"),
    "keypoint": ("box", "keypoint"),
    "mesh": ("box", "mask", "depth", "voxel", "mesh"),
}
CHOICES = {
    "task": tuple(TASK_HEADS),
    "head": tuple(head_choices()),
    "recipe": tuple(RECIPES),
    "norms": ("frozen", "affine", "trained"),
    "precision": PRECISIONS,
}
# Least and most.
LIMITS = {
    "steps": (1, 10**9),
    "batch_size": (1, 2**16),
    "accumulate": (1, 2**16),
    "devices": (1, 2**10),
    "warmup": (0, 10**9),
    "image_size": (SHORT_SIDES[0], SHORT_SIDES[-1]),
    "in_channels": (1, MOST_BANDS),
    "rois": (4, 2**14),
    "frozen_stages": (0, 5),
    "seed": (0, 2**63 - 1),
    "val_every": (1, 10**9),
    "save_every": (1, 10**9),
    "patience": (0, 10**9),
}


class GivenSettings(TypedDict, total=False):
    """The user's explicit values. None, or no entry, leaves the choice to `defaults`."""

    task: str | None
    head: str | None
    recipe: str | None
    steps: int | None
    batch_size: int | None
    accumulate: int | None
    lr: float | None
    warmup: int | None
    image_size: int | None
    tile: int | None
    overlap: float | None
    in_channels: int | None
    rois: int | None
    norms: str | None
    frozen_stages: int | None
    body_lr: float | None
    layer_decay: float | None
    drop_path: float | None
    checkpointing: bool | None
    flip: bool | None
    smallest_scale: float | None
    augment: str | None
    ema: bool | None
    patience: int | None
    precision: str | None
    compile: bool | None
    seed: int | None
    val_every: int | None
    save_every: int | None


@dataclass(frozen=True)
class RunInputs:
    """Where a run's weights and data come from."""

    checkpoint: str
    data: str
    val: str | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)

    def absolute(self) -> "RunInputs":
        """In plain values that hold from any working folder."""
        files = {
            name: os.path.abspath(self.reading[name])
            for name in ("config", "mapping")
            if name in self.reading
        }
        return RunInputs(
            os.path.abspath(self.checkpoint) if os.path.exists(self.checkpoint) else self.checkpoint,
            os.path.abspath(self.data),
            self.val and os.path.abspath(self.val),
            json.loads(json.dumps({**self.reading, **files}, default=lambda array: array.tolist())),
        )


@dataclass(frozen=True)
class Settings:
    """Every value that a run uses, as args.yaml stores it.

    Attributes:
        batch_size: images per update, over all processes and accumulated passes.
        accumulate: the passes in which each process works through its share.
        image_size: the short side.
        save_every: steps between saves of the state; None goes by the clock.
        body_lr: the share of the rate that the body's last block gets. None leaves it to the recipe.
        layer_decay: each earlier block gets this share of the next one's rate.
        drop_path: how often the last block's branches are left out. It falls to 0 towards the first.
        checkpointing: the body's activations are computed again in the backward pass, and not kept.
        augment: "none", or presets with commas between them.
        ema: the weights that are scored, and saved as `best`, are a moving average.
        patience: the run ends after this many evaluations without a new best; never, if 0.
        keeps_features: a frozen body's features are computed image by image, and kept.
        rounds_as_released: a CPU convolves as version 0.1.0 did, so that an older run keeps its bits.
        origins: where each value came from, in words.
    """

    task: str
    recipe: str
    steps: int
    batch_size: int
    accumulate: int
    lr: float
    warmup: int
    image_size: int
    rois: int
    norms: Literal["frozen", "affine", "trained"]
    frozen_stages: int
    flip: bool
    smallest_scale: float
    precision: str
    compile: bool
    seed: int
    val_every: int
    save_every: int | None
    device: str
    devices: int
    # Earlier versions of args.yaml lack some of these, and ran as their defaults say.
    head: str = "faster"
    in_channels: int = 3
    body_lr: float | None = None
    layer_decay: float = 1
    drop_path: float = 0
    checkpointing: bool = False
    tile: int = 0
    overlap: float = Conventions.tile_overlap
    augment: str = NONE
    ema: bool = False
    patience: int = 0
    keeps_features: bool = False
    rounds_as_released: bool = True
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def method(self) -> Recipe:
        return RECIPES[self.recipe]

    @property
    def presets(self) -> tuple[str, ...]:
        return presets_in(self.augment) or ()

    @property
    def evaluations(self) -> int:
        return math.ceil(self.steps / self.val_every)

    def lr_at(self, step: int) -> float:
        return self.lr * self.method.lr_share(step, self.steps, self.warmup)

    def values(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "origins"}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain_value(value: Any) -> Any:
    """A sweep's values often come from NumPy, whose numbers are no `int` and do not go into args.yaml."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def check_values(values: Mapping[str, Any]) -> None:
    check_tiles(*map(values.get, ("tile", "overlap", "image_size")))
    for name, allowed in _out_of_range(values):
        raise WeightportError(
            f"{flag_of(name)} cannot be {values[name]!r}.", f"Give {allowed}.", flag_of(name)
        )


def _out_of_range(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each bad value's name, with what it may be."""
    for name, value in values.items():
        if value is None:
            continue
        if name in CHOICES and value not in CHOICES[name]:
            yield name, "one of " + ", ".join(CHOICES[name])
        elif name in LIMITS and not (isinstance(value, int) and LIMITS[name][0] <= value <= LIMITS[name][1]):
            yield name, "a whole number from {:,} to {:,}".format(*LIMITS[name])
        elif name == "lr" and not (isinstance(value, int | float) and 0 < value < math.inf):
            yield name, "a number above 0"
        elif name == "smallest_scale" and not (isinstance(value, int | float) and 0.1 <= value <= 1):
            yield name, "a share of the image size, from 0.1 to 1"
        elif name in ("body_lr", "layer_decay") and not (isinstance(value, int | float) and 0 < value <= 1):
            yield name, "a share above 0, and up to 1"
        elif name == "drop_path" and not (isinstance(value, int | float) and 0 <= value < 1):
            yield name, "a chance from 0, and below 1"
        elif name == "augment" and not (isinstance(value, str) and presets_in(value) is not None):
            yield name, f"{NONE}, or any of {', '.join(PRESETS)} with commas between them"
        elif name in ("flip", "compile", "checkpointing", "ema") and not isinstance(value, bool):
            yield name, "True or False"


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        message = f"{path} has version {version}, and this weightport reads up to {newest}."
        raise WeightportError(message, "Upgrade weightport.", str(path))


def to_yaml(inputs: RunInputs, settings: Settings, findings: Iterable[Finding] = ()) -> str:
    """The findings of the checks are kept for people, and never read back."""
    found = [
        {key: value for key, value in item.items() if value} for f in findings for item in f.json_objects()
    ]
    document = {"version": VERSION, **asdict(inputs), **asdict(settings), "findings": found}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=200)


def read_yaml(path: Path) -> tuple[RunInputs, Settings]:
    def damaged(cause: str) -> WeightportError:
        return WeightportError(
            f"{path} is not the settings of a run: {cause}.",
            f"Restore the file, or start a new run from {path.parent / 'weights' / 'last.safetensors'}.",
            str(path),
        )

    try:
        document = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise damaged(" ".join(str(error).split())) from error
    if not isinstance(document, dict) or not isinstance(version := document.pop("version", None), int):
        raise damaged("it states no version")
    check_version(path, version, VERSION)
    document.pop("findings", None)
    document = {"keeps_features": False, "rounds_as_released": True} | document
    if version < VERSION:
        document = {f.name: f.default for f in fields(Settings) if f.default is not MISSING} | document
    kinds = get_type_hints(RunInputs) | get_type_hints(Settings)
    kinds |= dict.fromkeys(("lr", "smallest_scale", "layer_decay", "drop_path", "overlap"), int | float)
    kinds |= {"body_lr": int | float | None, "norms": str}
    if odd := sorted(map(str, kinds.keys() ^ document.keys())):
        raise damaged(f"{odd[0]} is {'missing' if odd[0] in kinds else 'unknown'}")
    for name, kind in kinds.items():
        if not isinstance(document[name], dict if get_origin(kind) is Mapping else kind):
            raise damaged(f"{name} cannot be {document[name]!r}")
    for name, _ in _out_of_range(document):
        raise damaged(f"{name.replace('_', '-')} cannot be {document[name]!r}")
    inputs = RunInputs(**{item.name: document.pop(item.name) for item in fields(RunInputs)})
    return inputs, Settings(**document)
