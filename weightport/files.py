"""Write files atomically, and refuse to overwrite an input, or anything else without --force."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from weightport.model.errors import WeightportError, error_about

_SECONDS_BETWEEN_FLUSHES = 0.005


def check_outputs(paths: Iterable[Path], *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, outputs that cannot or must not be written."""
    present = []
    for path in paths:
        nearest = next((place for place in (path, *path.parents) if os.path.lexists(place)), Path())
        if nearest == path:
            present.append(path)
        elif not nearest.is_dir():
            raise WeightportError(f"{nearest} is not a folder.", "Choose another output.", str(path))
    protected = {_identity(path) for path in inputs if path.exists()} if present else set()
    for path in filter(Path.exists, present):
        if path.is_dir():
            raise error_about(path, "is a folder.", "Give a file name for the output.")
        if _identity(path) in protected:
            raise error_about(
                path,
                "is an input of this command, and inputs are never changed.",
                "Choose another name for the output.",
            )
        if not path.is_file():
            raise error_about(path, "is not a regular file.", "Choose another output.")
    if present and not force:  # last, so that --force is advised only where it helps
        raise error_about(
            present[0],
            "already exists. Nothing was written.",
            "Choose another name, or add --force to replace it.",
        )


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name in the same folder, which becomes `path` if the block ends well."""
    temporary = path.parent / f".{path.name[:80]}.{os.urandom(4).hex()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        _flush(temporary)
        temporary.replace(path)
    except OSError as error:
        raise WeightportError(
            f"Could not write {path}: {error.strerror or error}.",
            "Check the folder's permissions and free space, or choose another output.",
            str(path),
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def flushing(temporary: Path) -> Iterator[None]:
    """Send a large file to the disk while the block writes it, so that `replacing` has little to wait for.

    With one fsync at the end instead, `convert` misses the 4x goal of benchmarks/conversion_speed.py.
    """
    done = threading.Event()
    failures: list[OSError] = []

    def keep_flushing() -> None:
        try:
            while not done.wait(_SECONDS_BETWEEN_FLUSHES):
                _flush(temporary)
        except OSError as error:  # the system reports a failed write once only
            failures.append(error)

    temporary.touch()
    thread = threading.Thread(target=keep_flushing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise failures[0]


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def new_folder(parent: Path, stem: str) -> Path:
    """Make the first of `stem`, `stem2`, `stem3`... that does not exist."""
    for number in count(1):
        folder = parent / (stem if number == 1 else f"{stem}{number}")
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                message = f"Could not make {folder}: {error.strerror}."
                raise WeightportError(message, "Choose another folder with -o.", str(folder)) from error
    return folder
