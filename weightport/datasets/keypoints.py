"""`Skeleton`: keypoint names, flip pairs and OKS sigmas."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

# The per-keypoint constants of COCO's object keypoint similarity.
_COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma
    for part, sigma in {
        "eye": 0.025,
        "ear": 0.035,
        "shoulder": 0.079,
        "elbow": 0.072,
        "wrist": 0.062,
        "hip": 0.107,
        "knee": 0.087,
        "ankle": 0.089,
    }.items()
    for side in ("left", "right")
}
COCO_KEYPOINTS = tuple(_COCO_SIGMAS)
DEFAULT_SIGMA = 0.067  # the mean of COCO's
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_JOINED_SIDE = re.compile("(^left|^right|(?<!c)left$|(?<!b)(?<!up)right$)")


@dataclass(frozen=True)
class Skeleton:
    """
    Attributes:
        flip: after a horizontal flip, keypoint k is what was keypoint `flip[k]`.
        sigmas: the tolerance of each in object keypoint similarity.
        edges: pairs of 0-based indices, for drawing.
    """

    names: tuple[str, ...]
    flip: tuple[int, ...]
    sigmas: tuple[float, ...]
    edges: tuple[tuple[int, int], ...] = ()

    @classmethod
    def named(cls, names: Sequence[str], edges: Sequence[tuple[int, int]] = ()) -> "Skeleton":
        """Flip pairs inferred from left and right in the names, and COCO's sigmas for COCO's keypoints."""
        spelt = [_words(name) for name in names]
        mirrored = [_mirrored(name) for name in names]
        flip = tuple(
            spelt.index(other) if spelt.count(other) == 1 and spelt.count(own) == 1 else k
            for k, (own, other) in enumerate(zip(spelt, mirrored, strict=True))
        )
        sigmas = tuple(_COCO_SIGMAS.get("_".join(words), DEFAULT_SIGMA) for words in spelt)
        return cls(tuple(names), flip, sigmas, tuple(edges))

    @classmethod
    def numbered(cls, count: int) -> "Skeleton":
        """For keypoints without names, which are called 1, 2, 3 and so on."""
        return cls.named([str(k + 1) for k in range(count)])

    @classmethod
    def union(cls, skeletons: Sequence["Skeleton"], order: Sequence[str] = ()) -> "Skeleton":
        """All their keypoints, matched by name, with `order` first. Where they disagree, the first holds."""
        names = tuple(dict.fromkeys(chain(order, *(skeleton.names for skeleton in skeletons))))
        flip, sigmas = list(range(len(names))), [DEFAULT_SIGMA] * len(names)
        edges: list[tuple[int, int]] = []
        for skeleton in skeletons:
            column = [names.index(name) for name in skeleton.names]
            edges += [(column[a], column[b]) for a, b in skeleton.edges]
            for k, other in enumerate(skeleton.flip):
                a, b = column[k], column[other]
                if (flip[a], flip[b]) == (a, b):
                    flip[a], flip[b] = b, a
                if sigmas[a] == DEFAULT_SIGMA:
                    sigmas[a] = skeleton.sigmas[k]
        return cls(names, tuple(flip), tuple(sigmas), tuple(dict.fromkeys(edges)))

    def with_flip(self, stated: object) -> "Skeleton":
        """With the dataset's own `flip_idx`. Raises ValueError, with the reason, if it cannot be right."""
        count = len(self.names)
        listed = stated if isinstance(stated, list) else []
        entries = [str(entry) for entry in listed if isinstance(entry, int | str)]
        if sorted(entries) != sorted(map(str, range(count))):
            raise ValueError(f"flip_idx must hold each of 0 to {count - 1} once")
        flip = tuple(map(int, entries))
        for k, other in enumerate(flip):
            if flip[other] != k:
                raise ValueError(f"flip_idx sends {k} to {other}, but {other} to {flip[other]}")
            if self.flip[k] not in (k, other):
                raise ValueError(f"flip_idx does not swap {self.names[k]} with {self.names[self.flip[k]]}")
        return replace(self, flip=flip)

    @property
    def flip_pairs(self) -> tuple[tuple[str, str], ...]:
        return tuple((self.names[k], self.names[other]) for k, other in enumerate(self.flip) if k < other)

    @property
    def unpaired(self) -> tuple[str, ...]:
        """Names of one side that a flip swaps with nothing."""
        return tuple(
            name
            for k, name in enumerate(self.names)
            if self.flip[k] == k and len(name) > 1 and _mirrored(name) != _words(name)
        )


def _words(name: str) -> list[str]:
    """`leftEye`, `Left Eye` and `lefteye` all give ["left", "eye"]."""
    return [part for word in _WORDS.findall(name) for part in _JOINED_SIDE.split(word.lower()) if part]


def _mirrored(name: str) -> list[str]:
    return [_OTHER_SIDE.get(word, word) for word in _words(name)]
