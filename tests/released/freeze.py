"""Freeze a release: store files with it, and record what it makes of them.

The tests in this folder hold every later version to those records. Run this once for each release, with that
release's own code. Copy this folder into a checkout of it, and there:

    python -m tests.released.freeze OUT

Then commit OUT as tests/data/released/v<N>, and never write it again. Where a later version corrects a wrong
result, edit that value alone, and say why in the commit.

    OUT/stored/     what a user has on disk. Absolute paths start with /stored, and weights are packed with xz
    OUT/records/    the interface; each case's steps with all that they gave; where each paused run ends
"""

import json
import lzma
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.released.cases import all_cases
from tests.released.interface import interface
from tests.released.replaying import HERE, TEXT_ENDINGS, replay, unpack
from tests.released.resuming import resume
from tests.released.storing import RUNS, write_everything

_LARGEST_UNPACKED = 2**14
_LINE = 120


def freeze(out):
    stored, records = out / "stored", out / "records"
    records.mkdir(parents=True)
    with TemporaryDirectory() as folder, chdir(folder):
        write_everything()
        _pack(Path.cwd(), stored)
    # From the packed files, in another folder, just as the tests will have them.
    with TemporaryDirectory() as folder, chdir(folder):
        unpack(stored, Path.cwd())
        _write_json(records / "interface.json", interface())
        for group, cases in all_cases().items():
            recorded = {name: {"steps": steps, "gave": replay(steps)} for name, steps in cases.items()}
            _write_json(records / f"{group}.json", recorded)
        _record_runs(records)


def _record_runs(records):
    runs, scales = {}, {}
    for name in RUNS:
        record, moves = resume(name)
        if record["skipped"]:  # in float16, CPUs differ enough to sample other RoIs, so no loss is recorded
            scales[name] = {key: record[key] for key in ("skipped", "steps")}
        else:
            runs[name] = record
            np.savez_compressed(records / f"moves-{name}.npz", **moves)
    _write_json(records / "runs.json", runs)
    _write_json(records / "loss-scales.json", scales)


def _pack(folder, stored):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content, target = path.read_bytes(), stored / path.relative_to(folder)
        if path.suffix in TEXT_ENDINGS:
            content = content.replace(os.fsencode(folder), HERE.encode())
        if os.fsencode(folder) in content:
            raise ValueError(f"{path} holds an absolute path.")
        if len(content) > _LARGEST_UNPACKED and path.suffix not in (*TEXT_ENDINGS, ".png"):
            content, target = (
                lzma.compress(content, preset=2 if len(content) > 2**20 else 6),
                target.with_name(f"{target.name}.xz"),
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def _write_json(path, value):
    path.write_text(_laid_out(value) + "\n", encoding="utf-8")


def _laid_out(value):
    """A line for each value that fits one, so that a corrected value makes a small difference."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    if len(text) <= _LINE or not isinstance(value, dict | list):
        return text
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(_laid_out, value)) + "]"
    return "{\n" + ",\n".join(f"{_laid_out(key)}: {_laid_out(item)}" for key, item in value.items()) + "}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    freeze(Path(sys.argv[1]).resolve())
