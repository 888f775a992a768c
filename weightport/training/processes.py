"""Start the worker processes of a run, or join those that torchrun started."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from weightport.model.errors import WeightportError
from weightport.training.ranks import Ranks

# The others wait while the first process checks a large dataset or scores it.
TIMEOUT = timedelta(hours=3)
SECONDS_TO_START = 600


def torchrun_processes() -> int:
    """How many processes torchrun started, this one among them; 1 without it."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


@contextmanager
def joined_by_torchrun(device: torch.device) -> Iterator[Ranks]:
    local_rank = int(os.environ.get("LOCAL_RANK", 0))  # launchers that start one on each machine omit it
    ranks = Ranks(_device_of(device, local_rank), int(os.environ["RANK"]), torchrun_processes())
    with _joined(ranks, "env://"):
        yield ranks


@contextmanager
def joined_as_worker(device: torch.device, rank: int, count: int, rendezvous: Path) -> Iterator[Ranks]:
    ranks = Ranks(_device_of(device, rank), rank, count)
    (rendezvous / f"ready{rank}").touch()
    with _joined(ranks, (rendezvous / "store").as_uri()):
        yield ranks


def check_devices(device: torch.device, count: int) -> None:
    if count > 1:
        _device_of(device, count - 1)


@contextmanager
def threads_shared(processes: int) -> Iterator[None]:
    """Keep to this process's part of the CPU."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // processes, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def with_workers(device: torch.device, count: int) -> Iterator[Ranks]:
    """Be the first of `count` processes on this machine. The others run `weightport.training.worker`."""
    if count == 1:
        yield Ranks(device)
        return
    with tempfile.TemporaryDirectory(prefix="weightport-") as folder, _on_loopback():
        rendezvous = Path(folder)
        workers = [_start_worker(device, rank, count, rendezvous) for rank in range(1, count)]
        try:
            _wait_until_ready(workers, rendezvous)
            ranks = Ranks(_device_of(device, 0), 0, count)
            with _joined(ranks, (rendezvous / "store").as_uri()):
                yield ranks
        except RuntimeError as error:  # how torch reports a lost peer
            with suppress(subprocess.TimeoutExpired):
                workers[0].wait(2)
            raise _worker_failure(workers, rendezvous) or error from None
        finally:
            for worker in workers:
                worker.communicate()  # closes its input, which ends it


@contextmanager
def _joined(ranks: Ranks, address: str) -> Iterator[None]:
    if ranks.device.type == "cuda":
        torch.cuda.set_device(ranks.device)
    # Windows has no NCCL.
    backend = "nccl" if ranks.device.type == "cuda" and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, address, TIMEOUT, ranks.count, ranks.rank)
    try:
        yield
    finally:
        dist.destroy_process_group()


def _device_of(device: torch.device, local_rank: int) -> torch.device:
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise WeightportError(f"Several processes cannot share {device}.", "Use one, or --device cpu.")
    index, present = (device.index or 0) + local_rank, torch.cuda.device_count()
    if index >= present:
        raise WeightportError(
            f"Process {local_rank} needs cuda:{index}, and this machine has {present} GPU(s).",
            "Start one process for each GPU.",
        )
    return torch.device("cuda", index)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Processes of one machine need no network, so they open no port on it."""
    unset = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if name not in os.environ]
    if loopback := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        os.environ.update(dict.fromkeys(unset, loopback))
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


def _start_worker(device: torch.device, rank: int, count: int, rendezvous: Path) -> subprocess.Popen[bytes]:
    arguments = map(str, (device, rank, count, rendezvous, torch.get_num_threads()))
    with (rendezvous / f"log{rank}").open("wb") as log:
        # A fresh interpreter, never a fork, and out of reach of the terminal's Ctrl-C: it stops when told.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "weightport.training.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        )


def _wait_until_ready(workers: Sequence[subprocess.Popen[bytes]], rendezvous: Path) -> None:
    deadline = time.monotonic() + SECONDS_TO_START
    while len(list(rendezvous.glob("ready*"))) < len(workers):
        if failure := _worker_failure(workers, rendezvous):
            raise failure
        if time.monotonic() > deadline:
            raise WeightportError("The other training processes did not start.", "Try without --devices.")
        time.sleep(0.05)


def _worker_failure(workers: Sequence[subprocess.Popen[bytes]], rendezvous: Path) -> WeightportError | None:
    for rank, worker in enumerate(workers, 1):
        if worker.poll():
            last_words = (rendezvous / f"log{rank}").read_text(errors="replace").strip().splitlines()[-2:]
            return WeightportError(
                " ".join([f"Training process {rank} ended with status {worker.returncode}.", *last_words]),
                "Remove the cause, then continue the run with --resume.",
            )
    return None
