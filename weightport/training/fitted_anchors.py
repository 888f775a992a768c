"""Anchors for a new head that fit the dataset's objects, where the usual ones do not."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from weightport.datasets.dataset import Dataset
from weightport.datasets.geometry import sides_in_training
from weightport.datasets.rules.boxes import MANY_TINY, too_small_for
from weightport.model.convention_values import as_text
from weightport.model.conventions import Conventions
from weightport.model.findings import Finding, rule

# An anchor overlaps an object by 0.3, the most that background does, if their sides differ by this factor.
_REACH = 0.3**-0.5
_SMALLEST = 8  # pixels; smaller ones would leave gaps between the cells of the finest level
_SLENDER = 4  # the ratio of sides from which the usual shapes overlap an object by 0.5 at best


def with_fitted_anchors(conventions: Conventions, train: Dataset) -> Conventions:
    """Sizes are halved and never spread otherwise, so that every framework's config can still state them."""
    sides = sides_in_training(train, conventions.min_size or "native")[~train.objects.crowd]
    sides = sides[(sides > 0).all(axis=1)]
    if not len(sides):
        return conventions
    small, large = np.quantile(np.sqrt(sides.prod(axis=1)), [0.25, 0.98])
    sizes, fitted = np.array(conventions.anchor_sizes), {}
    if small * _REACH < sizes.min():
        while small < sizes.min() >= 2 * _SMALLEST and large < sizes.max() / 2 * _REACH:
            sizes = sizes / 2
            fitted["anchor_sizes"] = tuple(sizes.tolist())
    octaves = np.log2(sides[:, 1] / sides[:, 0])
    if np.mean(np.abs(octaves) > np.log2(_SLENDER)) > 0.25:
        count = len(conventions.anchor_ratios)
        typical = np.round(np.quantile(octaves, (np.arange(count) + 0.5) / count))
        if len(set(typical)) < count:
            typical = np.round(np.median(octaves)) + np.arange(count) - count // 2
        fitted["anchor_ratios"] = tuple((2.0**typical).tolist())
    return conventions.updated(
        {n: v for n, v in fitted.items() if conventions.source_of(n) != "flag"}, "embedded"
    )


def eased_by_anchors(findings: Iterable[Finding], used: Conventions, train: Dataset) -> Iterator[Finding]:
    """The data's checks judge objects by the usual anchors, and the run may have smaller ones."""
    for finding in findings:
        if (finding.rule, finding.severity) == ("tiny-object", "warning"):
            sides = sides_in_training(train, used.min_size or "native")[~train.objects.crowd]
            if too_small_for(smallest := min(used.anchor_sizes), sides).mean() < MANY_TINY:
                eased = f"This run's anchors start at {smallest:g} pixels, which suits most of the objects."
                yield replace(finding, severity="note", message=f"{finding.message} {eased}")
                continue
        yield finding


@rule("fitted-anchors")
def fitted_anchors(usual: Conventions, used: Conventions) -> Iterator[Finding]:
    """A new head gets other anchors than the usual ones, because those do not fit the dataset's objects.

    The sizes are halved, down to 8 pixels, when a quarter of the objects are too small for any anchor and
    the largest can spare it. The shapes follow the objects' when a quarter are more slender than 1 to 4. The
    anchors are stored with the weights. `--set anchor_sizes=...` and `--set anchor_ratios=...` overrule this.
    """
    names = [
        name for name in ("anchor_sizes", "anchor_ratios") if getattr(usual, name) != getattr(used, name)
    ]
    if names:
        evidence = tuple(f"{name}: {as_text(getattr(used, name))}" for name in names)
        yield Finding.note(
            "fitted-anchors", where="", message="The anchors are fitted to the objects.", evidence=evidence
        )
