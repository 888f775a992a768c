"""Run a command or call a function among a release's stored files, and describe all that it gives."""

import csv
import dataclasses
import json
import lzma
import math
import os
import pickle
import shlex
import shutil
import zlib
from collections.abc import Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import onnxruntime
import safetensors.numpy
import torch
import trimesh
import yaml
from PIL import Image

import weightport
from tests.released.interface import attributes_of, signature_of
from tests.released.tables import QUOTED
from tests.support.cli import run_json

# Stands for the working folder, wherever a stored file or a record would hold an absolute path.
HERE = "/stored"
TEXT_ENDINGS = (".yaml", ".py", ".cfg", ".json", ".txt")
IMAGE = "images/0.png"
# `predict(...).checkpoint` is the internal model. Only what describes it is held to the promise.
_OF_A_CHECKPOINT = ("architecture", "class_names", "keypoint_names", "conventions")


def unpack(stored, folder):
    """Copy stored files into `folder`, as a user would have had them there."""
    for source in (path for path in stored.rglob("*") if path.is_file()):
        target = folder / source.relative_to(stored)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.suffix == ".xz":
            with lzma.open(source) as packed, target.with_suffix("").open("wb") as file:
                shutil.copyfileobj(packed, file, 2**20)
        elif source.suffix in TEXT_ENDINGS:
            target.write_bytes(source.read_bytes().replace(HERE.encode(), os.fsencode(folder)))
        else:
            shutil.copyfile(source, target)


def replay(steps, like=None):
    """What each step gives, in the current folder. All that the steps write is removed afterwards.

    Args:
        steps: each is a command line, or a call as [function, arguments, keywords].
        like: the release's record. Of Python objects, only the attributes that it has are looked at.
    """
    with _tidied():
        return [_step(step, old) for step, old in zip(steps, like or [None] * len(steps), strict=True)]


@contextmanager
def _tidied():
    before = set(Path().rglob("*"))
    try:
        yield
    finally:
        for path in sorted(set(Path().rglob("*")) - before, reverse=True):
            path.rmdir() if path.is_dir() else path.unlink()


def _step(step, like):
    before = set(Path().rglob("*"))
    if isinstance(step, str):
        status, report = run_json(*shlex.split(step))
        record = {"status": status, "json": report}
        record["quoted"] = {"names": [words for words in QUOTED if words in json.dumps(report)]}
    else:
        record = _call(*step, like)
    written = sorted(path for path in set(Path().rglob("*")) - before if path.is_file())
    files = {str(path): _file(path) for path in written if not path.name.startswith((".", "events."))}
    return json.loads(json.dumps(record | {"files": files}).replace(os.getcwd(), HERE))


def _call(name, arguments, keywords, like):
    events = []
    if keywords.get("progress"):
        keywords = keywords | {"progress": events.append}
    try:
        outcome = {"result": getattr(weightport, name)(*arguments, **keywords)}
    except weightport.WeightportError as error:
        outcome = {"raised": error, "checks_failed": isinstance(error, weightport.ChecksFailed)}
    if steps := [event for event in events if not isinstance(event, str | weightport.Finding)]:
        outcome["progress"] = steps[-1]
    return _plain(outcome, like)


def _plain(value, like=None):
    """A Python value as JSON. Objects become their public attributes."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        like = like if isinstance(like, dict) else {}
        return {str(key): _plain(item, like.get(key)) for key, item in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [_plain(item, like[0] if isinstance(like, list) and like else None) for item in value]
    return _object(value, like if isinstance(like, dict) else None)


def _object(value, like):
    if like:
        names = [name for name in (*like, *like["(methods)"]) if hasattr(value, name)]
    elif hasattr(value, "modules"):
        names = _OF_A_CHECKPOINT
    elif dataclasses.is_dataclass(value):
        names = attributes_of(type(value))
    else:
        names = getattr(value, "_fields", ("message", "remedy", "where", "findings"))
    members = {name: getattr(value, name) for name in names}
    methods = {name: signature_of(member) for name, member in members.items() if callable(member)}
    fields = {name: member for name, member in members.items() if name not in methods}
    kinds = {
        name: kind.__name__
        for name in fields
        for kind in (tuple, list, Mapping, Path)
        if isinstance(fields[name], kind)
    }
    text = {"(text)": str(value)} if type(value).__str__ is not object.__str__ else {}
    return _plain(fields, like) | {"(methods)": methods, "(kinds)": kinds} | text


def _file(path):
    """Weights are opened with other libraries than weightport, wherever one is at hand."""
    if path.suffix in (".png", ".jpg"):
        with Image.open(path) as picture:
            return {"picture": picture.format}
    if path.suffix == ".html":
        return {"is_page": "</html>" in path.read_text(encoding="utf-8")}
    if path.suffix == ".obj":
        mesh = trimesh.load(path, process=False)
        return {"faces": len(mesh.faces), "computed": [*mesh.bounds.tolist(), mesh.vertices.mean(0).tolist()]}
    if path.suffix == ".onnx":
        return _onnx(path)
    if path.suffix == ".csv":
        return {"computed": read_csv(path)}
    if path.name == "args.yaml":
        return {name: v for name, v in yaml.safe_load(path.read_bytes()).items() if name != "version"}
    if path.suffix == ".json":
        document = json.loads(path.read_bytes())
        if isinstance(document, list):  # COCO's results
            return {"detections": document}
        return {key: value for key, value in document.items() if key != "weightport"}
    if path.suffix in TEXT_ENDINGS:
        lines = (line.split("  # ")[0] for line in path.read_text(encoding="utf-8").splitlines())
        return {"lines": [line for line in lines if line.strip() and not line.lstrip().startswith("#")]}
    # The canonical format has versions, and trained or repaired weights have no bits that all CPUs share.
    if path.name.startswith(("canonical", "repaired")) or path.parts[0] == "run":
        return {}
    return {"tensors": {key: _checksum(array) for key, array in read_tensors(path).items()}}


def read_csv(path):
    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    with path.open(newline="", encoding="utf-8") as file:
        return [{name: cell(text) for name, text in row.items()} for row in csv.DictReader(file)]


def read_tensors(path):
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return dict(arrays)
    if path.suffix == ".pth":
        return dict(_arrays_in(torch.load(path, weights_only=True)))
    if path.suffix == ".pkl":
        return dict(_arrays_in(pickle.loads(path.read_bytes(), encoding="latin1")))
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return dict(_arrays_in(file))
    with TemporaryDirectory() as folder:  # MXNet's
        return read_tensors(weightport.convert(path, "npz", f"{folder}/copy.npz", keep_names=True).outputs[0])


def _arrays_in(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _arrays_in(value, f"{prefix}{key}/")
        elif hasattr(value, "shape"):
            yield prefix + key, value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


def _checksum(array):
    return (
        f"{array.dtype.name} {'x'.join(map(str, array.shape))} {zlib.crc32(np.ascontiguousarray(array)):08x}"
    )


def _onnx(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with Image.open(IMAGE) as image:
        pixels = np.asarray(image, np.float32).transpose(2, 0, 1)[None]
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, {"image": pixels}), strict=True))
    metadata = session.get_modelmeta().custom_metadata_map
    return {
        "outputs": {"columns": names},
        "metadata": {key: value for key, value in metadata.items() if key != "weightport"},
        "computed": {name: [list(a.shape), float(a.mean()), float(a.std())] for name, a in outputs.items()},
    }
