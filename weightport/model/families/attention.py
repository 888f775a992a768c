"""The transformer block that ViT and Swin share: attention, then a two-layer MLP, each after a norm."""

from collections.abc import Iterable, Iterator
from typing import Any

from weightport.model.family import Name
from weightport.model.slots import Slot, layer_norm, linear


def block_names(block: str, **ranges: Any) -> Iterator[Name]:
    yield from (Name(f"{block}.{layer}", "layernorm", **ranges) for layer in ("norm1", "norm2"))
    for layer in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"):
        yield Name(f"{block}.{layer}", "linear", **ranges)


def attention_slots(block: str, stage: str, width: int, positions: Iterable[Slot]) -> Iterator[Slot]:
    """The rows of `qkv` are all of q, then k, then v, with each head's rows together."""
    place: dict[str, Any] = {"block": block, "stage": stage}
    yield layer_norm(f"{block}.norm1", width, **place)
    yield linear(f"{block}.attn.qkv", width, 3 * width, needs_bias=False, bias_group="qkv", **place)
    yield from (slot._replace(**place) for slot in positions)
    yield linear(f"{block}.attn.proj", width, width, **place)


def mlp_slots(block: str, stage: str, width: int, hidden: int, *, gated: bool = False) -> Iterator[Slot]:
    """A gated one (SwiGLU) has the gate's rows first."""
    place: dict[str, Any] = {"block": block, "stage": stage}
    yield layer_norm(f"{block}.norm2", width, **place)
    yield linear(f"{block}.mlp.fc1", width, hidden * (1 + gated), **place)
    yield linear(f"{block}.mlp.fc2", hidden, width, **place)


def mlp_ratio(width: int, hidden: int) -> float:
    """Such that int(width * ratio) is `hidden`, as every framework computes it."""
    return hidden // width if hidden % width == 0 else (hidden + 0.5) / width
