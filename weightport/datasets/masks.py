"""Instance masks, kept as they were annotated and decoded on demand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as coco_mask

from weightport.images import open_image


@dataclass(frozen=True, slots=True)
class RunLengths:
    """COCO's run-length code: down the columns, starting with background. `counts` is a str if compressed."""

    height: int
    width: int
    counts: str | list[int]

    def runs(self) -> np.ndarray:
        """The lengths as int64. pycocotools trusts them, so they are checked before it sees them."""
        return _decompress(self.counts) if isinstance(self.counts, str) else np.array(self.counts, np.int64)


@dataclass(frozen=True, slots=True)
class BrokenMask:
    """What a reader could not make sense of. The checks report and remove it."""

    cause: str


# The parts of one object, each a flat float64 array x1, y1, x2, y2, ...
Polygons: TypeAlias = tuple[np.ndarray, ...]
# A Path is an image of the whole frame, in which the object is not black.
Mask: TypeAlias = Polygons | RunLengths | Path | BrokenMask


class Patch(NamedTuple):
    """The part of a mask around its object, which is all that is worth holding of a large image's.

    Attributes:
        pixels: (height, width) bool, from the column `left` and the row `top`.
    """

    left: int
    top: int
    pixels: np.ndarray

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]


def decode_patch(mask: Mask | None, width: int, height: int) -> Patch:
    """Without a plane of the whole image, unless the mask is a file of one. Empty for no mask."""
    mask = RunLengths(height, width, [height * width]) if mask is None else mask
    runs = (mask if isinstance(mask, RunLengths) else _from_coco(coco_rle(mask, width, height))).runs()
    box = run_length_box(runs, height)
    if np.isnan(box[0]):
        return Patch(0, 0, np.zeros((0, 0), bool))
    left, top, right, bottom = map(int, box)
    lengths = np.diff(np.cumsum(runs).clip(left * height, right * height), prepend=left * height)
    columns = np.repeat(np.arange(len(runs)) % 2 == 1, lengths).reshape(right - left, height)
    return Patch(left, top, columns[:, top:bottom].T.copy())


def encode_patch(patch: Patch, width: int, height: int) -> RunLengths:
    """The patch lies inside an image of that size."""
    columns, rows = np.nonzero(np.diff(patch.pixels.T, axis=1, prepend=False, append=False))
    edges, times = np.unique((columns + patch.left) * height + rows + patch.top, return_counts=True)
    # Where one column ends inside the mask and the next starts inside it, the run goes on.
    runs = np.diff(edges[(times == 1) & (edges < width * height)], prepend=0, append=width * height)
    return _from_coco(coco_rle(RunLengths(height, width, runs.tolist()), width, height))


def patch_rle(left: int, top: int, pixels: ArrayLike, size: tuple[int, int]) -> dict[str, Any]:
    """As `coco_rle` gives it, in an image of (height, width)."""
    return coco_rle(encode_patch(Patch(left, top, np.asarray(pixels)), *size[::-1]), *size[::-1])


def rle_patch(rle: dict[str, Any]) -> Patch:
    return decode_patch(mask := _from_coco(rle), mask.width, mask.height)


def decode_mask(mask: Mask, width: int, height: int) -> np.ndarray:
    """(height, width) bool."""
    if isinstance(mask, Path):
        levels = np.asarray(open_image(mask)).max(axis=2)
        return levels > levels.max() // 2
    runs = (mask if isinstance(mask, RunLengths) else _from_coco(coco_rle(mask, width, height))).runs()
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def coco_rle(mask: Mask, width: int, height: int) -> dict[str, Any]:
    """Compressed, as pycocotools takes it and as JSON can hold it."""
    if isinstance(mask, BrokenMask):
        raise ValueError(f"a mask that {mask.cause} cannot be decoded")
    if isinstance(mask, Path):
        mask = encode_mask(decode_mask(mask, width, height))
    if not isinstance(mask, RunLengths):
        rle = coco_mask.merge(coco_mask.frPyObjects([part.tolist() for part in mask], height, width))
    elif isinstance(mask.counts, str):
        return {"size": [mask.height, mask.width], "counts": mask.counts}
    else:
        size = [mask.height, mask.width]
        rle = coco_mask.frPyObjects({"size": size, "counts": mask.runs().tolist()}, *size)
    return {"size": [int(side) for side in rle["size"]], "counts": rle["counts"].decode()}


def joined(one: Mask, other: Mask) -> Mask:
    """Two parts of an object. Unless both are polygons, one must be run lengths, which give the size."""
    if isinstance(one, tuple) and isinstance(other, tuple):
        return one + other
    sized = next(mask for mask in (one, other) if isinstance(mask, RunLengths))
    rle = coco_mask.merge([coco_rle(mask, sized.width, sized.height) for mask in (one, other)])
    return RunLengths(sized.height, sized.width, rle["counts"].decode())


def encode_mask(plane: np.ndarray) -> RunLengths:
    """From (height, width) bool."""
    rle = coco_mask.encode(np.asfortranarray(plane, np.uint8))
    return _from_coco(rle | {"counts": rle["counts"].decode()})


def plane_box(plane: np.ndarray) -> tuple[float, float, float, float]:
    """x1, y1, x2, y2 around what is true in (height, width); NaN if nothing is."""
    xs, ys = np.flatnonzero(plane.any(axis=0)), np.flatnonzero(plane.any(axis=1))
    return (float(xs[0]), float(ys[0]), float(xs[-1] + 1), float(ys[-1] + 1)) if len(xs) else (np.nan,) * 4


def run_length_box(runs: np.ndarray, height: int) -> tuple[float, float, float, float]:
    """x1, y1, x2, y2 around the foreground; NaN if there is none."""
    ends = np.cumsum(runs)
    lengths = runs[1::2]
    last = ends[1::2][lengths > 0] - 1
    if not len(last):
        return (np.nan,) * 4
    first = last + 1 - lengths[lengths > 0]
    wraps = (first // height != last // height).any()
    top, bottom = (0, height) if wraps else ((first % height).min(), (last % height).max() + 1)
    return float(first[0] // height), float(top), float(last[-1] // height + 1), float(bottom)


def _from_coco(rle: dict[str, Any]) -> RunLengths:
    height, width = rle["size"]
    return RunLengths(height, width, rle["counts"])


def _decompress(text: str) -> np.ndarray:
    """Each character, less 48, holds five bits of a signed number and a flag for more to come.

    From the fourth on, a number is the difference from the run two before it.
    """
    codes = np.frombuffer(text.encode("utf-8", "replace"), np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("not a compressed run-length code")
    ends = np.flatnonzero(codes & 32 == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    digits = ends - starts + 1
    if digits.max() > 7:
        raise ValueError("a run is too long")
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, digits))
    runs = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] >> 4 & 1) << 5 * digits)
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    return runs
