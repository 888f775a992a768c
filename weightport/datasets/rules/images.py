"""Rules on the image files: that they are there, decode, and are not copies of each other."""

import os
from collections.abc import Iterator

from weightport.datasets.dataset import Dataset
from weightport.datasets.parsing.folder import base_name
from weightport.datasets.rules.faults import Fault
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
    if missing := {n: "" for n, image in enumerate(dataset.images) if not image.path}:
        some = len(missing) < len(dataset)
        message = f"{len(missing):,} of {counted(len(dataset), 'image')} cannot be found."
        remedy = "Restore them, or drop them with check-data --fix."
        if not some:
            remedy = "Put the images, or a link to their folder, beside the annotations as `images`."
        yield Fault("missing-image", "error", message, remedy, images=missing, drop=some)
    renamed = {
        n: f"found as {os.path.basename(image.path)}"
        for n, image in enumerate(dataset.images)
        if is_image_name(image.path)
        and not image.path.endswith(name := base_name(image.name))
        and is_image_name(name)
    }
    if renamed:
        message = f"{counted(len(renamed), 'image', 'was/were')} found under another extension or spelling."
        yield Fault("missing-image", "note", message, images=renamed, change="renamed")


@rule("corrupt-image")
def corrupt_image(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """An image file does not decode: it is cut short, empty, too large, or something else under that name.

    Every image is decoded in full, because a truncated JPEG has a sound header. `--fix` drops these images.
    """
    causes = {
        n: f"the file {probe.cause}"
        for n, image in enumerate(dataset.images)
        if isinstance(probe := image_infos.get(image.path), UnreadableImage)
    }
    if causes:
        message = f"{counted(len(causes), 'image')} cannot be decoded."
        remedy = "Replace them, or drop them with check-data --fix."
        yield Fault("corrupt-image", "error", message, remedy, images=causes, drop=len(causes) < len(dataset))


@rule("duplicate-image")
def duplicate_image(dataset: Dataset, image_infos: ImageInfos) -> Iterator[Fault]:
    """One split holds the same picture twice, as one file listed twice or as two files with the same bytes.

    The picture weighs double, and if its copies are labelled differently they contradict each other.
    Copies that were resized or saved again are not detected.
    """
    first: dict[tuple[object, str], int] = {}
    copies = {
        n: f"the same as {dataset.images[original].name}"
        for n, image in enumerate(dataset.images)
        if (original := first.setdefault((picture_key(image, image_infos), image.split), n)) != n
    }
    if copies:
        message = f"{counted(len(copies), 'image', 'is a copy/are copies')} of another in the same split."
        yield Fault("duplicate-image", "warning", message, "Keep one of each.", images=copies)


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
            n: f"in train as {twin.name}"
            for n, image in enumerate(dataset.images)
            if image.split == split and (twin := training.get(picture_key(image, image_infos)))
        }
        if shared:
            message = f"{counted(len(shared), f'{split} image', 'is/are')} also in train."
            remedy = "Remove them from one of the two splits."
            yield Fault("split-leak", "warning", message, remedy, images=shared)
