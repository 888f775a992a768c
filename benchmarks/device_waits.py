"""How often a step and a prediction make the host wait for a GPU, and how many kernels they launch.

Ours is counted beside torchvision's same model. On a CPU the counts are those of the tests' pretend GPU,
where an operator counts as one kernel. On CUDA they are torch's own warnings and its profiler's.
"""

import argparse
import sys
import warnings
from contextlib import ExitStack
from typing import NamedTuple

import torch

from benchmarks import detector_speed
from tests.support.pretend_gpu import pretend_gpu
from weightport.detector.devices import choose_device

MODELS = ("Faster R-CNN", "Mask R-CNN", "torchvision's RetinaNet", "torchvision's FCOS")
MOST_SHARE = 0.25  # of torchvision's waits


class Counts(NamedTuple):
    waits: int
    launches: int


def count(runners, device, jobs=("train", "predict")):
    """By job, and then by runner. Each job is run once before it is counted, as kernels are kept."""
    with ExitStack() as stack:
        pretended = stack.enter_context(pretend_gpu()) if device.type == "cpu" else None
        for runner in runners.values():
            runner.send_to_device()
        counts = {job: {} for job in jobs}
        for job in jobs:
            for who, runner in runners.items():
                runner.do(job)
                counts[job][who] = (
                    _on_cuda(runner, job) if pretended is None else _pretended(runner, job, pretended)
                )
    return counts


def _pretended(runner, job, waits):
    before = Counts(waits.total(), waits.launches)
    runner.do(job)
    return Counts(waits.total() - before.waits, waits.launches - before.launches)


def _on_cuda(runner, job):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            runner.do(job)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with torch.profiler.profile() as profile:
        runner.do(job)
        torch.cuda.synchronize()
    return Counts(
        sum("called a synchronizing" in str(warning.message) for warning in caught),
        sum("LaunchKernel" in event.name for event in profile.events()),
    )


def described(counts):
    """One job's line, and whether it reaches the goal."""
    ours, theirs = counts["weightport"], counts["torchvision"]
    line = f"{ours.waits} waits to torchvision's {theirs.waits}, "
    line += f"and {ours.launches} launches to its {theirs.launches}"
    return line, ours.waits <= MOST_SHARE * theirs.waits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", type=int, default=128, help="the short side; it changes few of the counts")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    device, reached = choose_device(arguments.device), []
    work = detector_speed.make_work(arguments.size, arguments.size, rois=32)
    for name in arguments.models:
        with ExitStack() as stack:
            counts = count(detector_speed.runners_of(name, work, device, stack), device)
        for job, of_job in counts.items():
            line, is_reached = described(of_job)
            print(f"{name} {job}: {line}", flush=True)
            reached.append(is_reached)
    sys.exit(0 if all(reached) else 1)


if __name__ == "__main__":
    main()
