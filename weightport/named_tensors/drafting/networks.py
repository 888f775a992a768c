"""Pick the network to pair from a file, leaving out optimizer state and any second network."""

from collections.abc import Mapping

from weightport.model.errors import error_about
from weightport.model.findings import Finding
from weightport.model.tensors import Tensor, TensorFile
from weightport.named_tensors.drafting.words import components
from weightport.named_tensors.wrappers import TRAINING_STATE, own_tensors, wrapper_rule, wrappers

ANOTHER_NETWORK = "another network"


def one_network(
    file: TensorFile, target: Mapping[str, Tensor], network: str | None = None
) -> tuple[dict[str, Tensor], dict[str, list[str]], list[Finding]]:
    """Its tensors, under the names that tables use, and the file's other keys under the reason to leave them.

    What the target holds too is never set aside, whatever its name.
    """
    tensors = own_tensors(file)
    theirs = {part for key in target for part in components(key)}
    endings = {tuple(components(key)[-2:]) for key in target if wrapper_rule(key, target[key])}
    state = [
        key
        for key, tensor in tensors.items()
        if wrapper_rule(key, tensor) == TRAINING_STATE and tuple(components(key)[-2:]) not in endings
    ]
    for key in state:
        del tensors[key]
    if network:
        wanted = f".{'.'.join(components(network))}."
        others = [key for key in tensors if wanted not in f".{'.'.join(components(key))}."]
        if len(others) == len(tensors):
            starts = ", ".join(list(dict.fromkeys(key.partition(".")[0] for key in tensors))[:8])
            raise error_about(
                file.source, f"has no network named {network}.", f"Its keys start with: {starts}."
            )
    else:
        others = _second_copy(tensors, theirs)
    for key in others:
        del tensors[key]
    findings = []
    if others and not network:
        taken, left = (next(iter(keys)) for keys in (tensors, others))
        message = f"{file.source} holds several networks. Took the one with {taken}, not the one with {left}."
        remedy = "To take another, give the start of its keys as --network."
        findings.append(Finding.note("several-networks", where=taken, message=message, remedy=remedy))
    return tensors, {TRAINING_STATE: state, ANOTHER_NETWORK: others}, findings


def _second_copy(tensors: Mapping[str, Tensor], theirs: set[str]) -> list[str]:
    """As everywhere, the average is taken before the raw weights and the teacher before the student."""
    parts = {key: set(components(key)) - theirs for key in tensors}
    if avoided := [key for key in tensors if parts[key] & set(wrappers().avoided)]:
        others = avoided
    else:
        others = [key for key in tensors if not parts[key] & set(wrappers().preferred)]
    shapes = [{tensors[key].shape for key in keys} for keys in (others, tensors.keys() - others)]
    return others if 2 * len(shapes[0] & shapes[1]) > len(shapes[0]) else []
