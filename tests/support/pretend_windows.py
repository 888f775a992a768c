"""Windows' rules for files, on Linux: what is open cannot be renamed, replaced or removed."""

import gc
import os
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


def _open_files():
    names = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            names.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    return names


def _is_open(path):
    """Or, of a folder, anything in it."""
    real = os.path.realpath(path)
    return any(name == real or name.startswith(real + "/") for name in _open_files())


def _denied(source, target=None):
    error = _WindowsError(13, "Access is denied", os.fspath(source), None, target and os.fspath(target))
    error.winerror = 5
    return error


class _WindowsError(PermissionError):
    winerror = None


@contextmanager
def pretend_windows():
    """There is no fork either. Garbage is not collected, so that no file is closed by luck."""
    if not os.path.exists("/proc/self/fd"):
        pytest.skip("needs Linux's list of open files")
    replace, unlink = os.replace, os.unlink

    def strict_replace(source, target):
        if os.path.isdir(target) or _is_open(source) or _is_open(target):
            raise _denied(source, target)
        replace(source, target)

    def strict_rename(source, target):
        if os.path.lexists(target):
            raise FileExistsError(17, "Cannot create a file when that file already exists", os.fspath(source))
        strict_replace(source, target)

    def strict_unlink(path, *, dir_fd=None):
        if _is_open(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}"):
            raise _denied(path)
        unlink(path, dir_fd=dir_fd)

    with pytest.MonkeyPatch.context() as patch:
        for name, strict in {
            "replace": strict_replace,
            "rename": strict_rename,
            "unlink": strict_unlink,
        }.items():
            patch.setattr(os, name, strict)
        patch.delattr(os, "fork")
        gc.disable()
        try:
            yield
        finally:
            gc.enable()
