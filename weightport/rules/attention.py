"""Whether q, k, v and the projection after them are where they belong, and how many heads they make.

Within a head, training makes the rows of q resemble each other as those of k do, and the rows of v as the
projection's columns do. That is a block's pairing: the correlation between the two sets of cosines. A
misplaced tensor has no partner, so its pairing is 0. A mistake is named only if undoing it restores that.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Finding, rule
from weightport.model.words import CONVERT_AGAIN, counted
from weightport.rules.measurement import Advice, Measurement, origin_of

# Trained blocks pair at 0.17 or more, and misplaced ones within 0.04 of nothing.
_UNPAIRED, _PAIRED = 0.1, 0.15
_FEWEST_PAIRS = 1000  # with fewer, chance alone comes near those bounds
_ROWS = 256  # of each matrix: enough to tell, and quick
_ROWS_FOR_HEADS, _HEAD_WIDTHS, _BLOCKS_FOR_HEADS, _CLEAR_VOTE = 384, range(16, 193), 6, 0.66

_Rearrangement = Callable[
    [np.ndarray, int], np.ndarray
]  # of a fused (3 * width, width), given the head count


def _regrouped(*axes: int) -> _Rearrangement:
    """Rows that count (third, head, channel) are put in the order of `axes`."""

    def regroup(rows: np.ndarray, heads: int) -> np.ndarray:
        return (
            rows.reshape(3, heads, -1, *rows.shape[1:])
            .transpose(*axes, *range(3, rows.ndim + 2))
            .reshape(rows.shape)
        )

    return regroup


def _in_order(*thirds: int) -> _Rearrangement:
    return lambda rows, heads: rows.reshape(3, -1, *rows.shape[1:])[list(thirds)].reshape(rows.shape)


# What scripts do to the rows of a fused layer, and of its bias.
ROW_MISTAKES: dict[str, _Rearrangement] = {
    "k and v are swapped": _in_order(0, 2, 1),
    "q and v are swapped": _in_order(2, 1, 0),
    "q, k and v are interleaved head by head": _regrouped(1, 0, 2),
    "q, k and v are interleaved channel by channel": _regrouped(1, 2, 0),
}


class Attention(NamedTuple):
    """
    Attributes:
        block: the canonical name.
        qkv: (3 * width, width).
        projection: (width, width).
    """

    block: str
    heads: int
    qkv: np.ndarray
    projection: np.ndarray


def attention_blocks(checkpoint: Checkpoint) -> dict[str, int]:
    """The head count of each block that has both its layers, in their shapes."""
    slots, modules, blocks = checkpoint.architecture.slots, checkpoint.modules, {}
    for block in (
        slot.block for name, slot in slots.items() if name.startswith("body.") and name.endswith(".qkv")
    ):
        layers, table = (
            (f"{block}.attn.qkv", f"{block}.attn.proj"),
            slots.get(f"{block}.attn.relative_position_bias_table"),
        )
        heads = table.shape[1] if table else checkpoint.conventions.attention_heads
        is_whole = all(name in modules and modules[name].weight.shape == slots[name].shape for name in layers)
        if is_whole and heads and slots[layers[1]].outputs % heads == 0:
            blocks[block] = heads
    return blocks


def _attention(checkpoint: Checkpoint, block: str, heads: int) -> Attention:
    qkv, projection = (
        np.asarray(checkpoint.modules[f"{block}.attn.{n}"].weight.load(), np.float32) for n in ("qkv", "proj")
    )
    return Attention(block, heads, qkv, projection)


def _cosines(rows: np.ndarray, group: int) -> np.ndarray:
    """(groups, group, group), between the rows of each group."""
    rows = rows / np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-30)[:, None]
    grouped = rows.reshape(-1, group, rows.shape[1])
    return grouped @ grouped.swapaxes(1, 2)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(first.ravel(), second.ravel())[0, 1]))


def _pairing(first: np.ndarray, second: np.ndarray, heads: int) -> float:
    width = len(first) // heads
    above, rows = np.triu_indices(width, 1), max(_ROWS // width, 1) * width
    one, other = (_cosines(matrix[:rows], width)[:, above[0], above[1]] for matrix in (first, second))
    return _correlation(one, other)


def _pairings(qkv: np.ndarray, columns: np.ndarray, heads: int) -> tuple[float, float]:
    """Of q with k, and of v with the projection's `columns`."""
    q, k, v = np.split(qkv, 3)
    return _pairing(q, k, heads), _pairing(v, columns, heads)


