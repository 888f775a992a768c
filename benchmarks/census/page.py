"""The generated part of docs/census.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from benchmarks.census.cases import Case, Outcome
from benchmarks.census.probe import ROOT

PATH = ROOT / "docs" / "census.md"
MARK = "<!-- Below this line is written by `make census`. -->\n"
# By the zoo's title: its cases, and why each of the other models did not build.
Results = Mapping[str, tuple[Sequence[Case], Mapping[str, str]]]


def write(results: Results) -> None:
    head = PATH.read_text(encoding="utf-8").partition(MARK)[0]
    lists = "".join(f"\n## {title}\n\n{_by_reason(*result)}" for title, result in results.items())
    PATH.write_text(f"{head}{MARK}\n## Counts\n\n{counts(results)}{lists}", encoding="utf-8")


def counts(results: Results) -> str:
    rows = {
        title: [len(cases), *(sum(case.outcome is one for case in cases) for one in Outcome), len(unbuilt)]
        for title, (cases, unbuilt) in results.items()
    }
    rows["All"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    heads = ["Zoo", "Built", *(outcome.value for outcome in Outcome), "Not built"]
    return _table(heads, ([title, *map(str, numbers)] for title, numbers in rows.items()))


def _by_reason(cases: Sequence[Case], unbuilt: Mapping[str, str]) -> str:
    groups = defaultdict(list)
    for case in sorted(cases, key=lambda case: (list(Outcome).index(case.outcome), case.reason)):
        groups[case.outcome.value, case.reason].append(case.model.name)
    for name, reason in unbuilt.items():
        groups["Not built", reason].append(name)
    rows = ([*group, str(len(names)), _by_folder(names)] for group, names in groups.items())
    return _table(["Outcome", "Reason", "Count", "Models"], rows)


def _by_folder(names: Iterable[str]) -> str:
    folders = defaultdict(list)
    for path in map(PurePosixPath, sorted(names)):
        folders[f"**{path.parent}** " if path.parent.name else ""].append(f"`{path.stem}`")
    return "; ".join(folder + ", ".join(stems) for folder, stems in folders.items())


def _table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)
