"""Finding the layer whose output its norm's statistics do not describe, and why."""

from collections.abc import Iterator

import numpy as np

from weightport.diagnosis.probes import Fit, Run, mean_correlation
from weightport.diagnosis.running import layer_key
from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.modules import BatchNorm, Conv
from weightport.model.shapes import layer_of
from weightport.rules.input_scale import GOOD_FIT, live_channels, misfit
from weightport.rules.norm_statistics import repair_remedy

# Correlations of channel means. Fine-tuning with frozen statistics takes a layer down to about 0.3.
_UNRELATED, _RELATED, _CLOSE = 0.28, 0.6, 0.75
_FEWEST_CHANNELS = 32  # with fewer, a correlation is mostly chance
_NOTICEABLE, _GROSS = 0.25, 1.0  # misfits
_OTHER_SPREADS = {
    "standard deviations": lambda stored: stored**2,
    "inverse standard deviations": lambda stored: stored**-2.0,
    "inverse variances": lambda stored: 1 / stored,
}
_CONVERT_AGAIN = (
    "Convert again from the source. To see what went wrong: weightport verify {} --against SOURCE"
)


@rule("statistics-mismatch")
def statistics_mismatch(checkpoint: Checkpoint, run: Run) -> Iterator[Finding]:
    """A batch norm's stored statistics do not describe its input, though earlier norms' do.

    So this layer is not the one that was trained. It is an error when a known mistake explains the
    statistics: a kernel with its input and output axes swapped, two tensors in each other's places, or a std
    stored as the variance. An abrupt mismatch that nothing explains is a warning.

    Fine-tuning with frozen statistics makes them drift in many layers at once, which is not reported.
    """
    norms, fits, architecture = list(run.fits), list(run.fits.values()), checkpoint.architecture
    for index, (name, fit) in enumerate(run.fits.items()):
        norm = checkpoint.modules[name]
        assert isinstance(norm, BatchNorm)
        if index == 0 or live_channels(norm.var.float64()).sum() < _FEWEST_CHANNELS:
            continue
        before, after = fits[max(index - 3, 1) : index], fits[index + 1 : index + 9]
        unrelated = fit.correlation < _UNRELATED and fit.misfit > _NOTICEABLE
        reason = _reason(checkpoint, run, name, norm) if unrelated else None
        early = architecture.slots[name].stage == architecture.body.features()[0].name
        abrupt = _typical(before) >= _CLOSE and (early or _typical(after) >= _RELATED - 0.1)
        worst_before = max(earlier.misfit for earlier in fits[max(index - 4, 0) : index])
        gross = fit.misfit > max(_GROSS, 5 * worst_before)
        if not (reason or (unrelated and abrupt) or gross):
            continue
        key = layer_key(checkpoint, layer_of(name))
        previous = checkpoint.key_of(norms[index - 1])
        yield Finding(
            "statistics-mismatch",
            "error" if reason else "warning",
            where=key,
            message=reason or f"{key}, or the norm before it, is probably not the one that was trained.",
            evidence=(
                f"The stored statistics ({norm.mean.key}) do not describe what arrives there: misfit "
                f"{fit.misfit:.2f}, and a correlation of {fit.correlation:.2f} between the channels' means.",
                f"One norm earlier, at {previous}, the misfit is {fits[index - 1].misfit:.2f}.",
            ),
            remedy=_CONVERT_AGAIN.format(checkpoint.arguments),
        )
        return


def other_spread(checkpoint: Checkpoint, run: Run) -> Iterator[Finding]:
    """statistics-mismatch, where the first norm's variance is some other measure of spread."""
    name = next(iter(run.fits), "")
    norm = checkpoint.modules.get(name)
    if not isinstance(norm, BatchNorm):
        return
    seen, stored = run.inputs[name], norm.var.float64()
    live = live_channels(seen.var) & (stored > 0)
    if not live.any():
        return
    for label, to_variance in _OTHER_SPREADS.items():
        score = misfit(seen.mean[live], seen.var[live], norm.mean.float64()[live], to_variance(stored[live]))
        if score < min(GOOD_FIT, run.fits[name].misfit / 2):
            yield Finding.error(
                "statistics-mismatch",
                where=norm.var.key,
                message=f"The batch norms hold {label} where variances belong.",
                evidence=(
                    f"Read that way, {norm.var.key} has a misfit of {score:.2f}; "
                    f"as a variance, {run.fits[name].misfit:.2f}.",
                ),
                remedy=repair_remedy(checkpoint),
            )


def _typical(fits: list[Fit]) -> float:
    return float(np.median([fit.correlation for fit in fits] or 1))


def _reason(checkpoint: Checkpoint, run: Run, name: str, norm: BatchNorm) -> str | None:
    """The known mistake that accounts best for the stored means of this norm, if any does."""
    score, reason = max(_explanations(checkpoint, run, name, norm), default=(0, None))
    return reason if score >= _RELATED else None


def _explanations(
    checkpoint: Checkpoint, run: Run, name: str, norm: BatchNorm
) -> Iterator[tuple[float, str]]:
    layer, mean, var = layer_of(name), norm.mean.float64(), norm.var.float64()
    for other_name, other in checkpoint.batch_norms():
        if other_name != name and other.mean.shape == norm.mean.shape and other_name in run.fits:
            score = mean_correlation(run.inputs[name].mean, other.mean.float64(), other.var.float64())
            # Norms on one residual path resemble each other, so that one must not fit where it stands.
            if run.fits[other_name].correlation < _RELATED:
                keys = f"{norm.weight.key} and {other.weight.key}"
                yield score, f"The norms of {keys} are in each other's places."

    conv = checkpoint.modules.get(layer)
    if not isinstance(conv, Conv) or not name.endswith(".norm"):
        return
    arriving = run.inputs[layer].mean

    def score_of(sums: np.ndarray) -> float:
        """sums: (out, in / groups), a kernel summed over its window."""
        groups = arriving.reshape(-1, sums.shape[1])
        predicted = (sums * groups.repeat(len(sums) // len(groups), axis=0)).sum(axis=1)
        return mean_correlation(predicted, mean, var)

    key = conv.weight.key
    if conv.weight.shape[0] == conv.weight.shape[1]:
        transposed = conv.weight.float64().sum(axis=(2, 3)).T
        yield score_of(transposed), f"{key} is transposed: its input and output axes are swapped."
    for other_name, rival in checkpoint.modules.items():
        if other_name != layer and rival.weight.shape == conv.weight.shape:
            score = score_of(rival.weight.float64().sum(axis=(2, 3)))
            yield score, f"{key} is swapped: the kernel that belongs there is stored as {rival.weight.key}."