def _undone(attention: Attention, scale: np.ndarray) -> Iterator[tuple[str, tuple[float, float]]]:
    """Each mistake, with the pairings once it is undone. `scale` is the layer scale."""
    _, heads, qkv, projection = attention
    for reason, mistake in ROW_MISTAKES.items():
        restored = qkv[np.argsort(mistake(np.arange(len(qkv)), heads))]
        yield reason, _pairings(restored, projection.T * scale, heads)
    for restored in (qkv.reshape(qkv.shape[::-1]).T, qkv.T.reshape(qkv.shape)):
        yield (
            "qkv was reshaped where it had to be transposed",
            _pairings(restored, projection.T * scale, heads),
        )
    q, k, v = ((third, third.T) for third in np.split(qkv, 3))
    columns, turns = (projection.T * scale, projection * scale), list(product((0, 1), (0, 1)))
    first = {(a, b): _pairing(q[a], k[b], heads) for a, b in turns}
    second = {(a, b): _pairing(v[a], columns[b], heads) for a, b in turns}
    # Two transposed layers pair as well, as they share an input. v shares it too, and shows which is upright.
    inputs = {
        ((a, b), c): sum(abs(_pairing(layer.T, v[c].T, heads)) for layer in (q[a], k[b]))
        for a, b in turns
        for c in (0, 1)
    }
    layers = ("q", "k", "v", "the output projection")
    for one, other in list(product(turns, turns))[1:]:
        if inputs[one, other[0]] < inputs[(1 - one[0], 1 - one[1]), other[0]]:
            continue
        turned = [layer for layer, is_turned in zip(layers, one + other, strict=True) if is_turned]
        listed = " and ".join(filter(None, (", ".join(turned[:-1]), turned[-1])))
        yield f"{listed} {'are' if turned[1:] else 'is'} transposed", (first[one], second[other])


def _scale_of(checkpoint: Checkpoint, block: str) -> np.ndarray:
    scale = checkpoint.modules.get(f"{block}.ls1.gamma")
    width = checkpoint.modules[f"{block}.attn.proj"].weight.shape[:1]
    return (
        scale.weight.load().astype(np.float32)
        if scale and scale.weight.shape == width
        else np.ones(width, np.float32)
    )


def _merit(reason: str, blocks: list[tuple[str, float, float]]) -> tuple[float, ...]:
    transposed = reason.count(",") + reason.count(" and ") if reason.endswith("are transposed") else 0
    return len(blocks), -transposed, sum(restored for _, _, restored in blocks)


