"""Detect a NaN or diverging loss, and rerun the batch to find the cause."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
import torch

from weightport.batches.examples import Example
from weightport.batches.sampler import canvas_of
from weightport.model.findings import Finding, rule
from weightport.training.history import RECENT_STEPS, History
from weightport.training.job import Job
from weightport.training.learner import Learner, LocalBatch, StepResult
from weightport.training.ranks import Ranks

# A healthy total starts between 2 and 20, and one hard batch may give several times that.
RUNAWAY_LOSS = 1000
# Or the median of the recent steps is above this, and above this many times the first loss.
STUCK_LOSS, STUCK_GROWTH = 50, 10
STEPS_BETWEEN_SNAPSHOTS = 10


def is_bad(outcome: StepResult) -> bool:
    return not outcome.is_finite or outcome.total > RUNAWAY_LOSS


def is_stuck_high(history: History) -> bool:
    limit = max(STUCK_LOSS, STUCK_GROWTH * (history.first_loss or 0))
    return len(history.recent) == RECENT_STEPS and median(history.recent) > limit


class LastGood:
    """A copy of the latest weights that proved themselves by an ordinary loss."""

    def __init__(self, learner: Learner, step: int) -> None:
        self._live = learner.detector.state_dict()
        self.weights = {name: value.clone() for name, value in self._live.items()}
        self.step = step

    def consider(self, outcome: StepResult, history: History) -> None:
        """Call before the update, while the weights are still those that gave `outcome`."""
        is_due = history.step >= self.step + STEPS_BETWEEN_SNAPSHOTS
        if is_due and outcome.total <= 2 * (history.first_loss or math.inf):
            for name, value in self._live.items():
                self.weights[name].copy_(value)
            self.step = history.step


@dataclass(frozen=True)
class Failure:
    """`step` counts from 0, so it is also the number of updates made."""

    job: Job
    step: int
    outcome: StepResult
    examples: Sequence[Example]

    @property
    def symptom(self) -> str:
        losses = self.outcome.losses
        if not math.isfinite(self.outcome.total):
            wrong = ", ".join(f"{name} is {v}" for name, v in losses.items() if not math.isfinite(v))
            return f"The loss is not finite at step {self.step} ({wrong})"
        if not self.outcome.is_finite:
            return f"The gradient is not finite at step {self.step}"
        return f"The loss ran away to {self.outcome.total:.3g} at step {self.step}"

    def finding(self, name: str, message: str, remedy: str, *evidence: str) -> Finding:
        losses = "losses: " + ", ".join(f"{loss} {v:.3g}" for loss, v in self.outcome.losses.items())
        return Finding(name, "error", f"step {self.step}", message, remedy, (losses, *evidence))


def diagnose(
    failure: Failure, current: Mapping[str, torch.Tensor], good: Mapping[str, torch.Tensor], ranks: Ranks
) -> Finding:
    """Run the batch again, changing one thing at a time: the precision, the weights, then the objects."""
    job = failure.job
    plain = replace(job.settings, precision="float32", compile=False)
    learner = Learner(job.checkpoint, plain, Ranks(ranks.device))
    canvas = canvas_of([example.pick for example in failure.examples])

    def outcome_of(example: Example) -> StepResult:
        return learner.compute_gradient(LocalBatch([[example]], [1], canvas))

    def is_bad_with(example: Example, rows: np.ndarray) -> bool:
        return is_bad(outcome_of(job.example(example.pick, rows)))

    if job.settings.precision != "float32" and not failure.outcome.is_finite:
        learner.detector.load_state_dict(current)
        if not any(is_bad(outcome_of(example)) for example in failure.examples):
            return half_precision(failure)
    learner.detector.load_state_dict(good)
    broken = [example for example in failure.examples if not outcome_of(example).is_finite]
    # A target is a logarithm or a share, so a bad one gives NaN or infinity, never a merely large loss.
    if broken and not any(is_bad_with(example, example.rows[:0]) for example in broken):
        rows = [row for e in broken for row in e.rows if is_bad_with(e, np.array([row]))]
        culprits = [job.train.describe_object(row) for row in rows]
        return bad_annotation(failure, culprits or [job.train.describe_image(e.pick.index) for e in broken])
    return bad_first_loss(failure) if failure.step == 0 else diverged(failure)


@rule("bad-first-loss")
def bad_first_loss(failure: Failure) -> Finding:
    """The loss is not finite, or is enormous, before any update: the weights are at fault.

    New heads start near 0.69 for the RPN and ln(classes + 1) for the classes. No rate has acted yet,
    so lowering it cannot help. The usual causes are lost norm statistics and a wrong input scale.
    """
    message = f"{failure.symptom}, before any update. The cause is the weights or their input convention."
    remedy = "`weightport verify` on the checkpoint names the first bad layer. A lower --lr cannot help."
    return failure.finding("bad-first-loss", message, remedy)


@rule("bad-annotation")
def bad_annotation(failure: Failure, culprits: Sequence[str]) -> Finding:
    """One annotation makes the loss NaN or infinite.

    The last good weights fail on this image too, and they pass without its objects. Each object was then
    tried alone, and those that fail are named.
    """
    message = f"{failure.symptom}. The cause is an annotation: {culprits[0]}."
    remedy = "Correct or remove it, and start again from the last good weights. A lower --lr cannot help."
    items = tuple(culprits) if len(culprits) > 1 else ()
    return replace(failure.finding("bad-annotation", message, remedy), where=culprits[0], items=items)


@rule("diverged")
def diverged(failure: Failure) -> Finding:
    """The learning rate has driven the weights astray.

    The run started well, and the last good weights give a finite loss on the same batch. It stops when the
    loss is not finite, passes 1000, or stays above both 50 and ten times its first value for 20 steps.
    """
    settings = failure.job.settings
    by_rule = settings.method.lr_for(settings.batch_size)
    rate = settings.lr_at(failure.step - 1)
    message = f"{failure.symptom}. The cause is the learning rate, which had reached {rate:.3g}."
    remedy = f"Start again with --recipe {settings.recipe} --lr {min(by_rule, settings.lr / 4):g}."
    evidence = f"the linear scaling rule gives {by_rule:g} for a batch of {settings.batch_size}"
    return failure.finding("diverged", message, remedy, evidence)


@rule("half-precision")
def half_precision(failure: Failure) -> Finding:
    """The loss or its gradient overflows in 16 bits, and the same weights and batch pass in float32."""
    precision = failure.job.settings.precision
    message = f"{failure.symptom}. The cause is {precision}: the same weights and batch pass in float32."
    otherwise = ", or bfloat16 on a GPU that has it" if precision == "float16" else ""
    remedy = f"Start again from the last good weights with --precision float32{otherwise}."
    return failure.finding("half-precision", message, remedy)


@rule("skipped-steps")
def skipped_steps(history: History) -> Iterator[Finding]:
    """Some float16 steps made no update, because their gradient overflowed.

    The loss is scaled up so that small gradients survive, and the scale is halved on each overflow. A few
    such steps are normal. If the gradient overflows without any scaling, the run stops.
    """
    if history.skipped:
        yield Finding.note(
            "skipped-steps",
            where="",
            message=f"{len(history.skipped)} of {history.step} steps made no update: float16 overflowed.",
            items=tuple(f"step {step}" for step in history.skipped),
        )
