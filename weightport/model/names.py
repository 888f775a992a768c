"""Canonical module names, as the families declare them, and the component that each belongs to."""

from functools import cache

from weightport.model.families import BODIES, HEADS, NECKS
from weightport.model.family import Family, Name
from weightport.model.shapes import NORM_SUFFIXES, layer_of, name_regex

# Modules that are not canonical, which one of a table's passes takes in on reading and makes on writing.
EXTRA = "extra."


def _declared(*families: type[Family]) -> list[Name]:
    return list(dict.fromkeys(name for family in families for name in family.NAMES))


_AFTER_BODY = [Name("classifier", "linear"), *_declared(*NECKS, *HEADS)]
NAMES = [*_declared(*BODIES), *_AFTER_BODY]
# Each name after the body starts with its component.
COMPONENTS = ("backbone", *dict.fromkeys(name.pattern.partition(".")[0] for name in _AFTER_BODY))


@cache
def parse(name: str) -> tuple[Name, dict[str, int]] | None:
    """A module's declaration and numbers; for a layer's norm, the layer's. None if it is not canonical."""
    if unlisted := next(filter(None, (body.declares(name) for body in BODIES)), None):
        return unlisted, {}
    for text in dict.fromkeys((name, layer_of(name))):
        for declared in NAMES:
            if text.startswith(declared.pattern.partition("{")[0]) and (
                match := name_regex(declared.pattern).fullmatch(text)
            ):
                numbers = {variable: int(digits) for variable, digits in match.groupdict().items()}
                if all(number in getattr(declared, variable) for variable, number in numbers.items()):
                    return declared, numbers
    return None


@cache
def kind_of(name: str) -> str | None:
    """A slot's kind. None for a name that is not canonical."""
    parsed = parse(name)
    if name.endswith(NORM_SUFFIXES) and not (parsed and parsed[0].pattern.endswith(NORM_SUFFIXES)):
        return "norm"
    return parsed[0].kind if parsed else None


def is_norm(name: str) -> bool:
    return kind_of(name) == "norm"


def component_of(name: str) -> str:
    first = name.partition(".")[0]
    return first if first in COMPONENTS else "backbone"
