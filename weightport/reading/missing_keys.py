"""The keys that a whole network would hold and the file lacks, in the file's own spelling."""

from collections.abc import Iterator

from weightport.model import names
from weightport.model.architecture import Architecture
from weightport.model.modules import GroupNorm
from weightport.passes.named import named_pass
from weightport.reading.assembling import Assembly
from weightport.reading.evidence import Evidence
from weightport.tables.spelling import Speller

_NORM_FIELDS = ("weight", "bias", "mean", "var")


def missing_keys(evidence: Evidence, assembly: Assembly, expected: Architecture) -> dict[str, str]:
    """The component of each key that the file lacks, spelt as its neighbours are."""
    match, suffix = evidence.match, evidence.match.table.suffix
    speller = Speller(match.table, match.traits, expected.body)
    path, place = next(match.placed())
    key = evidence.file.tensors[path].key
    # Their key and ours for one tensor show what stands around, or instead of, the table's first spelling.
    ours = next(iter(speller.keys(place.module, min(place.kinds), place.field)[0][place.piece :]), key)
    before, found, after = key.rpartition(ours.removesuffix(suffix))
    missing = {}
    for module, kind, field in _holes(evidence, assembly, expected):
        is_grouped = kind == "groupnorm" or isinstance(assembly.modules.get(f"{module}.norm"), GroupNorm)
        keys = speller.keys(module, kind, field, grouped=is_grouped)[0] or [f"{module}.{field}"]
        for piece, spelt in enumerate(keys):
            if piece not in assembly.partial.get((module, field), ()):
                whole = before + spelt.removesuffix(suffix) + after if found else spelt
                missing[whole] = names.component_of(module)
    return missing


def _holes(evidence: Evidence, assembly: Assembly, expected: Architecture) -> Iterator[tuple[str, str, str]]:
    """Each as (module, kind, field), in computing order."""
    table = evidence.match.table
    extra = [slot for name in table.passes for slot in named_pass(name, table.name).needs(expected)]
    biased = {s.bias_group for s in expected.slots.values() if "bias" in assembly.found.get(s.name, ())} - {
        ""
    }
    for slot in (*expected.slots.values(), *extra):
        found = assembly.found.get(slot.name, {})
        if slot.kind != "norm":
            needs_bias = (slot.needs_bias or slot.bias_group in biased) and slot.kind != "parameter"
            kind, needed = str(slot.kind), _NORM_FIELDS[: 1 + needs_bias]
        elif slot.name not in assembly.modules:
            kind = _kind_of_neighbours(assembly, slot.name)
            needed = _NORM_FIELDS[: 4 if kind == "batchnorm" else 2]
        else:
            continue
        if slot.name in assembly.found or not slot.optional:
            lacking = (f for f in _NORM_FIELDS if f in needed or (slot.name, f) in assembly.partial)
            yield from ((slot.name, kind, field) for field in lacking if field not in found)


def _kind_of_neighbours(assembly: Assembly, name: str) -> str:
    if {"mean", "var"} & set(assembly.found.get(name, ())):
        return "batchnorm"
    norms = [(other, module) for other, module in assembly.modules.items() if names.is_norm(other)]
    near = [module for other, module in norms if names.component_of(other) == names.component_of(name)]
    if near and not getattr(near[0], "statistics_missing", False):
        return near[0].kind
    return "groupnorm" if norms and isinstance(norms[0][1], GroupNorm) else "batchnorm"
