"""What the real frameworks computed: rebuild a recording's file, run it, and compare."""

import json
import pickle
import runpy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image

from tests.support.places import DATA
from weightport.containers.writing import write_tensors
from weightport.detector.boxes import as_written
from weightport.detector.masks import paste_masks
from weightport.detector.preprocessing import as_image
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint

FOLDER = DATA / "recordings"
PROBE = FOLDER / "probe.png"
BEST = 10
_COMPARED = ("boxes", "scores", "classes", "masks", "keypoints")
_generate = runpy.run_path(str(FOLDER / "weights.py"))["generate"]


def probe():
    return as_image(np.asarray(Image.open(PROBE).convert("RGB")))


@dataclass(frozen=True)
class Recording:
    name: str

    @cached_property
    def about(self):
        return json.loads((FOLDER / self.name / "about.json").read_text())

    @cached_property
    def outputs(self):
        with np.load(FOLDER / self.name / "outputs.npz") as arrays:
            return dict(arrays)

    def weights(self):
        """In the framework's own names and axis order."""
        return _generate(FOLDER / self.name / "weights.tsv", self.about["seed"])

    def save(self, folder):
        """The file as the framework would hold it. Returns its path."""
        weights, container = self.weights(), self.about["container"]
        if container.endswith("-pkl"):
            path = folder / "model.pkl"
            is_blobs = container == "detectron-pkl"
            content = {"blobs": weights} if is_blobs else {"model": weights, "__author__": "test"}
            path.write_bytes(pickle.dumps(content, protocol=4))
        elif container == "torch-state-dict":
            path = folder / "model.pth"
            torch.save({"state_dict": {key: torch.from_numpy(v) for key, v in weights.items()}}, path)
        elif container == "npz":
            np.savez(path := folder / "model.npz", **weights)
        else:
            path = folder / ("model-0000.params" if container == "mxnet-params" else "model.h5")
            tensors = {key: Tensor.of(values, key) for key, values in weights.items()}
            write_tensors(container.removesuffix("-params"), path, tensors)
        return path

    def checkpoint(self, folder):
        """Read with no help but the overrides that the recording was made with."""
        overrides = {"max_detections": len(self.outputs["scores"])} if "scores" in self.outputs else {}
        if limit := self.about["overrides"].get("RPN.TEST_POST_NMS_TOPK"):
            overrides["proposals_after_nms"] = limit
        path = self.save(folder)
        opened = open_checkpoint(path, {"conventions": overrides})
        assert [finding for finding in opened.findings if finding.severity != "note"] == []
        return opened.checkpoint


def relative_error(ours, theirs):
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def as_arrays(found, conventions):
    """`Detections` in the form that `assert_same_detections` takes."""
    arrays = {"boxes": as_written(found.boxes, conventions), "scores": found.scores, "classes": found.classes}
    if found.mask_probabilities is not None:
        arrays["masks"] = paste_masks(found, conventions)
    if found.keypoints is not None:
        arrays["keypoints"] = found.keypoints
    return {name: values.cpu().numpy() for name, values in arrays.items()}


def assert_same_detections(ours, theirs):
    """Each of their ten best has a twin among our best, in any order, since scores can nearly tie.

    Each side maps boxes, scores, classes and perhaps masks and keypoints to arrays, best first.
    Returns the largest differences, as text.
    """
    assert len(theirs["scores"]) >= BEST
    theirs = {name: theirs[name][:BEST] for name in _COMPARED if name in theirs}
    np.testing.assert_allclose(ours["scores"][:BEST], theirs["scores"], atol=1e-3)
    shifts = np.abs(theirs["boxes"][:, None] - ours["boxes"]).max(2)
    shifts[theirs["classes"][:, None] != ours["classes"]] = np.inf
    twins = shifts.argmin(1)
    shift, change = shifts.min(1).max(), np.abs(ours["scores"][twins] - theirs["scores"]).max()
    measured = f"boxes {shift:.1e} px, scores {change:.1e}"
    assert shift <= 0.1 and change <= 1e-3, measured
    if "masks" in theirs:
        masks = theirs["masks"]
        masks = masks if masks.dtype == bool else np.unpackbits(masks, axis=-1).astype(bool)
        differing, union = (
            (masks ^ ours["masks"][twins]).sum((1, 2)),
            (masks | ours["masks"][twins]).sum((1, 2)),
        )
        measured += f", masks {differing.max()} pixels"
        assert masks.any() and (differing <= np.maximum(2, 0.01 * union)).all(), measured
    if "keypoints" in theirs:
        near = np.linalg.norm(ours["keypoints"][twins, :, :2] - theirs["keypoints"][..., :2], axis=2) <= 0.5
        measured += f", {near.sum()} of {near.size} keypoints"
        assert near.mean() >= 0.95, measured  # one may jump between two peaks that nearly tie
    return measured
