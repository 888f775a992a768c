"""Load images and batches in the background, ahead of their use.

The workers are threads. Decoding and resizing release the interpreter's lock, and as nothing is forked, no
worker can inherit an initialised CUDA or outlive a killed run.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Key = TypeVar("_Key")
_Loaded = TypeVar("_Loaded")


def prefetched(
    load: Callable[[_Key], _Loaded], keys: Iterable[_Key], workers: int
) -> Generator[_Loaded, None, None]:
    """`map(load, keys)`, in order, with up to `workers` more results on their way."""
    pool = ThreadPoolExecutor(workers, thread_name_prefix="weightport-loader")
    waiting: deque[Future[_Loaded]] = deque()
    try:
        for key in keys:
            waiting.append(pool.submit(load, key))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
