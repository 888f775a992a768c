"""Fit a run's first layer and input convention to its images: their bands, intensity range, mean and std."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, ImageRecord
from weightport.datasets.rules.image_scan import in_parallel
from weightport.images import Bands
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import UNSTATED_RANGE, Conventions, InputConvention
from weightport.model.errors import stop_on_errors
from weightport.model.findings import Finding, rule
from weightport.model.results import Progress
from weightport.model.words import counted
from weightport.passes.bands import standardised, taking
from weightport.pixels import band_count, image_findings, joint_extent, with_usual_range
from weightport.reading.in_channels import Adapted, adapted_bands, with_stated

_MOST_IMAGES, _MOST_SIDE = 200, 1000


def fitted_to_images(
    adapted: Adapted, train: Dataset, images: Mapping[str, Bands], progress: Progress
) -> tuple[Checkpoint, list[Finding]]:
    """`images` are those of training and of validation, by their paths. Only the former are measured."""
    checkpoint, own = adapted.checkpoint, [images[image.path] for image in train.images]
    conventions, extent = checkpoint.conventions, joint_extent(own)
    stop_on_errors(list(band_count(images, conventions)))
    is_new_domain = (
        extent is not None and conventions.is_for_photos and conventions.source_of("mean") != "flag"
    )
    if conventions.bands != 3:
        is_new_domain = adapted.is_changed or conventions.source_of("mean") == "assumed"
    if (
        is_new_domain
        and extent
        and conventions.intensity_range == UNSTATED_RANGE
        and conventions.range <= 255
    ):
        conventions = conventions.updated({"intensity_range": extent[:2]}, "assumed")
    conventions = with_usual_range(conventions, own)
    findings = image_findings(images, conventions)
    checkpoint = replace(checkpoint, conventions=conventions)
    if is_new_domain:
        measured = measure_bands(train, conventions, progress)
        checkpoint = taking(
            standardised(checkpoint, measured), with_stated(checkpoint, measured, adapted.stated)
        )
        findings += measured_bands(measured, min(len(train), _MOST_IMAGES), adapted)
    settled = ["range", "mean", "std"] * is_new_domain
    settled += ["intensity_range"] * any(conventions.intensity_range)
    conventions = checkpoint.conventions
    conventions = conventions.updated({name: getattr(conventions, name) for name in settled}, "embedded")
    checkpoint = replace(checkpoint, conventions=conventions)
    return checkpoint, [
        *adapted_bands(replace(adapted, checkpoint=checkpoint) if adapted.is_changed else adapted),
        *findings,
    ]


def measure_bands(train: Dataset, conventions: Conventions, progress: Progress) -> InputConvention:
    """Over images spread evenly through the dataset, each of which counts the same."""
    chosen = np.unique(np.linspace(0, len(train) - 1, _MOST_IMAGES).round().astype(int))
    records = [train.images[index] for index in chosen]
    means, variances = zip(
        *in_parallel(partial(_moments, conventions), records, "Measuring bands", progress), strict=True
    )
    mean, std = np.mean(means, axis=0), np.sqrt(np.mean(variances, axis=0) + np.var(means, axis=0))
    std[std == 0] = 255  # a constant band; whatever it holds later must not swamp the others
    rounded = (tuple(float(f"{value / 255:.6g}") for value in values) for values in (mean, std))
    return InputConvention("RGB", 1, *rounded)


@rule("measured-bands")
def measured_bands(measured: InputConvention, images: int, adapted: Adapted) -> Iterator[Finding]:
    """`finetune` has measured the mean and std of each band, on up to 200 training images.

    It does so when it adapts the first layer, when nothing says how the bands of the weights were normalised,
    and when weights for photos meet 16-bit or float images. The first layer then sees each band as bright and
    as varied as it saw photos. The values are stored with the weights. If you give `--mean` and `--std` with
    `--in-channels`, yours are stored, and the difference is folded into the first layer.
    """
    yours = tuple(f"--{name} is stored as you gave it." for name in ("mean", "std") if name in adapted.stated)
    message = f"Measured on {counted(images, 'training image')}: {measured}."
    yield Finding.note("measured-bands", where="", message=message, evidence=yours)


def _moments(conventions: Conventions, image: ImageRecord) -> tuple[np.ndarray, np.ndarray]:
    pixels = image.pixels(conventions)
    step = -(-max(pixels.shape[:2]) // _MOST_SIDE)
    sample = pixels[::step, ::step].astype(np.float64)
    return sample.mean((0, 1)), sample.var((0, 1))
