"""The losses of a checkpoint on a dataset before any training, for `verify --data`."""

import torch

from weightport.batches.examples import first_examples
from weightport.datasets.dataset import Dataset
from weightport.model.checkpoint import Checkpoint
from weightport.training.defaults import plan
from weightport.training.initial_weights import initial_weights
from weightport.training.learner import Learner
from weightport.training.ranks import Ranks
from weightport.training.settings import GivenSettings


def first_losses(
    checkpoint: Checkpoint, dataset: Dataset, device: torch.device, image_size: int | None = None
) -> dict[str, tuple[float, float | None]]:
    """Each loss on the first batch of a run, with the value of a head that knows nothing, where it has one.

    New heads are drawn as the frameworks draw them, so that features of a wrong size show in the losses.
    """
    task = next((t for t in reversed(dataset.tasks) if t in checkpoint.architecture.heads), "box")
    given = GivenSettings(task=task, recipe="sgd", batch_size=2, image_size=image_size, precision="float32")
    settings = plan(given, checkpoint, dataset, len(dataset), device, devices=1)
    start = initial_weights(checkpoint, dataset, settings, device).checkpoint
    learner = Learner(start, settings, Ranks(device))
    losses = learner.losses(first_examples(dataset, task, start.conventions, settings.batch_size))
    by_chance = learner.detector.head_part.chance_losses(len(dataset.classes))
    return {name: (value, by_chance.get(name)) for name, value in losses.items()}
