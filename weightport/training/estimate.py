"""Estimate a run's time and memory from a few real steps, for `--dry-run`."""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np
import torch

from weightport.batches.sampler import canvas_of
from weightport.evaluation.detections import detect_each
from weightport.evaluation.scoring import scorable_tasks, score
from weightport.model.errors import ChecksFailed
from weightport.model.results import Progress, Step
from weightport.training import loss_failures
from weightport.training.history import History
from weightport.training.job import Job
from weightport.training.learner import Learner, LocalBatch, StepResult
from weightport.training.loop import loaders, repeatable
from weightport.training.ranks import Ranks
from weightport.training.recorder import Recorder
from weightport.training.run_folder import RunFolder

_Value = TypeVar("_Value")
_STEPS_CONSIDERED, _STEPS_TIMED, _LEAST_SECONDS = 200, 5, 3
_IMAGES_SCORED = 4
# Mask and keypoint heads work on the regions that cover an object. A trained RPN gives about this many for
# each, and a new one next to none, so that the first steps of a run are its quickest.
_REGIONS_PER_OBJECT = 12


@dataclass(frozen=True)
class Estimate:
    """
    Attributes:
        seconds: of the whole run, from its first check to its last evaluation.
        peak_bytes: of the process on a CPU, and of the device otherwise. None if the system does not say.
    """

    seconds: float
    seconds_per_step: float
    seconds_per_evaluation: float
    peak_bytes: int | None


def estimate(job: Job, device: torch.device, seconds_so_far: float, progress: Progress) -> Estimate:
    """Times the first process's share of the work. Raises ChecksFailed if the run would stop at once."""
    with tempfile.TemporaryDirectory() as scratch, repeatable(device):
        shown = np.linspace(0, len(job.val) - 1, min(_IMAGES_SCORED, len(job.val))).astype(int)
        small = replace(job, folder=RunFolder(Path(scratch)), val=job.val.with_images(shown))
        start, rehearsal = _timed(lambda: _Rehearsal(small, device))
        with closing(rehearsal.recorder):
            heaviest, *typical = chosen_steps(job)
            first = rehearsal.step(heaviest)  # it also allocates, tunes and compiles, so it counts once
            times: list[float] = []
            for step in cycle(typical):
                times.append(rehearsal.step(step))
                progress(Step("timing", min(len(times), len(typical)), len(typical)))
                if len(times) % len(typical) == 0 and sum(times) >= _LEAST_SECONDS:
                    break
            per_image, per_evaluation = rehearsal.evaluation()
    settings, per_step = job.settings, fmean(times)
    per_evaluation += per_image * math.ceil(len(job.val) / settings.devices)
    total = seconds_so_far + start + first + per_step * settings.steps + per_evaluation * settings.evaluations
    return Estimate(total, per_step, per_evaluation, _peak_bytes(device))


def chosen_steps(job: Job) -> list[int]:
    """The heaviest of the run's first steps, and then some that span the range of their work."""

    def work(step: int) -> tuple[int, int]:
        picks = job.sampler.picks(step)
        objects = sum(len(job.train.objects_of(pick.index)) for pick in picks)
        pixels = math.prod(canvas_of(picks))
        return (pixels, objects) if job.settings.task == "box" else (objects, pixels)

    steps = sorted(range(min(job.settings.steps, _STEPS_CONSIDERED)), key=work)
    return [steps[-1], *(steps[int((n + 0.5) / _STEPS_TIMED * len(steps))] for n in range(_STEPS_TIMED))]


class _Rehearsal:
    """Holds all that a run does, so that it takes the same memory."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.ranks, self.history = job, Ranks(device), History()
        self.learner = Learner(job.checkpoint, job.settings, self.ranks)
        self.recorder = Recorder(job, self.learner, self.history)
        self.last_good = loss_failures.LastGood(self.learner, 0)

    def step(self, step: int) -> float:
        """Its seconds. The rate is 0, so every step is judged as a run's first would be."""
        share = replace(self.ranks, count=self.job.settings.devices)
        loading, batch = _timed(lambda: self.job.local_batch(step, share))
        batch = batch if self.job.settings.task == "box" else self._as_if_trained(batch)
        computing, outcome = _timed(lambda: self._learn(batch, step))
        self.history.add_step(outcome.losses)
        if self.ranks.device.type == "cpu":
            return computing + loading / torch.get_num_threads()
        return max(computing, loading / loaders(share))

    def evaluation(self) -> tuple[float, float]:
        """The seconds for each image, and those for saving and plotting."""
        job, learner = self.job, self.learner
        tasks = scorable_tasks(job.checkpoint, job.val)
        detecting, found = _timed(
            lambda: list(detect_each(learner.detector, job.val, range(len(job.val)), tasks))
        )
        scoring, scores = _timed(lambda: score(job.val, found, tasks))
        self.history.close_row(0, 0)
        saving, _ = _timed(self.recorder.save)
        recording, _ = _timed(lambda: self.recorder.record_evaluation(found, scores, is_best=True))
        return (detecting + scoring) / len(found), saving + recording

    def _learn(self, batch: LocalBatch, step: int) -> StepResult:
        outcome = self.learner.compute_gradient(batch)
        may_overflow = self.learner.scaler.is_enabled() and outcome.total <= loss_failures.RUNAWAY_LOSS
        if loss_failures.is_bad(outcome) and not may_overflow:
            examples = [self.job.example(pick) for pick in self.job.sampler.picks(step)]
            failure, weights = loss_failures.Failure(self.job, 0, outcome, examples), self.last_good.weights
            raise ChecksFailed([loss_failures.diagnose(failure, weights, weights, self.ranks)])
        torch._foreach_zero_(self.learner.optimizer.gradients())  # an overflow times 0 is not 0
        self.learner.optimizer.step(0)
        return outcome

    def _as_if_trained(self, batch: LocalBatch) -> LocalBatch:
        """True boxes are sampled as regions too, so repeated objects give the heads their later load."""
        most = int(self.job.settings.rois * self.job.settings.method.foreground_share)

        def repeated(rows: np.ndarray) -> np.ndarray:
            return np.resize(rows, max(len(rows), min(len(rows) * _REGIONS_PER_OBJECT, most)))

        passes = [[self.job.example(e.pick, repeated(e.rows)) for e in examples] for examples in batch.passes]
        return replace(batch, passes=passes)


def _timed(work: Callable[[], _Value]) -> tuple[float, _Value]:
    began = time.monotonic()
    value = work()
    return time.monotonic() - began, value


def _peak_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
