"""The options that every job which reads a checkpoint accepts."""

from collections.abc import Mapping, Sequence, Sized
from os import PathLike
from typing import Any, Protocol, TypedDict


class HasStateDict(Protocol):
    """An `nn.Module`."""

    def state_dict(self) -> Mapping[str, Any]: ...


PathArgument = str | PathLike[str]
CheckpointArgument = PathArgument | Mapping[str, Any] | HasStateDict


class ReadOptions(TypedDict, total=False):
    """One keyword per flag. `layout` is `--from`, and `conventions` holds the pairs of `--set`."""

    layout: str | None
    network: str | None
    body: str | None
    mapping: PathArgument | None
    config: PathArgument | None
    input: str | None
    order: str | None
    range: float | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    conventions: Mapping[str, Any] | None


def check_keywords(reading: ReadOptions) -> None:
    """One that is no option raises TypeError, as in any call."""
    if unknown := reading.keys() - ReadOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def given_options(reading: ReadOptions) -> list[str]:
    """The keywords that have a value."""
    check_keywords(reading)
    return [name for name, v in reading.items() if (len(v) if isinstance(v, Sized) else v is not None)]
