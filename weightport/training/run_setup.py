"""Set up a new or resumed run: read and check its inputs, choose its settings, make its folder."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from weightport.containers.in_memory import is_object_name
from weightport.datasets.dataset import Dataset
from weightport.datasets.loading import TrainingData, training_data
from weightport.diagnosis.examination import examine
from weightport.evaluation.training_images import scored_on_training_images
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import ChecksFailed, WeightportError, stop_on_errors
from weightport.model.findings import Finding, NotChecked, rule
from weightport.model.options import CheckpointArgument, ReadOptions
from weightport.model.results import Progress
from weightport.model.seen_images import marks_of
from weightport.model.tiles import tile_side
from weightport.reading.in_channels import open_adapted
from weightport.reading.opening import Opened, open_checkpoint
from weightport.training import defaults
from weightport.training.band_statistics import fitted_to_images
from weightport.training.body_settings import check_body_settings
from weightport.training.early_stopping import unused_patience
from weightport.training.fitted_anchors import eased_by_anchors
from weightport.training.initial_weights import initial_weights, new_layers
from weightport.training.job import Job, in_memory
from weightport.training.opening_text import opening_lines
from weightport.training.precision import check_precision, cpu_precision
from weightport.training.run_folder import RUNS, RunFolder, check_not_failed, check_unused, create_run
from weightport.training.settings import GivenSettings, RunInputs, Settings, read_yaml, to_yaml
from weightport.training.state import State, fingerprint, read_state

TRAINING_IMAGES_SCORED = 50  # where there are no validation images
MEMORY_SETTINGS = ("accumulate", "checkpointing")  # which a resumed run may change


@dataclass(frozen=True)
class Prepared:
    job: Job
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...] = ()


def checked_job(
    checkpoint: CheckpointArgument,
    inputs: RunInputs,
    requested: GivenSettings,
    output: Path | None,
    *,
    device: torch.device,
    devices: int,
    verify: bool,
    strict: bool,
    progress: Progress,
) -> Prepared:
    """Runs every check, and writes nothing: the job's folder does not exist yet."""
    check_unused(output)
    reading, bands = cast(ReadOptions, inputs.reading), requested.get("in_channels")
    adapted = open_adapted(partial(open_checkpoint, checkpoint), reading, bands)
    opened = adapted.opened
    defaults.check_head(requested, opened.checkpoint)
    size = requested.get("image_size")
    tile = tile_side(opened.checkpoint, requested.get("tile"), requested.get("overlap"), size)
    data = training_data(
        inputs.data,
        inputs.val,
        task=requested.get("task"),
        seed=requested.get("seed") or 0,
        image_size="native" if tile else size,
        progress=progress,
    )
    stop_on_errors([*data.findings, *(() if opened.complete else opened.findings)])
    val = _val_of(data)
    source, band_findings = fitted_to_images(adapted, data.train, data.bands, progress)
    settings = defaults.plan(requested, source, data.train, len(val), device, devices)
    # The source is checked as it is, on images that it can take.
    is_same = source.conventions == opened.checkpoint.conventions
    images = [Path(image.path) for image in data.train.images if is_same]
    weight_findings, not_checked = _check_weights(opened, images, device, verify, progress)
    findings = [
        *(finding for finding in weight_findings if finding.rule not in ("dropped-band", "intensity-scale")),
        *band_findings,
        *data.findings,
        *scored_on_training_images(val, data.digests, source.seen_images if data.val else frozenset()),
        *defaults.learning_rate(settings),
        *defaults.long_warmup(settings),
        *defaults.batch_statistics(settings),
        *cpu_precision(settings.precision, device),
        *unused_patience(settings, data.val is not None),
    ]
    stop_on_errors(findings)
    start = initial_weights(_having_seen(source, data), data.train, settings, device)
    if "anchor_sizes" in start.checkpoint.relevant_conventions():
        findings = list(eased_by_anchors(findings, start.checkpoint.conventions, data.train))
    if strict and any(finding.severity == "warning" for finding in (*findings, *start.findings)):
        raise ChecksFailed([*findings, *start.findings])
    findings += [*new_layers(opened.checkpoint, start), *start.findings]
    folder = RunFolder(output or RUNS)
    job = Job(settings, folder, in_memory(start.checkpoint), data.train, val, data.val is not None)
    return Prepared(job, tuple(findings), (*not_checked, *data.not_checked))


@contextmanager
def new_run(
    checked: Prepared, inputs: RunInputs, output: Path | None, progress: Progress
) -> Iterator[Prepared]:
    """The folder is held until the block ends."""
    folder = create_run(output, to_yaml(inputs.absolute(), checked.job.settings, checked.findings))
    with folder.held():
        job = replace(checked.job, folder=folder)
        for finding in checked.findings:
            progress(finding)
        for line in opening_lines(job):
            progress(line)
        yield replace(checked, job=job)


