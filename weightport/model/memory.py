"""Recognise that memory ran out, whichever library says so."""

import errno
import gc
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from weightport.model.errors import WeightportError

_Value = TypeVar("_Value")
# Only CUDA's allocator has an exception of its own. The CPU's, MPS, cuBLAS, cuDNN and onnxruntime use words.
_WORDS = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate memory|not enough memory|bad.alloc|ALLOC(ATION)?_FAILED"
    r"|Invalid buffer size",
    re.IGNORECASE,
)


class OutOfMemory(WeightportError):
    """Memory ran out, and the remedy has the flags that fit."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, WeightportError):
        return isinstance(error, OutOfMemory)
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__:
        return True
    is_library_error = isinstance(error, RuntimeError) or type(error).__module__.startswith("onnxruntime")
    return is_library_error and _WORDS.search(str(error)) is not None


def if_it_fits(work: Callable[[], _Value]) -> _Value | None:
    """What `work` gives; or None if memory ran out, once all that it took is free again."""
    try:
        return work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    release_memory()  # only here has the traceback let go of the failed work's tensors
    return None


def release_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()
