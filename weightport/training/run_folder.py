"""The paths in a run's folder, its lock, and creating it without replacing another run."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from weightport.files import check_writable, new_folder, patiently, write_text
from weightport.model.errors import WeightportError
from weightport.model.shell import quote

RUNS = Path("runs")
SETTINGS_FILE = "args.yaml"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / SETTINGS_FILE
        self.state = path / "state.safetensors"
        self.best = path / "weights" / "best.safetensors"
        self.last = path / "weights" / "last.safetensors"
        self.failure = path / "failure"
        self.resume_command = f"weightport finetune --resume {quote(str(path))}"

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        """In args.yaml, so that they hold when the run is resumed again."""
        document = yaml.safe_load(self.settings.read_bytes()) | dict(changes)
        document["origins"] |= dict.fromkeys(changes, "given with --resume")
        write_text(self.settings, yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=200))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out. The system lets go of the lock if this one is killed."""
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            message = f"{self.path} is being trained by another process."
            raise WeightportError(message, "Wait for it, or stop it.", str(self.path)) from None
        try:
            for leftover in (*self.path.glob(".*.part"), *self.last.parent.glob(".*.part")):
                leftover.unlink()
            yield
        finally:
            lock.release()


def check_unused(path: Path | None) -> None:
    if path is None or not os.path.lexists(path):
        check_writable([path or RUNS / "finetune"])
        return
    if (path / SETTINGS_FILE).exists():
        folder = RunFolder(path)
        otherwise = "." if folder.failure.exists() else f", or continue it: {folder.resume_command}"
        raise WeightportError(
            f"{path} already holds a run, and runs are never overwritten.",
            f"Choose another folder{otherwise}",
            str(path),
        )
    if not path.is_dir() or any(path.iterdir()):
        raise WeightportError(
            f"{path} already exists and is not an empty folder.", "Choose another folder with -o.", str(path)
        )
    check_writable([path / SETTINGS_FILE])


def check_not_failed(folder: RunFolder) -> None:
    """Its state may hold ruined weights, which resuming would write over the last good ones."""
    if folder.failure.exists():
        start = f"from {folder.last}, which holds the last good weights" if folder.last.exists() else "afresh"
        raise WeightportError(
            f"{folder.path} stopped because its loss went wrong, and resuming would repeat that.",
            f"Mend the cause, and start a new run {start}.",
            str(folder.path),
        )


def create_run(path: Path | None, settings: str) -> RunFolder:
    """A new folder takes its name only once it holds its settings, so that it can always be resumed."""
    check_unused(path)
    if path is not None and path.exists():
        write_text(path / SETTINGS_FILE, settings, force=False)
        return RunFolder(path)
    draft = (RUNS if path is None else path.parent) / f".run-{secrets.token_hex(4)}"
    try:
        write_text(new_folder(draft.parent, draft.name) / SETTINGS_FILE, settings)
        names = [path] if path else (RUNS / f"finetune{number if number > 1 else ''}" for number in count(1))
        for name in names:
            if _takes_name(draft, name):
                return RunFolder(name)
        raise WeightportError(
            f"{path} was made by another process meanwhile.", "Choose another folder.", str(path)
        )
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _takes_name(draft: Path, name: Path) -> bool:
    """No empty folder reserves the name first, since Windows cannot rename onto one."""
    if os.path.lexists(name):
        return False
    try:
        patiently(lambda: draft.rename(name))
    except OSError:
        if os.path.lexists(name):  # another run was quicker
            return False
        raise
    return True


def find_run(path: Path) -> RunFolder:
    """The run at `path`, or the one that holds the file at `path`, as Ultralytics users would name it."""
    for folder in (path, *(path.parents[:2] if path.is_file() else ())):
        if (folder / SETTINGS_FILE).is_file():
            return RunFolder(folder)
    cause = f"holds no {SETTINGS_FILE}, so it is not a run" if path.exists() else "does not exist"
    raise WeightportError(f"{path} {cause}.", "Give the folder that finetune wrote.", str(path))
