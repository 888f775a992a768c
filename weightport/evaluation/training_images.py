"""Keep the images that a detector was trained on out of its score, or say that they are in it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from weightport.datasets.dataset import Dataset
from weightport.datasets.loading import EvaluationData
from weightport.model.findings import Finding, rule
from weightport.model.seen_images import is_seen
from weightport.model.words import counted


def seen_rows(dataset: Dataset, digests: Mapping[str, bytes], seen: frozenset[bytes]) -> list[int]:
    return [n for n, image in enumerate(dataset.images) if is_seen(digests.get(image.path, b""), seen)]


def held_out_part(data: EvaluationData, seen: frozenset[bytes]) -> EvaluationData:
    """Of a split that is meant for training, the images that these weights have not seen, if any."""
    rows = seen_rows(data.dataset, data.digests, seen)
    if data.split in ("val", "test") or len(rows) in (0, len(data.dataset)):
        return data
    rest = data.dataset.with_images(sorted(set(range(len(data.dataset))) - set(rows)))
    note = Finding.note(
        "validation-split",
        where="",
        message=f"The weights were trained on {len(rows):,} of the {len(data.dataset):,} images, so only the "
        f"other {len(rest):,} are scored.",
        remedy=f"To score them all: --split {data.split}",
    )
    return replace(data, dataset=rest, split="val", findings=(*data.findings, note))


@rule("scored-on-training-images")
def scored_on_training_images(
    dataset: Dataset, digests: Mapping[str, bytes], seen: frozenset[bytes]
) -> Iterator[Finding]:
    """The score includes images that the weights were trained on, so it is better than new images will give.

    Weights from `finetune` record a hash of each training image's bytes, over all their runs, so an image is
    known under any name. A copy that was resized or saved again is not, and other weights record nothing.
    """
    if rows := seen_rows(dataset, digests, seen):
        yield Finding.warning(
            "scored-on-training-images",
            where=dataset.images[rows[0]].source,
            message=f"The weights were trained on {len(rows):,} of the {counted(len(dataset), 'image')} "
            "that are scored.",
            items=tuple(map(dataset.describe_image, rows)),
            remedy="Score images that were held out: a val or test split without these.",
        )
