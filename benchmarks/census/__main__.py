"""Take the census, write docs/census.md, and exit with 1 if anything went wrong."""

import argparse
import sys
from collections.abc import Iterator, Sequence

from benchmarks.census import baseline, page
from benchmarks.census.cases import Case, Fault
from benchmarks.census.frameworks import listed
from benchmarks.census.taking import take
from benchmarks.census.zoos import all_zoos
from tests.support.peers import HOME


def failures(cases: Sequence[Case]) -> Iterator[str]:
    for fault in Fault:
        if found := [case for case in cases if case.fault is fault]:
            lines = (f"\n  {case.model.zoo}/{case.model.name}: {case.detail}" for case in found)
            yield f"{fault.value} ({len(found)}):{''.join(lines)}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.census", description=__doc__)
    parser.add_argument("words", nargs="*", help="take only models with one in ZOO/NAME, and write no page")
    parser.add_argument("--record-baseline", action="store_true", help="make this run's counts the floor")
    options = parser.parse_args(arguments)
    if options.words and options.record_baseline:
        parser.error("a baseline is of the whole census")

    results, cases = {}, []
    for name, zoo in all_zoos().items():
        index = listed(zoo, HOME / "census" / name)
        chosen = [
            m for m in index.models if any(word in f"{name}/{m.name}" for word in options.words or [""])
        ]
        own = []
        for case in take(zoo, chosen):
            own.append(case)
            print(f"{name}/{case.model.name}: {case.outcome.value}. {case.detail}", file=sys.stderr)
        results[zoo.title] = own, {} if options.words else index.unbuilt
        cases += own
    if not cases:
        parser.error("no model has such a name")

    problems = list(failures(cases))
    if options.record_baseline:
        baseline.record(cases)
    if not options.words:
        page.write(results)
        problems += baseline.shortfalls(cases)
    print(page.counts(results), *(f"Failed: {problem}\n" for problem in problems), sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
