"""The processes that `--devices` starts beside the first: `python -m weightport.training.follower`."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch

from weightport.model.errors import ChecksFailed
from weightport.model.results import silent
from weightport.training.loop import train
from weightport.training.processes import joined_as_follower


def _end_with_the_first() -> None:
    """Standard input is a pipe from the first process, and closes however that one ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(device: str, rank: str, count: str, meeting: str, threads: str) -> None:
    threading.Thread(target=_end_with_the_first, daemon=True).start()
    torch.set_num_threads(int(threads))
    with (
        joined_as_follower(torch.device(device), int(rank), int(count), Path(meeting)) as ranks,
        suppress(ChecksFailed, KeyboardInterrupt),  # the first process reports both
    ):
        train(ranks.of_first(None), ranks, silent)


if __name__ == "__main__":
    main(*sys.argv[1:])
