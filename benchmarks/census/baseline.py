"""The models that once converted whole, as a floor. `--record-baseline` raises it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.census.cases import Case

PATH = Path(__file__).with_name("baseline.tsv")
# A row is zoo, name and one of these. What is right counts as whole too.
_RIGHT, _WHOLE = "right", "whole"


def record(cases: Sequence[Case], path: Path = PATH) -> None:
    rows = ((c.model.zoo, c.model.name, _RIGHT if c.is_right else _WHOLE) for c in cases if c.is_whole)
    path.write_text("".join("\t".join(row) + "\n" for row in sorted(rows)))


def shortfalls(cases: Sequence[Case], path: Path = PATH) -> Iterator[str]:
    """By zoo, so that gains in one hide no loss in another."""
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    for zoo in sorted({row[0] for row in rows}):
        own = [case for case in cases if case.model.zoo == zoo]
        for title, states, now in (
            ("whole and right", {_RIGHT}, {case.model.name for case in own if case.is_right}),
            ("whole", {_RIGHT, _WHOLE}, {case.model.name for case in own if case.is_whole}),
        ):
            before = {name for home, name, state in rows if home == zoo and state in states}
            if len(now) < len(before):
                lost = ", ".join(sorted(before - now))
                yield f"{zoo}: {len(now)} convert {title}, and {len(before)} did. Lost: {lost}"
