"""Decode and hash every image once, on threads, for the rules that need its size or its bytes."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.images import ImageInfo, UnreadableImage, probe_image
from weightport.model.results import Progress, Step

ImageInfos = Mapping[str, ImageInfo | UnreadableImage]
_In = TypeVar("_In")
_Out = TypeVar("_Out")
_CHUNK = 16


def scan_images(dataset: Dataset, progress: Progress) -> ImageInfos:
    paths = list(dict.fromkeys(image.path for image in dataset.images if image.path))
    return dict(zip(paths, in_parallel(_probe, paths, "Checking images", progress), strict=True))


def picture_key(image: ImageRecord, image_infos: ImageInfos) -> object:
    """Equal for images that show the same picture."""
    probe = image_infos.get(image.path)
    return probe.digest if isinstance(probe, ImageInfo) else image.identity


def in_parallel(
    work: Callable[[_In], _Out], items: Sequence[_In], task: str, progress: Progress
) -> list[_Out]:
    """On threads, since decoding and hashing release the interpreter."""
    chunks = [items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK)]
    results: list[_Out] = []
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        for done in pool.map(lambda chunk: list(map(work, chunk)), chunks):
            results += done
            progress(Step(task, len(results), len(items)))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for all that is queued
    return results


def _probe(path: str) -> ImageInfo | UnreadableImage:
    try:
        return probe_image(path)
    except UnreadableImage as error:
        return UnreadableImage(path, error.cause)  # without the traceback, which holds the pixels
