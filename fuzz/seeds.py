"""Fill a corpus folder for each target from small real files: `python -m fuzz.seeds FOLDER`."""

import io
import json
import pickle
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import safetensors.torch
import torch

from tests.containers.early_torch import torch_tar
from tests.support.networks import tiny_backbone
from tests.support.places import DATA
from weightport.export.onnx_file import export_onnx
from weightport.model.checkpoint import Checkpoint

SAMPLES = DATA / "containers"


def saved(save, *arguments, **options) -> bytes:
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def samples(*patterns: str) -> Iterator[bytes]:
    return (path.read_bytes() for pattern in patterns for path in sorted(SAMPLES.glob(pattern)))


def corpora() -> dict[str, list[bytes]]:
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.BatchNorm2d(2))
    arrays = {"a": np.arange(6.0).reshape(2, 3).T, "b": np.arange(300, dtype=">f4"), "n": np.float32(1)}
    odd = {"w": torch.ones(2, dtype=torch.bfloat16), "u": torch.ones(2).to(torch.uint16)}
    torch_zips = [saved(lambda file, value=value: torch.save(value, file)) for value in (module, odd)]
    torch_zips += [saved(lambda file: torch.jit.save(torch.jit.script(module), file)), *samples("*point.pth")]
    inner_pickles = [
        archive.read(name)
        for archive in (zipfile.ZipFile(io.BytesIO(data)) for data in torch_zips)
        for name in archive.namelist()
        if name.endswith("data.pkl")
    ]
    return {
        "pickles": [
            *samples("*flat.pkl", "*protocol?.pkl", "*legacy*.pth"),
            *(pickle.dumps(arrays, protocol) for protocol in range(6)),
            pickle.dumps(module),
            torch_tar(np.arange(6, dtype="f4")),
            saved(np.save, arrays),
            saved(np.save, arrays["a"]),
        ],
        "zips": [
            *torch_zips,
            *inner_pickles,
            *samples("*.npz"),
            saved(np.savez, **arrays, t="x", o={"k": 1}),
        ],
        "headers": [
            *samples("*.params"),
            safetensors.torch.save(odd, {"format": "pt"}),
            json.dumps({"metadata": {}, "weight_map": {"w": "shard", "u": "shard"}}).encode(),
            saved(lambda file: tarfile.open(fileobj=file, mode="w:gz").close()),
            b"version https://git-lfs.github.com/spec/v1\n",
        ],
        "protobufs": [*samples("*.index", "*.ckpt"), onnx_model()],
        "graphs": [
            json.dumps(json.loads(next(samples("*symbol.json")))).encode(),
            exported(tiny_backbone(width=1)),
            exported(tiny_backbone(width=1, order="BGR", padding="same")),
        ],
        "keras": list(samples("*.h5", "*.keras")),
    }


def exported(checkpoint: Checkpoint) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(checkpoint, Path(folder, "model"))
        return Path(folder, "model").read_bytes()


def onnx_model() -> bytes:
    make = onnx.helper
    tensors = [make.make_tensor(f"t{kind}", kind, [2], [1, 0]) for kind in (1, 6, 7, 9, 10, 11)]
    external = onnx.numpy_helper.from_array(np.ones(2, np.float32), "outside")
    onnx.external_data_helper.set_external_data(external, "shard", 0, 8)
    branch = make.make_graph([], "branch", [], [], tensors[:1])
    nodes = [
        make.make_node("Constant", [], ["c"], value=tensors[0]),
        make.make_node("Conv", ["x", "t1"], ["y"], strides=[2, 2], auto_pad="VALID", alpha=0.5, group=1),
        make.make_node("If", ["t9"], ["z"], then_branch=branch),
    ]
    return make.make_model(make.make_graph(nodes, "g", [], [], [*tensors, external])).SerializeToString()


if __name__ == "__main__":
    for target, seeds in corpora().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"seed{number}").write_bytes(seed)
