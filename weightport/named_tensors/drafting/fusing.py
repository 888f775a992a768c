"""Takes layers such as q, k and v together, where the other side holds them as one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from weightport.named_tensors.drafting.axes import Shape, sizes_of
from weightport.named_tensors.drafting.layers import Layer
from weightport.named_tensors.drafting.words import Tokens, lexicon

Signature = tuple[str, Shape]


def signature(layer: Layer) -> Signature:
    """What two layers must share to be paired."""
    if layer.pieces:
        sizes = [signature(piece)[1] for piece in layer.pieces]
        return "weight", (sum(own[0] for own in sizes), *sizes[0][1:])
    role = "weight" if "weight" in layer.tensors or "mean" in layer.tensors else next(iter(layer.tensors))
    return role if layer.main.is_float else "integers", sizes_of(layer.main.shape, layer.axes)


def fused_like(layers: Sequence[Layer], others: Sequence[Layer]) -> list[Layer]:
    """Pieces are fused only while the other side has too few of them, and too many of their sum."""
    surplus = Counter(map(signature, layers))
    surplus.subtract(map(signature, others))
    replaced: dict[Layer, Layer | None] = {}
    for word, parts in lexicon().fused.items():
        # Where only some attention layers are fused, it is those that attend to their own input.
        for whole in sorted(_groups(layers, word, parts), key=lambda whole: "cross" in whole.words):
            pieces = whole.pieces
            is_spare = all(surplus[signature(piece)] > 0 and piece not in replaced for piece in pieces)
            if is_spare and surplus[signature(whole)] < 0:
                surplus.subtract(map(signature, pieces))
                surplus[signature(whole)] += 1
                replaced |= dict.fromkeys(pieces) | {pieces[0]: whole}
    return [kept for layer in layers if (kept := replaced.get(layer, layer))]


def _groups(layers: Sequence[Layer], word: str, parts: Sequence[str]) -> list[Layer]:
    found: dict[Tokens, dict[str, Layer]] = defaultdict(dict)
    for layer in (layer for layer in layers if "weight" in layer.tensors and len(signature(layer)[1]) > 1):
        places = [at for at, token in enumerate(layer.path) if token in parts]
        for at in places[-1:]:
            found[(*layer.path[:at], word, *layer.path[at + 1 :])][str(layer.path[at])] = layer
    groups = {
        path: tuple(own[part] for part in parts) for path, own in found.items() if len(own) == len(parts)
    }
    return [
        replace(pieces[0], path=path, pieces=pieces)
        for path, pieces in groups.items()
        if len({(signature(p)[1][1:], p.axes, p.main.dtype) for p in pieces}) == 1
    ]
