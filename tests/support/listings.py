"""Checkpoints with the names and shapes that the real frameworks saved, and no values worth reading."""

import json
from pathlib import Path

import numpy as np

from tests.support.places import DATA
from weightport.model.tensors import Tensor, TensorFile
from weightport.reading.opening import open_tensors
from weightport.tables.layouts import available_layouts, find_target
from weightport.writing.planning import plan_conversion


def listing(name):
    """{key: (shape, dtype)}."""
    rows = (line.split("\t") for line in (DATA / "keys" / f"{name}.tsv").read_text().splitlines())
    return {key: (tuple(json.loads(shape)), dtype) for key, shape, dtype in rows}


def hollow(shapes):
    """Arrays of ones that take no memory."""
    return {key: np.broadcast_to(np.ones((), dtype), shape) for key, (shape, dtype) in shapes.items()}


def under(prefix, arrays, without=()):
    return {prefix + key: values for key, values in arrays.items() if not key.startswith(without)}


def layers(shapes):
    """A hollow weight and bias for each {name: the weight's shape}."""
    leaves = {f"{name}.weight": (shape, "f") for name, shape in shapes.items()}
    return hollow(leaves | {f"{name}.bias": (shape[:1], "f") for name, shape in shapes.items()})


def open_arrays(arrays, *, only_backbone=False, metadata=None, **reading):
    tensors = {key: Tensor.of(np.asarray(values), key) for key, values in arrays.items()}
    file = TensorFile("model.pth", Path("/nowhere/model.pth"), "torch", tensors, metadata or {})
    return open_tensors(file, reading, only_backbone=only_backbone)


def planned(checkpoint, format, mapping=None, **options):
    return plan_conversion(checkpoint, find_target(format, available_layouts(mapping)), **options)


def shapes_of(tensors):
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def torch_shapes(build):
    """The listing of a torch model, built without memory."""
    import torch

    with torch.device("meta"):
        state = build().state_dict()
    return {key: (tuple(t.shape), str(t.dtype).removeprefix("torch.")) for key, t in state.items()}
