"""Rules on an image's stated size and EXIF rotation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.datasets.geometry import SLACK, extents_by_image, rescaled
from weightport.datasets.rules.faults import Fault
from weightport.datasets.rules.image_scan import ImageInfos
from weightport.images import ImageInfo
from weightport.model.findings import Severity, rule
from weightport.model.words import counted


def with_real_sizes(dataset: Dataset, image_infos: ImageInfos) -> Dataset:
    """Fills in the sizes that the annotations do not state."""
    probed = _probed(dataset, image_infos)
    return _with_sizes(dataset, {n: info for n, image, info in probed if not all(image.size)})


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
    if stored := groups.get("stored"):
        seen = "labelled without the turn that EXIF asks for, and will be opened without it."
        remedy = "Other trainers may turn such photos. To remove the tag: exiftool -Orientation= FILE"
        mend = partial(_with_sizes, infos=stored, upright=False)
        yield replace(_rotation_fault(stored, "warning", seen, remedy), mend=mend)
    if unknown := groups.get("unknown"):
        seen = "turned by EXIF, and nothing tells whether the labels are. They are taken as upright."
        remedy = "Look at them with check-data --report. If they are off: exiftool -Orientation= FILE"
        yield _rotation_fault(unknown, "warning", seen, remedy)
    if upright := groups.get("upright"):
        yield _rotation_fault(upright, "note", "turned by EXIF, as the labels expect.", "")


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
        stated, real = image.size, info.upright_size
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
        message = f"{counted(len(infos), 'image', 'is/are')} not of the stated size."
        sizes = {n: (*dataset.images[n].size, *info.upright_size) for n, info in infos.items()}
        details = {n: "stated {}x{}, really {}x{}".format(*both) for n, both in sizes.items()}
        report = partial(Fault, "image-size", "error", message, images=details)
        if cause == "resized":
            remedy = "The images were resized after labelling. check-data --fix rescales the labels."
            mend = partial(_with_rescaled_labels, infos=infos)
            yield report(remedy, mend=mend, change="labels rescaled to the real size")
        elif cause == "misstated":
            remedy = "No label needs to move. check-data --fix corrects the stated size."
            yield report(remedy, mend=partial(_with_sizes, infos=infos), change="stated size corrected")
        else:
            yield report(
                "Look at them with check-data --report, then correct the size or restore the images."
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
        fitting = [frame for frame, size in frames.items() if size == image.size]
    else:
        fitting = [frame for frame, size in frames.items() if _fits(reach, size)]
    return fitting[0] if len(fitting) == 1 else "unknown"


def _rotation_fault(infos: dict[int, ImageInfo], severity: Severity, seen: str, remedy: str) -> Fault:
    details = {
        n: f"orientation {info.orientation}, stored as {info.stored_size[0]}x{info.stored_size[1]}"
        for n, info in infos.items()
    }
    message = f"{counted(len(infos), 'photo', 'is/are')} {seen}"
    return Fault("exif-rotation", severity, message, remedy, images=details)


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


def _with_sizes(dataset: Dataset, infos: Mapping[int, ImageInfo], upright: bool = True) -> Dataset:
    """With these images at their real sizes, to be opened upright or as they are stored."""
    images = list(dataset.images)
    for n, info in infos.items():
        width, height = info.upright_size if upright else info.stored_size
        images[n] = replace(images[n], width=width, height=height, upright=upright)
    return replace(dataset, images=tuple(images)) if infos else dataset


def _with_rescaled_labels(dataset: Dataset, infos: Mapping[int, ImageInfo]) -> Dataset:
    resized = _with_sizes(dataset, infos)
    rows = np.flatnonzero(np.isin(dataset.objects.image, list(infos)))
    return rescaled(resized, rows, (resized.sizes / dataset.sizes)[dataset.objects.image[rows]])
