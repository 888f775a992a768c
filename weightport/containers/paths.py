"""Resolve a path that the user typed to one weights file, and find the configs beside it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from weightport.model.errors import WeightportError, error_about

# A model folder's weights, in order of preference.
STANDARD_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
FOLDER_CONFIGS = ("config.json", "preprocessor_config.json")
_WEIGHT_SUFFIXES = (
    *(".safetensors", ".index.json", ".pth", ".pt", ".bin", ".ckpt", ".th", ".pth.tar", ".pkl", ".pickle"),
    *(".pyth", ".npz", ".npy", ".params", ".h5", ".hdf5", ".keras", ".onnx", ".index"),
)
_TENSORFLOW_PART = re.compile(r"\.(data-\d{5}-of-\d{5}|meta)$")
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.\w+$)")


def looks_like_weights(name: str) -> bool:
    parts = name.split("/")
    return name.endswith(_WEIGHT_SUFFIXES) and not any(part.startswith((".", "__MACOSX")) for part in parts)


def without_suffixes(name: str) -> str:
    """`r50` for `r50.pth.tar`; `resnet50.a1_in1k` stays whole."""
    while (suffix := Path(name).suffix).lower() in (*_WEIGHT_SUFFIXES, ".tar", ".json", ".weights"):
        name = name.removesuffix(suffix)
    return name


def choose_weights(owner: str, names: Iterable[str]) -> str:
    """The one checkpoint among the files of a folder or a hub repository."""
    found = sorted(filter(looks_like_weights, names))
    for name in STANDARD_WEIGHTS:
        if name in found:
            return name
    found = [name for name in found if f"{_SHARD.sub('', name)}.index.json" not in found]
    if len(found) == 1:
        return found[0]
    if not found:
        raise error_about(
            owner,
            "holds no checkpoint: none of its files is named like one.",
            "Name the weights file itself.",
        )
    raise error_about(
        owner,
        f"holds {len(found)} checkpoints: {', '.join(found[:6])}{', ...' * (len(found) > 6)}.",
        f"Name one of them, such as {owner.rstrip('/')}/{found[0]}",
    )


def locate(typed: str) -> Path:
    """The file to open for a local path: a file, a model folder or the prefix of a TensorFlow checkpoint."""
    path = Path(os.path.expanduser(typed))
    if typed and os.path.isdir(path):
        if os.path.isfile(path / "variables" / "variables.index"):  # a SavedModel
            return path / "variables" / "variables.index"
        if distributed := _distributed_index(typed, path):
            return distributed
        try:
            path /= _run_weights(path) or last_checkpoint(path) or choose_weights(typed, os.listdir(path))
        except OSError as error:
            raise WeightportError(
                f"Could not list {typed}: {error.strerror}.", "Check its permissions.", typed
            ) from error
    index = Path(f"{_TENSORFLOW_PART.sub('', str(path))}.index")
    if os.path.isfile(index) and (_TENSORFLOW_PART.search(path.name) or not os.path.lexists(path)):
        return index
    if ".data-" in path.name and _TENSORFLOW_PART.search(path.name) and os.path.isfile(path):
        raise error_about(
            typed,
            f"is the data of a TensorFlow checkpoint, and its index file {index.name} is missing.",
            "Copy the index beside it: names and shapes are stored only there.",
        )
    if not os.path.isfile(path):
        raise _absent(typed, path)
    return (path.suffix == ".distcp" and _distributed_index(typed, path.parent)) or path


def distributed_indexes(folder: Path) -> list[Path]:
    """torch.distributed.checkpoint writes one index, or one for each rank if the ranks do not communicate."""
    return [folder / ".metadata"] if (folder / ".metadata").is_file() else sorted(folder.glob("__*.metadata"))


def _distributed_index(typed: str, folder: Path) -> Path | None:
    if not any(folder.glob("*.distcp")):
        return None
    if indexes := distributed_indexes(folder):
        return indexes[0]
    raise error_about(
        typed,
        "is part of a torch.distributed.checkpoint, and its index, the hidden file .metadata, is missing.",
        f"Copy it into {folder}: names and shapes are stored only there. `cp folder/*` leaves it behind.",
    )


def last_checkpoint(folder: Path) -> str:
    """The file in the folder that Detectron2's or MMDetection's trainer saved last, or nothing."""
    if not os.path.isfile(folder / "last_checkpoint") or not os.access(folder / "last_checkpoint", os.R_OK):
        return ""
    with open(folder / "last_checkpoint", encoding="utf-8", errors="replace") as file:
        name = re.split(r"[/\\]", file.read(4096).strip())[-1]
    return name if os.path.isfile(folder / name) else ""


def _run_weights(folder: Path) -> str:
    """In the folder of a fine-tuning run, its best weights; the file at its top is an optimizer's."""
    saved = (
        f"weights/{name}.safetensors" for name in ("best", "last") if os.path.isfile(folder / "args.yaml")
    )
    return next((name for name in saved if os.path.isfile(folder / name)), "")


def _absent(typed: str, path: Path) -> WeightportError:
    if typed and os.path.exists(path):
        return error_about(typed, "is not a regular file.", "Save the checkpoint to a file first.")
    if os.path.islink(path):
        return error_about(
            typed,
            f"is a link to {os.readlink(path)}, which does not exist.",
            "Restore that file. In a git-annex or DVC checkout, fetch the data first.",
        )
    if "://" in typed:
        return error_about(
            typed,
            "is an address, and the only addresses that weightport opens start with hf://.",
            "Download the file and give its path, or write hf://owner/name[@revision][/file].",
        )
    remedy = "Check the path."
    if (
        re.fullmatch(r"\w[\w-]*/[\w.-]+", typed)
        and not looks_like_weights(typed)
        and not path.parent.exists()
    ):
        remedy = f"Check the path. For a model on the Hugging Face hub, write hf://{typed}"
    return WeightportError(f"{typed or repr(typed)} does not exist.", remedy, typed)


def is_shard(name: str) -> bool:
    return _SHARD.search(name) is not None


def files_beside(path: Path, *, is_model_folder: bool) -> tuple[Path, ...]:
    stems = dict.fromkeys([path.stem, re.sub(r"\.(pth\.tar|weights\.h5|ckpt\.index)$", "", path.name)])
    names = [f"{stem}{suffix}" for stem in stems for suffix in (".yaml", ".yml", ".py", ".json")]
    if path.suffix == ".params":
        names += [f"{stem}-symbol.json" for stem in (path.stem, re.sub(r"-\d{4,}$", "", path.stem))]
    if is_model_folder or path.name in STANDARD_WEIGHTS:
        names += FOLDER_CONFIGS
    candidates = (path.parent / name for name in dict.fromkeys(names))
    return tuple(other for other in candidates if other != path and os.path.isfile(other))
