"""A draft as the text of a rename table."""

from collections import Counter
from collections.abc import Mapping, Sequence

from weightport.model.tensors import Tensor
from weightport.named_tensors.drafting.draft import Draft, Pairing
from weightport.named_tensors.fills import FLOATS, TYPES
from weightport.named_tensors.folding import starred
from weightport.named_tensors.table_text import Row, table_text

BUFFERS = "buffers and copies"


def comment_on(row: Pairing) -> str:
    return f"guess: {row.doubt}" if row.doubt else ""


def draft_text(
    draft: Draft,
    source: Mapping[str, Tensor],
    target: Mapping[str, Tensor],
    ignored: Mapping[str, Sequence[str]],
    heading: Sequence[str],
) -> str:
    """The source's unused keys are left unread, so that applying the table still warns of them."""
    types = {
        row.target: (source[row.sources[0]].dtype.name, target[row.target].dtype.name)
        for row in draft.pairings
    }
    usual = Counter(ours for _, ours in types.values() if ours in FLOATS).most_common(1)
    is_cast = any(theirs != ours == usual[0][0] for theirs, ours in types.values()) if usual else False
    dtype = usual[0][0] if is_cast else ""
    rows = []
    for row in draft.pairings:
        theirs, ours = types[row.target]
        given = dtype if dtype and "float" in theirs else theirs
        own = ours if ours != given and ours in TYPES else ""
        rows.append(Row(row.target, row.sources, row.form, comment_on(row), own))
    left = {"Nothing fills": draft.unfilled, "Nothing reads": draft.unused}
    lines = [f"{what} {', '.join(dict.fromkeys(map(starred, keys)))}" for what, keys in left.items() if keys]
    return table_text(
        rows,
        ignore={**ignored, BUFFERS: draft.buffers},
        unread=draft.unused,
        fill=draft.fill,
        dtype=dtype,
        heading=[*heading, *lines],
    )