@contextmanager
def resumed_run(
    folder: RunFolder, changes: Mapping[str, Any], *, device: torch.device, devices: int, progress: Progress
) -> Iterator[Prepared]:
    with folder.held():
        check_not_failed(folder)
        inputs, before = read_yaml(folder.settings)
        settings = replace(before, device=str(device), devices=devices, **changes)
        defaults.check_batch(settings.batch_size, devices, settings.accumulate)
        keeps = f"A resumed run keeps its precision. Use another GPU, or start a new run from {folder.last}."
        check_precision(settings.precision, device, keeps)
        data = training_data(
            inputs.data, inputs.val, task=settings.task, seed=settings.seed, progress=progress
        )
        stop_on_errors(data.findings)
        state, findings = None, []
        if folder.state.exists():
            state = read_state(folder.state)
            _check_unchanged(folder, state, settings, data, inputs)
            checkpoint = open_checkpoint(str(folder.last)).checkpoint
            findings = list(inexact_resume(state, settings))
        else:  # stopped before its first save, so the same start is made again
            if is_object_name(inputs.checkpoint):
                message = f"{folder.path} began from {inputs.checkpoint} in memory, and has saved nothing."
                raise WeightportError(message, "Start a new run.", str(folder.path))
            reading = cast(ReadOptions, inputs.reading)
            adapted = open_adapted(partial(open_checkpoint, inputs.checkpoint), reading, settings.in_channels)
            stop_on_errors(() if adapted.opened.complete else adapted.opened.findings)
            source = fitted_to_images(adapted, data.train, data.bands, progress)[0]
            checkpoint = initial_weights(_having_seen(source, data), data.train, settings, device).checkpoint
        checkpoint = in_memory(checkpoint)  # which closes its file: Windows cannot replace an open one
        job = Job(settings, folder, checkpoint, data.train, _val_of(data), data.val is not None, state)
        findings += cpu_precision(settings.precision, device)
        if changes:
            check_body_settings(changes, checkpoint, settings.norms)
            findings += defaults.batch_statistics(settings)
            folder.change_settings(changes)
        step = state.history.step if state else 0
        more = f"For more, start a new run from {folder.last}."
        if step == settings.steps:
            progress(f"{folder.path} has made all its {step} steps. {more}")
        elif state and state.history.is_finished(settings.steps, settings.patience):
            progress(f"{folder.path} stopped early, at step {step}. {more}")
        else:
            progress(f"Resuming {folder.path} at step {step} of {settings.steps}.")
        yield Prepared(job, tuple(findings))


@rule("inexact-resume")
def inexact_resume(state: State, settings: Settings) -> Iterator[Finding]:
    """The run goes on with other hardware, or another number of processes or threads.

    The step, rate, optimizer and data order are all restored, but sums are taken in another order, so the
    weights will differ in their last bits from those of an unbroken run.
    """
    before = (state.settings["device"], state.settings["devices"], state.threads)
    now = (settings.device, settings.devices, torch.get_num_threads())
    if before != now and state.history.step < settings.steps:
        began, goes_on = ("{}, {} process(es) of {} thread(s)".format(*values) for values in (before, now))
        message = f"The run was on {began}, and goes on with {goes_on}. Rounding will differ."
        yield Finding.note("inexact-resume", where="", message=message)


def _check_weights(
    opened: Opened, images: Sequence[Path], device: torch.device, verify: bool, progress: Progress
) -> tuple[Sequence[Finding], tuple[NotChecked, ...]]:
    if not verify:
        return opened.findings, (NotChecked("weights and conventions", "--no-verify was given"),)
    examination = examine(opened, images, device=device, progress=progress)
    if any(finding.severity == "error" for finding in examination.findings):
        progress("The weights failed their checks. To train on them regardless, add --no-verify.")
    return examination.findings, tuple(examination.not_checked)


def _having_seen(checkpoint: Checkpoint, data: TrainingData) -> Checkpoint:
    marks = marks_of(data.digests[image.path] for image in data.train.images)
    return replace(checkpoint, seen_images=checkpoint.seen_images | marks)


def _val_of(data: TrainingData) -> Dataset:
    if data.val is not None:
        return data.val
    return data.train.with_images(np.linspace(0, len(data.train) - 1, TRAINING_IMAGES_SCORED).astype(int))


def _check_unchanged(
    folder: RunFolder, state: State, settings: Settings, data: TrainingData, inputs: RunInputs
) -> None:
    remedy = f"Put it back as it was, or start a new run from {folder.last}."
    # The saved weights settle the head.
    free = ("device", "devices", "save_every", "compile", "head", *MEMORY_SETTINGS)
    for name, value in settings.values().items():
        if name not in free and (before := state.settings.get(name, getattr(Settings, name, None))) != value:
            message = f"{folder.settings} has {name} {value}, but the run so far had {before}."
            raise WeightportError(message, remedy, str(folder.settings))
    if fingerprint(data.train) != state.data:
        message = f"The training images or labels in {inputs.data} have changed since the run began."
        raise WeightportError(message, remedy, inputs.data)
    # An AP on other validation data cannot be compared with the best so far.
    if state.history.best_step and state.val and fingerprint(_val_of(data)) != state.val:
        place = inputs.val or inputs.data
        message = f"The validation images or labels in {place} have changed since the run was last scored."
        raise WeightportError(message, remedy, place)
