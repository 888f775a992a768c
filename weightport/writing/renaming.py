"""`convert --rename`: apply a rename table to a file, and report unread tensors and unused rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.words import counted
from weightport.named_tensors.entries import Entry
from weightport.named_tensors.rename_table import RenameTable, load_rename_table
from weightport.named_tensors.wrappers import TRAINING_STATE, own_tensors


class Renaming(NamedTuple):
    """`read` counts the file's tensors that rows took, and those that they should have."""

    tensors: dict[str, Tensor]
    read: tuple[int, int]
    dropped: dict[str, int]
    notes: tuple[str, ...]
    findings: list[Finding]


def renamed_tensors(file: TensorFile, path: Path, reverse: bool) -> Renaming:
    table, given = load_rename_table(path), own_tensors(file)
    if not table.expanded(given, reverse) and table.expanded(file.tensors, reverse):
        given = dict(file.tensors)  # the table spells out the dictionary that holds them
    result = table.apply(given, reverse)
    if not result.used:
        raise _nothing_read(file, table, path, reverse)
    idle = table.idle_rows(given, reverse)
    dropped = Counter(result.dropped.values()) + Counter({TRAINING_STATE: len(file.tensors) - len(given)})
    filled = len(result.tensors.keys() - {name for names in result.used.values() for name in names})
    made = f"The table's rows make {counted(len(result.tensors) - filled, 'tensor')}"
    unread = {key: given[key] for key in result.unread}
    return Renaming(
        result.tensors,
        (len(result.used), len(result.used) + len(unread)),
        dict(dropped),
        (f"{made}, and its `fill` adds {filled:,}." if filled else f"{made}.",),
        [*_unread(file, path, unread, idle, reverse), *_unused_rows(file, () if unread else idle)],
    )


def _nothing_read(file: TensorFile, table: RenameTable, path: Path, reverse: bool) -> WeightportError:
    keys = list(own_tensors(file))
    remedy = f"Write the source's full key names on the {'left' if reverse else 'right'} of each row."
    if table.expanded(keys, not reverse):
        remedy = f"The table fits the other way: {'leave out' if reverse else 'add'} --reverse."
    message = f"No row of {path} reads any tensor of {file.source}. Its first keys: {', '.join(keys[:3])}."
    return WeightportError(message, remedy, str(path))


def _unread(
    file: TensorFile, path: Path, unread: Mapping[str, Tensor], idle: Sequence[Entry], reverse: bool
) -> Iterator[Finding]:
    if unread:
        yield Finding.warning(
            "unread-tensors",
            where=next(iter(unread)),
            message=f"{path} does not read {counted(len(unread), 'tensor')} of {file.source}, "
            "which the result therefore lacks.",
            evidence=tuple(f"{row.where}: the row for {row.key} matches nothing." for row in idle[:10]),
            items=tuple(f"{key} {tensor.shape}" for key, tensor in unread.items()),
            remedy="Add rows for them." if reverse else "Add rows for them, or list them under `ignore`.",
        )


@rule("unused-rows")
def _unused_rows(file: TensorFile, idle: Sequence[Entry]) -> Iterator[Finding]:
    """Rows of a rename table match no tensor of the file, so the result lacks what they would make.

    That is as it should be where one table serves several sizes of a network. Otherwise the file has lost
    tensors, or the rows are misspelt.
    """
    if idle:
        yield Finding.note(
            "unused-rows",
            where=idle[0].where,
            message=f"{counted(len(idle), 'row', 'matches/match')} nothing in {file.source}.",
            items=tuple(f"{row.where}: {row.key}" for row in idle),
        )
