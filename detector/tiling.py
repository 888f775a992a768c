"""Detect in overlapping tiles of a large image, so that each object is found once, in the image's pixels.

A detection that touches a seam is *cut* there. If the next tile shows all that it covers, that tile's view
is the better one, and it is dropped. Otherwise the object is larger than the overlap, and its pieces are
joined. What two tiles have both found whole is then kept once. All of this is on the CPU.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from weightport.detector import boxes as box_ops
from weightport.detector.structures import Detections
from weightport.model.conventions import Conventions
from weightport.model.tiles import tile_starts

# A box is cut if it ends this near to a seam: in pixels, plus a share of its own side.
_NEAR_PIXELS, _NEAR_SHARE = 2.0, 0.05
# The sides that lead to the next tile: right, down, and both ways across a corner.
_SEAMS = ([2], [3], [2, 3], [0, 3])
_ALIGNED, _TOUCHING = 0.5, 0.1  # of the shorter of two pieces: along a seam, and across a corner
_SAME_IOU = 0.3  # low, since it holds only between tiles, and boxes of small objects are rough
_INSIDE = 0.7  # the share of a cut box that another must cover to stand for it
_SURE = 0.5  # a score


def detect_in_tiles(
    detect: Callable[[Tensor], Detections], image: Tensor, conventions: Conventions
) -> Detections:
    """`image` is (bands, H, W), and `detect` takes a part of it."""
    parts = [detect(tile).cpu() for tile in tiles_of(image, conventions)]
    return from_tiles(parts, (image.shape[1], image.shape[2]), conventions)


def tiles_of(image: Tensor, conventions: Conventions) -> list[Tensor]:
    """Row by row. They are views, and all of one size."""
    tile, starts = conventions.tile, _starts(image.shape[1:], conventions)
    return [image[:, y : y + tile, x : x + tile] for y, x in product(*starts)]


def from_tiles(parts: Sequence[Detections], size: tuple[int, int], conventions: Conventions) -> Detections:
    """An image's detections, from those of `tiles_of` it."""
    ys, xs = _starts(size, conventions)
    found = merged(parts, xs, ys, size)
    return replace(found, is_truncated=any(is_truncated(part, conventions) for part in parts))


def _starts(size: Sequence[int], conventions: Conventions) -> list[list[int]]:
    return [tile_starts(length, conventions.tile, conventions.tile_overlap) for length in size]


def is_truncated(found: Detections, conventions: Conventions) -> bool:
    """Whether the limit on detections has cut off some that the detector is sure of."""
    return 0 < conventions.max_detections == len(found) and bool(found.scores[-1] >= _SURE)


