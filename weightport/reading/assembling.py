"""From matched keys to modules, still in the layout's own storage order."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from weightport.model import names
from weightport.model.modules import Affine, BatchNorm, Conv, GroupNorm, Linear, Module
from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.globs import glob_matcher
from weightport.reading.matching import Match, layer_type
from weightport.tables.table import EXTRA


@dataclass
class Assembly:
    """
    Attributes:
        found: every tensor that was placed, by module and field, even where its module is incomplete.
        conflicts: pairs of keys that name one tensor and hold different values.
    """

    modules: dict[str, Module] = field(default_factory=dict)
    found: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    conflicts: list[tuple[str, str]] = field(default_factory=list)

    def only(self, kept: Collection[str]) -> "Assembly":
        return Assembly(
            {name: module for name, module in self.modules.items() if name in kept},
            {name: tensors for name, tensors in self.found.items() if name in kept},
            self.conflicts,
        )


def assemble(file: TensorFile, match: Match, stated_norm: str | None) -> Assembly:
    """`stated_norm` is the `norm` convention, if a flag or a config gave it."""
    assembly = Assembly()
    kinds: dict[str, frozenset[str]] = {}
    for path, slot in match.slots.items():
        tensor = file.tensors[path]
        first = assembly.found.setdefault(slot.module, {}).setdefault(slot.field, tensor)
        if first is not tensor and not _bit_equal(first, tensor):
            assembly.conflicts.append((first.key, tensor.key))
        kinds[slot.module] = kinds.get(slot.module, slot.kinds) & slot.kinds

    grouped = _group_norms(file, match, assembly.found, kinds, stated_norm)
    for name, tensors in assembly.found.items():
        fields = set(tensors)
        if not names.is_norm(name):
            if "weight" in fields:
                assembly.modules[name] = _layer_type(name, tensors["weight"])(**tensors)
        elif fields == {"weight", "bias", "mean", "var"}:
            assembly.modules[name] = BatchNorm(**tensors)
        elif fields == {"weight", "bias"} and name in grouped:
            assembly.modules[name] = GroupNorm(**tensors)
        elif fields == {"weight", "bias"}:
            lost = "affine" not in kinds[name] and stated_norm != "folded"
            assembly.modules[name] = Affine(tensors["weight"], tensors["bias"], statistics_missing=lost)
    return assembly


def _layer_type(name: str, weight: Tensor) -> type:
    if name.startswith(EXTRA):
        return Conv if len(weight.shape) == 4 else Linear
    return layer_type(name)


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
    certain = {name for name in bare if kinds[name] == {"groupnorm"}}
    counted = {slot.module for slot in match.counters.values()}
    doubtful = {name for name in bare - certain - counted if "groupnorm" in kinds[name]}
    is_sign = glob_matcher(match.table.group_norm_signs)
    paths = {slot.module: path for path, slot in match.slots.items() if slot.field == "weight"}
    signed = any(is_sign(match.relative[paths[name]]) for name in doubtful if name in paths)
    versioned = {name for name in doubtful if name in paths and _layer_version(file, paths[name]) == 1}
    with_statistics = {names.component_of(name) for name in found if names.is_norm(name) and name not in bare}

    def is_grouped(name: str) -> bool:
        component = names.component_of(name)
        if component == "backbone" and stated_norm:
            return stated_norm == "group"
        shown = signed or name in versioned or stated_norm == "group" or bool(certain)
        return shown and component not in with_statistics

    return certain | set(filter(is_grouped, doubtful))


def _layer_version(file: TensorFile, path: str) -> int | None:
    """A state dict records a version per layer: 1 for GroupNorm, and 2 or more for the batch norms."""
    key = file.tensors[path].key
    versions = file.metadata.get(path.removesuffix(key) + "_metadata")
    return versions.get(key.rpartition(".")[0]) if isinstance(versions, dict) else None
