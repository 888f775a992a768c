"""Moves tensors between containers under their own names, whatever network they are."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from weightport.configs.framework import STAMP_KEY
from weightport.containers.writing import stored_dtype, write_tensors
from weightport.files import flushing, replacing
from weightport.model.findings import Finding, rule
from weightport.model.tensors import Tensor, TensorFile
from weightport.tables.networks import TRAINING_STATE, wrapper_rule


def repacked_tensors(file: TensorFile, container: str) -> tuple[dict[str, Tensor], list[Finding]]:
    """A training checkpoint gives its one state dict, under that dictionary's keys. Else all is kept."""
    roots = {path.removesuffix(tensor.key): path for path, tensor in file.tensors.items()}
    weights = [root for root, path in roots.items() if not root or wrapper_rule(path) != TRAINING_STATE]
    tensors = dict(file.tensors)
    if len(weights) == 1:
        tensors = {t.key: t for path, t in file.tensors.items() if path == weights[0] + t.key}
    return tensors, list(_widened(tensors, container))


@rule("widened-tensors")
def _widened(tensors: Mapping[str, Tensor], container: str) -> Iterator[Finding]:
    """The container has no such number type, so the tensors were stored in a wider one. No value changed.

    Likewise MXNet's files have no scalars, so one is stored with shape (1,).
    """
    if keys := [key for key, t in tensors.items() if stored_dtype(container, t.dtype) != t.dtype]:
        message = f"{container} cannot hold the type of {len(keys)} tensors, so they are widened exactly."
        yield Finding.note("widened-tensors", where=keys[0], message=message, items=tuple(keys))
    if keys := [key for key, tensor in tensors.items() if container == "mxnet" and not tensor.shape]:
        message = f"MXNet has no scalars, so {len(keys)} tensors are stored with shape (1,)."
        yield Finding.note("widened-tensors", where=keys[0], message=message, items=tuple(keys))


def repack(file: TensorFile, tensors: Mapping[str, Tensor], container: str, path: Path) -> None:
    metadata = {"format": "pt"} if container == "safetensors" and file.container.startswith("torch") else {}
    metadata |= {STAMP_KEY: str(file.metadata[STAMP_KEY])} if STAMP_KEY in file.metadata else {}
    with replacing(path) as temporary, flushing(temporary):
        write_tensors(container, temporary, tensors, metadata=metadata)
