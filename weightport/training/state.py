"""Read and write state.safetensors, the one file that holds all that `--resume` needs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from weightport.datasets.dataset import Dataset
from weightport.datasets.masks import Mask
from weightport.files import replacing
from weightport.model.errors import WeightportError
from weightport.model.meshes import Pose
from weightport.training.history import History
from weightport.training.settings import check_version

VERSION = 1
_KEY = "weightport_run"


@dataclass(frozen=True)
class State:
    """There is no random state: all chance in a run is a function of its seed and step.

    Attributes:
        tensors: the weights and the optimizer's moments; none once the run is finished.
        data: the fingerprint of the training data.
        settings: those that the run had, to notice a changed args.yaml.
        threads: the CPU threads that computed it.
        val: the fingerprint of the validation data. Earlier releases stored none.
    """

    tensors: Mapping[str, torch.Tensor]
    history: History
    data: str
    settings: Mapping[str, object]
    threads: int
    val: str = ""


def fingerprint(dataset: Dataset) -> str:
    """Of the images' names and sizes and of their labels; not of where they lie, since data may be moved."""
    images = [(image.name, image.width, image.height) for image in dataset.images]
    digest = hashlib.sha256(json.dumps([images, dataset.classes]).encode())
    objects = dataset.objects
    for column in (objects.image, objects.labels, objects.boxes, objects.crowd, objects.keypoints):
        digest.update(column.tobytes())
    for label in (*objects.masks[objects.has_mask], *objects.poses[objects.has_pose]):
        digest.update(_content(label))
    return digest.hexdigest()


def _content(label: Mask | Pose) -> bytes:
    """Of a label that lies in a file of its own, only the file's name."""
    if isinstance(label, tuple):
        return b"".join(part.tobytes() for part in label)
    if isinstance(label, Pose):
        numbers = (label.rotation.tolist(), label.translation.tolist(), float(label.focal))
        return repr((label.model.name, numbers)).encode()
    return ascii(label.name if isinstance(label, Path) else astuple(label)).encode()


def write_state(state: State, path: Path) -> None:
    facts = {"data": state.data, "val": state.val, "settings": state.settings, "threads": state.threads}
    header = json.dumps({"version": VERSION, "history": asdict(state.history), **facts})
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.tensors.items()}
    with replacing(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        try:
            save_file(tensors, temporary, {_KEY: header})
            temporary.chmod(usual_mode)  # the library makes a file that only its owner can read
        except SafetensorError as error:  # which is how it reports a full disk
            raise OSError(str(error)) from error


def read_state(path: Path) -> State:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            check_version(path, header.pop("version"), VERSION)
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        return State(tensors, History(**header.pop("history")), **header)
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise WeightportError(
            f"{path} is damaged ({error}).",
            f"Start a new run from {path.parent / 'weights' / 'last.safetensors'}.",
            str(path),
        ) from error
