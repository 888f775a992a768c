"""Runs a converted detector in its target framework, from nothing but the files that convert wrote."""

import runpy
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.support.peers import run_in
from tests.support.places import ROOT

SCRIPTS = ROOT / "tests" / "conversion" / "peers"
_FIELDS = ("boxes", "scores", "classes", "masks", "keypoints")


def run_config(peer, config, job, images):
    output = Path(config).with_suffix(".results.npz")
    run_in(peer, SCRIPTS / f"in_{peer}.py", config, output, job, *images, timeout=3000)
    return dict(np.load(output))


def detect_in(format, config, images):
    """Per image, arrays of boxes, scores, classes and perhaps masks and keypoints. Every key must load."""
    if format == "torchvision-pth":
        return _in_torchvision(config, images)
    results = run_config(format.partition("-")[0], config, "detect", images)
    assert (list(results["missing"]), list(results["unused"])) == ([], [])
    return [{f: results[f"{f}{n}"] for f in _FIELDS if f"{f}{n}" in results} for n in range(len(images))]


@torch.no_grad()
def _in_torchvision(builder, images):
    model, found = runpy.run_path(str(builder))["build_model"](), []
    for path in images:
        (result,) = model([torch.tensor(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255])
        result["classes"] = result.pop("labels") - 1
        if "masks" in result:
            result["masks"] = result["masks"][:, 0] >= 0.5
        found.append({field: result[field].numpy() for field in _FIELDS if field in result})
    return found
