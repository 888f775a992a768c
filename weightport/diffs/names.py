"""Split a key into its module and its role, such as weight or bias, in any library's spelling."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

_ROLES = {
    "weight": ("weight", "weights", "kernel", "gamma", "scale", "embeddings", "embedding", "w", "s"),
    "bias": ("bias", "biases", "beta", "b"),
    "mean": ("mean", "rm"),
    "variance": ("var", "variance", "riv"),
    "counter": ("num_batches_tracked",),
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words}
_LEAF = re.compile(rf"(?:^|[./_])(?:running_|moving_)?({'|'.join(_ROLE_OF)})(?::0|/EMA)?$", re.IGNORECASE)
_INNER = re.compile(r"(?<![^./])(weight|bias)_(?=[^./]+$)")  # as in an LSTM's weight_ih_l0
_TOKEN = re.compile("[0-9]+|[a-z]+")


class Name(NamedTuple):
    """`role` is empty where the name shows none. `tokens` are the module's words and numbers."""

    module: str
    role: str
    tokens: tuple[str, ...]


def read_name(key: str) -> Name:
    module, role = key[: max(key.rfind("."), key.rfind("/"), 0)] or key, ""
    if leaf := _LEAF.search(key) or _INNER.search(key):
        module, role = key[: leaf.start()] + key[leaf.end() :], _ROLE_OF[leaf[1].lower()]
    return Name(module, role, tuple(_TOKEN.findall(module.lower())))


def shared_start(keys: Sequence[str]) -> str:
    return os.path.commonprefix(keys)  # noqa: RUF071  (these are no paths)


def natural_order(key: str) -> str:
    """Sorts `layer10` after `layer9`."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(12), key)


def differing_starts(a: str, b: str) -> tuple[str, str] | None:
    """What is left of two keys without the parts that they end in alike; None if there are none."""
    own, theirs = (re.split("(?<=[./])", key) for key in (a, b))
    if own[-1] != theirs[-1]:
        return None
    while own and theirs and own[-1] == theirs[-1]:
        del own[-1], theirs[-1]
    return "".join(own), "".join(theirs)
