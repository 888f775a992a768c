"""What a layer did when the network ran."""

from dataclasses import dataclass

PERCENTILES = (1, 25, 50, 75, 99)


@dataclass(frozen=True)
class Activity:
    """The output of a layer (after its norm, before its ReLU) or of a stage, from a sample of its values.

    Attributes:
        name: canonical.
        key: as the user knows it.
        rms: infinite if any value was not finite.
        zeros: the share of values that a ReLU leaves at zero.
        percentiles: at `PERCENTILES`.
        peak: the largest magnitude, before or after the norm.
        dependence: the std across images over the RMS. None outside the body, and for a single image.
        misfit: between the observed and the stored statistics of its batch norm, if it has any.
    """

    name: str
    key: str
    mean: float
    std: float
    rms: float
    zeros: float
    percentiles: tuple[float, ...]
    peak: float
    dependence: float | None = None
    misfit: float | None = None
