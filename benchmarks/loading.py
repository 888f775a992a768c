"""How many augmented training images one core loads a second, with their masks.

python -m benchmarks.loading DATA/coco_person/annotations/person_keypoints_train2017.json
"""

import sys
import time
from dataclasses import replace
from functools import partial

import torch

from weightport.batches.examples import load_example, sampler_for
from weightport.batches.prefetch import prefetched
from weightport.batches.presets import PRESETS
from weightport.datasets.loading import training_data
from weightport.model.conventions import Conventions

IMAGES = 60

if __name__ == "__main__":
    torch.set_num_threads(1)
    train, conventions = training_data(sys.argv[1]).train, Conventions()
    load = partial(load_example, train, task="mask", conventions=conventions)
    for presets in ((), ("scale",), PRESETS):
        sampler = replace(sampler_for(train, conventions, 1), presets=presets)
        began = time.process_time()
        count = sum(1 for _ in prefetched(load, (sampler.picks(step)[0] for step in range(IMAGES)), 1))
        print(
            f"{','.join(presets) or 'none'}: {count / (time.process_time() - began):.1f} images a CPU-second"
        )