def merged(parts: Sequence[Detections], xs: list[int], ys: list[int], size: tuple[int, int]) -> Detections:
    """`parts` are those of the tiles that start at `ys` and `xs`, row by row, each in its own pixels."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    places = torch.tensor([(column, row) for row in range(len(ys)) for column in range(len(xs))])
    starts = torch.tensor([(x, y) for y, x in product(ys, xs)], dtype=torch.float32)
    windows = torch.cat([starts, starts + torch.tensor(parts[0].image_size[::-1])], 1)
    tiles = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
    found = _in_one(parts, starts[tiles], size)

    # (D, 4), for the left, top, right and lower side of each box.
    steps = torch.tensor([-1, -len(xs), 1, len(xs)])
    has_next = torch.cat([places > 0, places < torch.tensor([len(xs) - 1, len(ys) - 1])], 1)
    near = (_NEAR_PIXELS + _NEAR_SHARE * box_ops.sides(found.boxes)).repeat(1, 2)
    cut = has_next[tiles] & (_clearance(found.boxes, windows[tiles]) <= near)
    outdone = torch.zeros(len(found), dtype=torch.bool)
    for side in range(4):
        beyond = windows[(tiles + steps[side]).clamp(0, len(parts) - 1)]
        # Twice as far as a cut, so that two tiles never each leave an object to the other.
        outdone |= cut[:, side] & (_clearance(found.boxes, beyond) > 2 * near)[:, (side + 2) % 4]
    kept = (~outdone).nonzero()[:, 0]
    found, tiles, cut = found.select(kept), tiles[kept], cut[kept]

    groups = DisjointSet(range(len(found)))
    rows = torch.arange(len(found)).split(tiles.bincount(minlength=len(parts)).tolist())
    for sides, tile in product(_SEAMS, range(len(parts))):
        if has_next[tile, sides].all():
            before, after = rows[tile], rows[tile + int(steps[sides].sum())]
            for first, second in _facing(found, cut, before, after, sides):
                groups.merge(first, second)
    is_piece, is_used = cut.any(1), torch.ones(len(found), dtype=torch.bool)
    for group in (sorted(group) for group in groups.subsets() if len(group) > 1):
        _join(found, group)
        is_used[group[1:]], is_piece[group[0]] = False, False
        tiles[group[0]] = -1 - tiles[group[0]]  # it is now from no one tile
    # A whole object outranks a piece of it, unless that scores twice as much.
    order = (found.scores / (1 + is_piece)).argsort(descending=True, stable=True)
    order = order[is_used[order]]
    order = order[_once_each(found.boxes[order], found.classes[order], tiles[order], is_piece[order])]
    return found.select(order[found.scores[order].argsort(descending=True, stable=True)])


def _in_one(parts: Sequence[Detections], starts: Tensor, size: tuple[int, int]) -> Detections:
    names = ("boxes", "scores", "classes", "mask_probabilities", "keypoints")
    columns: dict[str, Any] = {
        name: torch.cat([getattr(part, name) for part in parts])
        for name in names
        if getattr(parts[0], name) is not None
    }
    columns["boxes"] += starts.repeat(1, 2)
    if "keypoints" in columns:
        columns["keypoints"][..., :2] += starts[:, None]
    return Detections(**columns, image_size=size, overflowed=any(part.overflowed for part in parts))


def _clearance(boxes: Tensor, windows: Tensor) -> Tensor:
    """(D, 4): how far each side of a box lies inside its window."""
    return (boxes - windows) * torch.tensor([1, 1, -1, -1])


def _facing(
    found: Detections, cut: Tensor, before: Tensor, after: Tensor, sides: list[int]
) -> Iterator[tuple[int, int]]:
    """Pairs of one object in two tiles, the second beyond these `sides` of the first.

    Both are cut at the seam and aligned along it, or one is cut and lies inside the other. The surest and
    best aligned choose first.
    """
    is_cut = cut[before][:, sides].all(1)[:, None], cut[after][:, [(s + 2) % 4 for s in sides]].all(1)
    if not (is_cut[0].any() or is_cut[1].any()):
        return
    along, least = 1 - sides[0] % 2, _ALIGNED if len(sides) == 1 else _TOUCHING
    one, other = found.boxes[before, None], found.boxes[after]
    ends = torch.minimum(one[..., along + 2], other[..., along + 2])
    shared = ends - torch.maximum(one[..., along], other[..., along])
    lengths = box_ops.sides(one)[..., along], box_ops.sides(other)[..., along]
    fits = is_cut[0] & is_cut[1] & (shared >= least * torch.minimum(*lengths))
    common = box_ops.intersections(one[:, 0], other)
    scores = found.scores[before, None], found.scores[after]
    fits |= is_cut[0] & (common > _INSIDE * box_ops.areas(one)) & (2 * scores[1] > scores[0])
    fits |= is_cut[1] & (common > _INSIDE * box_ops.areas(other)) & (2 * scores[0] > scores[1])
    fits &= found.classes[before, None] == found.classes[after]
    merit = shared / torch.maximum(*lengths) * scores[0] * scores[1]
    rows, columns = fits.nonzero().unbind(1)
    order = merit[rows, columns].argsort(descending=True, stable=True)
    taken: set[int] = set()
    for pair in zip(before[rows[order]].tolist(), after[columns[order]].tolist(), strict=True):
        if taken.isdisjoint(pair):
            taken.update(pair)
            yield pair


def _join(found: Detections, rows: list[int]) -> None:
    """The first of these rows becomes the whole object."""
    pieces = found.boxes[rows]
    whole = torch.cat([pieces[:, :2].amin(0), pieces[:, 2:].amax(0)])
    if (masks := found.mask_probabilities) is not None:
        cells = (torch.arange(masks.shape[-1]) + 0.5) / masks.shape[-1]
        shares = torch.stack(torch.meshgrid(cells, cells, indexing="xy"), -1)
        points = whole[:2] + shares * box_ops.sides(whole)
        grids = (points - pieces[:, None, None, :2]) / box_ops.sides(pieces)[:, None, None] * 2 - 1
        spread = F.grid_sample(masks[rows, None], grids, padding_mode="border", align_corners=False)[:, 0]
        # A piece that stops just short of its seam must not leave a gap there.
        reach = 1 + 2 * _NEAR_PIXELS / box_ops.sides(pieces)[:, None, None]
        masks[rows[0]] = spread.where((grids.abs() <= reach).all(-1), 0).amax(0)
    if (keypoints := found.keypoints) is not None:
        own = keypoints[rows]
        keypoints[rows[0]] = own[own[..., 2].argmax(0), torch.arange(own.shape[1])]
    found.boxes[rows[0]], found.scores[rows[0]] = whole, found.scores[rows].max()


def _once_each(boxes: Tensor, classes: Tensor, tiles: Tensor, is_piece: Tensor) -> Tensor:
    """Which to keep of detections that are best first. Within a tile, the head has already chosen."""
    rivals: dict[int, list[int]] = {}
    for tile in tiles.unique().tolist():
        own = (tiles == tile).nonzero()[:, 0]
        is_near = ((boxes[:, :2] < boxes[own, 2:].amax(0)) & (boxes[:, 2:] > boxes[own, :2].amin(0))).all(1)
        others = (is_near & ((tiles != tile) | (tile < 0))).nonzero()[:, 0]
        for some in own.split(1024):
            covered = box_ops.intersections(boxes[some], boxes[others]) / box_ops.areas(boxes[some])[:, None]
            is_same = box_ops.iou(boxes[some], boxes[others]) > _SAME_IOU
            is_same |= is_piece[some, None] & (covered > _INSIDE)
            is_same &= (classes[some, None] == classes[others]) & (some[:, None] > others)
            rows, columns = is_same.nonzero().unbind(1)
            for row, rival in zip(some[rows].tolist(), others[columns].tolist(), strict=True):
                rivals.setdefault(row, []).append(rival)
    kept = [True] * len(boxes)
    for row in sorted(rivals):
        kept[row] = not any(kept[rival] for rival in rivals[row])
    return torch.tensor(kept, dtype=torch.bool)
