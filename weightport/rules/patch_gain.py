"""The scale of the input, from a first layer that cuts the image into patches and has no statistics.

Its gain is the size of its response to photos, over that of the bias and the positions that are added to it.
Trained bodies differ by a factor of four in that, so only a gross error shows.
"""

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import INPUT_PRESETS, InputConvention
from weightport.model.families.vit import POSITIONS
from weightport.rules.input_scale import GIVEN, ScaleMeasurement
from weightport.rules.measurement import Measurement
from weightport.rules.patches import PATCH_SIDE, natural_photos

_USUAL, _POSSIBLE = (0.4, 8), (0.1, 20)  # trained bodies have 0.6 to 3
_GROSS = 10  # times, between two conventions' stds
_UNIT = "gain of the first layer"


def cuts_patches(checkpoint: Checkpoint) -> bool:
    """Whether the first layer embeds RGB patches, in a body for which the bounds here were measured."""
    architecture = checkpoint.architecture
    first, is_known = architecture.slots[checkpoint.first_conv], architecture.body.KNOWN_STEM_OUTPUT
    return is_known and architecture.norm == "layer" and first.shape[1:] == (3, first.stride, first.stride)


def _response(kernel: np.ndarray, convention: InputConvention) -> float:
    """RMS, without the bias. A large patch is shrunk first, as photos look alike at any scale."""
    side, photos = kernel.shape[2], natural_photos()
    if side > PATCH_SIDE:
        cells = np.arange(side * PATCH_SIDE)
        overlaps = np.zeros((side, PATCH_SIDE))
        np.add.at(overlaps, (cells // PATCH_SIDE, cells // side), 1 / PATCH_SIDE)
        kernel = overlaps.T @ kernel @ overlaps
    to_rgb = slice(None, None, 1 if convention.order == "RGB" else -1)
    kernel = (kernel / np.array(convention.pixel_std)[:, None, None])[:, to_rgb]
    level = kernel.sum((2, 3)) @ (photos.mean - np.array(convention.pixel_mean)[to_rgb])
    return float(np.sqrt(np.mean(photos.variance_of(kernel) + level**2)))


def measure_patch_gain(checkpoint: Checkpoint) -> Measurement:
    layer, given = checkpoint.modules[checkpoint.first_conv], checkpoint.conventions.input
    kernel = layer.weight.float64()
    added = (
        layer.bias.float64() if layer.bias and layer.bias.shape == kernel.shape[:1] else np.zeros(len(kernel))
    )
    if (positions := checkpoint.modules.get(POSITIONS)) and positions.weight.shape[2:] == added.shape:
        added = added + positions.weight.load()[0, -256:]
    if not (floor := float(np.sqrt(np.mean(added**2)))):
        return Measurement.unknown("the first layer has no bias or positions to compare its output with")
    candidates = {GIVEN: given} | {
        label: preset if preset.order == given.order else preset.flipped()
        for label, preset in INPUT_PRESETS.items()
    }
    scores = {label: _response(kernel, convention) / floor for label, convention in candidates.items()}
    evidence = (
        f"on natural photos {layer.weight.key or 'the first layer'} responds with {scores[GIVEN]:.2g} times "
        "the size of its bias and positions, where trained bodies have 0.6 to 3"
    )
    for label, expected in candidates.items() if not _POSSIBLE[0] <= scores[GIVEN] <= _POSSIBLE[1] else ():
        excess = float(np.mean(expected.pixel_std) / np.mean(given.pixel_std))
        if _USUAL[0] <= scores[label] <= _USUAL[1] and max(excess, 1 / excess) > _GROSS:
            evidence += "; it does not show which of the usual means and stds they were trained with"
            return ScaleMeasurement(label, "confident", evidence, scores, _UNIT, expected, excess)
    return Measurement.unknown(f"only a gross error would show; {evidence}", scores, _UNIT)