@rule("attention-layout")
def attention_layout(checkpoint: Checkpoint) -> Iterator[Finding]:
    """In a ViT or a Swin, q, k and v are swapped, interleaved or transposed, or the projection after them is.

    All of these load without a word, since the shapes are equal, and the features are then unrelated to the
    source's. Within a head, training pairs the rows of q with those of k, and the rows of v with the
    projection's columns. A block is reported only if that pairing is absent, and undoing a known mistake
    restores it. A swap of q with k keeps the pairing; `scrambled-features` looks for that.
    """
    found: dict[str, list[tuple[str, float, float]]] = defaultdict(list)
    for block, heads in attention_blocks(checkpoint).items():
        attention, scale = _attention(checkpoint, block, heads), _scale_of(checkpoint, block)
        width = len(scale) // heads
        if min(heads, max(_ROWS // width, 1)) * width * (width - 1) // 2 < _FEWEST_PAIRS:
            continue
        columns = attention.projection.T[: max(_ROWS, width)] * scale
        if (given := min(_pairings(attention.qkv, columns, heads))) < _UNPAIRED:
            for reason, restored in _undone(attention, scale):
                found[reason] += [(block, given, min(restored))] * (min(restored) >= _PAIRED)
    # Several mistakes may explain one block. A script makes the same one everywhere.
    while blocks := found.get(reason := max(found, key=lambda one: _merit(one, found[one]), default="")):
        explained = {block for block, _, _ in blocks}
        found = {one: [case for case in cases if case[0] not in explained] for one, cases in found.items()}
        layer = "proj" if reason.startswith("the output") else "qkv"
        keys = [checkpoint.key_of(f"{block}.attn.{layer}") for block, _, _ in blocks]
        given, restored_pairing = np.median([pairings for _, *pairings in blocks], axis=0)
        yield Finding.error(
            "attention-layout",
            where=keys[0],
            message=f"In {counted(len(keys), 'block')}, {reason}.",
            evidence=(
                f"Within a head, q correlates with k, and v with the output projection. The weaker is "
                f"{given:.2f} as stored, and {restored_pairing:.2f} with that undone. "
                "Trained blocks have 0.17 or more.",
            ),
            items=tuple(keys) if keys[1:] else (),
            remedy=f"{CONVERT_AGAIN} A fused layer holds all of q, then k, then v, each as (out, in).",
        )


def _fits_of_groups(agreement: np.ndarray, sides: list[int]) -> dict[int, float]:
    """For groups of each size: how the `agreement` of two rows correlates with their being in one group."""
    rows = len(agreement)
    pairs = agreement[~np.eye(rows, dtype=bool)]
    centred = (agreement - pairs.mean()) / max(pairs.std(), 1e-9)
    np.fill_diagonal(centred, 0)
    fits = {}
    for side in sides:
        groups = [centred[at : at + side, at : at + side] for at in range(0, rows, side)]
        inside = sum(group.size - len(group) for group in groups)
        fits[side] = float(sum(map(np.sum, groups)) / np.sqrt(inside * (pairs.size - inside)))
    return fits


def measure_heads(checkpoint: Checkpoint) -> Measurement:
    """A ViT's. Two rows' cosines in q and in k agree in sign only where the rows are of one head."""
    blocks = list(attention_blocks(checkpoint).items())
    votes: list[int] = []
    for block, heads in blocks[:: max(len(blocks) // _BLOCKS_FOR_HEADS, 1)]:
        attention = _attention(checkpoint, block, heads)
        width = len(attention.projection)
        rows = min(width, _ROWS_FOR_HEADS)
        columns = attention.projection.T[:rows] * _scale_of(checkpoint, block)
        q, k, v, out = (_cosines(matrix[:rows], rows)[0] for matrix in (*np.split(attention.qkv, 3), columns))
        agreement = np.sign(q * k) + np.sign(v * out)
        fits = _fits_of_groups(
            agreement, [side for side in _HEAD_WIDTHS if width % side == 0 and side < rows]
        )
        if fits and max(fits.values()) * np.sqrt(rows * (rows - 1) / 2) > 10:  # standard errors
            votes.append(width // max(fits, key=fits.__getitem__))
    if not votes:
        return Measurement.unknown("in no block do the weights of q, k and v fall into heads")
    shares = {str(count): votes.count(count) / len(votes) for count in sorted(set(votes))}
    best = max(shares, key=shares.__getitem__)
    tried = f"{votes.count(int(best))} of {len(votes)} blocks tried"
    evidence = f"the rows of q, k and v fall into {best} groups in {tried}"
    if shares[best] < _CLEAR_VOTE or len(votes) < 3:
        return Measurement.unknown(evidence, shares, "share of blocks")
    return Measurement(best, "confident", evidence, shares, "share of blocks")


@rule("attention-heads")
def attention_heads(checkpoint: Checkpoint, measured: Measurement, advice: Advice) -> Iterator[Finding]:
    """A ViT is run with another number of heads than it was trained with.

    No shape shows the count. Without a config, heads are taken to be 64 wide, but for the published widths
    that have 16 heads. The weights show it: rows of one head resemble each other in the same way in q as in
    k. With half or twice the heads, the last features are off by about their own size.
    """
    given = checkpoint.conventions.attention_heads
    if measured.verdict and int(measured.verdict) != given:
        yield Finding.error(
            "attention-heads",
            where=checkpoint.key_of(f"{next(iter(attention_blocks(checkpoint)))}.attn.qkv"),
            message=f"The weights were trained with {measured.verdict} heads, and are run with {given} "
            f"({origin_of(checkpoint, 'attention_heads')}).",
            evidence=(measured.sentence,),
            remedy=advice(attention_heads=int(measured.verdict)),
        )
