"""The findings of `check-data` on the images' bands and bit depth, judged without any weights."""

from collections import Counter
from collections.abc import Iterator, Mapping

from weightport.images import Bands
from weightport.model.conventions import Conventions
from weightport.model.findings import Finding
from weightport.model.words import counted
from weightport.pixels import band_count, image_findings, joint_extent


def conventions_for(images: Mapping[str, Bands], bands: int | None) -> Conventions:
    """Those of weights that suit most of the images, with the intensity range that `finetune` would take."""
    colours = Counter(image.count - bool(image.alpha) for image in images.values())
    commonest = max(colours, key=colours.__getitem__, default=3)
    conventions = Conventions().for_bands(bands or (3 if commonest == 1 else commonest))
    extent = joint_extent(images.values())
    return conventions.updated({"intensity_range": extent[:2]}) if extent else conventions


def band_findings(images: Mapping[str, Bands], bands: int | None) -> Iterator[Finding]:
    conventions = conventions_for(images, bands)
    yield from band_count(images, conventions)
    if bands is None and conventions.bands != 3:
        yield Finding.note(
            "band-count",
            where="",
            message=f"The images have {counted(conventions.bands, 'band')}. Pictures show the first ones.",
            remedy=f"Give finetune --in-channels {conventions.bands}, unless the weights take that many.",
        )
    yield from image_findings(images, conventions)
