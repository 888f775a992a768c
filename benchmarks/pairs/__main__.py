"""Judge each column on each pair. Arguments choose pairs by the start of their names."""

import argparse
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.pairs import convolutional, text, vision_transformers
from benchmarks.pairs.compare_column import compare_column
from benchmarks.pairs.diff_column import diff_column
from benchmarks.pairs.map_column import map_column
from benchmarks.pairs.pair import Case

PAIRS = [*convolutional.PAIRS, *vision_transformers.PAIRS, *text.PAIRS]
# Each gives its cells of a pair's line, under their headings.
COLUMNS: dict[str, Callable[[Case], dict[str, object]]] = {
    "diff": diff_column,
    "compare": compare_column,
    "map": map_column,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--held-out", action="store_true", help="the five pairs that nothing was tuned on")
    parser.add_argument("--only", choices=COLUMNS, help="one command")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each pair's files")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # the libraries remark on tiny configs and old formats
    pairs = [pair for pair in PAIRS if pair.held_out == arguments.held_out]
    for number, pair in enumerate(p for p in pairs if p.name.startswith(tuple(arguments.names) or "")):
        with tempfile.TemporaryDirectory() as temporary:
            folder = arguments.keep / pair.name if arguments.keep else Path(temporary)
            folder.mkdir(parents=True, exist_ok=True)
            case = Case(pair, folder)
            sides = {"Source": pair.source, "Target": pair.target}
            cells: dict[str, object] = {"Network": pair.name}
            cells |= {heading: f"{side.library}, {side.container}" for heading, side in sides.items()}
            cells["Tensors"] = len(case.right)
            for name, column in COLUMNS.items():
                cells |= column(case) if arguments.only in (None, name) else {}
        if number == 0:
            print(f"| {' | '.join(cells)} |\n|{'---|' * len(cells)}")
        print(f"| {' | '.join(map(str, cells.values()))} |", flush=True)


if __name__ == "__main__":
    main()
