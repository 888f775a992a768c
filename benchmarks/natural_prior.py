"""Compute the table of natural-photo statistics that the input-scale rule uses.

python -m benchmarks.natural_prior FOLDER_OF_PHOTOS
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from weightport.rules.patches import PRIOR, PRIOR_VERSION, PatchStatistics

SHORT_SIDE = 224  # about the scale at which ImageNet's random crops show a photo


def resized(path):
    image = Image.open(path).convert("RGB")
    size = [round(side * SHORT_SIDE / min(image.size)) for side in image.size]
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))


def main(folder):
    paths = sorted(Path(folder).rglob("*.jpg"))
    statistics = PatchStatistics.of(map(resized, paths), "natural photos")
    about = f"{len(paths)} COCO 2017 photos at short side {SHORT_SIDE}, by benchmarks/natural_prior.py"
    rows = ",\n".join(json.dumps(row) for row in statistics.covariance.round(3).tolist())
    head = json.dumps({"version": PRIOR_VERSION, "about": about, "mean": statistics.mean.round(3).tolist()})
    PRIOR.write_text(f'{head[:-1]},\n"covariance": [\n{rows}\n]}}\n')


if __name__ == "__main__":
    main(sys.argv[1])
