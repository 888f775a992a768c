"""Rules on the image files: that they are there, decode, and are not copies of each other."""

import os
from collections.abc import Iterator

from weightport.datasets.dataset import Dataset
from weightport.datasets.parsing.folder import base_name
from weightport.datasets.rules.faults import Fault, image_fault
from weightport.datasets.rules.image_scan import ImageInfos, picture_key
from weightport.images import UnreadableImage, is_image_name
from weightport.model.findings import rule
from weightport.model.words import counted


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
def corrupt_image(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """An image file does not decode: it is cut short, empty, too large, or something else under that name.

    Every image is decoded in full, because a truncated JPEG has a sound header. `--fix` drops these images.
    """
    causes = {
        n: probe.cause
        for n, image in enumerate(dataset.images)
        if isinstance(probe := image_infos.get(image.path), UnreadableImage)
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
def duplicate_image(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """One split holds the same picture twice, as one file listed twice or as two files with the same bytes.

    The picture weighs double, and if its copies are labelled differently they contradict each other.
    Copies that were resized or saved again are not detected.
    """
    first: dict[tuple[object, str], int] = {}
    copies = {
        n: original
        for n, image in enumerate(dataset.images)
        if (original := first.setdefault((picture_key(image, image_infos), image.split), n)) != n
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
def split_leak(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """A training image is also in the validation or test split, so the score there is too good.

    Files are compared by their bytes, whatever they are called. Nothing is dropped, since only you know
    which split should keep the image.
    """
    training = {
        picture_key(image, image_infos): image
        for image in dataset.images
        if image.split in ("train", "trainval")
    }
    for split in ("val", "test"):
        shared = {
            n: twin
            for n, image in enumerate(dataset.images)
            if image.split == split and (twin := training.get(picture_key(image, image_infos)))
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
