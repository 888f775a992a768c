"""`map`: a table from one checkpoint's names to another's, whose values may be a fresh initialisation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from weightport.containers.reading import read_tensors
from weightport.files import check_outputs, write_text
from weightport.model.display import Section, as_text
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.model.findings import Finding, rule
from weightport.model.options import CheckpointArgument, PathArgument
from weightport.model.results import Result
from weightport.model.shell import quote
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.words import counted
from weightport.named_tensors.drafting import findings as draft_findings
from weightport.named_tensors.drafting.draft import Draft, Pairing, draft
from weightport.named_tensors.drafting.networks import one_network
from weightport.named_tensors.drafting.table import draft_text
from weightport.named_tensors.wrappers import own_tensors
from weightport.porting.known_layouts import KnownPair, known_pair, other_conventions
from weightport.reading.drafted_mapping import canonical_tensors, mapping_text
from weightport.reading.opening import Opened, open_tensors
from weightport.reading.unsupported import UnknownNetwork

_CHECK_GUESS = "Check the rows marked `guess`, and correct them if need be."


@dataclass(frozen=True, kw_only=True, repr=False)
class DraftedTable(Result):
    """
    Attributes:
        text: the table, as YAML.
        pairs: for each tensor of the target that a row makes, the source's keys that it is made from.
        guesses: for those of them that are guesses, the reason.
        filled: the target's counters and index buffers, which the table states.
        unfilled: the target's keys that get no tensor.
        unused: the source's keys that go nowhere.
    """

    source: str
    target: str
    outputs: tuple[Path, ...]
    text: str
    pairs: Mapping[str, tuple[str, ...]]
    guesses: Mapping[str, str]
    filled: tuple[str, ...]
    unfilled: tuple[str, ...]
    unused: tuple[str, ...]

    def json_fields(self) -> dict[str, Any]:
        pairs = [
            {"target": k, "source": list(v), "guess": self.guesses.get(k)} for k, v in self.pairs.items()
        ]
        lists = {
            name: list(map(str, getattr(self, name))) for name in ("outputs", "filled", "unfilled", "unused")
        }
        return {"pairs": pairs, **lists}

    def __repr__(self) -> str:
        return as_text(self._headline(), self._sections(), self.findings)

    def _headline(self) -> str:
        return f"Paired {counted(len(self.pairs), 'tensor')}, {len(self.guesses):,} of them by a guess."

    def _sections(self) -> list[Section]:
        return [Section("", [[line] for line in self.text.splitlines()])]


def draft_table(
    source: CheckpointArgument,
    target: CheckpointArgument,
    output: PathArgument | None = None,
    *,
    network: str | None = None,
    as_mapping: bool = False,
    force: bool = False,
) -> DraftedTable:
    """Draft a rename table from shapes, names, order and structure. Only with `output` is it written.

    Args:
        network: the start of the source's keys, where it holds several networks.
        as_mapping: draft a --mapping table for the source instead. The target is then the same network in a
            layout that weightport knows.
    """
    theirs, ours = read_tensors(source), read_tensors(target)
    outputs = () if output is None else (Path(output),)
    check_outputs(outputs, force=force, inputs=[*theirs.files, *ours.files])
    checkpoint = _known(ours).checkpoint if as_mapping else None
    wanted = canonical_tensors(checkpoint) if checkpoint else own_tensors(ours)
    given, ignored, findings = one_network(theirs, wanted, network)
    found = draft(given, wanted)
    if not found.pairings:
        raise WeightportError(
            f"No tensor of {theirs.source} has the shape of one in {ours.source}.",
            "Give two checkpoints of one architecture and size. `inspect --keys` lists their shapes.",
            theirs.source,
        )
    heading = [f"Drafted by weightport map, from {theirs.source} to {ours.source}."]
    findings += draft_findings.guessed_pairings(found.pairings, _CHECK_GUESS)
    if checkpoint:
        heading.append("No shape shows the input or the strides: state them under `conventions`.")
        text = mapping_text(found, checkpoint, given, theirs.container, heading)
        findings += _read_back(theirs, text, network, outputs)
    else:
        findings += _leftovers(found, theirs, ours, given, wanted)
        if pair := known_pair(theirs, ours, {"network": network}):
            warnings = [
                *_more_than_names(pair, found.pairings, given, wanted),
                *other_conventions(pair, is_converted=False),
            ]
            heading += [finding.message for finding in warnings]
            findings += warnings
        text = draft_text(found, given, wanted, ignored, heading)
    for path in outputs:
        write_text(path, text, force=force)
    return DraftedTable(
        findings=tuple(findings),
        not_checked=draft_findings.beyond_shapes(found.pairings),
        source=theirs.source,
        target=ours.source,
        outputs=outputs,
        text=text,
        pairs={row.target: row.sources for row in found.pairings},
        guesses={row.target: row.doubt for row in found.pairings if row.doubt},
        filled=tuple(found.fill),
        unfilled=tuple(found.unfilled),
        unused=tuple(found.unused),
    )


def _leftovers(
    found: Draft,
    theirs: TensorFile,
    ours: TensorFile,
    given: Mapping[str, Tensor],
    wanted: Mapping[str, Tensor],
) -> Iterator[Finding]:
    unfilled, unused = {key: wanted[key] for key in found.unfilled}, {key: given[key] for key in found.unused}
    remedy = "The result of the table will lack them. Add rows, or `fill` them with a constant."
    yield from draft_findings.unfilled_tensors(ours.source, unfilled, remedy)
    yield from draft_findings.unused_tensors(theirs.source, unused, "Add rows, or list them under `ignore`.")


@rule("more-than-names")
def _more_than_names(
    pair: KnownPair, pairings: Sequence[Pairing], given: Mapping[str, Tensor], wanted: Mapping[str, Tensor]
) -> Iterator[Finding]:
    """Both checkpoints are in layouts that weightport knows, and renaming does not turn one into the other.

    The layouts order a tensor's values differently, as they do the background's row among the classes, or a
    convention must be folded into the weights. The drafted table loads, and gives wrong results.
    `convert --to FORMAT` does all of it.
    """
    if pair.source.layout == pair.target.layout:
        return
    converted = {
        row.target: row.made_from(pair.plan.tensors) for row in draft(pair.plan.tensors, wanted).pairings
    }
    differing = [
        row.target
        for row in pairings
        if (right := converted.get(row.target)) and right.is_float
        if not np.array_equal(row.made_from(given).astype(right.dtype).load(), right.load(), equal_nan=True)
    ]
    if differing:
        yield Finding.warning(
            "more-than-names",
            where=differing[0],
            message=f"From {pair.source.layout} to {pair.target.layout}, {counted(len(differing), 'tensor')} "
            f"must change in more than name, {differing[0]} among them.",
            items=tuple(differing),
            remedy=f"Run: weightport convert {quote(pair.source.file.source)} --to {pair.target.format}",
        )


def _known(file: TensorFile) -> Opened:
    try:
        opened = open_tensors(file, {})
    except UnknownNetwork as refusal:
        remedy = "--as-mapping needs a TARGET in a layout that `weightport formats` lists. Or leave it out."
        raise WeightportError(refusal.message, remedy, refusal.where) from None
    stop_on_errors(opened.findings)
    return opened


def _read_back(file: TensorFile, text: str, network: str | None, outputs: Sequence[Path]) -> list[Finding]:
    """What keeps the new table from reading its source. These are warnings, for a draft can be completed."""
    with TemporaryDirectory() as folder:
        path = Path(folder, outputs[0].name if outputs else "drafted.yaml")
        path.write_text(text, encoding="utf-8")
        try:
            findings = open_tensors(file, {"mapping": path, "network": network}).findings
        except WeightportError as error:
            findings = error.findings
    shown = str(outputs[0]) if outputs else path.name
    return [
        replace(
            finding,
            severity="warning",
            where=finding.where.replace(str(path), shown),
            message=f"With the drafted table: {finding.message.replace(str(path), shown)}",
            remedy="Complete the table; docs/mapping-tables.md describes it.",
        )
        for finding in findings
        if finding.severity != "note"
    ]
