"""The data of a diff: `Item` is one tensor, `Pair` is a match, and `Pairing` is the work in progress."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from weightport.diffs.layouts import relation_of
from weightport.diffs.names import Name, read_name
from weightport.diffs.samples import profiles, sample_of
from weightport.diffs.values import Likeness, bits, blocks, checksum, is_related
from weightport.model.tensors import Tensor
from weightport.named_tensors.forms import Form
from weightport.named_tensors.wrappers import unwrapped

RELATIONS = (
    *("equal", "cast", "transposed", "reshaped", "permuted", "flipped"),
    *("joined", "split", "scaled", "changed"),
)
_LEAST_TO_JUDGE = 256  # values, below which a low correlation may be chance
T = TypeVar("T")


@dataclass(frozen=True)
class Pair:
    """Tensors of A, and those of B that hold their values.

    Attributes:
        distance: the relative L2 error once the relation is undone. A cast's is its rounding.
        paired_by: "value", or where values leave it open: "name", "neighbours", "order", or "copy" for a
            tensor that its file holds more often than the other does.
        unrelated: the values changed so far that nothing is left of them.
        size: the number of values.
        forms: how a table makes each tensor of `b`.
    """

    a: tuple[str, ...]
    b: tuple[str, ...]
    relation: str
    distance: float
    paired_by: str = "value"
    detail: str = ""
    unrelated: bool = False
    size: int = field(default=0, repr=False)
    forms: tuple[Form, ...] = field(default=(), repr=False)

    @property
    def keeps_values(self) -> bool:
        return self.distance == 0 and self.relation not in ("scaled", "changed")

    def to_json(self) -> dict[str, Any]:
        plain = ("relation", "distance", "paired_by", "detail", "unrelated")
        return {"a": list(self.a), "b": list(self.b), **{name: getattr(self, name) for name in plain}}


@dataclass(eq=False)
class Item:
    """A tensor, and what one reading of it showed.

    Attributes:
        twins: the same for tensors that their values cannot tell apart, such as zero biases; else None.
    """

    key: str
    tensor: Tensor
    place: int
    sample: np.ndarray
    checksum: int = 0
    is_constant: bool = False
    twins: Hashable = None
    is_free: bool = True

    @classmethod
    def read(cls, key: str, tensor: Tensor, place: int) -> "Item":
        values = tensor.load()
        item = cls(key, tensor, place, sample_of(values), checksum(values, values.dtype))
        first = bits(item.sample[:1])
        if not values.size or all(
            (bits(x) == first).all() for (x,) in chain([(item.sample,)], blocks(values))
        ):
            value = float(item.sample.real[0]) if values.size else 0.0
            rough = value if value.is_integer() else f"{value:.2g}"  # so that a constant finds its cast
            item.twins, item.is_constant = (values.size, rough), True
        return item

    @cached_property
    def name(self) -> Name:
        return read_name(self.key)

    @cached_property
    def profile(self) -> np.ndarray:
        return profiles(self.sample.real.astype(np.float64)[None])[0]

    @cached_property
    def bare_key(self) -> str:
        return unwrapped(self.key)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape


class Pairing:
    """The state that the steps share. Each takes some free items, and adds their pairs."""

    def __init__(self, a: dict[str, Item], b: dict[str, Item]) -> None:
        self.a, self.b = a, b
        self.pairs: list[Pair] = []
        self.twin_forms: dict[Hashable, tuple[Form, Likeness]] = {}  # for twins that are not constants

    def free(self, *, distinct: bool = False) -> tuple[list[Item], list[Item]]:
        """With `distinct`, only those that their values can tell apart."""
        a, b = (
            [item for item in side.values() if item.is_free and not (distinct and item.twins)]
            for side in (self.a, self.b)
        )
        return a, b

    def add(
        self, a: Sequence[Item], b: Sequence[Item], forms: Sequence[Form], like: Likeness, by: str = "value"
    ) -> None:
        size = sum(item.tensor.size for item in b)
        moved = "joined" if a[1:] else "split" if b[1:] else relation_of(forms[0], a[0].shape, b[0].shape)
        differs = like.kind in ("scaled", "changed")
        is_constant = not differs and all(item.is_constant for item in (*a, *b))
        details = (like.detail, moved * differs, "identical constants" * is_constant)
        is_judged = like.kind == "changed" and size >= _LEAST_TO_JUDGE and like.distance > 0.7
        pair = Pair(
            a=tuple(item.key for item in a),
            b=tuple(item.key for item in b),
            relation=like.kind if differs else moved or like.kind,
            distance=like.distance,
            paired_by=by,
            detail=", ".join(filter(None, details)),
            unrelated=is_judged and not is_related(like.correlation, size, 0.05),
            size=size,
            forms=tuple(forms),
        )
        self.pairs.append(pair)
        for item in (*a, *b):
            item.is_free = False


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
