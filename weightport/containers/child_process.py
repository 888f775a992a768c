"""Call a C library in a child process, so that a damaged file cannot crash or hang this one."""

import os
import pickle
import signal
import warnings
from collections.abc import Callable
from functools import partial
from typing import NoReturn, TypeVar

from weightport.containers import refusals

_Result = TypeVar("_Result")
# Grants the work this many seconds of processor time from now. A busy machine or a slow disk uses none.
GrantCpuTime = Callable[[float], object]


def in_child_process(work: Callable[[GrantCpuTime], _Result], owner: str, library: str) -> _Result:
    """Do `work` in a child process, where the system can fork. Its result or exception comes back pickled."""
    if not hasattr(os, "fork"):
        return work(lambda seconds: None)
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        # The warning is about threads, whose locks the child never takes.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        os.close(reading)
        _serve(work, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            result, error = pickle.load(pipe)  # our own child's, not the file's
    except (EOFError, pickle.UnpicklingError):
        raise refusals.damaged(owner, f"it makes the {library} library crash or loop") from None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if error is not None:
        raise error
    return result


def _serve(work: Callable[[GrantCpuTime], object], descriptor: int) -> NoReturn:
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for fatal in (signal.SIGPROF, signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE):
            signal.signal(fatal, signal.SIG_DFL)
        result = failure = None
        try:
            result = work(partial(signal.setitimer, signal.ITIMER_PROF))
        except Exception as error:  # noqa: BLE001  (the parent raises it)
            failure = error
        signal.setitimer(signal.ITIMER_PROF, 0)
        with open(descriptor, "wb") as pipe:
            pickle.dump((result, failure), pipe, pickle.HIGHEST_PROTOCOL)
    finally:
        os._exit(0)
