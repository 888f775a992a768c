"""Draw training batches with their labels."""

from collections.abc import Sequence

from PIL import Image

from weightport.batches.examples import Example
from weightport.datasets.dataset import Dataset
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
            masks=example.target.masks,
            keypoints=example.target.keypoints,
            edges=dataset.skeleton.edges if dataset.skeleton else (),
            longest_side=SIDE,
        )
        for example in examples
    ]


def batch_sheet(dataset: Dataset, examples: Sequence[Example]) -> Image.Image:
    return contact_sheet(batch_pictures(dataset, examples), columns=4)
