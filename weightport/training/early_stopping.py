"""The findings about `--patience`: that it cannot act, or that it ended the run."""

from collections.abc import Iterator

from weightport.model.findings import Finding, rule
from weightport.model.words import counted
from weightport.training.history import History
from weightport.training.settings import Settings


@rule("unused-patience")
def unused_patience(settings: Settings, has_val: bool) -> Iterator[Finding]:
    """`--patience` is given, and can never end this run early.

    It counts evaluations, not steps or epochs, and it needs validation images.
    """
    if settings.patience and not has_val:
        cause, remedy = "there are no validation images", "Give some with --val, or leave --patience out."
    elif settings.patience and settings.patience >= settings.evaluations - 1:
        cause = f"it counts evaluations, and the run has {settings.evaluations}"
        remedy = "Give a smaller --patience, or evaluate more often with --val-every."
    else:
        return
    message = f"--patience {settings.patience} cannot end this run early: {cause}."
    yield Finding.warning("unused-patience", where="--patience", message=message, remedy=remedy)


@rule("stopped-early")
def stopped_early(history: History, settings: Settings) -> Iterator[Finding]:
    """The run ended before its last step, because `--patience` evaluations in a row brought no new best.

    The rate had not yet fallen to its end, which usually adds some AP. So a shorter run of all its steps may
    do better than these best weights.
    """
    if history.step < settings.steps:
        yield Finding.note(
            "stopped-early",
            where="",
            message=f"The run ended at step {history.step} of {settings.steps}, after "
            f"{counted(settings.patience, 'evaluation')} no better than that of step {history.best_step}.",
            remedy=f"A run with --steps {history.step} lets the rate fall fully, and may score higher.",
        )
