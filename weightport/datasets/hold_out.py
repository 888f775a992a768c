"""Hold out a validation split from a dataset that has none."""

import hashlib

import numpy as np

from weightport.datasets.checking import Checked
from weightport.datasets.dataset import Dataset
from weightport.datasets.parsing.folder import base_name
from weightport.datasets.rules.faults import share
from weightport.datasets.rules.image_scan import picture_key
from weightport.model.findings import Finding, rule

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 2000


@rule("validation-split")
def hold_out(checked: Checked, seed: int) -> tuple[Dataset, Dataset, Finding]:
    """The dataset has no validation split, so 15% of its training images (at most 2,000) are held out.

    The choice follows from `--seed` and the images' names, and `evaluate --split val` makes the same one.
    Copies of a picture stay together, and every class keeps an example in train. To choose yourself, give
    `--val`. The note also tells of images that are in none of train, val and test, and are not used.
    """
    dataset, where = checked.dataset, str(checked.annotations.path)
    if held := _held_images(checked, seed):
        taken = share(len(held), len(dataset), "training image", "is/are")
        message = f"There is no validation split, so {taken} held out (seed {seed})."
        finding = Finding("validation-split", "note", where, message, "Give --val to choose them.")
    else:
        message = "There is no validation split, and too few labelled images to hold any out."
        finding = Finding("validation-split", "warning", where, message, "Give one with --val.")
    kept = np.setdiff1d(np.arange(len(dataset)), held)
    return dataset.with_images(kept), dataset.with_images(held), finding


def _held_images(checked: Checked, seed: int) -> list[int]:
    dataset = checked.dataset
    objects = dataset.objects[~dataset.objects.crowd]
    copies: dict[object, list[int]] = {}
    for n, image in enumerate(dataset.images):
        copies.setdefault(picture_key(image, checked.image_infos), []).append(n)

    def lot(group: list[int]) -> bytes:
        name = base_name(dataset.images[group[0]].path)
        return hashlib.sha1(f"{seed} {name}".encode(errors="replace")).digest()

    bounds = np.searchsorted(objects.image, np.arange(len(dataset) + 1))
    left = dataset.count_classes(~dataset.objects.crowd)
    wanted = min(_MOST_HELD_OUT, max(1, round(_HELD_OUT_SHARE * len(dataset))))
    held: list[int] = []
    for group in sorted(copies.values(), key=lot):
        labels = np.concatenate([objects.labels[bounds[n] : bounds[n + 1]] for n in group])
        taken = np.bincount(labels, minlength=len(left))
        if (held or len(labels)) and (left > taken)[labels].all():  # the first must have something to score
            held += group
            left -= taken
        if len(held) >= wanted:
            break
    return held
