"""The verdict on a model that converted whole."""

from typing import Any

from benchmarks.census.cache import Model
from benchmarks.census.cases import Case, Fault, Outcome
from benchmarks.census.comparing import agree_to_the_last, difference, misread_settings
from benchmarks.census.zoos import Arrays
from weightport import Finding

# These measure trained weights, and rightly object to random ones. Any other warning is an alarm.
_OF_VALUES = {"channel-order", "input-scale", "untrained-weights"}
# These say that the result may differ from the framework's, and why.
_NOT_FOLLOWED = {"unread-options", "config-mismatch"}


def alarms_of(conversion: Any) -> list[Finding]:
    return [f for f in conversion.findings if f.severity != "note" and f.rule not in _OF_VALUES]


def judge(model: Model, conversion: Any, detections: tuple[Arrays, Arrays] | None) -> Case:
    """`detections` are ours and the framework's, if the model was run."""
    alarms = alarms_of(conversion)
    said = "; ".join(f"{f.rule}: {', '.join(f.items) or f.message}" for f in alarms)
    rules = ", ".join(sorted({f.rule for f in alarms} & _NOT_FOLLOWED))
    if wrong := misread_settings(model, conversion) or (difference(*detections) if detections else ""):
        if rules:
            return Case(model, Outcome.WARNED, f"differs, as {rules} says", f"{wrong}; {said}")
        return Case.failed(model, Fault.WRONG, wrong + (f" (with {said})" if said else ""))

    is_right = detections is not None
    if not all(_may_be_true(model, alarm, detections) for alarm in alarms):
        return Case.failed(model, Fault.FALSE_ALARM, said, is_right=is_right)
    if alarms:
        return Case(model, Outcome.WARNED, f"the same ten best, with {rules}", said, is_right=is_right)
    if is_right:
        return Case(model, Outcome.RIGHT, is_right=True)
    return Case(model, Outcome.NOT_COMPARED, "slow" if model.is_detector else "a classifier")


def _may_be_true(model: Model, alarm: Finding, detections: tuple[Arrays, Arrays] | None) -> bool:
    if alarm.rule not in _NOT_FOLLOWED or detections is None:
        return False
    items = alarm.items or [f"{alarm.where} {alarm.message}"]
    is_unexercised = all(any(option in item for option in model.unexercised) for item in items)
    return is_unexercised or not agree_to_the_last(*detections)
