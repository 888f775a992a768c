"""Freeze the early stages and the norms, as `--frozen-stages` and `--norms` say."""

from typing import Literal

from weightport.detector.backbone import Backbone
from weightport.detector.layers import Affine, BatchNorm, Stored
from weightport.model.names import component_of


def freeze(
    network: Backbone, *, stages: int = 2, norms: Literal["frozen", "affine", "trained"] = "frozen"
) -> None:
    """Set `requires_grad` on every parameter.

    A folded norm never trains: its weight holds the statistics, so steps on it would be badly scaled.

    Args:
        stages: how many stay as they are, counting the stem as the first.
        norms: what batch norms learn outside those: nothing, their weight and bias, or their statistics too.
    """
    slots = network.architecture.slots
    order = list(dict.fromkeys(slot.stage for slot in slots.values() if slot.stage))
    if network.last_stage in order:  # a later one is part of the head
        del order[order.index(network.last_stage) + 1 :]
    read = [feature.name for feature in neck.reads] if (neck := network.architecture.neck) else []
    for name, module in network.named_modules():
        if isinstance(module, Stored):
            learns = slots[name].stage not in order[:stages] and component_of(name) != "classifier"
            learns = learns and slots[name].closes in ("", *read)
            if isinstance(module, BatchNorm):
                module.measures = learns and norms == "trained"
                learns = learns and norms != "frozen"
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(learns and not isinstance(module, Affine))
