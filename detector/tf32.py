"""Turn TF32 off for a while, so that float32 is computed in full precision.

By default, CUDA's convolutions round their inputs to TF32's 10 bits. A program may ask the same of matrix
products, and bfloat16 of a CPU. These are settings of the whole process, so they are put back afterwards.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


class _Holders:
    """Threads that overlap share one change of the settings. The last to leave undoes it."""

    lock, count, undo = threading.Lock(), 0, ExitStack()


@contextmanager
def full_precision() -> Iterator[None]:
    with _Holders.lock:
        if not _Holders.count:
            for owner, name, exact in _switches():
                if (before := getattr(owner, name)) != exact:
                    setattr(owner, name, exact)
                    _Holders.undo.callback(setattr, owner, name, before)
        _Holders.count += 1
    try:
        yield
    finally:
        with _Holders.lock:
            _Holders.count -= 1
            if not _Holders.count:
                _Holders.undo.close()


def _switches() -> list[tuple[Any, str, object]]:
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):  # before torch 2.9
        return [(owner, "allow_tf32", False) for owner in (backends.cudnn, backends.cuda.matmul)]
    # Reading `allow_tf32` raises once a program has used these. The widest comes first, so that a setting
    # which inherits its value is never touched, and goes on inheriting.
    owners = (backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul)
    return [
        (owner, "fp32_precision", "ieee") for owner in (*owners, backends.mkldnn.conv, backends.mkldnn.matmul)
    ]
