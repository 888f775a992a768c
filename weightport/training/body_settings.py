"""The settings that depend on the kind of body: its rates by depth, drop path, and checkpointing."""

from collections.abc import Mapping
from typing import Any

from weightport.detector.bodies.timm_body import can_recompute, drop_paths
from weightport.model.architecture import Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.families.timm_body import TimmBody
from weightport.training.recipes import Recipe

BODY_SETTINGS = ("body_lr", "layer_decay", "drop_path", "checkpointing")
# The last block's share of the rate, and the first block's share of that. docs/figures/training.md has
# how those for bodies with stages were chosen. Those for bodies of one stride, such as a ViT, are not tuned.
_STAGED_SHARES, _PLAIN_SHARES = (0.8, 0.3), (0.4, 0.1)
_DROP_PATH, _EPOCHS_FOR_DROP_PATH = 0.1, 10


def block_names(architecture: Architecture) -> list[str]:
    return list(dict.fromkeys(slot.block for slot in architecture.body.slots() if slot.block))


def body_settings(checkpoint: Checkpoint, recipe: Recipe, epochs: float) -> dict[str, tuple[Any, str]]:
    """Each value with its reason. A body with batch norms has none: its filters move by their own size."""
    architecture = checkpoint.architecture
    if architecture.norm != "layer" or recipe.optimizer != "adamw":
        return {}
    blocks = max(len(block_names(architecture)), 1)
    is_long = epochs >= _EPOCHS_FOR_DROP_PATH
    drop_path = _DROP_PATH * is_long, f"{_DROP_PATH} from {_EPOCHS_FOR_DROP_PATH} epochs on"
    if is_long and isinstance(architecture.body, TimmBody) and not drop_paths(architecture.body, _DROP_PATH):
        drop_path = 0.0, "timm's model has none"
    is_staged = len({feature.stride for feature in architecture.body.features()}) > 1
    last, first = _STAGED_SHARES if is_staged else _PLAIN_SHARES
    return {
        "body_lr": (last, "of the rate, for the last block of a body with layer norms"),
        "layer_decay": (
            round(first ** (1 / blocks), 2),
            f"{first:g} times as much, {blocks} blocks earlier",
        ),
        "drop_path": drop_path,
    }


def check_body_settings(given: Mapping[str, Any], checkpoint: Checkpoint, norms: str) -> None:
    """Refuse a setting that this body cannot use."""
    body, has_blocks = checkpoint.architecture.body, bool(block_names(checkpoint.architecture))
    if isinstance(body, TimmBody):
        _check_timm_has(given, body)
    elif given.get("checkpointing") and not has_blocks:
        raise WeightportError(
            f"--checkpointing computes a body's blocks again, and a {body} has none.",
            "To save memory, use --accumulate or a smaller --image-size.",
        )
    elif given.get("drop_path") and checkpoint.architecture.norm != "layer":
        raise WeightportError(
            f"A {body} has no drop path. Bodies with layer norms have it, such as ViT, Swin and ConvNeXt.",
            "Leave --drop-path out.",
        )
    if given.get("layer_decay", 1) < 1 and not has_blocks:
        raise WeightportError(
            f"--layer-decay lowers the rate from block to block, and a {body} has no blocks.",
            "Leave --layer-decay out. --body-lr lowers the rate of the whole body.",
        )
    if given.get("checkpointing") and norms == "trained":
        raise WeightportError(
            "--checkpointing runs each block twice, so batch norms that train would count each batch twice.",
            "Add --norms affine, or leave --checkpointing out.",
        )


def _check_timm_has(given: Mapping[str, Any], body: TimmBody) -> None:
    if given.get("checkpointing") and not can_recompute(body):
        raise WeightportError(
            f"timm has no activation checkpointing for {body.name}.",
            "Leave --checkpointing out. To save memory, use --accumulate or a smaller --image-size.",
        )
    if given.get("drop_path") and not drop_paths(body, given["drop_path"]):
        raise WeightportError(f"timm has no drop path for {body.name}.", "Leave --drop-path out.")
