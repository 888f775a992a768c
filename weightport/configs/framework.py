"""What weightport needs from each framework's config, beyond the settings in its table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

from weightport.configs.config import Config
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError

_PACKAGE, _FOLDER = "weightport.configs.frameworks", Path(__file__).with_name("frameworks")
STAMP_KEY = "weightport"
STAMP_COMMENT = f"# {STAMP_KEY}: "
# Those whose configs users write themselves, and give with --config.
USER_FRAMEWORKS = ("meshrcnn", "detectron2", "detectron", "mmdet", "tensorpack")
# A key that asks for something weightport cannot compute, what it asks for, and the part concerned.
Obstacle = tuple[str, str, Literal["body", "dilation", "heads"]]


@dataclass(frozen=True)
class Delivery:
    """What a config is written for.

    Attributes:
        checkpoint: as it is written, with the conventions that the target will run it under.
        values: the structure's keys and the settings' keys together.
        stamp: one line of JSON, to be kept in the config.
    """

    checkpoint: Checkpoint
    values: Mapping[str, Any]
    weights: Path
    stamp: str

    def training_size(self, short_sides: str, longest: str = "") -> dict[str, Any]:
        """Under these keys, so that a detector trains on at the size at which it detects."""
        conventions = self.checkpoint.conventions
        sizes = {short_sides: [conventions.min_size], longest: conventions.max_size}
        return {key: size for key, size in sizes.items() if key and self.checkpoint.architecture.head}

    def header(self, *advice: str) -> str:
        """Comment lines for the top of a config. `advice` must hold no text of the user's."""
        lines = [f"{self.checkpoint.architecture}, written by weightport.", *advice]
        return "".join(f"# {line}\n" for line in lines)

    @property
    def footer(self) -> str:
        return f"\n{STAMP_COMMENT}{self.stamp}\n"


class HeadConfig(NamedTuple):
    """What stands in for those parts of a `Framework` when the head is of this family."""

    family: type  # perhaps an abstract one
    structure: Callable[[Checkpoint], dict[str, Any]]
    render: Callable[[Delivery], list[str]]
    restate: Callable[[Config, Checkpoint, dict[str, Any]], dict[str, Any]] = lambda config, _, needed: needed


@dataclass(frozen=True)
class Framework:
    """
    Attributes:
        structure: the keys that build a checkpoint's neck and head; its table's `build` has the body's.
            Raises Unrepresentable if none do.
        other_bands: the keys that build a model for this many bands, where they are not three.
        render: the text of each file to write beside the weights.
        files: those files' paths, from the weights' path; by default one, with `extension`.
        checked: the structure's keys that a user's config must agree on, with the framework's defaults.
        poolers: for each head on an FPN, the keys that set its pooling, with their defaults, in one order.
        pools_again: on a single level too, each head pools by its own keys.
        tidy: adds to a config the keys that its settings name but the framework spells in several ways.
        facts: conventions that the config shows other than through settings.
        restate: the needed values in the terms of a user's config, where it says the same another way.
        respell: a setting's key and value as the keys that this config has for it, each with its value.
        storage: where the config makes its framework store tensors otherwise than the table says.
        line: a setting, as the user would type it.
        is_ours_only: only weightport writes such configs, so a file without its record is something else.
        stock_model: where the framework's own model comes from, if it takes the weights but not the config.
    """

    title: str
    extension: str
    render: Callable[[Delivery], list[str]]
    structure: Callable[[Checkpoint], dict[str, Any]] = lambda checkpoint: {}
    files: Callable[[Path], list[Path]] | None = None
    recognises: Callable[[Config], bool] = lambda config: False
    checked: Mapping[str, Any] = field(default_factory=dict)
    poolers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pools_again: bool = False
    tidy: Callable[[Config], Config] = lambda config: config
    facts: Callable[[Config], dict[str, Any]] = lambda config: {}
    obstacles: Callable[[Config], Iterator[Obstacle]] = lambda config: iter(())
    restate: Callable[[Config, Checkpoint, dict[str, Any]], dict[str, Any]] = lambda config, _, needed: needed
    respell: Callable[[Config, str, Any], dict[str, Any]] = lambda config, key, value: {key: value}
    storage: Callable[[Config], dict[str, Any]] = lambda config: {}
    line: Callable[[str, Any], str] = lambda key, value: f"{key}: {value}"
    model_folder: bool = False
    is_ours_only: bool = False
    stock_model: str = ""
    other_bands: Callable[[int], dict[str, Any]] = lambda bands: {}

    def for_bands(self, bands: int) -> dict[str, Any]:
        return {} if bands == 3 else self.other_bands(bands)

    def with_head(self, other: HeadConfig) -> "Framework":
        def owner(checkpoint: Checkpoint) -> "HeadConfig | Framework":
            return other if isinstance(checkpoint.architecture.head, other.family) else self

        def restate(config: Config, checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Any]:
            if owner(checkpoint) is other:  # the body is still the framework's own matter
                needed, checkpoint = other.restate(config, checkpoint, needed), checkpoint.only("backbone")
            return self.restate(config, checkpoint, needed)

        return replace(
            self,
            structure=lambda checkpoint: owner(checkpoint).structure(checkpoint),
            render=lambda delivery: owner(delivery.checkpoint).render(delivery),
            restate=restate,
        )

    def paths(self, weights: Path) -> list[Path]:
        return self.files(weights) if self.files else [weights.with_suffix(self.extension)]


def framework_named(name: str) -> Framework:
    """Each framework is a module of `frameworks` with a FRAMEWORK. Tables without one get plain YAML."""
    name = name or "plain"
    is_ours = name.isidentifier() and (_FOLDER / f"{name}.py").is_file()
    found = getattr(import_module(f"{_PACKAGE}.{name}"), "FRAMEWORK", None) if is_ours else None
    if found is None:
        raise WeightportError(f"There is no kind of config named {name}.", "Correct `config` in the table.")
    return found
