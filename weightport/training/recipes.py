"""Hyperparameters of the two recipes: weightport's AdamW, and the detection frameworks' SGD."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

WARMUP_START = 0.001  # of the full rate
DROP_AT = 0.8  # of the steps


@dataclass(frozen=True)
class Recipe:
    """An optimizer with its schedule and the defaults that go with it.

    Attributes:
        lr_per_image: the linear scaling rule's rate for a batch of one.
        linear_up_to: the batch size past which the rate stops growing.
        decay: "drop" is tenfold, at `DROP_AT`; "linear" runs down to zero.
        warmup_share: of the steps, up to 1000 of them.
        body_lr: each filter of the body moves at this share of the rate, in proportion to its own size.
            None gives all weights the same rate.
        clip_norm: the longest gradient.
        frozen_stages: 1 is the stem, and 2 is res2 as well.
        feature_rms: a new FPN is scaled to give features of this size on the first batch.
        foreground_share: the most of an image's RoIs that may be objects.
        loss_weights: by name; 1 for the rest.
    """

    optimizer: Literal["adamw", "sgd"]
    lr_per_image: float
    linear_up_to: int
    weight_decay: float
    decay: Literal["linear", "drop"]
    warmup_share: float
    body_lr: float | None = None
    clip_norm: float | None = None
    frozen_stages: int = 2
    feature_rms: float | None = None
    foreground_share: float = 0.25
    loss_weights: Mapping[str, float] = field(default_factory=dict)

    def lr_for(self, batch_size: int) -> float:
        return round(self.lr_per_image * min(batch_size, self.linear_up_to), 10)

    def lr_share(self, step: int, steps: int, warmup: int) -> float:
        """The share of the full rate at a step, counted from 0."""
        if self.decay == "drop":
            share = 0.1 if step >= round(DROP_AT * steps) else 1.0
        else:
            share = min(1.0, (steps - step) / max(steps - warmup, 1))
        if step < warmup:
            share *= WARMUP_START + (1 - WARMUP_START) * step / warmup
        return share


RECIPES = {
    "adamw": Recipe(
        optimizer="adamw",
        lr_per_image=0.000125,
        linear_up_to=8,
        weight_decay=0.05,
        decay="linear",
        warmup_share=0.1,
        body_lr=0.3,
        clip_norm=10,
        feature_rms=0.7,
        foreground_share=0.5,
        loss_weights={"box": 2},
    ),
    # Detectron2's defaults, with one drop of the rate in place of two.
    "sgd": Recipe(
        optimizer="sgd",
        lr_per_image=0.00125,
        linear_up_to=128,
        weight_decay=1e-4,
        decay="drop",
        warmup_share=1 / 6,
    ),
}
