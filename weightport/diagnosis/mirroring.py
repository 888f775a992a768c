"""Faults of a ViT or a Swin that its weights do not show, found by running it on mirrored images.

A trained body's map of a mirrored image is nearly the mirror of its map. Where it is not, each suspected
mistake is undone in turn, and one is named only if that clearly restores the symmetry.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from weightport.detector.tf32 import full_precision
from weightport.diagnosis.running import build_network, run_body
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.swin import BIAS_TABLE
from weightport.model.families.vit import POSITIONS, Vit
from weightport.model.findings import Finding, NotChecked, rule
from weightport.model.modules import Module, tensors_of
from weightport.model.words import CONVERT_AGAIN
from weightport.rules.attention import attention_blocks

_IMAGES = 2
# Healthy bodies score 0.77 or more on photos, and these mistakes 0.64 or less.
_SUSPECT, _CLEAR_GAIN, _SCRAMBLED, _TOO_CLOSE = 0.7, 0.1, 0.55, 0.05
_DINOV2 = (14, 37)  # its patch and its grid


class Mistake(NamedTuple):
    """`change` makes it and undoes it, in each tensor of a module whose name has one of the `endings`."""

    reason: str
    endings: tuple[str, ...]
    change: Callable[[np.ndarray], np.ndarray]


def _transposed_grid(table: np.ndarray) -> np.ndarray:
    rows = table.reshape(-1, table.shape[-1])
    side = math.isqrt(len(rows))
    tokens, grid = np.split(rows, [len(rows) - side**2])
    return np.concatenate([tokens, grid.reshape(side, side, -1).swapaxes(0, 1).reshape(grid.shape)]).reshape(
        table.shape
    )


MISTAKES = (
    Mistake("q and k are swapped", (".attn.qkv",), lambda t: t.reshape(3, -1)[[1, 0, 2]].reshape(t.shape)),
    Mistake("the positions' rows and columns are swapped", (POSITIONS, BIAS_TABLE), _transposed_grid),
    Mistake(
        "patch merging takes its four pixels row by row, and not column by column",
        (".downsample.norm", ".downsample.reduction"),
        lambda t: t.reshape(*t.shape[:-1], 4, -1)[..., [0, 2, 1, 3], :].reshape(t.shape),
    ),
)


def symmetry(checkpoint: Checkpoint, squares: Sequence[np.ndarray], device: torch.device) -> float:
    """The mean cosine between the last map and the mirrored image's, mirrored back, each less its mean."""
    with torch.no_grad(), full_precision():
        images = [*squares, *(square[:, ::-1] for square in squares)]
        *_, last = run_body(build_network(checkpoint.only("backbone"), device), images)[1].values()
        plain, mirrored = (last - last.mean((2, 3), keepdim=True)).chunk(2)
        return float(F.cosine_similarity(plain, mirrored.flip(3)).mean().nan_to_num())


def _undone(checkpoint: Checkpoint, mistake: Mistake) -> dict[str, Module]:
    return {
        name: replace(module, **{field: t.then(mistake.change) for field, t in tensors_of(module).items()})  # type: ignore[arg-type]
        for name, module in checkpoint.modules.items()
        if name.startswith("body.") and name.endswith(mistake.endings)
    }


@rule("scrambled-features")
def scrambled_features(
    checkpoint: Checkpoint, squares: Sequence[np.ndarray], device: torch.device
) -> Iterator[Finding]:
    """A ViT or a Swin does not see a mirrored image as the mirror of the image, and a known mistake is why.

    The mistakes tried are q swapped with k, positions with rows and columns swapped, and a Swin's four pixels
    merged in another order. One is named only if undoing it clearly restores the symmetry, so a body that is
    simply not symmetric raises no alarm. A DINOv2 that has lost its layer scales is a valid plain ViT, and is
    told by its shape and its low symmetry alone, as a warning.
    """
    squares = squares[:_IMAGES]
    if not attention_blocks(checkpoint) or (given := symmetry(checkpoint, squares, device)) >= _SUSPECT:
        return
    measured = f"The last map of a mirrored image agrees with the image's own at {given:.2f}"
    trials = [
        (symmetry(checkpoint.with_modules(changed), squares, device), mistake.reason, next(iter(changed)))
        for mistake in MISTAKES
        if (changed := _undone(checkpoint, mistake))
    ]
    (restored, reason, first), body = max(trials), checkpoint.architecture.body
    if restored - given >= _CLEAR_GAIN and restored >= _SCRAMBLED:
        rivals = [other for score, other, _ in trials if other != reason and restored - score < _TOO_CLOSE]
        yield Finding.error(
            "scrambled-features",
            where=checkpoint.key_of(first),
            message=f"The features are scrambled: {', or else '.join([reason, *rivals])}.",
            evidence=(f"{measured}, and at {restored:.2f} with that undone.",),
            remedy=CONVERT_AGAIN,
        )
    elif (
        isinstance(body, Vit)
        and (body.patch, body.grid) == _DINOV2
        and not body.layer_scale
        and given < _SCRAMBLED
    ):
        yield Finding.warning(
            "scrambled-features",
            where=checkpoint.key_of("body.blocks.0.attn.proj"),
            message="This looks like a DINOv2 whose layer scales were dropped, and not folded in.",
            evidence=(f"{measured}, where DINOv2 has 0.8 or more.",),
            remedy=f"{CONVERT_AGAIN} It folds them in.",
        )


def unseen(checkpoint: Checkpoint) -> list[NotChecked]:
    """What neither the weights nor a run can show of a body with layer norms."""
    if checkpoint.architecture.norm != "layer":
        return []
    reason = (
        "nothing in the file shows a wrong eps, activation, or rule for other image sizes; --against does"
    )
    skipped = [NotChecked("config-mismatch", reason)]
    if attention_blocks(checkpoint):
        skipped.append(
            NotChecked("scrambled-features", "q swapped with k does not always show; --against finds it")
        )
    return skipped
