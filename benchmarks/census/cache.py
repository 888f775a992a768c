"""What the frameworks said, kept between runs.

ZOO/models.json                     the models, and those that did not build
ZOO/listings/NAME.tsv               key, shape and type, as in tests/data/keys
ZOO/configs/NAME                    the config with its bases merged
ZOO/detections/DIGEST.{tsv,npz}     how the weights are drawn, and what the framework found with them
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path

Listing = dict[str, tuple[tuple[int, ...], str]]


@dataclass(frozen=True)
class Model:
    """`folder` is its zoo's part of the cache, and `inference` a digest. For the rest see `zoos.Built`."""

    folder: Path
    name: str
    is_detector: bool
    config: str | None
    inference: str
    settings: Mapping[str, int]
    unexercised: Sequence[str]
    flags: Mapping[str, int] = field(default_factory=dict)

    @property
    def zoo(self) -> str:
        return self.folder.name

    @property
    def listing_path(self) -> Path:
        return self.folder / "listings" / f"{self.name}.tsv"

    @cached_property
    def listing(self) -> Listing:
        rows = (line.split("\t") for line in self.listing_path.read_text().splitlines())
        return {key: (tuple(json.loads(shape)), dtype) for key, shape, dtype in rows}

    @property
    def size(self) -> int:
        return sum(prod(shape) for shape, _ in self.listing.values())


@dataclass(frozen=True)
class Index:
    """`unbuilt` has the reason for each name."""

    version: int
    models: list[Model]
    unbuilt: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> "Index | None":
        if not (path := folder / "models.json").exists():
            return None
        stored = json.loads(path.read_text())
        return cls(stored["version"], [Model(folder, **one) for one in stored["models"]], stored["unbuilt"])

    def write(self, folder: Path) -> None:
        stored = asdict(self)
        for model in stored["models"]:
            del model["folder"]
        write_text(folder / "models.json", json.dumps(stored, indent=1))


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (part := path.with_name(f"{path.name}.part")).write_text(text)
    part.replace(path)


def write_listing(path: Path, listing: Listing) -> None:
    write_text(path, "".join(f"{key}\t{list(shape)}\t{dtype}\n" for key, (shape, dtype) in listing.items()))
