"""Copy tensors into an `nn.Module`, all or none, and tell a new head from layers that the source lacks."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor
from weightport.named_tensors.folding import starred
from weightport.named_tensors.globs import glob_matcher
from weightport.named_tensors.rename_table import parent_of
from weightport.named_tensors.wrappers import unwrapped

# A frozen batch norm keeps these as buffers.
_LEARNT = ("weight", "bias", "running_mean", "running_var")


def own_buffers(module: Any, keys: Iterable[str]) -> dict[str, str]:
    """Those of the keys that nothing learns, such as counters, masks and pixel means."""
    buffers = {name for name, _ in module.named_buffers(remove_duplicate=False)}
    return {key: "a buffer of its own" for key in keys if key in buffers and not key.endswith(_LEARNT)}


def holes(
    module: Mapping[str, Tensor],
    filled: Collection[str],
    unfilled: Collection[str],
    source: Mapping[str, Tensor],
) -> list[str]:
    """The unfilled keys that are not those of a new head.

    A head is whole layers that come after all that was filled and do not go on with its numbered blocks,
    or lie outside the one submodule that was filled, or are the source's own with other outputs.
    """
    keys = list(module)
    after = set(keys[max(at for at, key in enumerate(keys) if key in filled) + 1 :])
    layers, patterns = set(map(parent_of, filled)) - {""}, set(map(starred, filled))
    children = {unwrapped(key).partition(".")[0] for key in filled}
    shapes = {(_ending(key), tensor.shape[1:]) for key, tensor in source.items() if len(tensor.shape) > 1}
    resized = {parent_of(key) for key in unfilled if (_ending(key), module[key].shape[1:]) in shapes}

    def is_head(key: str) -> bool:
        is_last = parent_of(key) == parent_of(keys[-1])
        if parent_of(key) in layers or (starred(key) in patterns and not is_last):
            return False
        is_beside = len(children) == 1 and unwrapped(key).partition(".")[0] not in children
        return key in after or is_beside or parent_of(key) in resized

    return [key for key in unfilled if not is_head(key)]


def _ending(key: str) -> tuple[str, ...]:
    return tuple(key.split(".")[-2:])


def globs_for(keys: Iterable[str], others: Collection[str]) -> list[str]:
    """Few patterns for `keep` that match all the keys and none of the others."""
    prefixes = {key[:at] for key in others for at, letter in enumerate(key) if letter == "."}
    ends = ((key, (at for at, letter in enumerate(f"{key}.") if letter == ".")) for key in keys)
    branches = dict.fromkeys(next(key[:at] for at in own if key[:at] not in prefixes) for key, own in ends)
    repeated = [pattern for pattern, count in Counter(map(starred, branches)).items() if count > 1]
    free = {one for one in repeated if not any(map(glob_matcher((one, f"{one}.*")), others))}
    return list(dict.fromkeys(starred(one) if starred(one) in free else one for one in branches))


def fill_module(module: Any, tensors: Mapping[str, Tensor]) -> None:
    """Every value is read and cast before the first is written."""
    state = module.state_dict()
    values = {key: _like(state[key], key, tensor) for key, tensor in tensors.items()}
    owners: dict[object, str] = {}
    for key in (key for key in values if state[key].numel()):
        first = owners.setdefault((state[key].device, state[key].data_ptr(), state[key].shape), key)
        if not values[first].equal(values[key]):
            raise WeightportError(
                f"{first} and {key} are tied in the module, and differ in the source. Nothing was loaded.",
                "Untie them, or name one of them in `keep`.",
                key,
            )
    before = {key: state[key].to("cpu", copy=True) for key in values}
    try:
        state.update(values)
        module.load_state_dict(state)
    except BaseException:  # a hook of the user's may fail, and they may interrupt
        for key, own in module.state_dict().items():
            if key in before:
                own.copy_(before[key])
        raise


def _like(own: Any, key: str, tensor: Tensor) -> Any:
    """On the CPU, in the type of the module's own tensor."""
    if own.is_meta:
        remedy = "Give it memory first, with module.to_empty(device=...), and make its buffers again."
        raise WeightportError(f"{key} is on the meta device. Nothing was loaded.", remedy, key)
    array = tensor.load()
    is_torch_type = array.dtype.kind in "biufc" and "float8" not in array.dtype.name
    array = np.array(array, array.dtype.newbyteorder("=") if is_torch_type else np.float32, order="C")
    values = own.new_empty(0, device="cpu").new_tensor(array)
    if tensor.is_float and not bool(values.float().isfinite().all()) and np.isfinite(array).all():
        message = (
            f"{tensor.key} holds {np.abs(array).max():g}, which is too large for the {own.dtype} of {key}."
        )
        raise WeightportError(f"{message} Nothing was loaded.", "Load it into a module of a wider type.", key)
    return values
