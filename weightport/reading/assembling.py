"""From matched keys to modules, still in the layout's own storage order."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from weightport.model import names
from weightport.model.modules import BY_KIND, Affine, BatchNorm, ChannelNorm, GroupNorm, Module
from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.forms import PLAIN, Form, Misfit
from weightport.named_tensors.globs import glob_matcher
from weightport.reading.matching import Match
from weightport.tables.storage import redo_axes, undo_axes


@dataclass
class Assembly:
    """
    Attributes:
        found: every tensor that was placed, by module and field, even where its module is incomplete.
        partial: for a joined tensor that lacks pieces, by module and field, the pieces that it has.
        faults: keys that cannot be placed as they are, each with a sentence.
    """

    modules: dict[str, Module] = field(default_factory=dict)
    found: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    partial: dict[tuple[str, str], Collection[int]] = field(default_factory=dict)
    faults: list[tuple[str, str]] = field(default_factory=list)

    def only(self, kept: Collection[str]) -> "Assembly":
        return replace(
            self,
            modules={name: module for name, module in self.modules.items() if name in kept},
            found={name: tensors for name, tensors in self.found.items() if name in kept},
        )


def assemble(file: TensorFile, match: Match, stated_norm: str | None) -> Assembly:
    """`stated_norm` is the `norm` convention, if a flag or a config gave it."""
    assembly, storage = Assembly(), match.table.facts(match.traits).storage
    kinds: dict[str, frozenset[str]] = {}
    pieces: dict[tuple[str, str, Form], dict[int, Tensor]] = {}
    for path, place in match.placed():
        held = pieces.setdefault((place.module, place.field, place.form), {})
        _put(held, place.piece, file.tensors[path], assembly)
        kinds[place.module] = kinds.get(place.module, place.kinds) & place.kinds
    for (name, field_name, form), held in pieces.items():
        found = assembly.found.setdefault(name, {})
        if form.joins and len(held) < form.count:
            assembly.partial[name, field_name] = held.keys()
            continue
        tensor, kind = held[0], names.kind_of(name) if field_name == "weight" else None
        try:
            if form != PLAIN:  # a form speaks of canonical axes
                theirs = [undo_axes(held[piece], kind or "", storage) for piece in sorted(held)]
                tensor = redo_axes(form.read(theirs), kind or "", storage)
        except Misfit as misfit:
            assembly.faults.append((tensor.key, str(misfit)))
        _put(found, field_name, tensor, assembly)
    grouped = _group_norms(file, match, assembly.found, kinds, stated_norm)
    has_layer_norms = any(names.kind_of(name) == "layernorm" for name in assembly.found)
    are_layer_norms = stated_norm == "layer" or (has_layer_norms and stated_norm is None)
    for name, tensors in assembly.found.items():
        fields = set(tensors)
        if not names.is_norm(name):
            if "weight" in fields:
                assembly.modules[name] = _layer_type(name, tensors["weight"])(**tensors)
        elif fields == {"weight", "bias", "mean", "var"}:
            assembly.modules[name] = BatchNorm(**tensors)
        elif (
            fields == {"weight", "bias"}
            and "channelnorm" in kinds[name]
            and (are_layer_norms or len(kinds[name]) == 1)
        ):
            assembly.modules[name] = ChannelNorm(**tensors)
        elif fields == {"weight", "bias"} and name in grouped:
            assembly.modules[name] = GroupNorm(**tensors)
        elif fields == {"weight", "bias"}:
            lost = "affine" not in kinds[name] and stated_norm != "folded"
            assembly.modules[name] = Affine(tensors["weight"], tensors["bias"], statistics_missing=lost)
    return assembly


def _put(held: dict[Any, Tensor], place: Any, tensor: Tensor, assembly: Assembly) -> None:
    first = held.setdefault(place, tensor)
    if first is not tensor and not _bit_equal(first, tensor):
        assembly.faults.append((tensor.key, f"{first.key} and {tensor.key} name one tensor, and differ"))


def _layer_type(name: str, weight: Tensor) -> type:
    """An `extra.` module is declared nowhere, so its weight tells."""
    return BY_KIND[names.kind_of(name) or ("conv" if len(weight.shape) == 4 else "linear")]


def _bit_equal(first: Tensor, second: Tensor) -> bool:
    alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return alike and first.load().tobytes() == second.load().tobytes()


def _group_norms(
    file: TensorFile,
    match: Match,
    found: Mapping[str, Mapping[str, Tensor]],
    kinds: Mapping[str, frozenset[str]],
    stated_norm: str | None,
) -> set[str]:
    """The norms that are GroupNorms. In some layouts they look like batch norms without statistics."""
    bare = {
        name for name, tensors in found.items() if names.is_norm(name) and set(tensors) <= {"weight", "bias"}
    }
    counted = {place.module for places in match.counters.values() for place in places}
    with_statistics = {names.component_of(name) for name in found if names.is_norm(name) and name not in bare}
    # These tell nothing of the others.
    usual = {name for name in bare if (parsed := names.parse(name)) and parsed[0].usual_norm == "group"}
    usual = {
        n for n in usual - counted if "groupnorm" in kinds[n] and names.component_of(n) not in with_statistics
    }
    certain = {name for name in bare - usual if kinds[name] == {"groupnorm"}}
    doubtful = {name for name in bare - usual - certain - counted if "groupnorm" in kinds[name]}
    is_sign = glob_matcher(match.table.group_norm_signs)
    paths = {place.module: path for path, place in match.placed() if place.field == "weight"}
    signed = any(is_sign(match.relative[paths[name]]) for name in doubtful if name in paths)
    versioned = {name for name in doubtful if name in paths and _layer_version(file, paths[name]) == 1}

    def is_grouped(name: str) -> bool:
        component = names.component_of(name)
        if component == "backbone" and stated_norm:
            return stated_norm == "group"
        shown = signed or name in versioned or stated_norm == "group" or bool(certain)
        return shown and component not in with_statistics

    return usual | certain | set(filter(is_grouped, doubtful))


def _layer_version(file: TensorFile, path: str) -> int | None:
    """A state dict records a version per layer: 1 for GroupNorm, and 2 or more for the batch norms."""
    key = file.tensors[path].key
    versions = file.metadata.get(path.removesuffix(key) + "_metadata")
    return versions.get(key.rpartition(".")[0]) if isinstance(versions, dict) else None
