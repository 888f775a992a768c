"""Asks a framework for what the cache lacks, in one process for all its models."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.census.cache import Index, Model
from benchmarks.census.probe import ROOT, recording_path
from benchmarks.census.zoos import Zoo
from tests.support.peers import python_of


def listed(zoo: Zoo, folder: Path, names: Sequence[str] = ()) -> Index:
    """`names` are listed in place of the whole zoo."""
    index = Index.read(folder)
    if index is None or index.version != zoo.version:
        shutil.rmtree(folder, ignore_errors=True)
        _run(zoo, "list", folder, names)
    return Index.read(folder)


def record_missing(zoo: Zoo, models: Iterable[Model]) -> None:
    distinct = {recording_path(model, ".npz"): model for model in models}
    if missing := [model for path, model in distinct.items() if not path.exists()]:
        _run(zoo, "record", missing[0].folder, [model.name for model in missing])


def _run(zoo: Zoo, job: str, folder: Path, names: Sequence[str]) -> None:
    python = python_of(zoo.peer) if zoo.peer else sys.executable
    command = [python, "-m", "benchmarks.census.in_framework", job, folder.resolve(), *names]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise RuntimeError(f"{zoo.title} could not {job} its models:\n{done.stderr[-4000:]}")
