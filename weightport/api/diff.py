"""`diff`: pair the tensors of any two checkpoints by value, and say how each pair is related."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weightport.containers.reading import read_tensors
from weightport.diffs.pairing import pair_tensors
from weightport.diffs.pairs import Pair
from weightport.diffs.summary import Line, Shapes, extent, lone_lines, pair_lines, percent, totals
from weightport.files import check_outputs, replacing_all
from weightport.model.display import Section, as_text
from weightport.model.errors import error_about
from weightport.model.findings import Finding, rule
from weightport.model.options import CheckpointArgument, PathArgument
from weightport.model.results import Progress, Result, silent
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.words import counted
from weightport.named_tensors.wrappers import own_tensors

if TYPE_CHECKING:
    from weightport.diffs.table import DiffTable


@dataclass(frozen=True, kw_only=True, repr=False)
class Diff(Result):
    """
    Attributes:
        a: what the first file was given as.
        b: what the second was given as.
        pairs: in the order of the network's depth, as far as the files show it.
        notes: what was left out of the comparison, a sentence each.
    """

    a: str
    b: str
    pairs: tuple[Pair, ...]
    only_a: tuple[str, ...]
    only_b: tuple[str, ...]
    notes: tuple[str, ...] = ()
    outputs: tuple[Path, ...] = ()
    _shapes: tuple[Shapes, Shapes]

    @property
    def same_values(self) -> bool:
        """Every tensor has a partner, and no value changed."""
        return not (self.only_a or self.only_b) and all(pair.keeps_values for pair in self.pairs)

    def json_fields(self) -> dict[str, Any]:
        return {
            "a": self.a,
            "b": self.b,
            "same_values": self.same_values,
            "pairs": [pair.to_json() for pair in self.pairs],
            "only_a": list(self.only_a),
            "only_b": list(self.only_b),
            "notes": list(self.notes),
            "outputs": [str(path) for path in self.outputs],
        }

    def __repr__(self) -> str:
        return as_text(self._headline(), self._sections(), self.findings)

    @cached_property
    def _lines(self) -> list[Line]:
        return pair_lines(self.pairs)

    def _headline(self) -> str:
        if self.same_values:
            is_plain = all(pair.a == pair.b and pair.relation == "equal" for pair in self.pairs)
            return (
                "The tensors are identical." if is_plain else "Both hold the same values, stored differently."
            )
        if not self.pairs:
            return "No tensor of A is in B."
        shares = totals(self.pairs, self.only_b, self._shapes[1])
        largest = sorted(shares, key=lambda share: -share[2])
        text = ", ".join(f"{percent(share)} {name}" for name, _, share in largest)
        return f"B's values: {text}." + f" {counted(len(self.only_a), 'tensor', 'is/are')} only in A." * bool(
            self.only_a
        )

    def _sections(self) -> list[Section]:
        sizes = [
            ("A", self.a, extent(self._shapes[0].values())),
            ("B", self.b, extent(self._shapes[1].values())),
        ]
        rows = [
            (line.relation, f"{line.pairs:,}", line.a, line.b, line.distance, line.note)
            for line in self._lines
        ]
        header = ("", "pairs", "in A", "in B", "distance", "")
        shown = [at for at in range(len(header)) if any(row[at] for row in rows)]
        return [
            Section("", sizes),
            Section("Pairs", [[row[at] for at in shown] for row in rows], [header[at] for at in shown]),
            Section("Only in A", lone_lines(self.only_a, self._shapes[0])),
            Section("Only in B", lone_lines(self.only_b, self._shapes[1])),
        ]


def diff(
    a: CheckpointArgument,
    b: CheckpointArgument,
    *,
    table: PathArgument | None = None,
    report: PathArgument | None = None,
    force: bool = False,
    strict: bool = False,
    progress: Progress = silent,
) -> Diff:
    """Pair the tensors of any two checkpoints by value, whatever their names, order and containers.

    Args:
        table: where to write the rename table that turns `a` into `b`.
        report: where to write an HTML page.
        strict: the result is not `ok` unless every tensor has a partner and no value changed.
    """
    files = read_tensors(a), read_tensors(b)
    paths = {name: Path(path) for name, path in (("table", table), ("report", report)) if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise error_about(table, "is given for both the table and the report.", "Give each its own name.")
    check_outputs(paths.values(), force=force, inputs=[path for file in files for path in file.files])
    own, theirs = map(own_tensors, files)
    pairs = pair_tensors(own, theirs, progress)
    paired = {key for pair in pairs for key in pair.a}, {key for pair in pairs for key in pair.b}
    result = Diff(
        a=files[0].source,
        b=files[1].source,
        pairs=tuple(pairs),
        only_a=tuple(key for key in own if key not in paired[0]),
        only_b=tuple(key for key in theirs if key not in paired[1]),
        notes=(*_notes("A", files[0], own), *_notes("B", files[1], theirs)),
        _shapes=(_shapes_of(own), _shapes_of(theirs)),
    )
    findings = [*_unread(files), *_paired_without_values(pairs), *(_tensors_differ(result) if strict else ())]
    texts = {}
    if "table" in paths and pairs:
        from weightport.diffs.table import diff_table

        made = diff_table(pairs, own, theirs, f"Turns {result.a} into {result.b}, with convert --rename.")
        texts[paths["table"]] = made.text
        findings += _incomplete_table(paths["table"], made)
    elif "table" in paths:
        message = f"No tensor of {result.a} is in {result.b}, so {table} was not written."
        remedy = "If one is only a fresh initialisation, `weightport map` drafts a table from its names."
        findings.append(Finding.warning("incomplete-table", where=str(table), message=message, remedy=remedy))
    result = replace(result, findings=tuple(findings))
    if "report" in paths:
        from weightport.report.diff_report import diff_page

        texts[paths["report"]] = diff_page(result, result.a, result.b, result.notes, pairs, theirs)
    if texts:
        with replacing_all(list(texts), force=force) as temporaries:
            for temporary, text in zip(temporaries, texts.values(), strict=True):
                temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
    return replace(result, outputs=tuple(texts))


def _shapes_of(tensors: Mapping[str, Tensor]) -> Shapes:
    return {key: tensor.shape for key, tensor in tensors.items()}


def _notes(side: str, file: TensorFile, tensors: Mapping[str, Tensor]) -> Iterator[str]:
    yield from (f"{side}: {note}" for note in file.notes)
    if left := len(file.tensors) - len(tensors):
        yield f"{side}: Left out {counted(left, 'tensor')} of training state, such as an optimizer's."


def _unread(files: tuple[TensorFile, TensorFile]) -> Iterator[Finding]:
    for file in (file for file in files if file.passed_over):
        yield Finding.warning(
            "unread-tensors",
            where=file.passed_over[0],
            message=f"{counted(len(file.passed_over), 'value')} of {file.source} could not be read as "
            "tensors, and were not compared.",
            items=file.passed_over,
            remedy="If they are weights, save them as dense numeric tensors in their own framework.",
        )


@rule("paired-without-values")
def _paired_without_values(pairs: list[Pair]) -> Iterator[Finding]:
    """`diff` paired some tensors of different names by their neighbours, or by their order.

    Values cannot tell one zero bias from another, nor find a layer that was trained afresh. Between these
    two files it makes no difference which of several identical tensors is which. It does once the table is
    applied to other weights, so check its rows that are marked as guesses.
    """
    if guessed := [pair for pair in pairs if pair.paired_by in ("neighbours", "order")]:
        yield Finding.note(
            "paired-without-values",
            where=guessed[0].a[0],
            message=f"{counted(len(guessed), 'pair', 'was/were')} guessed from names and nearby layers, "
            "because identical or retrained tensors cannot be paired by value.",
            items=tuple(f"{' + '.join(pair.a)} -> {' + '.join(pair.b)}" for pair in guessed),
        )


@rule("tensors-differ")
def _tensors_differ(result: Diff) -> Iterator[Finding]:
    """Under `diff --strict`, a tensor is on one side only, or its values are not those of its partner.

    Renaming, transposing, reordering, joining and widening a type keep the values. Rounding to a narrower
    type, scaling and training do not.
    """
    if not result.same_values:
        changed = [pair for pair in result.pairs if not pair.keeps_values]
        yield Finding.error(
            "tensors-differ",
            where=(*(pair.a[0] for pair in changed[:1]), *result.only_a, *result.only_b)[0],
            message=f"{counted(len(changed), 'pair', 'differs/differ')} in value, "
            f"{counted(len(result.only_a), 'tensor', 'is/are')} only in A, "
            f"and {len(result.only_b):,} only in B.",
        )


@rule("incomplete-table")
def _incomplete_table(path: Path, table: "DiffTable") -> Iterator[Finding]:
    """The table that `diff` wrote does not turn A into B bit for bit.

    A table moves values and never computes new ones. A row for a scaled or changed tensor gives A's values
    under B's name. A tensor that only B holds gets no row, unless it is a constant or an index buffer.
    """
    from weightport.documents import MAX_BYTES

    faults = {
        f"gives {counted(len(table.inexact), 'tensor')} with A's values, which are not B's": table.inexact,
        f"cannot give {counted(len(table.absent), 'tensor')} that only B holds": table.absent,
    }
    for fault, keys in faults.items():
        if keys:
            yield Finding.warning(
                "incomplete-table", where=keys[0], message=f"{path} {fault}.", items=tuple(keys)
            )
    if len(table.text.encode(errors="replace")) > MAX_BYTES:
        message = f"{path} is larger than {MAX_BYTES >> 20} MiB, so convert --rename will not read it."
        yield Finding.warning("incomplete-table", where=str(path), message=message)
