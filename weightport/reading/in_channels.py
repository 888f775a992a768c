"""`--in-channels`: open a checkpoint, and adapt it to images with that many bands."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import check_in_channels
from weightport.model.conventions import InputConvention
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.modules import Conv
from weightport.model.options import ReadOptions
from weightport.model.words import counted
from weightport.passes.bands import absorbs_mean, with_bands
from weightport.reading.flags import check_band_flags, stated_conventions, with_flags
from weightport.reading.opening import Opened

_OF_RESULT = ("range", "mean", "std")


@dataclass(frozen=True)
class Adapted:
    """
    Attributes:
        opened: the source, as it is.
        stated: the range, mean and std that the user gave for the result.
    """

    opened: Opened
    checkpoint: Checkpoint
    stated: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_changed(self) -> bool:
        return self.checkpoint is not self.opened.checkpoint


def open_adapted(
    open_with: Callable[[ReadOptions], Opened], reading: ReadOptions, bands: int | None
) -> Adapted:
    """Where the first layer is adapted, --mean and --std, with their --range, describe the result."""
    check_in_channels(bands)
    describes = bands is not None and any(reading.get(name) is not None for name in ("mean", "std"))
    of_result = {name: value for name, value in reading.items() if describes and name in _OF_RESULT}
    opened = open_with(cast(ReadOptions, {n: v for n, v in reading.items() if n not in of_result}))
    source = opened.checkpoint
    if bands is None or bands == source.conventions.bands or not opened.complete:
        opened = open_with(reading) if of_result and opened.complete else opened
        return Adapted(opened, opened.checkpoint)
    first = source.modules[source.first_conv]
    is_plain = isinstance(first, Conv) and first.weight.shape[1] == source.conventions.bands
    if (
        reason := source.architecture.body.unfoldable()
        if is_plain
        else "it is not one convolution over all bands"
    ):
        raise WeightportError(
            f"--in-channels cannot adapt {first.weight.key}: {reason}.",
            "Choose another body.",
            first.weight.key,
        )
    stated = stated_conventions(cast(ReadOptions, of_result))
    check_band_flags(stated, bands, f"--in-channels is {bands}")
    given = source.conventions.input
    average = (given if given.order == "RGB" else given.flipped()).for_bands(bands)
    adapted = with_bands(source, with_stated(source, average, stated))
    sources = {name: "flag" if name in stated else "assumed" for name in _OF_RESULT}
    conventions = replace(adapted.conventions, sources={**adapted.conventions.sources, **sources})  # type: ignore[dict-item]
    return Adapted(opened, replace(adapted, conventions=conventions), stated)


def with_stated(source: Checkpoint, default: InputConvention, stated: Mapping[str, Any]) -> InputConvention:
    """`default`, but for what the flags state. Without --range they are on the source's."""
    default = default.on_range(stated.get("range", source.conventions.range))
    return with_flags(source.conventions.with_input(default), stated).input.for_bands(default.bands)


@rule("adapted-bands")
def adapted_bands(adapted: Adapted) -> Iterator[Finding]:
    """`--in-channels` has adapted the first layer to images with another number of bands.

    Each band that is added gets an equal share of the layer's weights, so that an image whose bands are all
    equal gives the features that it gave before. That is a starting point for training: the network has
    learnt nothing about the new bands. Bands are taken in the order of the file, the first three as red,
    green and blue.
    """
    if not adapted.is_changed:
        return
    source, result = adapted.opened.checkpoint, adapted.checkpoint
    evidence = [f"The input is now {result.conventions.input}."]
    if unstated := [name for name in ("mean", "std") if result.conventions.source_of(name) == "assumed"]:
        evidence.append(f"New bands have the source's average {' and '.join(unstated)}.")
    if not absorbs_mean(source):
        evidence.append("The layer has no bias, so its response is the same only up to a constant.")
    yield Finding.note(
        "adapted-bands",
        where=source.key_of(source.first_conv),
        message=f"The first layer now takes {counted(result.conventions.bands, 'band')}, not "
        f"{source.conventions.bands}, and keeps its response to grey.",
        evidence=tuple(evidence),
        remedy="To state each band's own: --mean and --std. finetune measures them." if unstated else "",
    )


@rule("assumed-bands")
def assumed_bands(checkpoint: Checkpoint) -> Iterator[Finding]:
    """The weights are not for three bands, and nothing says how each band was normalised in training.

    A layout's default mean and std are those of red, green and blue, so every band is given their average.
    State the real values with `--mean` and `--std`, one number for each band. `finetune` measures them.
    """
    conventions = checkpoint.conventions
    if conventions.bands != 3 and conventions.source_of("mean") == "assumed":
        yield Finding.note(
            "assumed-bands",
            where=checkpoint.key_of(checkpoint.first_conv),
            message=f"The input of these weights is assumed to be {conventions.input}.",
            remedy="If they were trained otherwise, give --mean and --std.",
        )
