"""verify, finetune --resume and finetune --compile, through the functions that users call."""

import csv
import signal
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
import torch
from safetensors.numpy import load_file

import weightport
from tests.support.runs import QUICK, write_dataset, write_detector
from weightport.model.results import Step

# Of what training moved the weights by. Some of a GPU's kernels sum in no fixed order.
_MOST_DRIFT = 0.05


def verify_cases(setup):
    def same_findings(folder):
        weights, data = write_detector(folder / "model.safetensors"), write_dataset(folder / "data")
        options = {"calib": data / "train", "images": 2, "against": weights, "image_size": 64}
        options |= {} if setup.small else {"data": data}
        expected = weightport.verify(weights, device="cpu", **options)
        with setup.as_a_gpu() if setup.small else nullcontext():
            found = weightport.verify(weights, device=str(setup.device), **options)
        rules = [sorted(finding.rule for finding in result.findings) for result in (found, expected)]
        assert (found.verdict, rules[0]) == (expected.verdict, rules[1]), rules
        assert found.detections.agreement.share == 1
        return f"the CPU's verdict and its {len(rules[0])} finding(s)"

    return {"against itself": same_findings}


def resume_cases(setup):
    """SGD, since Adam makes a full step of the rounding in a gradient that is nearly 0."""
    exact = {"precision": "float32", "recipe": "sgd", "task": "box"}
    cases = {"float32, SGD": partial(_resumed, setup, exact | {"steps": 3}, _MOST_DRIFT)}
    if not setup.small:
        cases["the defaults, masks"] = partial(_resumed, setup, {"task": "mask", "ema": True}, None)
        cases["float16, keypoints"] = partial(
            _resumed, setup, {"task": "keypoint", "precision": "float16"}, None
        )
    return cases


def compile_cases(setup):
    return {"finetune --compile": partial(_compiled, setup)}


def _finetune(setup, folder, name, **options):
    if not (folder / "data").exists():
        write_dataset(folder / "data")
        write_detector(folder / "model.safetensors")
    options = QUICK | {"device": str(setup.device), "val_every": 100} | options
    return weightport.finetune(folder / "model.safetensors", folder / "data", output=folder / name, **options)


def _losses(run):
    with (run / "results.csv").open() as file:
        return np.array([float(row["loss/total"]) for row in csv.DictReader(file)])


def _resumed(setup, options, most_drift, folder):
    def interrupt(event):
        if isinstance(event, Step) and (event.task, event.done) == ("training", 1):
            signal.raise_signal(signal.SIGINT)

    whole = _finetune(setup, folder, "whole", **options)
    with suppress(KeyboardInterrupt):
        _finetune(setup, folder, "stopped", progress=interrupt, **options)
    stopped_at, saved = (
        len(_losses(folder / "stopped")),
        load_file(folder / "stopped/weights/last.safetensors"),
    )
    resumed = weightport.finetune(resume=folder / "stopped")

    ends = [load_file(result.last) for result in (whole, resumed)]
    moved, apart = (
        np.sqrt(sum(np.square(ends[0][key] - other[key]).sum() for key in other))
        for other in (saved, ends[1])
    )
    change = np.abs(_losses(resumed.run) / _losses(whole.run) - 1).max()
    line = (
        f"{resumed.settings['precision']}, stopped at step {stopped_at} of {whole.steps}: losses within "
        f"{change:.1e} of an unbroken run's, and weights within {apart / moved:.1e} of what they moved"
    )
    assert stopped_at < resumed.steps == whole.steps and resumed.settings == whole.settings, line
    assert change <= 0.1 and apart / moved <= (most_drift or 1), line
    return line


def _compiled(setup, folder):
    """Upright and wide images take turns, so the graphs must serve both. Small, they are traced only."""
    options = (
        {"task": "box", "steps": 1, "batch_size": 1} if setup.small else {"task": "box", "batch_size": 2}
    )
    plain = _finetune(setup, folder, "plain", **options)
    with torch.compiler.set_stance(force_backend="eager") if setup.small else nullcontext():
        compiled = _finetune(setup, folder, "compiled", compile=True, **options)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    change = np.abs(_losses(compiled.run) / _losses(plain.run) - 1).max()
    line = f"{compiled.settings['precision']}, {graphs} graphs: losses within {change:.1e} of those without"
    assert graphs and change <= (0.01 if compiled.settings["precision"] == "float32" else 0.1), line
    return line
