"""Rules on an image's stated size and EXIF rotation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.datasets.geometry import SLACK, extents_by_image, rescaled
from weightport.datasets.rules.faults import Fault, image_fault
from weightport.datasets.rules.image_scan import ImageInfos
from weightport.images import ImageInfo
from weightport.model.findings import Severity, rule
from weightport.model.words import counted


def with_real_sizes(dataset: Dataset, image_infos: ImageInfos) -> Dataset:
    """Fills in the sizes that the annotations do not state."""
    unstated = {
        n: info for n, image, info in _probed(dataset, image_infos) if not (image.width and image.height)
    }
    return _with_frames(dataset, {n: (info.upright_size, True) for n, info in unstated.items()})


@rule("exif-rotation")
def exif_rotation(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """A photo has an EXIF orientation, and its labels do not, or may not, refer to the upright picture.

    Some labelling tools show a photo turned as its EXIF data says and others show it as stored. The stated
    size tells which, or else the frame that the labels fit, and the photo is then opened that way. A half
    turn, a mirror image, a square photo and normalised labels leave no trace: the labels are then taken as
    upright, with a warning.
    """
    reach = extents_by_image(dataset)
    groups: dict[str, dict[int, ImageInfo]] = defaultdict(dict)
    for n, image, info in _probed(dataset, image_infos):
        if info.orientation != 1:
            frame = _frame_of_labels(image, info, reach[n])
            if frame == "stored" or not np.isnan(reach[n, 0]):
                groups[frame][n] = info
    report = partial(_rotation_fault, dataset)
    if stored := groups.get("stored"):
        fault = report(
            stored,
            "warning",
            "labelled without the turn that EXIF asks for, and will be opened without it.",
            "Other trainers may turn such photos. To remove the tag: exiftool -Orientation= FILE",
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
def image_size(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """The annotations state one size for an image, and the file has another.

    Either the images were resized after labelling, which puts every label in the wrong place, or the stated
    size is wrong. `--fix` rescales the labels, or corrects the size, when the labels fit only one of the two
    frames. When they fit both, an image follows others that differ by the same factor; failing that, only
    a look at the picture can tell.
    """
    reach = extents_by_image(dataset)
    verdicts: dict[float, list[tuple[str, int, ImageInfo]]] = defaultdict(list)
    for n, image, info in _probed(dataset, image_infos):
        stated, real = (image.width, image.height), info.upright_size
        if stated != (real if image.upright else info.stored_size):
            cause = _cause_of_size(dataset, n, stated, real, reach[n])
            verdicts[round(real[0] / stated[0], 2)].append((cause, n, info))
    groups: dict[str, dict[int, ImageInfo]] = defaultdict(dict)
    for alike in verdicts.values():
        proven = {cause for cause, _, _ in alike} & {"resized", "misstated"}
        followed = {
            "either": next(iter(proven)) if len(proven) == 1 else "unknown",
            "unlabelled": "misstated",
        }
        for cause, n, info in alike:
            groups[followed.get(cause, cause)][n] = info
    for cause, infos in groups.items():
        frames = {n: (info.upright_size, True) for n, info in infos.items()}
        remedy, mend, change = {
            "resized": (
                "The images were resized after labelling. check-data --fix rescales the labels.",
                partial(_with_rescaled_labels, frames=frames),
                "labels rescaled to the real size",
            ),
            "misstated": (
                "No label needs to move. check-data --fix corrects the stated size.",
                partial(_with_frames, frames=frames),
                "stated size corrected",
            ),
            "unknown": (
                "Look at them with check-data --report, then correct the size or restore the images.",
                None,
                "",
            ),
        }[cause]
        yield image_fault(
            dataset,
            "image-size",
            "error",
            {
                n: f"stated {dataset.images[n].width}x{dataset.images[n].height}, really {size[0]}x{size[1]}"
                for n, (size, _) in frames.items()
            },
            f"{counted(len(infos), 'image', 'is/are')} not of the stated size.",
            remedy,
            mend=mend,
            change=change,
        )


def _probed(dataset: Dataset, image_infos: ImageInfos) -> Iterator[tuple[int, ImageRecord, ImageInfo]]:
    for n, image in enumerate(dataset.images):
        if isinstance(probe := image_infos.get(image.path), ImageInfo):
            yield n, image, probe


def _fits(reach: np.ndarray, size: tuple[int, int]) -> bool:
    return not (reach > np.array(size) + SLACK).any()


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
    details = {
        n: f"orientation {info.orientation}, stored as {info.stored_size[0]}x{info.stored_size[1]}"
        for n, info in infos.items()
    }
    message = f"{counted(len(infos), 'photo', 'is/are')} {rest}"
    return image_fault(dataset, "exif-rotation", severity, details, message, remedy)


def _cause_of_size(
    dataset: Dataset, image: int, stated: tuple[int, int], real: tuple[int, int], reach: np.ndarray
) -> str:
    if np.isnan(reach[0]):
        return "unlabelled"
    if _fits(reach, real) and not _fits(reach, stated):
        return "misstated"
    objects = dataset.objects_of(image)
    scalable = not objects.has_pose.any() and all(
        isinstance(m, tuple) for m in objects.masks[objects.has_mask]
    )
    same_shape = abs(stated[0] * real[1] / stated[1] - real[0]) <= 1 + real[0] / real[1]
    if not (scalable and same_shape and _fits(reach, stated)):
        return "unknown"
    return "either" if _fits(reach, real) else "resized"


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
