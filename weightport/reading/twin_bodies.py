"""Which of torchvision's twins of a timm model a file holds, by its keys and shapes."""

import re

from weightport.model.families import mobile_fpn
from weightport.model.families.timm_body import TimmBody
from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.rename_table import parent_of
from weightport.named_tensors.wrappers import unwrapped, wrapper_rule
from weightport.tables.twins import FEATURES, IN_DETECTORS, Twin, twins

# With less of its layers than this, a file is some other network and not a damaged one.
_LEAST_SHARE = 0.9
_LATERAL = re.compile(r"backbone\.fpn\.inner_blocks\.(\d+)")


def twin_by_shapes(file: TensorFile) -> Twin | None:
    tensors = {unwrapped(path): t for path, t in file.tensors.items() if not wrapper_rule(path, t)}
    shares, candidates = {}, list(twins().values())
    # With another FPN, nothing would tell which of the body's blocks it reads.
    if {found[1] for key in tensors if (found := _LATERAL.search(key))} == {"0", "1"}:
        tensors = {key.replace(IN_DETECTORS, FEATURES): tensor for key, tensor in tensors.items()}
        candidates = [twins()[mobile_fpn.BODY]]
    for twin in candidates:
        if first := next((key for key in tensors if f".{key}".endswith(f".{twin.first_key}")), None):
            prefix = first.removesuffix(twin.first_key)
            own = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
            shares[twin.name] = _share(twin, own)
    best = max(shares, key=shares.__getitem__, default="")
    return twins()[best] if best and shares[best] >= _LEAST_SHARE else None


def _share(twin: Twin, tensors: dict[str, Tensor]) -> float:
    """Of its body's layers, those that the file has. 0 if the file has others among them."""
    layers, found = TimmBody.named(twin.name).layers, 0
    body = [name for name in layers if not name.startswith("classifier")]
    for name in body:
        keys = (f"{spelling}.weight" for spelling in twin.modules[name][0])
        if tensor := next(filter(None, map(tensors.get, keys)), None):
            shape = layers[name].shape
            is_first = name == body[0]  # which may take any number of bands
            found += tensor.shape == shape or (is_first and tensor.shape[::2] == shape[::2])
    known = {spelling for spellings, _ in twin.modules.values() for spelling in spellings}
    starts = tuple({f"{twin.modules[name][0][0].partition('.')[0]}." for name in body})
    has_others = any(key.startswith(starts) and parent_of(key) not in known for key in tensors)
    return 0 if has_others else found / len(body)
