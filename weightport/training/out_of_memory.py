"""When a run's memory runs out, find by trial the flags with which its steps fit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from weightport.detector.preprocessing import SHORT_SIDES, at_size
from weightport.detector.smaller_sizes import sides_below
from weightport.model.errors import WeightportError
from weightport.model.memory import OutOfMemory, if_it_fits, is_out_of_memory, release_memory
from weightport.model.results import Progress
from weightport.model.tiles import with_tiles
from weightport.training.body_settings import check_body_settings
from weightport.training.defaults import batch_statistics
from weightport.training.estimate import chosen_steps
from weightport.training.job import Job
from weightport.training.learner import Learner
from weightport.training.loss_failures import LastGood
from weightport.training.ranks import Ranks
from weightport.training.run_setup import MEMORY_SETTINGS
from weightport.training.settings import flag_of
from weightport.training.state import State, read_state

_Value = TypeVar("_Value")


def within_memory(
    work: Callable[[], _Value], job: Job, ranks: Ranks, progress: Progress, *, has_folder: bool = True
) -> _Value:
    """What `work` gives, which trains `job`. Raises OutOfMemory, with the flags that fit."""
    try:
        return work()
    except OutOfMemory as error:  # the detector's own, which has tried smaller sizes
        saved = f" The run is saved: start a new one from {job.folder.last}." * has_folder
        raise OutOfMemory(f"{error.message} That is a validation image.{saved}", error.remedy) from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    release_memory()
    state = (
        if_it_fits(partial(read_state, job.folder.state))
        if has_folder and job.folder.state.exists()
        else None
    )
    message = f"Out of memory on {ranks.device}, while training."
    if state and ranks.is_first:
        message += f" The run is saved at step {state.history.step}."
    for changes in _savings(job):
        flags = " ".join(flag_of(name) + f" {value}" * (value is not True) for name, value in changes.items())
        progress(f"Out of memory. Trying {flags}.")
        if if_it_fits(
            partial(_try_steps, _changed(job, changes), ranks, None if "norms" in changes else state)
        ):
            if has_folder and changes.keys() <= set(MEMORY_SETTINGS):
                raise OutOfMemory(message, f"This fitted when tried: {job.folder.resume_command} {flags}")
            start = f"Start a new run from {job.folder.last} with" if state else "Start again with"
            raise OutOfMemory(message, f"{start} {flags}, which fitted when tried.")
    elsewhere = ", or use --device cpu" * (ranks.device.type != "cpu")
    raise OutOfMemory(
        message, f"No smaller step fits either. Close other programs, or choose a smaller body{elsewhere}."
    )


def _savings(job: Job) -> Iterator[dict[str, Any]]:
    """Each saves more than the last. Those that leave the result as it is come first."""
    settings, changes = job.settings, dict[str, Any]()
    passes, most = settings.accumulate, settings.batch_size // settings.devices
    while passes < most:
        changes["accumulate"] = passes = min(2 * passes, most)
        if any(batch_statistics(replace(settings, accumulate=passes))):
            changes["norms"] = "frozen"
        yield dict(changes)
    if not settings.checkpointing and _can_recompute(job, changes.get("norms", settings.norms)):
        changes["checkpointing"] = True
        yield dict(changes)
    for side in sides_below(settings.image_size, SHORT_SIDES[0]):
        yield changes | {"tile" if settings.tile else "image_size": side}


def _can_recompute(job: Job, norms: str) -> bool:
    try:
        check_body_settings({"checkpointing": True}, job.checkpoint, norms)
    except WeightportError:
        return False
    return True


def _changed(job: Job, changes: Mapping[str, Any]) -> Job:
    settings, checkpoint = replace(job.settings, **changes, compile=False), job.checkpoint
    if side := changes.get("tile") or changes.get("image_size"):
        settings = replace(settings, image_size=side)
        checkpoint = with_tiles(at_size(checkpoint, side), settings.tile)
    return replace(job, settings=settings, checkpoint=checkpoint)


def _try_steps(job: Job, ranks: Ranks, state: State | None) -> bool:
    """The step that failed and the heaviest, beside all else that a run holds on the device."""
    learner = Learner(job.checkpoint, job.settings, Ranks(ranks.device))
    if state and state.tensors:
        learner.restore(state.tensors)
    _held = LastGood(learner, 0)
    for step in (state.history.step if state else 0, chosen_steps(job)[0]):
        learner.compute_gradient(job.local_batch(step, ranks))
        torch._foreach_zero_(learner.optimizer.gradients())
        learner.optimizer.step(0)
    return True
