"""A checkpoint's conventions, merged from flags, configs, stamps and its layout's defaults."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from weightport.configs.config import UNKNOWN, Config
from weightport.configs.framework import USER_FRAMEWORKS, framework_named
from weightport.configs.settings import read_settings, value_of
from weightport.model.architecture import Traits
from weightport.model.convention_values import convention_value, same_value
from weightport.model.conventions import BODY_FIELDS, MOST_BANDS, Conventions, Origin
from weightport.model.errors import WeightportError
from weightport.model.family import Stated
from weightport.model.stamps import Stamp
from weightport.model.tensors import TensorFile
from weightport.reading.flags import with_flags
from weightport.reading.matching import Match
from weightport.tables.build import stating_keys
from weightport.tables.loading import builtin_table
from weightport.tables.table import Table

_SCALE = ("range", "mean", "std")
_UNSETTLED = ("sources", "norm", "intensity_range", "tile", "tile_overlap")  # by a framework's defaults


class Statement(NamedTuple):
    """Conventions from one place. Those in `assumed` were only a default where they came from."""

    values: Mapping[str, Any]
    source: Origin
    assumed: tuple[str, ...] = ()

    def over(self, conventions: Conventions) -> Conventions:
        guessed = {name: value for name, value in self.values.items() if name in self.assumed}
        return conventions.updated(self.values, self.source).updated(guessed, "assumed")


@dataclass(frozen=True)
class Evidence:
    """
    Attributes:
        given, inside, beside: the user's --config, one embedded in the file, and one next to it.
        stamp: the embedded one, else that of the config beside the file.
        flags: the conventions that the user stated.
    """

    file: TensorFile
    match: Match
    traits: Traits
    flags: Mapping[str, Any]
    given: Config | None
    inside: Config | None
    beside: Config | None
    embedded_stamp: Stamp | None
    beside_stamp: Stamp | None

    @property
    def stamp(self) -> Stamp | None:
        return self.embedded_stamp or self.beside_stamp

    @property
    def configs(self) -> list[Config]:
        return [config for config in (self.given, self.inside, self.beside) if config]

    def table_of(self, config: Config) -> Table:
        """The table whose settings a config uses: the file's own, unless it is another framework's config."""
        table = self.match.table
        return table if config.framework == (table.config or "plain") else builtin_table(config.framework)

    def conventions(self, *, without: Config | None = None) -> Conventions:
        """flag > --config > embedded > beside > the layout's default."""
        conventions = self.match.table.facts(self.traits).defaults
        for statement in self._statements(without):
            conventions = statement.over(conventions)
        if "detector" not in self.traits:  # new heads take the default conventions, whoever made the body
            kept = {name: getattr(conventions, name) for name in BODY_FIELDS}
            conventions = Conventions(
                **kept, sources={n: s for n, s in conventions.sources.items() if n in kept}
            )
        return with_flags(conventions, self.flags)

    def _statements(self, without: Config | None) -> Iterator[Statement]:
        """Weakest first."""
        if self.beside and self.beside is not without:
            yield self._beside(self.beside)
        if self.inside:
            yield Statement(self.values_of(self.inside), "embedded")
        # All that is known of an MXNet file comes from its symbol.
        yield Statement(self._stored_values(), "beside" if self.file.container == "mxnet" else "embedded")
        if self.embedded_stamp:
            yield Statement(self.embedded_stamp.conventions, "embedded", self.embedded_stamp.assumed)
        if self.given and self.given is not without:
            yield Statement(self.values_of(self.given), "config")

    def _beside(self, config: Config) -> Statement:
        values = self.values_of(config)
        if self.beside_stamp is None:
            return Statement(values, "beside")
        # The settings count only where someone has edited them since the stamp was written.
        stamped = Conventions().updated(self.beside_stamp.conventions)
        read = stamped.updated(values).for_bands(stamped.bands)
        settings = self.table_of(config).facts(self.traits).settings
        shown = {*settings, *framework_named(config.framework).facts(config)} - {"norm"}
        edited = {name for name in shown if not same_value(value_of(read, name), value_of(stamped, name))}
        edited |= set(_SCALE) if edited & set(_SCALE) else set()
        assumed = tuple(name for name in self.beside_stamp.assumed if name not in edited)
        return Statement(
            {**self.beside_stamp.conventions, **{name: values[name] for name in edited}}, "beside", assumed
        )

    def values_of(self, config: Config) -> dict[str, Any]:
        """The conventions under which a config's framework would run the file."""
        facts = self.table_of(config).facts(self.traits)
        settings = {n: s for n, s in facts.settings.items() if "detector" in self.traits or n in BODY_FIELDS}
        read = read_settings(config, settings, pyramid="single-level" not in self.traits)
        defaults = facts.defaults
        values: dict[str, Any] = {}
        if config.framework in USER_FRAMEWORKS:  # what such a config leaves out, its framework settles
            values = {name: value for name, value in vars(defaults).items() if name not in _UNSETTLED}
        values |= {name: value for name, value in read.items() if value is not None}
        if read.get("mean") or read.get("std"):
            white = 1 if any(setting.spelling == "unit" for setting in settings.values()) else 255
            pixels = {name: read.get(name) or value_of(defaults, name) for name in ("mean", "std")}
            values |= {"range": white} | {
                name: numbers if numbers is UNKNOWN else tuple(round(n * white / 255, 10) for n in numbers)
                for name, numbers in pixels.items()
            }
        if any(values.get(name) is UNKNOWN for name in _SCALE):
            values |= dict.fromkeys(_SCALE, UNKNOWN)
        values |= framework_named(config.framework).facts(config)
        return {name: value for name, value in values.items() if value is not UNKNOWN}

    def check_bands(self, bands: int) -> None:
        """A mean for three bands may be a framework's default. One for any other number is meant."""
        for config in self.configs:
            for name, values in self.values_of(config).items():
                if name in ("mean", "std") and len(values) not in (1, 3, bands):
                    raise WeightportError(
                        f"{config.origin} has a {name} for {len(values)} bands, and {self.file.source} "
                        f"takes {bands}.",
                        "Correct the config, or give the one that belongs to these weights.",
                        config.origin,
                    )

    def _stored_values(self) -> dict[str, Any]:
        """What the container proves, and a pixel mean and std that were saved as tensors."""
        values = dict(self.file.conventions)
        paths = {key: path for path, key in self.match.relative.items()}
        keys = [next(iter(self.match.table.embedded.get(name, ())), "") for name in ("mean", "std")]
        if all(key in paths and 1 <= self.file.tensors[paths[key]].size <= MOST_BANDS for key in keys):
            mean, std = (self.file.tensors[paths[key]].float64().ravel().round(4).tolist() for key in keys)
            values |= {"range": 255, "mean": mean, "std": std}
        try:
            return {name: convention_value(name, value) for name, value in values.items()}
        except ValueError as error:
            raise WeightportError(
                f"{self.file.source} stores a convention that cannot be right: {error}"
            ) from error

    def storage(self) -> dict[str, Any]:
        """How the tensors are stored. Only the config that they were saved under can change that."""
        table, config = self.match.table, self.inside or (None if self.stamp else self.given or self.beside)
        is_own = config and config.framework == table.config
        changes = framework_named(table.config).storage(config) if config and is_own else {}
        return {**table.facts(self.match.traits).storage, **changes}

    def stated_architecture(self) -> Stated:
        """What something besides the tensors vouches for."""
        said = [
            (path, config.get(key))
            for config in self.configs
            for key, path in stating_keys(config.framework, self.traits).items()
        ]
        said += [
            ("body.blocks", one) for one in self.match.table.facts(self.traits).accepts.get("blocks", [])
        ]
        said += self.stamp.architecture.items() if self.stamp else []
        lists = [(path, value if isinstance(value, list | tuple) else [value], value) for path, value in said]
        return tuple(
            (path, tuple(items) if items is value else value)
            for path, items, value in lists
            if all(isinstance(item, int | float | str) for item in items)
        )

    def class_names(self) -> tuple[str, ...]:
        if self.stamp:
            return self.stamp.class_names
        found = [self.file.metadata.get(path) for path in self.match.table.embedded.get("classes", ())]
        found += [config.get("metainfo.classes") for config in self.configs]
        return next((tuple(map(str, names)) for names in found if isinstance(names, list | tuple)), ())
