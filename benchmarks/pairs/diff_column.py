"""Whether the table of `diff` turns a pair's source into its rightly filled target, bit for bit."""

from collections import Counter

import numpy as np

import weightport
from benchmarks.pairs.pair import Case
from weightport.containers.reading import read_tensors


def diff_column(case: Case) -> dict[str, object]:
    table, made = case.folder / "diff.yaml", case.folder / "by-diff.npz"
    found = weightport.diff(case.source, case.ported, table=table, force=True)
    weightport.convert(case.source, "npz", made, rename=table, force=True)
    wanted = {tensor.key: tensor.load() for tensor in read_tensors(case.ported).tensors.values()}
    # Where the two libraries keep their own counts of batches, the values really differ.
    counters = [p.b[0] for p in found.pairs if p.relation == "changed" and p.b[0].endswith("batches_tracked")]
    with np.load(made) as arrays:
        same = sum(key in arrays and _facts(arrays[key]) == _facts(values) for key, values in wanted.items())
        extra = len(arrays.keys() - wanted.keys())
    relations = Counter(pair.relation for pair in found.pairs)
    return {
        "Relations": ", ".join(f"{count} {name}" for name, count in relations.most_common()),
        "Bit for bit": f"{same} of {len(wanted) - len(counters)}"
        + f", and {len(counters)} changed counters" * bool(counters)
        + f", and {extra} too many" * bool(extra),
        "Lines": len(table.read_text().splitlines()),
    }


def _facts(values: np.ndarray) -> tuple[object, ...]:
    return values.shape, values.dtype, values.tobytes()
