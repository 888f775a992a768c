"""What can become of a model."""

from dataclasses import dataclass
from enum import Enum

from benchmarks.census.cache import Model


class Outcome(Enum):
    """The values head the page's columns."""

    RIGHT = "Whole, same detections"
    NOT_COMPARED = "Whole, not compared"
    WARNED = "Whole, with options not followed"
    BACKBONE = "Backbone only"
    REFUSED = "Refused"
    FAILED = "Failed"


class Fault(Enum):
    CRASH = "a crash"
    CALLED_DAMAGED = "a sound file called damaged"
    DROPPED = "part of the network dropped with exit 0"
    WRONG = "a wrong result with exit 0"
    FALSE_OFFER = "a backbone offered that does not convert"
    FALSE_ALARM = "an alarm on a stock model"
    NO_REFERENCE = "no detections from the framework to compare with"


@dataclass(frozen=True)
class Case:
    """
    Attributes:
        reason: short, and the same for models that fare alike. The page groups by it.
        detail: for the terminal.
        is_right: its detections were compared and are the framework's, whatever was warned of.
    """

    model: Model
    outcome: Outcome
    reason: str = ""
    detail: str = ""
    fault: Fault | None = None
    is_right: bool = False

    @classmethod
    def failed(cls, model: Model, fault: Fault, detail: str, *, is_right: bool = False) -> "Case":
        return cls(model, Outcome.FAILED, fault.value, detail, fault, is_right)

    @property
    def is_whole(self) -> bool:
        """And not known to differ: refusing a model that differs is no loss."""
        return self.is_right or self.outcome is Outcome.NOT_COMPARED
