"""The keys that a file lacks, in the user's own spelling."""

from weightport.model import names
from weightport.model.modules import GroupNorm
from weightport.passes.mxrcnn import INPUT_NORM
from weightport.reading.assembling import Assembly
from weightport.reading.evidence import Evidence
from weightport.reading.holes import Hole, find_holes, stage_lengths
from weightport.tables.spelling import Speller


def missing_keys(evidence: Evidence, assembly: Assembly) -> dict[str, str]:
    """The component of each key that the file lacks, spelt as its neighbours are."""
    match, suffix = evidence.match, evidence.match.table.suffix
    blocks = stage_lengths(assembly.found, evidence.traits, evidence.stated_blocks())
    speller = Speller(match.table, match.traits, blocks)
    path, slot = next(iter(match.slots.items()))
    key = evidence.file.tensors[path].key
    # Their key and ours for one tensor show what stands around, or instead of, the table's first spelling.
    ours = (speller.key(slot.module, min(slot.kinds), slot.field) or key).removesuffix(suffix)
    before, found, after = key.rpartition(ours)
    missing = {}
    holes = find_holes(assembly, evidence.traits, blocks)
    if (
        "input-norm" in match.table.passes
        and "preact" in evidence.traits
        and INPUT_NORM not in assembly.found
    ):
        holes += [Hole(INPUT_NORM, "batchnorm", field) for field in ("weight", "bias", "mean", "var")]
    for hole in holes:
        norm = assembly.modules.get(f"{hole.module}.norm")
        is_grouped = hole.kind == "groupnorm" or isinstance(norm, GroupNorm)
        spelt = speller.key(hole.module, hole.kind, hole.field, grouped=is_grouped)
        if spelt and found:
            spelt = before + spelt.removesuffix(suffix) + after
        missing[spelt or f"{hole.module}.{hole.field}"] = names.component_of(hole.module)
    return missing
