"""Conventions to a config's values, and back."""

from collections.abc import Collection, Mapping
from typing import Any

from weightport.configs.config import UNKNOWN, Config, as_lists
from weightport.model.convention_values import convention_value, same_value
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError
from weightport.model.settings import Setting

PYRAMID_STRIDES = (4, 8, 16, 32, 64)
P3_TO_P7_STRIDES = (8, 16, 32, 64, 128)
SINGLE_STRIDE = 16
MOST_PER_OCTAVE = 64


class Inexpressible(Exception):
    """The setting has no spelling for this value."""


def value_of(conventions: Conventions, name: str) -> Any:
    """A convention's value, with the mean and std on the 0-255 scale so that any two compare."""
    return (
        getattr(conventions.input, f"pixel_{name}") if name in ("mean", "std") else getattr(conventions, name)
    )


def spell(setting: Setting, value: Any, *, pyramid: bool) -> Any:
    if value == 0 and not setting.takes_zero:
        raise Inexpressible
    if setting.values:
        if value not in setting.values:
            raise Inexpressible
        return setting.values[value]
    if setting.spelling == "one-or-three" and len(value) != 3:
        if not same_value(value, value[:1] * len(value)):
            raise Inexpressible
        return [value[0]]
    spelt = as_lists(_spell(setting.spelling, value, pyramid))
    if not same_value(_read(setting.spelling, spelt, pyramid), value):
        raise Inexpressible
    return spelt


def can_spell(setting: Setting | None, value: Any, *, pyramid: bool) -> bool:
    if setting is None:
        return False
    try:
        spell(setting, value, pyramid=pyramid)
    except Inexpressible:
        return False
    return True


def _spell(spelling: str, value: Any, pyramid: bool) -> Any:
    match spelling:
        case "unit":
            return [round(number / 255, 10) for number in value]
        case "nested":
            return [[[float(number) for number in value]]]
        case "reversed":
            return value[::-1]
        case "inverse":
            return [1 / number for number in value]
        case "wrapped":
            return [value]
        case "per-level":
            count = max(len(value) // len(PYRAMID_STRIDES), 1)
            return [value[start : start + count] for start in range(0, len(value), count)]
        case "fours":
            return [list(map(float, value[start : start + 4])) for start in range(0, len(value), 4)]
        case "doubling":
            return value[0]
        case "scales-from-p3":
            return [size / P3_TO_P7_STRIDES[0] for size in value[: len(value) // len(P3_TO_P7_STRIDES)]]
        case "octaves":  # the first size in strides, and the sizes per octave
            return [round(value[0] / P3_TO_P7_STRIDES[0]), len(value) // len(P3_TO_P7_STRIDES)]
        case "scales" if pyramid:
            return [size / PYRAMID_STRIDES[0] for size in value[: len(value) // len(PYRAMID_STRIDES)]]
        case "scales":
            return [size / SINGLE_STRIDE for size in value]
    return value


def _read(spelling: str, spelt: Any, pyramid: bool) -> Any:
    match spelling:
        case "unit":
            return [round(number * 255, 10) for number in spelt]
        case "nested":
            return spelt[0][0]
        case "reversed":
            return spelt[::-1]
        case "inverse":
            return [round(1 / number, 10) for number in spelt]
        case "wrapped" if isinstance(spelt[0], list | tuple):
            if not all(same_value(level, spelt[0]) for level in spelt):
                raise ValueError("Levels that differ are not supported.")
            return spelt[0]
        case "per-level":
            levels = spelt if isinstance(spelt[0], list | tuple) else [spelt]
            return [
                size for level in levels * (len(PYRAMID_STRIDES) if len(levels) == 1 else 1) for size in level
            ]
        case "fours":
            return [number for x, y, width, height in spelt for number in (x, y, width, height)]
        case "doubling":
            return [float(spelt) * 2**level for level in range(len(PYRAMID_STRIDES))]
        case "scales-from-p3":
            return [float(scale) * stride for stride in P3_TO_P7_STRIDES for scale in spelt]
        case "octaves":
            scales = [spelt[0] * 2 ** (step / spelt[1]) for step in range(min(spelt[1], MOST_PER_OCTAVE))]
            return _read("scales-from-p3", scales, pyramid)
        case "scales":
            return [
                float(s) * stride
                for stride in (PYRAMID_STRIDES if pyramid else [SINGLE_STRIDE])
                for s in spelt
            ]
    return spelt


def write_settings(
    settings: Mapping[str, Setting], conventions: Conventions, wanted: Collection[str], *, pyramid: bool
) -> dict[str, Any]:
    """The config's values for those of the `wanted` conventions that it can express."""
    return {
        key: spell(setting, value_of(conventions, name), pyramid=pyramid)
        for name, setting in settings.items()
        if name in wanted and can_spell(setting, value_of(conventions, name), pyramid=pyramid)
        for key in setting.keys
    }


def read_settings(config: Config, settings: Mapping[str, Setting], *, pyramid: bool) -> dict[str, Any]:
    """Each setting's convention: UNKNOWN if only running the config would tell, None if it is absent."""
    values = {}
    for name, setting in settings.items():
        key = setting.keys[0]
        spelt = config.get(key)
        spelt = setting.default if spelt is None else spelt
        try:
            values[name] = (
                spelt if spelt is None or spelt is UNKNOWN else _convention(name, setting, spelt, pyramid)
            )
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            reason = (
                str(error) if type(error) is ValueError else "The framework takes another type or length."
            )
            raise WeightportError(
                f"{config.where(key)}: cannot use {config.own(key)} = {str(spelt)[:80]}. {reason}",
                "Correct that line, or leave the config out and state the conventions with flags.",
                config.where(key),
            ) from error
    return values


def _convention(name: str, setting: Setting, spelt: Any, pyramid: bool) -> Any:
    if not setting.values:
        return convention_value(name, _read(setting.spelling, spelt, pyramid))
    for value, spelling in setting.values.items():
        if spelling == spelt:
            return value
    raise ValueError(f"Supported: {', '.join(map(str, setting.values.values()))}.")
