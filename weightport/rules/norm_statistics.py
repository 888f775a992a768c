"""Rules on the stored means and variances of batch norms."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.modules import Affine, BatchNorm
from weightport.model.words import CONVERT_AGAIN, counted


def repair_remedy(checkpoint: Checkpoint) -> str:
    return (
        f"{CONVERT_AGAIN}\nIf there is none, rebuild the statistics: "
        f"weightport repair {checkpoint.arguments} --calib PHOTOS -o OUT"
    )


@rule("swapped-statistics")
def swapped_statistics(checkpoint: Checkpoint) -> Iterator[Finding]:
    """A batch norm's mean and variance have changed places.

    The stored variance is negative in many channels, while the stored mean is negative in none.
    """
    swapped = [norm for _, norm in checkpoint.batch_norms() if _is_swapped(norm, checkpoint)]
    if swapped:
        first = swapped[0]
        negative = _negative_channels(first, checkpoint)
        yield Finding.error(
            "swapped-statistics",
            where=first.var.key,
            message=f"The mean and the variance are swapped in {counted(len(swapped), 'batch norm')}.",
            evidence=(
                f"{first.var.key} is negative in {negative} of {first.var.size} channels, "
                f"and {first.mean.key} in none.",
            ),
            items=tuple(norm.var.key for norm in swapped) if swapped[1:] else (),
            remedy="Swap them back in the script or mapping table that wrote this file. `weightport repair` "
            "does it in the file.",
        )


@rule("negative-variance")
def negative_variance(checkpoint: Checkpoint) -> Iterator[Finding]:
    """A batch norm has a variance that makes its output NaN: var + eps is not above zero.

    A small negative value alone is not reported, because exporters subtract eps from the variance.
    """
    bad = [
        (norm, count)
        for _, norm in checkpoint.batch_norms()
        if (count := _negative_channels(norm, checkpoint)) and not _is_swapped(norm, checkpoint)
    ]
    if bad:
        yield Finding.error(
            "negative-variance",
            where=bad[0][0].var.key,
            message=f"The variance is negative in {counted(len(bad), 'batch norm')}, "
            "which makes the output NaN.",
            items=tuple(f"{norm.var.key}: {count} of {norm.var.size} channels" for norm, count in bad),
            remedy=repair_remedy(checkpoint),
        )


@rule("lost-norm-statistics")
def lost_norm_statistics(checkpoint: Checkpoint) -> Iterator[Finding]:
    """Batch norms lost their running mean and variance, without having them folded into weight and bias.

    This is what a script does that copies parameters and forgets buffers. Nothing fails on loading.
    Activations then grow from layer to layer, to a loss of 1e13 at step 0, or shrink until the features
    ignore the image.

    Where a layout stores statistics, their absence shows in the file. A Detectron file never holds any, so
    there only `verify` can tell, by running the network. `repair` estimates them again from photos.
    """
    lost = norms_without_statistics(checkpoint)
    if not lost:
        return
    missing = isinstance(checkpoint.modules[lost[0]], Affine)
    keys = tuple(checkpoint.key_of(name) for name in lost)
    everywhere = len(lost) == sum(map(names.is_norm, checkpoint.modules))
    state = "missing from" if missing else "reset to constants in"
    otherwise = "\nIf these are group norms, or were folded, say so: --set norm=group or --set norm=folded"
    yield Finding.error(
        "lost-norm-statistics",
        where=keys[0],
        message=f"The running mean and variance are {state} {'all ' * everywhere}"
        f"{counted(len(lost), 'batch norm')}.",
        items=() if everywhere or not keys[1:] else keys,
        remedy=repair_remedy(checkpoint) + (otherwise if missing and everywhere else ""),
    )


def unswapped(checkpoint: Checkpoint) -> dict[str, BatchNorm]:
    """The norms whose mean and variance are swapped, put right."""
    return {
        name: replace(norm, mean=norm.var, var=norm.mean)
        for name, norm in checkpoint.batch_norms()
        if _is_swapped(norm, checkpoint)
    }


def norms_without_statistics(checkpoint: Checkpoint) -> list[str]:
    """Those that the file itself shows to have lost them."""
    missing = [n for n, m in checkpoint.modules.items() if isinstance(m, Affine) and m.statistics_missing]
    return missing or _reset_among_measured(checkpoint)


def has_measured_statistics(norm: object) -> bool:
    return (
        isinstance(norm, BatchNorm) and not norm.has_placeholder_statistics and bool(norm.var.float64().any())
    )


def has_usable_statistics(norm: BatchNorm, checkpoint: Checkpoint) -> bool:
    """They were measured, are finite, and no variance is negative."""
    return (
        has_measured_statistics(norm)
        and bool(np.isfinite([norm.mean.float64(), norm.var.float64()]).all())
        and not _negative_channels(norm, checkpoint)
    )


def _reset_among_measured(checkpoint: Checkpoint) -> list[str]:
    norms = dict(checkpoint.only("backbone").batch_norms())
    constant = [name for name, norm in norms.items() if not has_measured_statistics(norm)]
    if len(constant) == len(norms):
        return [name for name in constant if not norms[name].var.float64().any()]
    # Folded norms (variance 1 - eps) stay that way in the frozen first stages of a fine-tuned network.
    frozen = set(takewhile(lambda name: name in constant and 0 < norms[name].var.float64()[0] < 1, norms))
    return [name for name in constant if name not in frozen]


def _negative_channels(norm: BatchNorm, checkpoint: Checkpoint) -> int:
    return int(np.count_nonzero(norm.var.float64() + checkpoint.conventions.norm_eps <= 0))


def _is_swapped(norm: BatchNorm, checkpoint: Checkpoint) -> bool:
    often_negative = _negative_channels(norm, checkpoint) > 0.05 * norm.var.size
    return often_negative and bool(norm.mean.float64().min() >= 0)
