"""Pair layers by name, in the common case that two checkpoints differ by a prefix and perhaps a head."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from weightport.named_tensors.drafting.fusing import signature
from weightport.named_tensors.drafting.layers import Layer
from weightport.named_tensors.drafting.witnesses import Pair
from weightport.named_tensors.drafting.words import components

_Parts = tuple[str, ...]
_MOST_NAMESAKES = 64


def pairs_by_name(sources: Sequence[Layer], targets: Sequence[Layer]) -> list[Pair]:
    """Nothing, unless one prefix on each side is clearly best and what it leaves is of other shapes.

    Blocks that are counted from 1 on one side also share most names, but they leave one block on each side.
    """
    by_ending = defaultdict(list)
    for layer in sources:
        for prefix, ending in _cuts(layer):
            by_ending[ending, signature(layer)].append((prefix, layer))
    found: dict[tuple[_Parts, _Parts], list[Pair]] = defaultdict(list)
    for layer in targets:
        for prefix, ending in _cuts(layer):
            for theirs, source in by_ending[ending, signature(layer)][:_MOST_NAMESAKES]:
                if not prefix or prefix[-1:] != theirs[-1:]:
                    found[theirs, prefix].append((source, layer))
    ranked: list[list[Pair]] = [*sorted(found.values(), key=len, reverse=True), [], []]
    best, second = ranked[:2]
    paired = Counter(layer for pair in best for layer in pair)
    theirs_left, ours_left = ({signature(x) for x in side if x not in paired} for side in (sources, targets))
    is_shifted = theirs_left & ours_left & {signature(source) for source, _ in best}
    is_most = 2 * len(best) > min(len(sources), len(targets)) and len(best) > len(second)
    return best if is_most and not is_shifted and len(paired) == 2 * len(best) else []


def _cuts(layer: Layer) -> Iterator[tuple[_Parts, _Parts]]:
    """A prefix holds no number, except as the first entry of a `Sequential`."""
    parts = tuple(components(layer.name))
    for end, part in enumerate(parts):
        yield parts[:end], parts[end:]
        if part != "0" and any(map(str.isdigit, part)):
            break
