"""Adapt the first layer to images with another number of bands."""

from dataclasses import replace

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import INPUT_PRESETS, InputConvention
from weightport.model.modules import Affine, BatchNorm, Conv
from weightport.passes.arithmetic import computed
from weightport.passes.inputs import fold_input


def band_mixture(old: int, new: int) -> np.ndarray:
    """(old, new): what each old band is fed, as an average of the new ones. So grey stays the same grey.

    Bands that both have keep their place, and each further one gets an equal share of every old band.
    """
    mixture, shared = np.full((old, new), 1 / new), min(old, new)
    mixture[:shared, :shared] = np.eye(shared) * shared / new
    return mixture


def with_bands(checkpoint: Checkpoint, target: InputConvention) -> Checkpoint:
    """The network that takes `target`, and answers an image whose bands are all equal as this one does."""
    source, name = checkpoint.conventions.input, checkpoint.first_conv
    source = source if source.order == "RGB" else source.flipped()
    mixture = band_mixture(source.bands, target.bands)
    mixed_mean = tuple((mixture @ target.pixel_mean).tolist())
    checkpoint = taking(checkpoint, InputConvention("RGB", 255, mixed_mean, source.pixel_std))
    conv = checkpoint.modules[name]
    assert isinstance(conv, Conv)
    gains = mixture * target.pixel_std / np.array(source.pixel_std)[:, None]
    shape = (conv.weight.shape[0], target.bands, *conv.weight.shape[2:])
    weight = computed(conv.weight, lambda: np.einsum("oshw,sn->onhw", conv.weight.float64(), gains), shape)
    return replace(
        checkpoint,
        modules={**checkpoint.modules, name: Conv(weight, conv.bias)},
        conventions=checkpoint.conventions.with_input(target),
        stated=tuple(pair for pair in checkpoint.stated if pair[0] != "body.in_channels"),
    )


def standardised(checkpoint: Checkpoint, measured: InputConvention) -> Checkpoint:
    """The network to which bands with this mean and std look as bright and as varied as photos did."""
    photos = taking(checkpoint, INPUT_PRESETS["imagenet"].for_bands(measured.bands))
    return replace(photos, conventions=photos.conventions.with_input(measured))


def absorbs_mean(checkpoint: Checkpoint) -> bool:
    """Whether the first layer has a bias, or a norm, into which a change of the pixel mean folds."""
    name = checkpoint.first_conv
    norm = checkpoint.modules.get(f"{name}.norm")
    return checkpoint.modules[name].bias is not None or isinstance(norm, BatchNorm | Affine)


def taking(checkpoint: Checkpoint, target: InputConvention) -> Checkpoint:
    """As `fold_input`, except that a mean which nothing can absorb is just replaced."""
    if not absorbs_mean(checkpoint):
        own = checkpoint.conventions.input
        mean = target.pixel_mean if own.order == target.order else target.pixel_mean[::-1]
        own = InputConvention(own.order, 255, mean, own.pixel_std)
        checkpoint = replace(checkpoint, conventions=checkpoint.conventions.with_input(own))
    return fold_input(checkpoint, target)
