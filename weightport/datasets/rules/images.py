"""Rules on the image files: that they are there, decode, and are not copies of each other."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.datasets.reading.folder import base_name
from weightport.datasets.rules.faults import Fault, counted, image_fault
from weightport.images import ImageInfo, UnreadableImage, is_image_name, probe_image
from weightport.model.findings import rule
from weightport.model.results import Progress, Step

Probes = Mapping[str, ImageInfo | UnreadableImage]
_In = TypeVar("_In")
_Out = TypeVar("_Out")
_CHUNK = 16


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


def probe_images(dataset: Dataset, progress: Progress) -> Probes:
    paths = list(dict.fromkeys(image.path for image in dataset.images if image.path))
    return dict(zip(paths, in_parallel(_probe, paths, "Checking images", progress), strict=True))


@rule("missing-image")
def missing_image(dataset: Dataset) -> Iterator[Fault]:
    """An image that the annotations list is not there.

    Images are looked for under the dataset's folder and in the image folders beside it, whatever their case
    or extension, and paths from another machine are matched by their ends. One that turns up under another
    extension is noted. `--fix` drops the missing images, unless they are all missing.
    """
    rows = [n for n, image in enumerate(dataset.images) if not image.path]
    if rows:
        some = len(rows) < len(dataset)
        remedy = "Restore them, or drop them with check-data --fix."
        yield image_fault(
            dataset,
            "missing-image",
            "error",
            dict.fromkeys(rows, ""),
            f"{len(rows):,} of {counted(len(dataset), 'image')} cannot be found.",
            remedy
            if some
            else "Put the images, or a link to their folder, beside the annotations as `images`.",
            drop=some,
        )
    renamed = [
        n
        for n, image in enumerate(dataset.images)
        if image.path and not image.path.endswith(name := base_name(image.name)) and is_image_name(name)
    ]
    if renamed:
        yield image_fault(
            dataset,
            "missing-image",
            "note",
            {n: f"found as {os.path.basename(dataset.images[n].path)}" for n in renamed},
            f"{counted(len(renamed), 'image', 'was/were')} found under another extension or spelling.",
            "",
            change="renamed",
        )


@rule("corrupt-image")
def corrupt_image(dataset: Dataset, probes: Probes) -> Iterator[Fault]:
    """An image file does not decode: it is cut short, empty, too large, or something else under that name.

    Every image is decoded in full, because a truncated JPEG has a sound header. `--fix` drops these images.
    """
    causes = {
        n: probe.cause
        for n, image in enumerate(dataset.images)
        if isinstance(probe := probes.get(image.path), UnreadableImage)
    }
    if causes:
        yield image_fault(
            dataset,
            "corrupt-image",
            "error",
            {n: f"the file {cause}" for n, cause in causes.items()},
            f"{counted(len(causes), 'image')} cannot be decoded.",
            "Replace them, or drop them with check-data --fix.",
            drop=len(causes) < len(dataset),
        )


@rule("duplicate-image")
def duplicate_image(dataset: Dataset, probes: Probes) -> Iterator[Fault]:
    """One split holds the same picture twice, as one file listed twice or as two files with the same bytes.

    The picture weighs double, and if its copies are labelled differently they contradict each other.
    Copies that were resized or saved again are not detected.
    """
    first: dict[tuple[object, str], int] = {}
    copies = {
        n: original
        for n, image in enumerate(dataset.images)
        if (original := first.setdefault((picture_key(image, probes), image.split), n)) != n
    }
    if copies:
        yield image_fault(
            dataset,
            "duplicate-image",
            "warning",
            {n: f"the same as {dataset.images[original].name}" for n, original in copies.items()},
            f"{counted(len(copies), 'image', 'is a copy/are copies')} of another in the same split.",
            "Keep one of each.",
        )


@rule("split-leak")
def split_leak(dataset: Dataset, probes: Probes) -> Iterator[Fault]:
    """A training image is also in the validation or test split, so the score there is too good.

    Files are compared by their bytes, whatever they are called. Nothing is dropped, since only you know
    which split should keep the image.
    """
    training = {
        picture_key(image, probes): image for image in dataset.images if image.split in ("train", "trainval")
    }
    for split in ("val", "test"):
        shared = {
            n: twin
            for n, image in enumerate(dataset.images)
            if image.split == split and (twin := training.get(picture_key(image, probes)))
        }
        if shared:
            yield image_fault(
                dataset,
                "split-leak",
                "warning",
                {n: f"in train as {twin.name}" for n, twin in shared.items()},
                f"{counted(len(shared), f'{split} image', 'is/are')} also in train.",
                "Remove them from one of the two splits.",
            )


def picture_key(image: ImageRecord, probes: Probes) -> object:
    """Equal for images that show the same picture."""
    probe = probes.get(image.path)
    return probe.digest if isinstance(probe, ImageInfo) else image.path or (image.name, image.split)


def _probe(path: str) -> ImageInfo | UnreadableImage:
    try:
        return probe_image(path)
    except UnreadableImage as error:
        return UnreadableImage(path, error.cause)  # without the traceback, which holds the pixels
