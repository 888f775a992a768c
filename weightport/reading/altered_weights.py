"""Pruned, quantised, reparametrised and LoRA-adapted layers, which are refused with the way to undo them."""

from collections.abc import Iterator
from typing import NamedTuple

from weightport.model.shell import quote
from weightport.model.tensors import TensorFile
from weightport.named_tensors.wrappers import unwrapped, wrapper_rule
from weightport.reading.accounting import is_backbone
from weightport.reading.matching import Match, match_table
from weightport.reading.unsupported import KEEP_NAMES, UnknownNetwork, refusal


class Alteration(NamedTuple):
    """`marks` are what it adds to a layer's name."""

    name: str
    marks: tuple[str, ...]
    remedy: str


_QUANTISED = Alteration(
    "quantised weights",
    ("zero_point", "_packed_params", "weight_fake_quant", "weight_quantizer", "weight_scale", "qweight"),
    "Take the floating-point weights that it was made from.",
)
_ALTERATIONS = (
    Alteration(
        "a LoRA adapter",
        ("lora_A", "lora_B", "lora_down", "lora_up"),
        "Merge the adapter into its base model (in peft, merge_and_unload) and save that.",
    ),
    Alteration(
        "layers that peft has wrapped",
        ("base_layer", "modules_to_save"),
        "Call merge_and_unload on the model and save the result.",
    ),
    Alteration(
        "pruning masks",
        ("weight_mask", "bias_mask"),
        "Call torch.nn.utils.prune.remove on each pruned layer and save the model again.",
    ),
    _QUANTISED,
    Alteration(
        "reparametrised weights, as in weight or spectral normalisation",
        ("parametrizations", "weight_g", "weight_u"),
        "Call remove_parametrizations, remove_weight_norm or remove_spectral_norm on each such layer and "
        "save the model again.",
    ),
)
_BY_MARK = {mark: alteration for alteration in _ALTERATIONS for mark in alteration.marks}


def refuse_altered_file(file: TensorFile, closest: Match | None) -> None:
    """For a file in which no network was found, perhaps because the alteration hides it."""
    if found := [(path, one) for path, _, one in _altered(file)]:
        path, alteration = min(found, key=lambda pair: _ALTERATIONS.index(pair[1]))
        raise _refusal(file, closest, path, alteration, backbone_is_usable=False)


def refuse_altered_layers(file: TensorFile, match: Match, only_backbone: bool) -> None:
    """Only the layers that the table reads count: a head of the user's own may be stored in any way."""
    altered = {path: (layer, one) for path, layer, one in _altered(file) if path not in match.dropped}
    plain = match_table(
        match.table, match.prefix, {p: f"{layer}.weight" for p, (layer, _) in altered.items()}
    )
    found = [(path, place.module, altered[path][1]) for path, place in plain.placed()]
    narrow = [
        (path, place.module, _QUANTISED)
        for path, place in match.placed()
        if len(file.tensors[path].shape) > 1 and file.tensors[path].dtype.itemsize == 1
    ]
    found += narrow if len(narrow) > 1 else []  # one alone is more likely a slip
    in_body = [one for one in found if is_backbone(one[1])]
    if found := in_body or ([] if only_backbone else found):
        path, _, alteration = min(found, key=lambda one: _ALTERATIONS.index(one[2]))
        raise _refusal(file, match, path, alteration, backbone_is_usable=not in_body)


def _altered(file: TensorFile) -> Iterator[tuple[str, str, Alteration]]:
    """Each such path, with the name of its layer."""
    for path, tensor in file.tensors.items():
        if not _BY_MARK.keys().isdisjoint(path.split(".")) and not wrapper_rule(path, tensor):
            parts = unwrapped(path).split(".")
            at = next(at for at, part in enumerate(parts) if part in _BY_MARK)
            if parts[at] != "base_layer" or parts[at + 1 :] == ["weight"]:  # DLA's stem has that name too
                yield path, ".".join(parts[:at]), _BY_MARK[parts[at]]


def _refusal(
    file: TensorFile, match: Match | None, path: str, alteration: Alteration, *, backbone_is_usable: bool
) -> UnknownNetwork:
    # torch's quantised tensors are passed over by the reader, so a copy would lack them.
    listing = f"To list what it holds: weightport inspect {quote(file.source)} --keys"
    return refusal(
        file,
        match,
        f"{file.source} has {alteration.name} ({file.tensors[path].key})",
        backbone_is_usable=backbone_is_usable,
        advice=alteration.remedy,
        otherwise=listing if file.passed_over else KEEP_NAMES,
    )
