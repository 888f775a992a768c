"""Write a run's weights, state, logs and plots into its folder as it trains."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from weightport.batches.examples import IMAGES_SHOWN, Example
from weightport.evaluation.detections import ImageDetections
from weightport.evaluation.outcomes import outcomes_of
from weightport.evaluation.pictures import write_picture
from weightport.evaluation.precision_recall import counts_at, recommended_threshold
from weightport.evaluation.score_files import write_csv, write_scores
from weightport.evaluation.scoring import Scores
from weightport.files import FileInUse, write_text
from weightport.model.results import Progress, silent
from weightport.model.thresholds import USUAL_THRESHOLD
from weightport.report import plots
from weightport.training.history import History
from weightport.training.job import Job
from weightport.training.learner import Learner
from weightport.training.loss_failures import Failure
from weightport.training.pictures import batch_sheet
from weightport.training.state import State, fingerprint, write_state
from weightport.writing.saving import save_checkpoint

LEAST_SECONDS_BETWEEN_SAVES = 60
MOST_TIME_SAVING = 0.02  # of the run's time


class Recorder:
    """Each file is replaced whole, and the state last, so that a run killed at any moment can be resumed."""

    def __init__(self, job: Job, learner: Learner, history: History, progress: Progress = silent) -> None:
        self._progress = progress
        self._job, self._learner, self._history = job, learner, history
        self._folder = job.folder
        self._data, self._val = fingerprint(job.train), fingerprint(job.val)
        self._next_save = time.monotonic() + LEAST_SECONDS_BETWEEN_SAVES
        # A killed run logged steps past its state. TensorBoard drops those on seeing `purge_step`.
        self._events = SummaryWriter(str(self._folder.path), purge_step=history.step + 1, flush_secs=10)
        if history.step == 0:
            self._draw_first_batches()

    def close(self) -> None:
        self._events.close()

    def log_last_row(self, only: Sequence[str] = ()) -> None:
        """`only` names the tasks whose metrics were added to a row that is logged already."""
        rows = self._history.rows
        columns = list(dict.fromkeys(name for row in rows for name in row))
        table = [[row.get(name) for name in columns] for row in rows]
        with self._unless_in_use():
            write_csv(self._folder.path / "results.csv", columns, table)
        for name, value in rows[-1].items():
            if value is not None and name != "step" and (not only or name.partition("/")[0] in only):
                self._events.add_scalar(name, value, self._history.step)

    def is_save_due(self) -> bool:
        every = self._job.settings.save_every
        return self._history.step % every == 0 if every else time.monotonic() >= self._next_save

    def save(self) -> None:
        began = time.monotonic()
        self._save_weights(self._folder.last)
        self._save_state()
        now = time.monotonic()
        self._next_save = now + max(LEAST_SECONDS_BETWEEN_SAVES, (now - began) / MOST_TIME_SAVING)

    def record_evaluation(self, found: Sequence[ImageDetections], scores: Scores, is_best: bool) -> None:
        self.log_last_row(only=list(scores.metrics))
        if is_best:
            outcomes = outcomes_of(self._job.val, found)
            if self._job.has_val:  # scores on training images are too high to choose from
                self._history.threshold = recommended_threshold(outcomes)
            with self._learner.averaged():
                self._save_weights(self._folder.best, self._history.threshold)
            shown = self._history.threshold or USUAL_THRESHOLD
            with self._unless_in_use():
                write_scores(
                    self._folder.path, self._job.val, found, scores, shown, counts_at(outcomes, shown)
                )
        self._plot_history()
        self._save_state()

    def record_failure(self, failure: Failure, good_step: int) -> list[str]:
        """The learner must hold the last good weights. Returns what was kept, in words."""
        folder = self._folder.failure
        batch = {"version": 1, "step": failure.step, "images": list(map(self._described, failure.examples))}
        write_text(folder / "batch.json", json.dumps(batch, indent=1))
        write_picture(folder / "batch.jpg", batch_sheet(self._job.train, failure.examples))
        kept = [f"the batch is saved in {folder}"]
        if failure.step > 0:
            self._save_weights(self._folder.last)
            kept.append(f"the last good weights, of step {good_step}, are in {self._folder.last}")
        if self._history.rows:
            self._plot_history()
        return kept

    @contextmanager
    def _unless_in_use(self) -> Iterator[None]:
        """A spreadsheet that has results.csv open must not end the run."""
        try:
            yield
        except FileInUse as error:
            self._progress(f"{error.message} It stays out of date, and the run goes on.")

    def _save_weights(self, path: Path, threshold: float | None = None) -> None:
        """A threshold that the run's source had does not hold for other weights."""
        checkpoint = replace(self._learner.detector.to_checkpoint(), threshold=threshold)
        save_checkpoint(checkpoint, "safetensors", path, force=True)

    def _save_state(self) -> None:
        settings = self._job.settings
        is_finished = self._history.is_finished(settings.steps, settings.patience)
        tensors = {} if is_finished else self._learner.state()
        state = State(
            tensors, self._history, self._data, settings.values(), torch.get_num_threads(), self._val
        )
        write_state(state, self._folder.state)

    def _plot_history(self) -> None:
        with self._unless_in_use():
            plots.plot_history(self._history.rows, self._folder.path / "results.png")

    def _draw_first_batches(self) -> None:
        job = self._job
        steps = range(-(-IMAGES_SHOWN // job.settings.batch_size))
        picks = [pick for step in steps for pick in job.sampler.picks(step)][:IMAGES_SHOWN]
        examples = [job.example(pick) for pick in picks]
        write_picture(self._folder.path / "train_batch.jpg", batch_sheet(job.train, examples))

    def _described(self, example: Example) -> dict[str, Any]:
        train, pick = self._job.train, example.pick
        boxes = [[v if abs(v) < float("inf") else None for v in box] for box in example.target.boxes.tolist()]
        return {
            "path": train.images[pick.index].path,
            "height_and_width": pick.shape,
            "flipped": pick.flipped,
            "crop_height_and_width": pick.crop,
            "quarter_turns": pick.turns,
            "colour": pick.colour and pick.colour._asdict(),
            "seed": pick.seed,
            "objects": [
                {"annotation": train.describe_object(row), "box": box}
                for row, box in zip(example.rows, boxes, strict=True)
            ],
        }
