"""`finetune`: check the weights, the data and the schedule, then train."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack, cast, overload

import torch

from weightport.containers.in_memory import source_name
from weightport.detector.devices import choose_device
from weightport.evaluation.scoring import Metrics
from weightport.model.errors import ChecksFailed, WeightportError
from weightport.model.findings import NotChecked
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions
from weightport.model.results import Progress, Result, silent
from weightport.training.early_stopping import stopped_early
from weightport.training.estimate import Estimate, estimate
from weightport.training.job import Job
from weightport.training.loop import train
from weightport.training.loss_failures import skipped_steps
from weightport.training.out_of_memory import within_memory
from weightport.training.processes import (
    check_devices,
    joined_by_torchrun,
    threads_shared,
    torchrun_processes,
    with_workers,
)
from weightport.training.ranks import Ranks
from weightport.training.run_folder import find_run
from weightport.training.run_setup import MEMORY_SETTINGS, Prepared, checked_job, new_run, resumed_run
from weightport.training.settings import (
    GivenSettings,
    RunInputs,
    check_values,
    flag_of,
    plain_value,
    read_yaml,
)


class _Options(GivenSettings, ReadOptions, total=False):
    pass


@dataclass(frozen=True, kw_only=True)
class Finetuned(Result):
    """
    Attributes:
        metrics: of `best`, by task, from 0 to 100. They are of training images unless `has_val`.
        per_class: AP by task and class.
        settings: every value that the run used.
        threshold: the score with the best F1 on the validation images, which is stored in `best`.
    """

    run: Path
    best: Path
    last: Path
    steps: int
    best_step: int
    has_val: bool
    metrics: Metrics
    per_class: Metrics
    settings: Mapping[str, Any]
    threshold: float | None = None

    def json_fields(self) -> dict[str, Any]:
        return {
            "metrics": self.metrics,
            "metrics_split": "val" if self.has_val else "train",
            "per_class": self.per_class,
            "best_step": self.best_step,
            "threshold": self.threshold,
            "run": str(self.run),
            "outputs": [str(self.best), str(self.last)],
            "settings": dict(self.settings),
        }


@dataclass(frozen=True, kw_only=True)
class DryRun(Result):
    """
    Attributes:
        settings: every value that the run would use.
        origins: where each came from, in words.
    """

    settings: Mapping[str, Any]
    origins: Mapping[str, str]
    estimate: Estimate

    def json_fields(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "outputs": [],
            "settings": dict(self.settings),
            "origins": dict(self.origins),
            "estimate": asdict(self.estimate),
        }


class _Keywords(_Options, total=False):
    val: PathArgument | None
    output: PathArgument | None
    resume: PathArgument | None
    device: str
    devices: int | None
    verify: bool
    strict: bool
    progress: Progress


@overload
def finetune(
    checkpoint: CheckpointArgument | None = None,
    data: PathArgument | None = None,
    *,
    dry_run: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Finetuned: ...


@overload
def finetune(
    checkpoint: CheckpointArgument,
    data: PathArgument,
    *,
    dry_run: Literal[True],
    **keywords: Unpack[_Keywords],
) -> DryRun: ...


def finetune(
    checkpoint: CheckpointArgument | None = None,
    data: PathArgument | None = None,
    *,
    val: PathArgument | None = None,
    output: PathArgument | None = None,
    resume: PathArgument | None = None,
    device: str = "auto",
    devices: int | None = None,
    verify: bool = True,
    strict: bool = False,
    dry_run: bool = False,
    progress: Progress = silent,
    **options: Unpack[_Options],
) -> Finetuned | DryRun:
    """Train a detector from `checkpoint` on `data`, or continue the run in `resume`.

    Args:
        strict: do not start if the checks give a warning.
        dry_run: run the checks and a few steps, write nothing, and give the settings with an `estimate`.
        options: a keyword for each other flag of the command, such as `steps`, `batch_size` or `input`.

    Raises:
        ChecksFailed: the checks found an error, or the loss went wrong.
        KeyboardInterrupt: on Ctrl-C or SIGTERM, once the run is saved.
    """
    if unknown := options.keys() - _Options.__optional_keys__:
        raise TypeError(f"finetune() got an unexpected keyword argument {min(unknown)!r}")
    plain = {name: plain_value(value) for name, value in options.items()}
    given = {name: value for name, value in plain.items() if value is not None and value != {}}
    check_values(given | {"devices": devices})
    if resume is not None:
        places = {"CKPT": checkpoint, "--data": data, "--val": val, "-o": output}
        _check_only_resuming(places | {"--dry-run": dry_run or None}, given)
    elif checkpoint is None or data is None:
        raise WeightportError(
            "finetune needs a checkpoint and a dataset.", "Give CKPT and --data DATASET, or --resume RUN."
        )

    folder = None if output is None else Path(output)

    def check(chosen: torch.device, processes: int) -> tuple[Prepared, RunInputs]:
        assert checkpoint is not None
        reading = {name: value for name, value in given.items() if name in ReadOptions.__optional_keys__}
        inputs = RunInputs(
            source_name(checkpoint), str(data), None if val is None else os.fspath(val), reading
        )
        checked = checked_job(
            checkpoint,
            inputs,
            cast(GivenSettings, {name: value for name, value in given.items() if name not in reading}),
            folder,
            device=chosen,
            devices=processes,
            verify=verify,
            strict=strict,
            progress=progress,
        )
        return checked, inputs

    def prepare(chosen: torch.device, processes: int) -> AbstractContextManager[Prepared]:
        if resume is not None:
            return resumed_run(
                find_run(Path(resume)), given, device=chosen, devices=processes, progress=progress
            )
        return new_run(*check(chosen, processes), folder, progress)

    if dry_run:
        return _dry_run(lambda *where: check(*where)[0], choose_device(device), devices or 1, progress)

    with ExitStack() as stack:
        if (processes := torchrun_processes()) > 1:
            if devices not in (None, processes):
                raise WeightportError(
                    f"--devices is {devices}, but torchrun started {processes} processes.",
                    "Leave --devices out.",
                )
            ranks = stack.enter_context(joined_by_torchrun(choose_device(device)))
            if not ranks.is_first:
                return _train_as_worker(ranks)
            try:
                prepared = stack.enter_context(prepare(ranks.device, processes))
            except WeightportError as error:
                ranks.broadcast(error.findings)
                raise
        else:
            if resume is not None and device == "auto":
                before = read_yaml(find_run(Path(resume)).settings)[1]
                device, devices = before.device, devices or before.devices
            chosen, processes = choose_device(device), devices or 1
            check_devices(chosen, processes)
            stack.enter_context(threads_shared(processes))
            prepared = stack.enter_context(prepare(chosen, processes))
            ranks = stack.enter_context(with_workers(chosen, processes))
        ranks.broadcast(prepared.job)
        return _trained(prepared, ranks, progress)


def _check_only_resuming(places: Mapping[str, object], options: Mapping[str, object]) -> None:
    fixed = (flag_of(name) for name in options if name not in MEMORY_SETTINGS)
    if extra := [*(name for name, value in places.items() if value is not None), *fixed]:
        raise WeightportError(
            f"--resume continues a run exactly as it was set up, so it cannot take {', '.join(extra)}.",
            "For other settings, start a new run from RUN/weights/last.safetensors.",
        )


def _dry_run(
    check: Callable[[torch.device, int], Prepared], device: torch.device, processes: int, progress: Progress
) -> DryRun:
    if torchrun_processes() > 1:
        raise WeightportError("--dry-run uses one process.", "Run it without torchrun, with --devices N.")
    check_devices(device, processes)
    began = time.monotonic()
    with threads_shared(processes):
        checked = check(device, processes)
        rehearse = partial(estimate, checked.job, device, time.monotonic() - began, progress)
        estimated = within_memory(
            rehearse, checked.job, Ranks(device, 0, processes), progress, has_folder=False
        )
    exchange = NotChecked("the time that processes take to exchange gradients", "one process was timed")
    settings = checked.job.settings
    return DryRun(
        findings=checked.findings,
        not_checked=checked.not_checked + (exchange,) * (processes > 1),
        settings=settings.values(),
        origins=settings.origins,
        estimate=estimated,
    )


def _train_as_worker(ranks: Ranks) -> Finetuned:
    job = ranks.broadcast(None)
    if not isinstance(job, Job):
        raise ChecksFailed(job)
    return _trained(Prepared(job, ()), ranks, silent)


def _trained(prepared: Prepared, ranks: Ranks, progress: Progress) -> Finetuned:
    job = prepared.job
    try:
        history = within_memory(lambda: train(job, ranks, progress), job, ranks, progress)
    except ChecksFailed as failure:
        # A warning given at the start may well be the explanation.
        warnings = [finding for finding in prepared.findings if finding.severity == "warning"]
        raise ChecksFailed([*failure.findings, *warnings]) from None
    return Finetuned(
        findings=(*prepared.findings, *skipped_steps(history), *stopped_early(history, job.settings)),
        not_checked=prepared.not_checked,
        run=job.folder.path,
        best=job.folder.best,
        last=job.folder.last,
        steps=history.step,
        best_step=history.best_step,
        has_val=job.has_val,
        metrics=history.best_metrics,
        per_class=history.best_per_class,
        threshold=history.threshold,
        settings=job.settings.values(),
    )
