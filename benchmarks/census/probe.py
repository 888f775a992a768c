"""The run on which both sides are compared, and where the framework's side of it is cached."""

from hashlib import sha256
from pathlib import Path

import numpy as np

from benchmarks.census.cache import Model
from benchmarks.census.heads import gains_of

ROOT = Path(__file__).parents[2]
PROBE = ROOT / "tests" / "data" / "recordings" / "probe.png"
# The heads' work grows with these. Their stock values are checked as numbers.
LIMITS = {"proposals_after_nms": 64, "max_detections": 20}
LOWEST_SCORE = 0.05  # that `predict` returns by default
_VERSION = 1  # raise it when weights are drawn or scaled in another way


def is_lively(scores: np.ndarray) -> bool:
    """Ten that are clear of the threshold, and not so near 1 that any logits would give them."""
    return len(scores) >= 10 and scores[9] > LOWEST_SCORE + 0.01 and scores[4] < 0.99


def recording_path(model: Model, ending: str) -> Path:
    """The same for all models that the framework runs alike."""
    causes = (_VERSION, LIMITS, model.inference, model.listing, gains_of(model.listing))
    return model.folder / "detections" / (sha256(repr(causes).encode()).hexdigest()[:16] + ending)
