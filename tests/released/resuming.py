"""Resume a stored run, and describe where it ends."""

import shutil
from pathlib import Path

import numpy as np

import weightport
from tests.released.replaying import read_csv, read_tensors, replay


def weights_of(path):
    """As one array per tensor, through a user's table, whose names do not depend on the format's version."""
    table, copy = "tables/as-read.yaml", Path("weights.npz")
    weightport.convert(path, "as-read", copy, mapping=table)
    arrays = read_tensors(copy)
    for written in Path().glob("weights.*"):
        written.unlink()
    return arrays


def resume(name):
    """Returns the record of resuming, and how far each weight moved. The paused run is left as it was."""
    run = Path(shutil.copytree(f"paused/{name}", "run"))
    try:
        before = weights_of(run / "weights/last.safetensors")
        result = weightport.finetune(resume=run)
        after = weights_of(result.last)
        report = result.to_json()
        record = {
            "skipped": [list(f.items) for f in result.findings if f.rule == "skipped-steps"],
            "steps": result.steps,
            "json": {key: value for key, value in report.items() if key != "findings"},
            "computed": read_csv(run / "results.csv"),
            "best": replay([f"inspect {result.best}"])[0]["json"],
        }
    finally:
        shutil.rmtree(run)
    return record, {key: after[key] - before[key] for key in after}


def distance(released, now):
    """Between two sets of moves, as a share of the length of the first."""
    first, second = (np.concatenate([moves[key].ravel() for key in released]) for moves in (released, now))
    return float(np.linalg.norm(first - second) / np.linalg.norm(first))
