"""Draw training batches with their labels."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from weightport.batches.examples import Example
from weightport.datasets.dataset import Dataset
from weightport.datasets.masks import Patch
from weightport.detector.structures import Target
from weightport.evaluation.pictures import SIDE
from weightport.images import as_picture
from weightport.report.drawing import contact_sheet, draw_objects


def batch_pictures(dataset: Dataset, examples: Sequence[Example]) -> list[Image.Image]:
    """Drawn from the very tensors that the network gets."""
    return [
        draw_objects(
            as_picture(example.image.permute(1, 2, 0).numpy()),
            example.target.boxes.numpy(),
            labels=example.target.classes.numpy(),
            texts=[dataset.classes[label] for label in example.target.classes.tolist()],
            masks=None if example.target.masks is None else _patches(example.target),
            keypoints=example.target.keypoints,
            edges=dataset.skeleton.edges if dataset.skeleton else (),
            longest_side=SIDE,
        )
        for example in examples
    ]


def batch_sheet(dataset: Dataset, examples: Sequence[Example]) -> Image.Image:
    return contact_sheet(batch_pictures(dataset, examples), columns=4)


def _patches(target: Target) -> Iterator[Patch]:
    assert target.masks is not None
    for row, mask in enumerate(target.masks.bool().numpy()):
        if target.mask_windows is None:
            yield Patch(0, 0, mask)
        else:
            left, top, right, bottom = target.mask_windows[row].round().int().tolist()
            yield Patch(left, top, np.asarray(Image.fromarray(mask).resize((right - left, bottom - top))))
