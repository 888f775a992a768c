"""Groups a checkpoint's tensors into layers, and gives each a path in a tree of words and numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from weightport.model.tensors import Tensor
from weightport.named_tensors.drafting.words import Tokens, components, lexicon, telling_words, tokens_of

Axes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Layer:
    """The tensors that belong together, such as a convolution's weight and bias.

    Attributes:
        tensors: by role: weight, bias, mean, var or counter. A tensor that is no layer's is its own weight.
        place: in the file; None if the file's order says nothing.
        axes: the weight's, as outputs, inputs and kernel sides. Each may be stored as several axes.
        axes_known: false if nothing shows which of a matrix's axes holds the outputs.
        pieces: for layers that are taken together as one fused layer, those layers.
    """

    name: str
    path: Tokens
    tensors: Mapping[str, Tensor]
    place: int | None
    axes: Axes = ()
    axes_known: bool = True
    pieces: tuple["Layer", ...] = field(default=(), repr=False)

    @property
    def main(self) -> Tensor:
        return self.tensors.get("weight") or next(iter(self.tensors.values()))

    @cached_property
    def words(self) -> frozenset[str]:
        return telling_words(self.path)

    @cached_property
    def kind(self) -> tuple[bool, bool]:
        """A norm has a shift where a layer scale has none, and only a batch norm has statistics."""
        return "bias" in self.tensors, "mean" in self.tensors

    @property
    def is_bare(self) -> bool:
        """A parameter such as a class token, which is not stored as the weight of anything."""
        return self.main.key == self.name


def layers_of(tensors: Mapping[str, Tensor]) -> list[Layer]:
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        name, role = _layer_and_role(key, tensors)
        if name in tensors or role in groups.get(name, ()):
            name, role = key, "weight"
        groups[name][role] = replace(tensor, key=key)
    paths, is_sorted = _paths(groups), _is_sorted(tensors)
    return [
        Layer(name, paths[name], own, None if is_sorted else place)
        for place, (name, own) in enumerate(groups.items())
    ]


def _layer_and_role(key: str, tensors: Mapping[str, Tensor]) -> tuple[str, str]:
    name, roles = key.removesuffix(":0"), lexicon().roles
    cuts = [cut.start() for cut in re.finditer("[./_]", name)]
    for cut in cuts[-3:]:
        leaf = name[cut + 1 :].lower().replace("/", "_")
        if role := roles.get(leaf):
            # A gamma without a beta is a layer scale. Nor does `pos_embedding` name a layer `pos`.
            is_scale = leaf == "gamma" and f"{key[: cut + 1]}beta{key[len(name) :]}" not in tensors
            is_word = name[cut] == "_" and leaf in ("embedding", "embeddings", "scale", "offset")
            is_word |= role == "bias" and sum(size > 1 for size in tensors[key].shape) > 1 and "/" not in key
            return (key, "weight") if is_scale or is_word else (name[:cut], role)
    if recurrent := re.fullmatch(r"(.*?)(weight|bias)_((?:ih|hh)\w*)", name):
        return recurrent[1] + recurrent[3], recurrent[2]
    return (f"{name}.", roles[name]) if name in roles else (key, "weight")


def _is_sorted(tensors: Mapping[str, Tensor]) -> bool:
    """safetensors sorts by type, then by name. A handful of keys may be in that order by chance."""
    by_type = defaultdict(list)
    for key, tensor in tensors.items():
        by_type[tensor.dtype].append(key)
    return all(keys == sorted(keys) for keys in by_type.values())


def _paths(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tokens]:
    parts = {name: tuple(components(name)) for name in groups}
    nodes = {own[:end] for own in parts.values() for end in range(1, len(own) + 1)}
    lists = _parallel_lists(parts, {name for name, own in groups.items() if _is_norm(own)})
    paths = {}
    for name, own in parts.items():
        # Keras leaves the first of its numbered layers without a number.
        spelt = [part + "_0" * ((*own[:at], f"{part}_1") in nodes) for at, part in enumerate(own)]
        for at in range(len(own) - 1):
            if own[: at + 1] in lists:
                spelt[at : at + 2] = f"block_{spelt[at + 1]}", spelt[at]
        paths[name] = tuple(token for part in spelt for token in tokens_of(part))
    return paths


def _is_norm(tensors: Mapping[str, Tensor]) -> bool:
    return all(len(tensor.shape) < 2 for tensor in tensors.values())


def _parallel_lists(parts: Mapping[str, tuple[str, ...]], norms: set[str]) -> set[tuple[str, ...]]:
    """Lists such as `convs.0` and `norms.0`, whose entries of one number make a block.

    Stages of equal length look the same, but a list of nothing but norms is never a stage.
    """
    entries, others = defaultdict(set), set()
    for name, own in parts.items():
        for at in range(1, len(own)):
            if own[at].isdecimal() and not own[at - 1].isdecimal():
                entries[own[:at]].add(own[at])
                if name not in norms or at < len(own) - 1:
                    others.add(own[:at])
    of_norms = {(one[:-1], frozenset(entries[one])) for one in entries.keys() - others}
    return {one for one, numbers in entries.items() if (one[:-1], frozenset(numbers)) in of_norms}
