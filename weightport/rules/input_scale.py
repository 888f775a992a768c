"""The range, mean and std of the input, from the first norm.

That norm's stored mean and variance are those of the first convolution's response to the training images, and
the response to photos can be predicted, for any way of normalising them, from a table of patch statistics.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import INPUT_PRESETS, InputConvention, Order
from weightport.model.findings import Finding, rule
from weightport.model.modules import Affine, BatchNorm, GroupNorm, Module
from weightport.rules.measurement import Confidence, Measurement, origin_of
from weightport.rules.norm_statistics import has_measured_statistics, has_usable_statistics
from weightport.rules.patches import PATCH_SIDE, PatchStatistics, natural_photos
from weightport.rules.untrained import Texture

GIVEN = "as given"
# The commonest come first.
_CANDIDATES = {
    **INPUT_PRESETS,
    "centred zero-to-one": InputConvention("RGB", 1, INPUT_PRESETS["imagenet"].mean, (1, 1, 1)),
}
# Of `misfit`. On photos the true convention scores under 0.08, and every other above 0.3.
GOOD_FIT, _LOOSE_FIT, _CLEAR_GAP = 0.15, 0.3, 0.2
# No set of training images has a contrast this many times that of photos, or this many times less.
_BEYOND_CONTRAST = 12
# The std of a trained stem's output is its norm's weight: 0.2 to 1.4 in the networks measured.
_USUAL_OUTPUT, _POSSIBLE_OUTPUT = (0.15, 3), (0.05, 8)
_OUTPUT_STD = "std of the stem's output"


@dataclass(frozen=True)
class ScaleMeasurement(Measurement):
    """
    Attributes:
        expected: the convention to use instead of the given one. None if nothing speaks against that.
        excess: how many times too large the given input is, if it is not the expected one.
    """

    expected: InputConvention | None = None
    excess: float = 1


def misfit(mean: np.ndarray, var: np.ndarray, stored_mean: np.ndarray, stored_var: np.ndarray) -> float:
    """The mean over live channels of log(1 + symmetric KL divergence) between two normal distributions."""
    live = live_channels(stored_var)
    var, stored_var = np.maximum(var[live], 1e-30), stored_var[live]
    shift = (mean[live] - stored_mean[live]) ** 2
    return float(np.log1p(((var + shift) / stored_var + (stored_var + shift) / var - 2) / 4).mean())


def live_channels(var: np.ndarray) -> np.ndarray:
    """Weight decay shrinks unused filters to nothing, and their statistics mean nothing."""
    return var > 1e-4 * np.quantile(var, 0.9)


def measure_input_scale(
    checkpoint: Checkpoint, order: Order, own_images: PatchStatistics | None = None
) -> Measurement:
    """`order` is the true channel order as far as known. `own_images` may be like the training images."""
    name = checkpoint.first_conv
    conv, norm = checkpoint.modules[name], checkpoint.modules.get(f"{name}.norm")
    if conv.weight.shape[1] != 3 or max(conv.weight.shape[2:]) > PATCH_SIDE:
        return Measurement.unknown("the first layer is not a small filter on three channels")
    if isinstance(norm, GroupNorm):
        return Measurement.unknown("group norms store no statistics")
    architecture = checkpoint.architecture
    if norm is None and (architecture.norm == "none" or not architecture.body.KNOWN_STEM_OUTPUT):
        return Measurement.unknown("the first layer has no norm")

    given = checkpoint.conventions.input
    candidates = {
        label: convention if convention.order == order else convention.flipped()
        for label, convention in {GIVEN: given, **_CANDIDATES}.items()
    }
    if isinstance(norm, BatchNorm) and has_usable_statistics(norm, checkpoint):
        return _from_statistics(checkpoint, norm, candidates, own_images)
    if has_measured_statistics(norm) or (isinstance(norm, Affine) and norm.statistics_missing):
        return Measurement.unknown("the first norm has no usable statistics")
    return _from_folded_norm(checkpoint, norm, candidates)


@rule("input-scale")
def input_scale(checkpoint: Checkpoint, measured: Measurement, remedy: str) -> Iterator[Finding]:
    """The pixels are scaled or centred otherwise than in training.

    The classic case is torchvision weights under Detectron's pixel settings, which makes the input 58 times
    too large. Activations can keep an ordinary size while accuracy falls to nothing.

    The first norm's stored statistics are compared with what natural photos would give under each usual
    convention. Training images of low contrast can pass for a smaller scale, so such a finding stays a
    warning until `verify --calib` confirms it, and goes away if your own images explain the statistics. A
    folded norm has no statistics, and shows only a gross error, by the size of its output. So does the
    first layer of a ViT, a Swin or a ConvNeXt.
    """
    if not isinstance(measured, ScaleMeasurement) or measured.expected is None:
        return
    yield Finding.hedged(
        "input-scale",
        measured.severity,
        "The input is",
        f"{scale_fault(measured.excess)} for these weights.",
        where=checkpoint.key_of(checkpoint.first_conv),
        evidence=(
            f"Given:    {checkpoint.conventions.input}; {origin_of(checkpoint, 'range', 'mean', 'std')}",
            f"Expected: {measured.expected}",
            measured.sentence,
        ),
        remedy=remedy,
    )


def scale_fault(excess: float) -> str:
    """In words, for an input that is `excess` times the expected one."""
    factor = max(excess, 1 / excess)
    if factor < 1.1:
        return "centred or scaled wrongly"
    return f"{factor:.{int(factor < 10)}f} times too {'large' if excess > 1 else 'small'}"


def _from_statistics(
    checkpoint: Checkpoint,
    norm: BatchNorm,
    candidates: dict[str, InputConvention],
    own_images: PatchStatistics | None,
) -> Measurement:
    stored_mean, stored_var = norm.mean.float64(), norm.var.float64()

    def misfits(images: PatchStatistics) -> dict[str, float]:
        return {
            label: misfit(*_response(checkpoint, convention, images), stored_mean, stored_var)
            for label, convention in candidates.items()
        }

    fits = {images: misfits(images) for images in (natural_photos(), own_images) if images}
    agreeing = [images for images, scores in fits.items() if _given_fits(scores)]
    images = min(agreeing or fits, key=lambda images: min(fits[images].values()))
    scores = fits[images]
    best, second = sorted(_CANDIDATES, key=scores.__getitem__)[:2]
    subject = f"on {images.name}, the statistics in {norm.var.key} have a misfit of"
    if agreeing:
        named = _is_alike(candidates[best], candidates[GIVEN])
        rival = second if named else best
        return ScaleMeasurement(
            best if named else GIVEN,
            "confident" if scores[GIVEN] <= GOOD_FIT else "probable",
            f"{subject} {scores[GIVEN]:.2f}, against {scores[rival]:.2f} for {rival}",
            scores,
            "misfit",
        )

    live = live_channels(stored_var)
    spread = _response(checkpoint, candidates[GIVEN], natural_photos())[1][live] / stored_var[live]
    excess = float(np.sqrt(np.median(spread)))
    gross = not 1 / _BEYOND_CONTRAST < excess < _BEYOND_CONTRAST
    evidence = f"{subject} {scores[best]:.2f} for {best} and {scores[GIVEN]:.2f} as given"
    if scores[best] <= _LOOSE_FIT:
        expected = candidates[best]
        excess = float(np.mean(expected.pixel_std) / np.mean(candidates[GIVEN].pixel_std))
        confirmed = own_images is not None and fits[own_images][best] <= _LOOSE_FIT
        low_contrast_would_do = excess > 1.5 and not gross and not confirmed
        sure = gross or (scores[best] <= GOOD_FIT and not low_contrast_would_do)
        confidence: Confidence = "confident" if sure else "probable"
        return ScaleMeasurement(best, confidence, evidence, scores, "misfit", expected, excess)
    if gross and excess > 0:
        expected = _shrunk(candidates[GIVEN], excess)
        fit = misfit(*_response(checkpoint, expected, natural_photos()), stored_mean, stored_var)
        confidence = "confident" if fit <= GOOD_FIT else "probable"
        evidence = f"{subject} {scores[GIVEN]:.2f} as given, and {fit:.2f} with the input rescaled"
        scores["other"] = fit
        return ScaleMeasurement("other", confidence, evidence, scores, "misfit", expected, excess)
    reason = f"{evidence}: the network was trained on other kinds of image"
    return Measurement.unknown(reason, scores, "misfit")


def _from_folded_norm(
    checkpoint: Checkpoint, norm: Module | None, candidates: dict[str, InputConvention]
) -> Measurement:
    texture = Texture.of(checkpoint.modules[checkpoint.first_conv].weight.load())
    if texture is None or texture.is_noise:
        return Measurement.unknown("the first layer has no statistics and looks untrained")
    gain = 1 if norm is None else np.abs(norm.weight.float64())
    scores = {}
    for label, convention in candidates.items():
        spread = gain * np.sqrt(_response(checkpoint, convention, natural_photos())[1])
        scores[label] = float(np.median(spread[live_channels(spread**2)])) if spread.any() else 0.0
    least, most = _USUAL_OUTPUT
    evidence = (
        f"on natural photos the output of {checkpoint.key_of(checkpoint.first_conv)} and its norm has a "
        f"std of {scores[GIVEN]:.2g}, where trained networks have {least} to {most}"
    )
    best = next((label for label in _CANDIDATES if least <= scores[label] <= most), None)
    if _POSSIBLE_OUTPUT[0] <= scores[GIVEN] <= _POSSIBLE_OUTPUT[1] or not scores[GIVEN]:
        reason = f"the norms are folded, so only a gross error would show; {evidence}"
        return Measurement.unknown(reason, scores, _OUTPUT_STD)
    expected = candidates[best] if best else _shrunk(candidates[GIVEN], scores[GIVEN])
    excess = scores[GIVEN] / (scores[best] if best else 1)
    return ScaleMeasurement(best or "other", "probable", evidence, scores, _OUTPUT_STD, expected, excess)


def _response(
    checkpoint: Checkpoint, convention: InputConvention, images: PatchStatistics
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each channel of the first convolution, on images normalised this way."""
    conv = checkpoint.modules[checkpoint.first_conv]
    to_rgb = slice(None, None, 1 if convention.order == "RGB" else -1)
    gain = 1 / np.array(convention.pixel_std)
    level = (images.mean[to_rgb] - convention.pixel_mean) * gain
    kernel = conv.weight.float64()
    mean = kernel.sum(axis=(2, 3)) @ level + (conv.bias.float64() if conv.bias else 0)
    return mean, images.variance_of((kernel * gain[:, None, None])[:, to_rgb])


def _given_fits(scores: dict[str, float]) -> bool:
    best = min(scores.values())
    return best <= _LOOSE_FIT and scores[GIVEN] <= best + _CLEAR_GAP


def _is_alike(first: InputConvention, second: InputConvention) -> bool:
    """Within what the statistics can resolve."""
    same_std = np.allclose(first.pixel_std, second.pixel_std, rtol=0.05)
    return same_std and np.allclose(first.pixel_mean, second.pixel_mean, atol=3)


def _shrunk(convention: InputConvention, factor: float) -> InputConvention:
    first, second, third = (float(f"{std * factor:.2g}") for std in convention.std)
    return InputConvention(convention.order, convention.range, convention.mean, (first, second, third))
