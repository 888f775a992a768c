"""Run in a framework's environment: list|record FOLDER [NAME...], where FOLDER is a zoo's in the cache."""

import sys
from pathlib import Path

from benchmarks.census.building import list_zoo
from benchmarks.census.cache import Index
from benchmarks.census.recording import record
from benchmarks.census.zoos import all_zoos


def main(job: str, folder: Path, names: list[str]) -> None:
    zoo = all_zoos()[folder.name]
    if job == "list":
        list_zoo(zoo, folder, [[name] for name in names] or zoo.candidates())
        return
    for model in Index.read(folder).models:
        if model.name in names:
            record(zoo, model)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
