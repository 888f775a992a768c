"""Write files atomically, and refuse to overwrite an input, or anything else without --force."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from weightport.model.errors import WeightportError, error_about

_SECONDS_BETWEEN_FLUSHES = 0.005
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)  # seconds
_IN_USE = (5, 32)  # Windows' codes for a file that is open elsewhere
_EXISTS = "already exists. Nothing was written.", "Choose another name, or add --force to replace it."


class FileInUse(WeightportError):
    """Windows cannot replace a file that a program has open."""


def check_outputs(
    paths: Iterable[Path],
    *,
    force: bool,
    inputs: Iterable[Path] = (),
    configs_of: Path | None = None,
    dry_run: bool = False,
) -> None:
    """Refuse, before any work is done, outputs that cannot or must not be written.

    Args:
        configs_of: the weights, if the other paths are configs whose names follow from theirs.
    """
    paths = list(paths)
    if not dry_run:
        check_writable(paths)

    def refusal(path: Path, fault: str, remedy: str) -> WeightportError:
        if configs_of not in (None, path):
            remedy = f"It is where the config that goes with {configs_of} would be written. {remedy}"
        return error_about(path, fault, remedy)

    present = [path for path in paths if os.path.lexists(path)]
    protected = {_identity(path) for path in inputs if path.exists()} if present else set()
    for path in filter(Path.exists, present):
        if path.is_dir():
            raise refusal(path, "is a folder.", "Give a file name for the output.")
        if _identity(path) in protected:
            fault = "is an input of this command, and inputs are never changed."
            raise refusal(path, fault, "Choose another name for the output.")
        if not path.is_file():
            raise refusal(path, "is not a regular file.", "Choose another output.")
    if present and not force:  # last, so that --force is advised only where it helps
        raise refusal(present[0], *_EXISTS)


def check_writable(paths: Iterable[Path]) -> None:
    """Make a file in each folder, since permissions do not show a read-only disk or a spent quota."""
    tried = set()
    for path in paths:
        folder = next((place for place in path.parents if os.path.lexists(place)), Path())
        if not folder.is_dir():
            raise WeightportError(f"{folder} is not a folder.", "Choose another output.", str(path))
        with _writing(path):
            for name in path.parts[len(folder.parts) :]:
                with suppress(FileNotFoundError):
                    (folder / name).lstat()  # fails for a name that is too long
            if folder not in tried:
                tried.add(folder)
                (trial := _temporary(folder / "trial")).touch()
                trial.unlink()


def _identity(path: Path | str) -> object:
    """The same for all names of one file. Some of Windows' network drives number every file 0."""
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def patiently(rename: Callable[[], object]) -> None:
    """On Windows, virus scanners and indexers open each new file for a moment, which forbids renaming."""
    for pause in (*_PAUSES, None):
        try:
            rename()
            return
        except OSError as error:
            if pause is None or getattr(error, "winerror", None) not in _IN_USE:
                raise
            time.sleep(pause)


def _temporary(path: Path) -> Path:
    return path.parent / f".{path.name[:50]}.{os.urandom(4).hex()}.part"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if getattr(error, "winerror", None) in _IN_USE and error.filename2:
            message = f"Could not replace {error.filename2}: it is open in a program, or read-only."
            raise FileInUse(message, "Close it there, and try again.", str(path)) from error
        raise WeightportError(
            f"Could not write {path}: {error.strerror or error}.",
            "Check the folder's permissions and free space, or choose another output.",
            str(path),
        ) from error


@contextmanager
def replacing(path: Path, *, force: bool = True) -> Iterator[Path]:
    """Yield a temporary name in the same folder, which becomes `path` if the block ends well."""
    with replacing_all([path], force=force) as (temporary,):
        yield temporary


@contextmanager
def replacing_all(paths: Sequence[Path], *, force: bool) -> Iterator[list[Path]]:
    """Without `force`, no file takes its name if another process took one of the names meanwhile."""
    temporaries = list(map(_temporary, paths))
    leftovers = list(temporaries)
    try:
        with _writing(paths[0]):
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
            yield temporaries
            for temporary in temporaries:
                _flush(temporary)
            for temporary, path in zip(temporaries, paths, strict=True):
                if force:
                    patiently(partial(temporary.replace, path))
                else:
                    _claim(temporary, path)
                    leftovers.append(path)
            del leftovers[len(temporaries) :]
    finally:
        for leftover in leftovers:
            with suppress(OSError):
                leftover.unlink()


def _claim(temporary: Path, path: Path) -> None:
    """Only one process can take the name. Through a link it appears whole, even if this one is killed."""
    try:
        try:
            os.link(temporary, path)
        except FileExistsError:
            raise
        except OSError:  # a file system without links
            path.touch(exist_ok=False)
            patiently(partial(temporary.replace, path))
    except FileExistsError:
        raise error_about(path, *_EXISTS) from None


@contextmanager
def flushing(temporary: Path) -> Iterator[None]:
    """Send a large file to the disk while the block writes it, so that `replacing` has little to wait for.

    With one fsync at the end instead, `convert` is slower in benchmarks/conversion_speed.py.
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


def write_text(path: Path, text: str, *, force: bool = True) -> None:
    with replacing(path, force=force) as temporary:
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
