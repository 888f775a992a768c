"""The training loop. Every process runs it in step, and the first keeps the record."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

import torch

from weightport.batches.prefetch import prefetched
from weightport.evaluation.detections import detect_each, overflows
from weightport.evaluation.scoring import scorable_tasks, score
from weightport.model.errors import ChecksFailed
from weightport.model.memory import if_it_fits, is_out_of_memory
from weightport.model.results import Progress, Step
from weightport.training import loss_failures
from weightport.training.history import History
from weightport.training.interrupts import deferred_interrupts
from weightport.training.job import Job
from weightport.training.learner import Learner, LocalBatch, StepResult
from weightport.training.ranks import Ranks
from weightport.training.recorder import Recorder

ROWS = 100  # about how many results.csv gets
MOST_STEPS_PER_ROW = 100
MOST_LOADERS = 16


def train(job: Job, ranks: Ranks, progress: Progress) -> History:
    """Raises KeyboardInterrupt after saving, if interrupted, and ChecksFailed if the loss goes wrong."""
    if job.state and job.state.history.is_finished(job.settings.steps, job.settings.patience):
        return job.state.history
    with repeatable(ranks.device), deferred_interrupts() as stop, warnings.catch_warnings():
        # The strides of a channels-last 1x1 kernel differ only along axes of length 1, which costs nothing.
        warnings.filterwarnings("ignore", "Grad strides do not match")
        loop = _Loop(job, ranks, progress, stop)
        try:
            loop.run()
        finally:
            if loop.recorder:
                loop.recorder.close()
    return loop.history


class _Loop:
    def __init__(self, job: Job, ranks: Ranks, progress: Progress, stop: Event) -> None:
        self.job, self.ranks, self.progress, self.stop = job, ranks, progress, stop
        self.learner = Learner(job.checkpoint, job.settings, ranks)
        self.history = History()
        if job.state:
            self.learner.restore(job.state.tensors)
            self.history = deepcopy(job.state.history)
        self.learner.keep_frozen_features()
        self.recorder = Recorder(job, self.learner, self.history, progress) if ranks.is_first else None
        self.last_good = loss_failures.LastGood(self.learner, self.history.step) if ranks.is_first else None

    def run(self) -> None:
        history, settings = self.history, self.job.settings
        self._evaluate_if_due()  # a run that was stopped while scoring still owes that
        steps = range(history.step, settings.steps)
        batches = prefetched(partial(self.job.local_batch, ranks=self.ranks), steps, loaders(self.ranks))
        with closing(batches):
            while not history.is_finished(settings.steps, settings.patience):
                began = time.monotonic()
                with self._saved_if_memory_runs_out(), self.learner.undone_on_error():
                    batch = next(batches)
                    outcome = self.learner.compute_gradient(batch, self.stop.is_set())
                self._learn_from(outcome)
                if history.step == settings.steps:
                    self._check_last_update(batch)
                history.seconds += time.monotonic() - began
                self._record(outcome)
                if outcome.stop_asked:
                    self._save_and_stop()
                self._evaluate_if_due()

    @contextmanager
    def _saved_if_memory_runs_out(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            may_be_a_peer = self.ranks.count > 1 and isinstance(error, RuntimeError)  # which then hangs up
            if self.recorder and self.history.step and (is_out_of_memory(error) or may_be_a_peer):
                if_it_fits(self.recorder.save)
            raise

    def _learn_from(self, outcome: StepResult) -> None:
        history, scaler = self.history, self.learner.scaler
        overflowed = (
            scaler.is_enabled() and not outcome.is_finite and outcome.total <= loss_failures.RUNAWAY_LOSS
        )
        if overflowed and scaler.get_scale() >= 1:  # it was above 1 before halving, so it may be the cause
            history.skipped.append(history.step)
            self.progress(f"Step {history.step} made no update: its float16 gradient overflowed.")
        elif loss_failures.is_bad(outcome) or loss_failures.is_stuck_high(history):
            self._explain_and_stop(outcome, history.step)
        else:
            if self.last_good:
                self.last_good.consider(outcome, history)
            self.learner.update(outcome, self.job.settings.lr_at(history.step))
            if self.learner.average:
                self.learner.average.update(history.step)
        history.add_step(outcome.losses)

    def _check_last_update(self, batch: LocalBatch) -> None:
        """Every other update is checked by the step after it."""
        outcome = self.learner.compute_gradient(batch)
        if not outcome.total <= loss_failures.RUNAWAY_LOSS:
            self._explain_and_stop(outcome, self.history.step - 1)

    def _record(self, outcome: StepResult) -> None:
        history, settings = self.history, self.job.settings
        step, lr = history.step, settings.lr_at(history.step - 1)
        losses = "  ".join(f"{name} {value:.3f}" for name, value in outcome.losses.items())
        self.progress(
            Step("training", step, settings.steps, f"loss {outcome.total:.3f}  {losses}  lr {lr:.2g}")
        )
        steps_per_row = min(max(settings.steps // ROWS, 1), MOST_STEPS_PER_ROW)
        to_evaluate = self._is_evaluation_due()
        if step % steps_per_row == 0 or to_evaluate:
            history.close_row(step * settings.batch_size / len(self.job.sampler.epoch), lr)
            if self.recorder:
                self.recorder.log_last_row()
        if self.recorder and not outcome.stop_asked and (to_evaluate or self.recorder.is_save_due()):
            self.recorder.save()

    def _is_evaluation_due(self) -> bool:
        step, settings = self.history.step, self.job.settings
        is_planned = step % settings.val_every == 0 or step == settings.steps
        return is_planned and step > self.history.evaluated_step

    def _evaluate_if_due(self) -> None:
        if not self._is_evaluation_due():
            return
        job, ranks = self.job, self.ranks
        tasks = scorable_tasks(job.checkpoint, job.val)
        indices, own = range(ranks.rank, len(job.val), ranks.count), []
        with self.learner.averaged():
            self.learner.agree_on_statistics()
            for answer in detect_each(self.learner.detector, job.val, indices, tasks):
                if self.stop.is_set():
                    break
                own.append(answer)
                self.progress(Step("scoring", len(own), len(indices)))
        found = sorted((answer for part in ranks.all_gather(own) for answer in part), key=lambda a: a.index)
        if len(found) < len(job.val):
            self._save_and_stop()
        for finding in overflows(job.val, found):  # later weights may do better, so the run goes on
            self.progress(replace(finding, severity="warning"))
        scores = ranks.broadcast(score(job.val, found, tasks) if ranks.is_first else None)
        if not job.has_val:  # AP on training images cannot tell which weights are better
            self.history.best_step = 0
        is_best = self.history.add_evaluation(scores.metrics, scores.per_class, job.settings.task)
        self.progress(
            f"step {self.history.step}: {scores.headline}{'  (best so far)' * is_best * job.has_val}"
        )
        if self.recorder:
            self.recorder.record_evaluation(found, scores, is_best)

    def _save_and_stop(self) -> None:
        if self.recorder:
            self.recorder.save()
        self.progress(f"Saved at step {self.history.step}. To continue: {self.job.folder.resume_command}")
        self.ranks.broadcast(None)  # torchrun kills all when one ends, so none ends before the save
        raise KeyboardInterrupt

    def _explain_and_stop(self, outcome: StepResult, batch_step: int) -> None:
        finding = None
        if self.recorder and self.last_good:
            job, step, detector = self.job, self.history.step, self.learner.detector
            examples = [job.example(pick) for pick in job.sampler.picks(batch_step)]
            failure = loss_failures.Failure(job, step, outcome, examples)
            failed_weights = deepcopy(detector.state_dict())
            detector.load_state_dict(self.last_good.weights)
            kept = self.recorder.record_failure(failure, self.last_good.step)
            self.progress("The loss went wrong. Running the batch again to find the cause.")
            finding = loss_failures.diagnose(failure, failed_weights, self.last_good.weights, self.ranks)
            finding = replace(finding, evidence=(*finding.evidence, *kept))
        raise ChecksFailed([self.ranks.broadcast(finding)])


def loaders(ranks: Ranks) -> int:
    """On a CPU the network needs the cores, and one loader keeps well ahead of it."""
    if ranks.device.type == "cpu":
        return 1
    on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", ranks.count))
    return min(max((os.cpu_count() or 1) // on_this_machine - 1, 1), MOST_LOADERS)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """With several threads, a CPU sums the gradient of an indexing in any order unless it is told not to."""
    if device.type != "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    flags: Any = torch.utils.deterministic
    filling = flags.fill_uninitialized_memory
    torch.use_deterministic_algorithms(True, warn_only=True)
    flags.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        flags.fill_uninitialized_memory = filling
