"""`load_into`: fill the user's own module from any checkpoint, or raise and leave it as it was."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from weightport.containers.in_memory import is_module
from weightport.containers.reading import read_tensors
from weightport.model.display import Section, as_text
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.model.findings import Finding
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions, given_options
from weightport.model.results import Result
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.words import counted
from weightport.named_tensors.drafting import findings as draft_findings
from weightport.named_tensors.folding import starred
from weightport.named_tensors.globs import glob_matcher
from weightport.named_tensors.wrappers import TRAINING_STATE, own_tensors, unwrapped
from weightport.porting.filling import fill_module, globs_for, holes, own_buffers
from weightport.porting.offers import by_table, without_table
from weightport.reading.accounting import misshapen_tensors
from weightport.rules.values import non_finite_weights

if TYPE_CHECKING:
    from torch.nn import Module
else:  # its annotations can be evaluated without torch
    Module = Any

NO_PLACE, NO_SOURCE = "no place in the module", "nothing in the source"


@dataclass(frozen=True, kw_only=True, repr=False)
class LoadedInto(Result):
    """An account of every key of the module and of the source.

    Attributes:
        how: "names", "draft", "table", or the layouts between which it converted.
        loaded: for each key of the module, the source's keys that it came from.
        kept: the module's other keys, each with the reason.
        unused: the source's other keys, each with the reason.
    """

    source: str
    how: str
    loaded: Mapping[str, tuple[str, ...]]
    kept: Mapping[str, str]
    unused: Mapping[str, str]

    def json_fields(self) -> dict[str, Any]:
        loaded = {key: list(keys) for key, keys in self.loaded.items()}
        return {"how": self.how, "loaded": loaded, "kept": dict(self.kept), "unused": dict(self.unused)}

    def __repr__(self) -> str:
        return as_text(self._headline(), self._sections(), self.findings)

    def _headline(self) -> str:
        total = counted(len(self.loaded) + len(self.kept), "tensor")
        return f"Loaded {len(self.loaded):,} of the module's {total} from {self.source} ({self.how})."

    def _sections(self) -> list[Section]:
        def folded(reasons: Mapping[str, str]) -> list[tuple[int, str, str]]:
            firsts = {(starred(key), reason): key for key, reason in reversed(list(reasons.items()))}
            counts = Counter((starred(key), reason) for key, reason in reasons.items())
            return [(n, one[0] if n > 1 else firsts[one], one[1]) for one, n in counts.items()]

        return [Section("Kept as they were", folded(self.kept)), Section("Not used", folded(self.unused))]


def load_into(
    module: Module,
    source: CheckpointArgument,
    table: PathArgument | None = None,
    *,
    keep: Sequence[str] | str = (),
    **reading: Unpack[ReadOptions],
) -> LoadedInto:
    """Fill `module` from `source`, whatever the source calls its tensors.

    Only a new head may be left without values. On any error the module is as it was.

    Args:
        table: a rename table from the source's names to the module's. Without one, they are paired here.
        keep: the module's keys that stay as they are: names of submodules, or globs such as "*.lora_*".

    Raises:
        ChecksFailed: a pairing would be a guess, or tensors are missing, misshapen or not finite.
    """
    if not is_module(module):
        raise TypeError(f"load_into fills an nn.Module, not {type(module).__name__}. The module comes first.")
    if (options := given_options(reading)) and table:
        raise WeightportError(
            f"A table alone says which tensors are loaded, so `{options[0]}` would be ignored.",
            "Leave it out. Nothing was loaded.",
        )
    theirs, ours = read_tensors(source), read_tensors(module)
    asked = _asked_to_keep(ours, [keep] if isinstance(keep, str) else keep)
    wanted = {key: tensor for key, tensor in ours.tensors.items() if key not in asked}
    offer = by_table(theirs, Path(table), wanted) if table else without_table(theirs, ours, wanted, reading)

    tensors = {key: tensor for key, tensor in offer.tensors.items() if key in wanted}
    origins = {key: offer.origins[key] for key in tensors}
    buffers = own_buffers(module, [key for key in wanted if key not in tensors])
    unfilled = {key: tensor for key, tensor in wanted.items() if key not in tensors and key not in buffers}
    given, used = own_tensors(theirs), {key for keys in origins.values() for key in keys}
    unused = {key: offer.dropped.get(key, NO_PLACE) for key in given if key not in used}
    inside = set(given.values())
    unused |= {path: TRAINING_STATE for path, tensor in theirs.tensors.items() if tensor not in inside}
    if not any(tensor.is_float for tensor in tensors.values()):
        stop_on_errors(offer.findings)
        raise WeightportError(
            f"Nothing in {theirs.source} fits {ours.source}. Nothing was loaded.",
            "Are both of one architecture and size? weightport.inspect(..., keys=True) lists the shapes.",
            theirs.source,
        )
    findings = [
        *offer.findings,
        *_misfits(theirs.source, tensors, wanted),
        *non_finite_weights(tensors.values()),
    ]
    findings += _unfilled(ours, unfilled, tensors, given)
    homeless = {key: given[key] for key, reason in unused.items() if reason == NO_PLACE}
    findings += draft_findings.unused_tensors(theirs.source, homeless, "")
    stop_on_errors(findings)
    fill_module(module, tensors)
    return LoadedInto(
        findings=tuple(findings),
        not_checked=() if offer.how == "names" else draft_findings.beyond_shapes(()),
        source=theirs.source,
        how=offer.how,
        loaded=origins,
        kept=dict.fromkeys(asked, "named in keep") | buffers | dict.fromkeys(unfilled, NO_SOURCE),
        unused=unused,
    )


def _asked_to_keep(module: TensorFile, patterns: Sequence[str]) -> dict[str, None]:
    asked: dict[str, None] = {}
    for pattern in patterns:
        fits = glob_matcher((pattern, f"{pattern}.*"))
        if not (keys := [key for key in module.tensors if fits(key) or fits(unwrapped(key))]):
            first = ", ".join(list(module.tensors)[:3])
            raise WeightportError(
                f"keep: no key of {module.source} matches {pattern}.", f"Its first keys: {first}."
            )
        asked |= dict.fromkeys(keys)
    return asked


def _misfits(source: str, tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> list[Finding]:
    problems = [
        (key, f"{tensor.key} gives {tensor.dtype} {tensor.shape} for {key}, which is {own.dtype} {own.shape}")
        for key, tensor in tensors.items()
        if (own := wanted[key]).shape != tensor.shape or (tensor.is_float and not own.is_float)
    ]
    remedy = "Nothing was loaded. Correct the table, or name the layer in `keep`."
    return list(misshapen_tensors(source, problems, remedy))


def _unfilled(
    module: TensorFile,
    unfilled: Mapping[str, Tensor],
    filled: Mapping[str, Tensor],
    given: Mapping[str, Tensor],
) -> list[Finding]:
    if not (inside := holes(module.tensors, filled, unfilled, given)):
        return list(draft_findings.unfilled_tensors(module.source, unfilled, "They are as they were."))
    remedy = f"Nothing was loaded. If they are new, say so: keep={globs_for(inside, filled)}"
    found = draft_findings.unfilled_tensors(module.source, {key: unfilled[key] for key in inside}, remedy)
    return [replace(finding, severity="error") for finding in found]
