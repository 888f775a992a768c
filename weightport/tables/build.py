"""What a layout accepts, and the config values that build a body, as its table states them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from weightport.model.architecture import FAMILIES, Architecture, Traits
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import Unrepresentable
from weightport.tables.loading import builtin_layouts
from weightport.tables.table import BuildKey, Table

_REFERENCE = re.compile(r"\$\{?([\w.-]+)\}?")  # $body.depth, or ${body.depth} inside other text


def check_accepted(architecture: Architecture, accepts: Mapping[str, list[Any]]) -> None:
    """An aspect that this body's family does not have is no obstacle."""
    neck = architecture.neck.NAME if architecture.neck else "none"
    own = {"body": architecture.body.NAME, "neck": neck, "norm": architecture.norm}
    for aspect, allowed in accepts.items():
        if aspect == "heads":
            for head in (head for head in architecture.heads if head not in allowed):
                raise Unrepresentable(f"it has no {head} head")
        elif aspect == "bands":
            if (bands := architecture.body.in_channels) not in allowed:
                counts = " or ".join(map(str, allowed))
                raise Unrepresentable(
                    f"its models take only images of {counts} bands, and this takes {bands}"
                )
        elif aspect in own or aspect in architecture.body.ASPECTS:
            value = _plain(own.get(aspect) or getattr(architecture.body, aspect))
            if value not in allowed:
                raise _not_among(allowed, aspect, value)


def _not_among(allowed: Iterable[Any], aspect: str, value: Any) -> Unrepresentable:
    choices = " or ".join(_in_words(aspect, choice) for choice in allowed)
    return Unrepresentable(f"it builds only {choices}, and this has {_in_words(aspect, value)}")


def _in_words(aspect: str, value: object) -> str:
    if isinstance(value, list):
        return f"{'-'.join(map(str, value))} blocks"
    if value == "none":
        return "a bare backbone" if aspect == "neck" else "no norms"
    words = (family.WORDS[str(value)] for family in FAMILIES if value in family.WORDS)
    return next(words, f"{aspect.replace('_', ' ')} {value}")


def build_keys(config: str, checkpoint: Checkpoint) -> dict[str, BuildKey]:
    """For a kind of config, those that apply to this network. Raises Unrepresentable if none builds it."""
    table, architecture = _table_of(config), checkpoint.architecture
    if table is None:
        return {}
    facts = table.facts(architecture.traits)
    if not facts.build:
        raise Unrepresentable(f"it has no {architecture.body}")
    check_accepted(architecture, facts.builds_only)
    return {key: entry for key, entry in facts.build.items() if entry.text is not None}


def build_value(entry: BuildKey, checkpoint: Checkpoint) -> Any:
    value = entry.text
    if isinstance(value, str) and (whole := _REFERENCE.fullmatch(value)):
        value = _plain(_looked_up(whole[1], checkpoint))
    elif isinstance(value, str):
        value = _REFERENCE.sub(lambda found: str(_looked_up(found[1], checkpoint)), value)
    if entry.values and value not in entry.values:
        raise _not_among(entry.values, entry.text.lstrip("$").rpartition(".")[2], value)
    return entry.values[value] if entry.values else value


def written_values(config: str, checkpoint: Checkpoint) -> dict[str, Any]:
    keys = build_keys(config, checkpoint)
    values = {key: build_value(entry, checkpoint) for key, entry in keys.items()}
    return {key: value for key, value in values.items() if value != keys[key].omit}


def checked_keys(config: str, traits: Traits) -> dict[str, Any]:
    """The keys of `build`, for any body, on which a user's config is checked, with their defaults."""
    return {key: entry.default for key, entry in _all_keys(config, traits) if entry.default is not None}


def stating_keys(config: str, traits: Traits) -> dict[str, str]:
    """The config's keys that hold a family's field as it is, each with that field, such as "body.blocks"."""
    found = ((key, _REFERENCE.fullmatch(str(e.text))) for key, e in _all_keys(config, traits) if not e.values)
    return {key: reference[1] for key, reference in found if reference}


def _all_keys(config: str, traits: Traits) -> list[tuple[str, BuildKey]]:
    table = _table_of(config)
    return [
        pair
        for _, facts in (table.for_traits(traits).blocks if table else ())
        for pair in facts.build.items()
    ]


def _table_of(config: str) -> Table | None:
    """A kind of config is described by the built-in table of its name, whichever table asks for it."""
    return builtin_layouts().get(config)


def _looked_up(path: str, checkpoint: Checkpoint) -> Any:
    if path.startswith("conventions."):
        return getattr(checkpoint.conventions, path.partition(".")[2])
    if path == "norm":
        return checkpoint.norm_of("backbone")
    value: Any = checkpoint.architecture
    for step in path.split("."):
        value = value[int(step)] if isinstance(value, list | tuple) else getattr(value, step)
    return value


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
