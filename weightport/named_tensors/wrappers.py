"""What training code puts around any network: prefixes such as `module.`, and optimizer state."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from weightport import mappings
from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.entries import read_document
from weightport.named_tensors.globs import first_rule, glob_matcher

TRAINING_STATE = "training state"


class Wrappers(NamedTuple):
    transparent: tuple[str, ...]
    preferred: tuple[str, ...]
    avoided: tuple[str, ...]
    scores: tuple[str, ...]
    ignore: dict[str, tuple[str, ...]]


@cache
def wrappers() -> Wrappers:
    parts = read_document(Path(mappings.__file__).with_name("wrappers.yaml"), trusted=True).entries()
    ignore = {rule: entry.texts() for rule, entry in parts["ignore"].entries().items()}
    transparent, preferred, avoided, scores = (parts[name].texts() for name in Wrappers._fields[:4])
    return Wrappers(transparent, preferred, avoided, scores, ignore)


def unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in wrappers().transparent)


def wrapper_rule(path: str, tensor: Tensor) -> str | None:
    """The rule that drops a key which is no part of any network, such as optimizer state."""
    if tensor.size == 1 and glob_matcher(wrappers().scores)(tensor.key.lower()):
        return TRAINING_STATE
    return first_rule(wrappers().ignore, f".{unwrapped(path)}")


def own_tensors(file: TensorFile) -> dict[str, Tensor]:
    """A file's tensors as tables and `diff` name them.

    A training checkpoint gives its one state dict, under that dictionary's keys. Else all is kept, by path.
    """
    tensors = file.tensors
    roots = {p.removesuffix(t.key) for p, t in tensors.items() if wrapper_rule(p, t) != TRAINING_STATE}
    if len(roots) != 1:
        return dict(tensors)
    root = roots.pop()
    return {t.key: t for path, t in tensors.items() if path == root + t.key}
