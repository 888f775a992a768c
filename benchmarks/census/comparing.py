"""Runs a converted detector on the probe, and holds it against the framework's detections."""

from pathlib import Path
from typing import Any

import numpy as np

import weightport
from benchmarks.census.cache import Model
from benchmarks.census.checkpoints import write_drawn
from benchmarks.census.drawing import read_rows
from benchmarks.census.probe import LIMITS, LOWEST_SCORE, PROBE, recording_path
from benchmarks.census.sorting import convert
from benchmarks.census.zoos import Arrays, Zoo
from tests.support.recordings import BEST, assert_same_detections


def our_detections(zoo: Zoo, model: Model, scratch: Path) -> Arrays:
    """From the converted file alone, so that what the config said must have travelled with it."""
    rows = read_rows(recording_path(model, ".tsv"))
    converted = convert(model, write_drawn(scratch / "model.pth", model.listing, rows, zoo.root)).outputs[0]
    limits = {name: limit for name, limit in LIMITS.items() if name in model.settings}
    options = {"image_size": "native", "device": "cpu", "force": True, "conventions": limits}
    result = weightport.predict(converted, PROBE, output=scratch / "predicted", **options)
    found = result.predictions[0].detections
    fields = {
        "boxes": [one.box for one in found],
        "scores": [one.score for one in found],
        "classes": [one.label for one in found],
        "masks": [one.mask_pixels() for one in found if one.mask],
        "keypoints": [one.keypoints for one in found if one.keypoints],
    }
    return {name: np.array(values) for name, values in fields.items()}


def their_detections(model: Model) -> Arrays:
    with np.load(recording_path(model, ".npz")) as arrays:
        return {name: values[arrays["scores"] > LOWEST_SCORE] for name, values in arrays.items()}


def difference(ours: Arrays, theirs: Arrays) -> str:
    """Empty if their ten best are among ours, within the limits that the recordings are held to."""
    if short := [name for name in theirs if len(ours[name]) < BEST]:
        return f"{len(ours[short[0]])} {short[0]}, where the framework has {len(theirs[short[0]])}"
    try:
        assert_same_detections(ours, theirs)
    except AssertionError as error:
        gap = np.abs(ours["scores"][:BEST] - theirs["scores"][:BEST]).max()
        return str(error) if str(error).startswith("boxes") else f"scores differ by up to {gap:.1e}"
    return ""


def agree_to_the_last(ours: Arrays, theirs: Arrays) -> bool:
    """An option such as soft-NMS can spare the ten best, so a warning is false only if the rest agree too."""
    if len(ours["scores"]) != len(theirs["scores"]):
        return False
    return not difference(
        *({name: side[name][-BEST:] for name in ("boxes", "scores", "classes")} for side in (ours, theirs))
    )


def misread_settings(model: Model, conversion: Any) -> str:
    """The run overrides these, so it cannot show them."""
    read = {name: getattr(conversion.conventions, name) for name in model.settings}
    return ", ".join(
        f"{name} is {read[name]}, and {stock} in the framework"
        for name, stock in model.settings.items()
        if read[name] != stock
    )
