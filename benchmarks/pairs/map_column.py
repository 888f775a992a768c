"""`map` to a fresh target, applied with `convert --rename` and run in the target's library."""

import numpy as np
from safetensors.numpy import load_file

import weightport
from benchmarks.pairs.pair import TOLERANCE, Case


def map_column(case: Case) -> dict[str, object]:
    """A row is one float tensor of the target. One that is reported as unfilled is wrong, and marked."""
    table, output = case.folder / "drafted.yaml", case.folder / "drafted.safetensors"
    drafted = weightport.draft_table(case.source, case.fresh, table, force=True)
    weightport.convert(case.source, "safetensors", output, rename=table, force=True)
    made, marked = load_file(output), {*drafted.guesses, *drafted.unfilled}
    floats = {key: values for key, values in case.right.items() if values.dtype.kind == "f"}
    right = {key for key, values in floats.items() if key in made and np.array_equal(made[key], values)}
    wrong = floats.keys() - right
    return {
        "map: same outputs": "yes" if case.error_with(made) <= TOLERANCE else "no",
        "Right rows": len(right),
        "of them guessed": len(right & marked),
        "Wrong rows": len(wrong),
        "of them sure": len(wrong - marked),
        "Lines": drafted.text.count("\n"),
    }
