"""The census of one zoo: sort every model, then run and judge those that converted whole."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import weightport
from benchmarks.census.cache import Model
from benchmarks.census.cases import Case, Fault
from benchmarks.census.comparing import our_detections, their_detections
from benchmarks.census.frameworks import record_missing
from benchmarks.census.judging import alarms_of, judge
from benchmarks.census.probe import recording_path
from benchmarks.census.sorting import crashed, dropped_part, sort
from benchmarks.census.zoos import Arrays, Zoo

SLOW = 55_000_000  # weights: between a ResNet-50's detectors and a ResNet-101's


def take(zoo: Zoo, models: Sequence[Model]) -> Iterator[Case]:
    with TemporaryDirectory() as scratch:
        whole = []
        for model in models:
            result = sort(model, Path(scratch))
            if case := result if isinstance(result, Case) else dropped_part(model, result):
                yield case
            else:
                whole.append((model, result))
        detectors = [(model, conversion) for model, conversion in whole if model.is_detector]
        sample = _sample([model for model, _ in detectors])
        # Only a run tells whether a warning is true.
        compared = [model for model, conversion in detectors if model in sample or alarms_of(conversion)]
        record_missing(zoo, compared)
        runs: dict[str, Arrays] = {}
        for model, conversion in whole:
            if model in compared:
                yield _run(zoo, model, conversion, Path(scratch), runs)
            else:
                yield judge(model, conversion, None)


def _sample(detectors: list[Model]) -> list[Model]:
    """All the quick ones, and of the slow ones the largest in each of the zoo's folders."""
    by_size = sorted(detectors, key=lambda model: (model.size, model.name))
    largest = {PurePosixPath(model.name).parent: model for model in by_size}
    return [model for model in detectors if model.size <= SLOW or model in largest.values()]


def _run(zoo: Zoo, model: Model, conversion: Any, scratch: Path, runs: dict[str, Arrays]) -> Case:
    """Configs that differ only in their schedule share a run, if weightport too read them alike."""
    if not (recording := recording_path(model, ".npz")).exists():
        return Case.failed(model, Fault.NO_REFERENCE, recording_path(model, ".error").read_text())
    reading = repr((recording, conversion.architecture, conversion.conventions))
    try:
        if reading not in runs:
            runs[reading] = our_detections(zoo, model, scratch)
    except weightport.WeightportError as error:
        return Case.failed(model, Fault.WRONG, f"it converts, and then does not run: {error.message}")
    except Exception as error:  # noqa: BLE001 - crashes are counted
        return crashed(model, error)
    return judge(model, conversion, (runs[reading], their_detections(model)))
