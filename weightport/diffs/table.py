"""`diff --table`: write the pairs that were found as a rename table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from weightport.diffs.pairs import Pair
from weightport.diffs.values import same_bits
from weightport.model.tensors import Tensor
from weightport.model.words import counted
from weightport.named_tensors.fills import FLOATS, TYPES, Fill
from weightport.named_tensors.table_text import Row, table_text

_GUESSES = {"neighbours": "guess: paired by its neighbours", "order": "guess: paired by order alone"}


class DiffTable(NamedTuple):
    """`inexact` are tensors of B that it gives with A's values, and `absent` those that it cannot give."""

    text: str
    inexact: list[str]
    absent: list[str]


def diff_table(
    pairs: Sequence[Pair], a: Mapping[str, Tensor], b: Mapping[str, Tensor], heading: str
) -> DiffTable:
    rows: dict[str, Row] = {}
    inexact = []
    for pair in sorted(pairs, key=lambda pair: pair.paired_by == "copy"):
        for key, form in zip(pair.b, pair.forms, strict=True):
            if key not in rows:
                loss = _loss(pair, a[pair.a[0]], b[key])
                inexact += [key] * bool(loss)
                rows[key] = Row(
                    key, pair.a, form, "; ".join(filter(None, (_GUESSES.get(pair.paired_by), loss)))
                )
    floats = {b[key].dtype.name for key, row in rows.items() if a[row.sources[0]].is_float}
    is_cast = any(
        a[row.sources[0]].dtype.name not in floats for row in rows.values() if a[row.sources[0]].is_float
    )
    dtype = min(floats) if is_cast and len(floats) == 1 and floats <= set(FLOATS) else ""
    ordered = list(
        _typed([rows[key] for key in dict.fromkeys(k for pair in pairs for k in pair.b)], a, b, dtype)
    )

    fills = {key: Fill.of(tensor) for key, tensor in b.items() if key not in rows}
    absent = [key for key, fill in fills.items() if fill is None]
    read, paired = {key for row in ordered for key in row.sources}, {key for pair in pairs for key in pair.a}
    lines = [heading]
    if absent:
        lines.append(
            f"No row gives {counted(len(absent), 'tensor')} that only the target has, such as {absent[0]}."
        )
    text = table_text(
        ordered,
        ignore={
            "only in the source": [key for key in a if key not in paired],
            "copies": [key for key in a if key in paired and key not in read],
        },
        fill={key: fill for key, fill in fills.items() if fill},
        dtype=dtype,
        heading=lines,
    )
    return DiffTable(text, inexact, absent)


def _loss(pair: Pair, source: Tensor, target: Tensor) -> str:
    """Why the row will not give the target's values, if it will not."""
    if pair.relation in ("scaled", "changed"):
        return f"the target's values are {'unrelated' if pair.unrelated else pair.relation}"
    if source.dtype != target.dtype and target.dtype.name not in TYPES:
        return f"a table cannot cast to {target.dtype}"
    if pair.distance and source.dtype.itemsize <= target.dtype.itemsize:
        values = source.load()
        if same_bits(values.astype(target.dtype), values):  # a lossless cast: the source is the coarser
            return "the source's values are rounded"
    return ""


def _typed(
    rows: Sequence[Row], a: Mapping[str, Tensor], b: Mapping[str, Tensor], dtype: str
) -> Iterator[Row]:
    for row in rows:
        source, wanted = a[row.sources[0]], b[row.target].dtype.name
        given = dtype if dtype and source.is_float else source.dtype.name
        yield row._replace(dtype=wanted) if wanted != given and wanted in TYPES else row
