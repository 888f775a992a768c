"""Entry point of the extra processes that `--devices` starts: `python -m weightport.training.worker`."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch

from weightport.model.errors import ChecksFailed
from weightport.model.results import silent
from weightport.training.loop import train
from weightport.training.out_of_memory import within_memory
from weightport.training.processes import joined_as_worker


def _end_with_the_first(pipe: int) -> None:
    """Standard input is a pipe from the first process, and closes however that one ends."""
    os.read(pipe, 1)
    os._exit(0)


def main(device: str, rank: str, count: str, rendezvous: str, threads: str) -> None:
    # On Windows, a library that is being loaded may ask about standard input, and would wait behind the read.
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    threading.Thread(target=_end_with_the_first, args=[pipe], daemon=True).start()
    torch.set_num_threads(int(threads))
    with (
        joined_as_worker(torch.device(device), int(rank), int(count), Path(rendezvous)) as ranks,
        suppress(ChecksFailed, KeyboardInterrupt),  # the first process reports both
    ):
        job = ranks.broadcast(None)
        within_memory(lambda: train(job, ranks, silent), job, ranks, silent)


if __name__ == "__main__":
    main(*sys.argv[1:])
