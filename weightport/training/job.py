"""`Job`: the settings, weights and data that each training process needs."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from weightport.batches.examples import Example, load_example, sampler_for
from weightport.batches.sampler import Pick, Sampler, canvas_of, part_of
from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.modules import Module, tensors_of
from weightport.training.learner import LocalBatch
from weightport.training.ranks import Ranks
from weightport.training.run_folder import RunFolder
from weightport.training.settings import Settings
from weightport.training.state import State

_BYTES_KEPT = 2**29


@dataclass(frozen=True)
class Job:
    """The first process sends this to the others, which therefore need only the images.

    Attributes:
        checkpoint: with every head, and `in_memory`. A resumed run takes the values from `state` instead.
        val: what `best` is chosen on; some of the training images if `has_val` is false.
    """

    settings: Settings
    folder: RunFolder
    checkpoint: Checkpoint
    train: Dataset
    val: Dataset
    has_val: bool
    state: State | None = None

    @cached_property
    def sampler(self) -> Sampler:
        settings = self.settings
        plain = sampler_for(self.train, self.checkpoint.conventions, settings.batch_size)
        return replace(
            plain,
            seed=settings.seed,
            smallest_scale=settings.smallest_scale,
            flips=settings.flip,
            presets=settings.presets,
        )

    def example(self, pick: Pick, rows: np.ndarray | None = None) -> Example:
        read = self._kept_pixels if self.settings.tile else ImageRecord.pixels
        return load_example(self.train, pick, self.settings.task, self.checkpoint.conventions, rows, read)

    @cached_property
    def _decoded(self) -> dict[str, np.ndarray]:
        return {}

    def _kept_pixels(self, record: ImageRecord, conventions: Conventions) -> np.ndarray:
        """Decoding a large image for one tile can take longer than the step, so the first ones are kept."""
        if (pixels := self._decoded.get(record.path)) is None:
            pixels = record.pixels(conventions)
            if sum(kept.nbytes for kept in [*self._decoded.values(), pixels]) <= _BYTES_KEPT:
                self._decoded[record.path] = pixels
        return pixels

    def local_batch(self, step: int, ranks: Ranks) -> LocalBatch:
        picks, passes = self.sampler.picks(step), self.settings.accumulate
        groups = [part_of(picks, number, passes) for number in range(passes)]
        examples = [
            [self.example(pick) for pick in part_of(group, ranks.rank, ranks.count)] for group in groups
        ]
        if ranks.device.type == "cuda":
            examples = [[example.pinned() for example in group] for group in examples]
        return LocalBatch(examples, [len(group) / len(picks) for group in groups], canvas_of(picks))


def in_memory(checkpoint: Checkpoint) -> Checkpoint:
    """With its values read, so that it outlasts its file and can be sent to another process."""

    def read(module: Module) -> Module:
        tensors: dict[str, Any] = {
            name: replace(tensor, load=partial(np.asarray, np.array(tensor.load())))
            for name, tensor in tensors_of(module).items()
        }
        return replace(module, **tensors)

    return checkpoint.with_modules({name: read(module) for name, module in checkpoint.modules.items()})
