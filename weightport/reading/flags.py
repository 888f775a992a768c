"""Conventions as the user states them, and the flags that would state others."""

from collections.abc import Mapping
from typing import Any

from weightport.model.convention_values import as_text, convention_value, same_value
from weightport.model.conventions import INPUT_FIELDS, INPUT_PRESETS, Conventions, InputConvention
from weightport.model.errors import WeightportError
from weightport.model.options import ReadOptions
from weightport.model.shell import quote
from weightport.model.words import did_you_mean


def stated_conventions(reading: ReadOptions) -> dict[str, Any]:
    preset = reading.get("input")
    if preset is not None and preset not in INPUT_PRESETS:
        raise WeightportError(
            f"There is no input preset named {preset}.", did_you_mean(preset, INPUT_PRESETS)
        )
    values = dict(reading.get("conventions") or {})
    values |= {name: reading.get(name) for name in INPUT_FIELDS if reading.get(name) is not None}
    try:
        values = {name: convention_value(name, value) for name, value in values.items()}
    except ValueError as error:
        raise WeightportError(str(error), "docs/detector.md lists the conventions.") from error
    if preset is None:
        return values
    given = INPUT_PRESETS[preset]
    return vars(given if values.get("order", given.order) == given.order else given.flipped()) | values


def with_flags(conventions: Conventions, stated: Mapping[str, Any]) -> Conventions:
    """An order given alone leaves each mean and std with its colour."""
    if stated.get("order", conventions.order) != conventions.order:
        conventions = conventions.with_input(conventions.input.flipped())
    result = conventions.updated(stated, "flag")
    if {"range", "mean", "std"} & set(stated) and _mixes_scales(
        result.input, complete={"range", "mean", "std"} <= set(stated)
    ):
        raise WeightportError(
            f"The input would be {result.input}, which mixes two scales.",
            "The mean and std are on the scale of --range. Give --range, --mean and --std together.",
        )
    return result


def check_band_flags(stated: Mapping[str, Any], bands: int, reason: str) -> None:
    """A value that is the same for all stands for any number of bands."""
    for name in ("mean", "std"):
        if len(values := stated.get(name, ())) != bands and len(set(values)) > 1:
            raise WeightportError(
                f"--{name} has {len(values)} numbers, but {reason}.",
                "Give one number, or one for each band. --in-channels N adapts weights to N bands.",
            )
    if bands != 3 and stated.get("order") == "BGR":
        raise WeightportError(
            f"--order BGR is for three bands, but {reason}.",
            "Leave it out. Bands are taken in the order of the image's file.",
        )


def _mixes_scales(given: InputConvention, *, complete: bool) -> bool:
    """With all three stated, any numbers are meant. Otherwise some are left over from the file's default."""
    mean, std = max(map(abs, given.pixel_mean)), max(given.pixel_std)
    return not complete and (mean > 255 or std > 255 or 0 < mean < 2 or std < 1)


def file_flags(reading: ReadOptions, prefix: str = "--") -> list[str]:
    """Those that decide which tensors are read and how, for a suggested command that opens the file again."""
    given = {"from": reading.get("layout")} | {
        n: reading.get(n) for n in ("network", "body", "mapping", "config")
    }
    return [f"{prefix}{flag} {quote(str(value))}" for flag, value in given.items() if value]


def against_flags(reading: ReadOptions) -> list[str]:
    """The same reading, as `verify` takes it for its source."""
    stated = (f"--against-set {name}={as_text(value)}" for name, value in stated_conventions(reading).items())
    return [*file_flags(reading, "--against-"), *stated]


def flags_for(values: Mapping[str, Any]) -> str:
    values, flags = dict(values), []
    for name, preset in INPUT_PRESETS.items() if set(INPUT_FIELDS) <= set(values) else ():
        wanted = InputConvention(**{field: values[field] for field in INPUT_FIELDS})
        turned = wanted if wanted.order == preset.order else wanted.flipped()
        if same_value((turned.pixel_mean, turned.pixel_std), (preset.pixel_mean, preset.pixel_std)):
            flags.append(f"--input {name}" + (f" --order {wanted.order}" if turned is not wanted else ""))
            values = {field: value for field, value in values.items() if field not in INPUT_FIELDS}
            break
    for name, value in values.items():
        flags.append(
            f"--{name} {as_text(value)}" if name in INPUT_FIELDS else f"--set {name}={as_text(value)}"
        )
    return " ".join(flags)
