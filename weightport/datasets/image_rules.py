"""Rules on the image files, and on how they fit what the annotations say of them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.datasets.faults import Fault, counted, image_fault
from weightport.datasets.folder import base_name
from weightport.datasets.geometry import extents_by_image, rescaled
from weightport.images import ImageInfo, UnreadableImage, is_image_name, probe_image
from weightport.model.findings import Severity, rule
from weightport.model.results import Progress, Step

Probes = Mapping[str, ImageInfo | UnreadableImage]
_In, _Out = TypeVar("_In"), TypeVar("_Out")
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


def with_real_sizes(dataset: Dataset, probes: Probes) -> Dataset:
    """Fills in the sizes that the annotations do not state."""
    unstated = {n: info for n, image, info in _probed(dataset, probes) if not (image.width and image.height)}
    return _with_frames(dataset, {n: (info.upright_size, True) for n, info in unstated.items()})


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
            rows,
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
            renamed,
            f"{counted(len(renamed), 'image', 'was/were')} found under another extension or spelling.",
            "",
            details=[f"found as {os.path.basename(dataset.images[n].path)}" for n in renamed],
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
            list(causes),
            f"{counted(len(causes), 'image')} cannot be decoded.",
            "Replace them, or drop them with check-data --fix.",
            details=[f"the file {cause}" for cause in causes.values()],
            drop=len(causes) < len(dataset),
        )


@rule("exif-rotation")
def exif_rotation(dataset: Dataset, probes: Probes) -> Iterator[Fault]:
    """A photo has an EXIF orientation, and its labels do not, or may not, refer to the upright picture.

    Some labelling tools show a photo turned as its EXIF data says and others show it as stored. The stated
    size tells which, or else the frame that the labels fit, and the photo is then opened that way. A half
    turn, a mirror image, a square photo and normalised labels leave no trace: the labels are then taken as
    upright, with a warning.
    """
    reach = extents_by_image(dataset)
    groups: dict[str, dict[int, ImageInfo]] = defaultdict(dict)
    for n, image, info in _probed(dataset, probes):
        if info.orientation != 1:
            frame = _frame_of_labels(image, info, reach[n])
            if frame == "stored" or not np.isnan(reach[n, 0]):
                groups[frame][n] = info
    report = partial(_rotation_fault, dataset)
    if stored := groups.get("stored"):
        fault = report(
            stored,
            "warning",
            "labelled as stored, not as EXIF turns them. They are opened without the turn.",
            "Other trainers will turn them. Remove the tag: exiftool -Orientation= FILE",
        )
        frames = {n: (info.stored_size, False) for n, info in stored.items()}
        yield replace(fault, mend=partial(_with_frames, frames=frames))
    if unknown := groups.get("unknown"):
        yield report(
            unknown,
            "warning",
            "turned by EXIF, and nothing tells whether the labels are. They are taken as upright.",
            "Look at them with check-data --report. If they are off: exiftool -Orientation= FILE",
        )
    if upright := groups.get("upright"):
        yield report(upright, "note", "turned by EXIF, as the labels expect.", "")


@rule("image-size")
def image_size(dataset: Dataset, probes: Probes) -> Iterator[Fault]:
    """The annotations state one size for an image, and the file has another.

    Either the images were resized after labelling, which puts every label in the wrong place, or the stated
    size is wrong. `--fix` rescales the labels, or corrects the size, when the labels fit only one of the two
    frames. When they fit both, only a look at the picture can tell.
    """
    reach = extents_by_image(dataset)
    groups: dict[str, dict[int, ImageInfo]] = defaultdict(dict)
    for n, image, info in _probed(dataset, probes):
        stated, real = (image.width, image.height), info.upright_size
        if stated != (real if image.upright else info.stored_size):
            groups[_cause_of_size(dataset, n, stated, real, reach[n])][n] = info
    for cause, infos in groups.items():
        frames = {n: (info.upright_size, True) for n, info in infos.items()}
        remedy, mend, change = {
            "resized": (
                "They were resized after labelling. check-data --fix rescales the labels.",
                partial(_with_rescaled_labels, frames=frames),
                "labels rescaled to the real size",
            ),
            "misstated": (
                "The labels fit the real size. check-data --fix corrects the stated one.",
                partial(_with_frames, frames=frames),
                "stated size corrected",
            ),
            "unknown": (
                "Look at them with check-data --report, then correct the size or restore the original images.",
                None,
                "",
            ),
        }[cause]
        yield image_fault(
            dataset,
            "image-size",
            "error",
            list(infos),
            f"{counted(len(infos), 'image', 'is/are')} not of the stated size.",
            remedy,
            details=[
                f"stated {dataset.images[n].width}x{dataset.images[n].height}, really {size[0]}x{size[1]}"
                for n, (size, _) in frames.items()
            ],
            mend=mend,
            change=change,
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
            list(copies),
            f"{counted(len(copies), 'image', 'is a copy/are copies')} of another in the same split.",
            "Keep one of each.",
            details=[f"the same as {dataset.images[original].name}" for original in copies.values()],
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
                list(shared),
                f"{counted(len(shared), 'image')} of {split} {'is' if len(shared) == 1 else 'are'} also in train.",
                "Remove them from one of the two splits.",
                details=[f"in train as {twin.name}" for twin in shared.values()],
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


def _probed(dataset: Dataset, probes: Probes) -> Iterator[tuple[int, ImageRecord, ImageInfo]]:
    for n, image in enumerate(dataset.images):
        if isinstance(probe := probes.get(image.path), ImageInfo):
            yield n, image, probe


def _fits(reach: np.ndarray, size: tuple[int, int]) -> bool:
    return not (reach > np.array(size) + 1.5).any()


def _frame_of_labels(image: ImageRecord, info: ImageInfo, reach: np.ndarray) -> str:
    frames = {"stored": info.stored_size, "upright": info.upright_size}
    if image.notation.normalised:
        return "unknown"
    if image.width and image.height:
        fitting = [frame for frame, size in frames.items() if size == (image.width, image.height)]
    else:
        fitting = [frame for frame, size in frames.items() if _fits(reach, size)]
    return fitting[0] if len(fitting) == 1 else "unknown"


def _rotation_fault(
    dataset: Dataset, infos: dict[int, ImageInfo], severity: Severity, rest: str, remedy: str
) -> Fault:
    details = [
        f"orientation {info.orientation}, stored as {info.stored_size[0]}x{info.stored_size[1]}"
        for info in infos.values()
    ]
    message = f"{counted(len(infos), 'photo', 'is/are')} {rest}"
    return image_fault(dataset, "exif-rotation", severity, list(infos), message, remedy, details=details)


def _cause_of_size(
    dataset: Dataset, image: int, stated: tuple[int, int], real: tuple[int, int], reach: np.ndarray
) -> str:
    if np.isnan(reach[0]) or (_fits(reach, real) and not _fits(reach, stated)):
        return "misstated"
    objects = dataset.objects_of(image)
    scalable = not objects.has_pose.any() and all(
        isinstance(m, tuple) for m in objects.masks[objects.has_mask]
    )
    same_shape = abs(stated[0] * real[1] / stated[1] - real[0]) <= 1 + real[0] / real[1]
    return (
        "resized"
        if scalable and same_shape and _fits(reach, stated) and not _fits(reach, real)
        else "unknown"
    )


def _with_frames(dataset: Dataset, frames: Mapping[int, tuple[tuple[int, int], bool]]) -> Dataset:
    """`frames` gives the size of some images, and whether they are opened upright."""
    images = list(dataset.images)
    for n, ((width, height), upright) in frames.items():
        images[n] = replace(images[n], width=width, height=height, upright=upright)
    return replace(dataset, images=tuple(images)) if frames else dataset


def _with_rescaled_labels(dataset: Dataset, frames: Mapping[int, tuple[tuple[int, int], bool]]) -> Dataset:
    resized = _with_frames(dataset, frames)
    rows = np.flatnonzero(np.isin(dataset.objects.image, list(frames)))
    return rescaled(resized, rows, (resized.sizes / dataset.sizes)[dataset.objects.image[rows]])
