"""The losses and metrics of a run so far, as plain values that are saved with its state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from weightport.evaluation.scoring import Metrics

RECENT_STEPS = 20


@dataclass
class History:
    """What a run has done so far.

    Attributes:
        step: how many are finished.
        rows: of results.csv. Each holds the mean losses since the row before.
        pending: the losses of each step since the last row.
        recent: the total loss of the last few steps.
        best_step: 0 before the first evaluation.
        skipped: steps whose float16 gradient overflowed.
        threshold: the best weights', if they were scored on validation images.
    """

    step: int = 0
    seconds: float = 0
    rows: list[dict[str, float | None]] = field(default_factory=list)
    pending: list[dict[str, float]] = field(default_factory=list)
    first_loss: float | None = None
    recent: list[float] = field(default_factory=list)
    evaluated_step: int = 0
    best_step: int = 0
    best_metrics: Metrics = field(default_factory=dict)
    best_per_class: Metrics = field(default_factory=dict)
    skipped: list[int] = field(default_factory=list)
    threshold: float | None = None

    def is_finished(self, steps: int, patience: int) -> bool:
        """All the steps are made and scored, or the last `patience` evaluations brought no new best."""
        since_best = sum("box/AP" in row and (row["step"] or 0) > self.best_step for row in self.rows)
        return self.evaluated_step == steps or 0 < patience <= since_best

    def add_step(self, losses: Mapping[str, float]) -> None:
        total = sum(losses.values())
        self.step += 1
        self.pending.append({"total": total, **losses})
        self.recent = [*self.recent[1 - RECENT_STEPS :], total]
        if self.first_loss is None:
            self.first_loss = total

    def close_row(self, epoch: float, lr: float) -> None:
        losses = {f"loss/{name}": fmean(step[name] for step in self.pending) for name in self.pending[0]}
        self.rows.append({"step": self.step, "epoch": epoch, "seconds": self.seconds, "lr": lr, **losses})
        self.pending = []

    def add_evaluation(self, metrics: Metrics, per_class: Metrics, task: str) -> bool:
        """Returns whether these are the best weights so far. The later of two equals is the better."""
        self.evaluated_step = self.step
        for kind, values in metrics.items():
            self.rows[-1] |= {
                f"{kind}/{name}": values[name] for name in ("AP", "AP50", "AP75") if name in values
            }
        if self.best_step and _rank(metrics, task) < _rank(self.best_metrics, task):
            return False
        self.best_step, self.best_metrics, self.best_per_class = self.step, metrics, per_class
        return True


def _rank(metrics: Metrics, task: str) -> tuple[float, float]:
    """The task's own AP, and box AP between equals."""
    return metrics.get(task, {}).get("AP") or 0, metrics["box"]["AP"] or 0
