"""How much a trained detector's output changes between each pair of frameworks.

Arguments: a box detector that `finetune` trained, and its dataset. For each source the weights are run under
that framework's stock conventions, and then under those that the conversion leaves them with in each target.
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np

from tests.project.generated_pages import DETECTOR_LAYOUTS, stock_model
from tests.support.listings import planned
from weightport.datasets.loading import evaluation_data
from weightport.detector.agreement import agreement
from weightport.detector.network import Detector
from weightport.detector.preprocessing import as_image
from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS
from weightport.reading.opening import open_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=8)
    arguments = parser.parse_args()
    trained = open_checkpoint(arguments.detector).checkpoint
    images = evaluation_data(arguments.data, "test").dataset.images[: arguments.images]
    pixels = [as_image(np.array(image.open())) for image in images]
    of_heads = [name for name in ALL_FIELDS if name not in (*BODY_FIELDS, "min_size", "anchor_sizes")]

    @cache
    def detections(values):
        conventions = trained.conventions.updated(dict(zip(of_heads, values, strict=True)))
        detector = Detector(replace(trained, conventions=conventions), fast=True)
        return [detector.detect([image])[0] for image in pixels]

    print(f"| From \\ to | {' | '.join(DETECTOR_LAYOUTS)} |\n|---|{'---|' * len(DETECTOR_LAYOUTS)}")
    for source in DETECTOR_LAYOUTS:
        # The plan for a stock ResNet-50 says what each target keeps, whatever the trained detector's depth.
        model = stock_model(source, "Faster R-CNN, FPN")
        before = detections(tuple(getattr(model.conventions, name) for name in of_heads))
        cells = []
        for target in DETECTOR_LAYOUTS:
            kept = planned(model, target).checkpoint.conventions
            alike = agreement(detections(tuple(getattr(kept, name) for name in of_heads)), before)
            cells.append("" if source == target else f"{alike.share:.0%}, IoU {alike.mean_iou:.3f}")
        print(f"| {source} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
