"""Findings on a draft: guessed pairings, unfilled target tensors and unused source tensors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from weightport.model.findings import Finding, NotChecked, rule
from weightport.model.tensors import Tensor
from weightport.model.words import counted
from weightport.named_tensors.drafting.draft import Pairing
from weightport.named_tensors.folding import starred
from weightport.named_tensors.rename_table import parent_of


@rule("guessed-pairing")
def guessed_pairings(pairings: Sequence[Pairing], remedy: str) -> Iterator[Finding]:
    """A tensor of the target was paired with one of the source, but the files do not prove the pairing.

    Mostly another layer has the same shape, and only the order of the files speaks for this one. The
    message gives the reason, and the table has it in a comment that starts with `guess`. A wrong pairing
    loads without any error, so read both networks' code, or run both with `weightport.compare`.
    `load_into` makes no guesses: for it this is an error.
    """
    groups = defaultdict(list)
    for row in (row for row in pairings if row.doubt):
        groups[_layer(row.target), _layer(row.sources[0]), row.doubt].append(row)
    for (_, _, doubt), rows in groups.items():
        first = rows[0]
        others = f", like {counted(len(rows) - 1, 'other row')}" if len(rows) > 1 else ""
        yield Finding.warning(
            "guessed-pairing",
            where=first.target,
            message=f"{first.target} from {' + '.join(first.sources)} is a guess{others}: {doubt}.",
            items=tuple(f"{row.target} from {' + '.join(row.sources)}" for row in rows) if others else (),
            remedy=remedy,
        )


def _layer(key: str) -> str:
    return starred(parent_of(key) or key)


@rule("unfilled-tensors")
def unfilled_tensors(target: str, tensors: Mapping[str, Tensor], remedy: str) -> Iterator[Finding]:
    """The target has tensors for which the source has nothing of their shape.

    That is as it should be for a new head. A table from `map` does not make them, and `load_into` leaves
    them as they were. Anywhere but in a module's head, `load_into` takes this for an error.
    """
    if tensors:
        yield Finding.warning(
            "unfilled-tensors",
            where=next(iter(tensors)),
            message=f"The source has nothing for {counted(len(tensors), 'tensor')} of {target}.",
            items=_listed(tensors),
            remedy=remedy,
        )


@rule("unused-tensors")
def unused_tensors(source: str, tensors: Mapping[str, Tensor], remedy: str) -> Iterator[Finding]:
    """The source has tensors for which the target has no place.

    That is harmless for an old head, or for what only training used. If the source computes with them, the
    target will compute something else.
    """
    if tensors:
        yield Finding.warning(
            "unused-tensors",
            where=next(iter(tensors)),
            message=f"The target has no place for {counted(len(tensors), 'tensor')} of {source}.",
            items=_listed(tensors),
            remedy=remedy,
        )


def _listed(tensors: Mapping[str, Tensor]) -> tuple[str, ...]:
    return tuple(f"{key} {tensor.shape}" for key, tensor in tensors.items())


def beyond_shapes(pairings: Sequence[Pairing]) -> tuple[NotChecked, ...]:
    outputs = NotChecked("outputs", "no file shows eps, padding or activations; weightport.compare runs both")
    fused = NotChecked("fused order", "each part of a fused tensor was taken to be in one piece, as is usual")
    return (outputs, fused) if any(row.form.count > 1 for row in pairings) else (outputs,)
