"""The models of torchvision that equal one of timm's, such as its MobileNets, read as those."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from weightport.model.conventions import INPUT_PRESETS
from weightport.model.families.timm_body import TimmBody
from weightport.named_tensors.entries import Entry, read_document
from weightport.named_tensors.forms import PLAIN, Form, read_right_side
from weightport.named_tensors.patterns import Pattern

# torchvision's detectors keep a twin's `features` under this name.
FEATURES, IN_DETECTORS = "features.", "backbone.body."


@dataclass(frozen=True, eq=False)
class Twin:
    """`name` is timm's and `model` torchvision's. `facts` are those of its family in twins.yaml."""

    name: str
    model: str
    facts: dict[str, Entry]

    @property
    def conventions(self) -> dict[str, Any]:
        """Those of torchvision's published weights."""
        return {
            "norm_eps": float(self._fact("norm_eps", "1e-5")),
            **vars(INPUT_PRESETS[self._fact("input", "imagenet")]),
        }

    def _fact(self, name: str, usual: str) -> str:
        stated = self.facts[name].named_lists() if name in self.facts else {}
        return next((value for value, models in stated.items() if self.model in models), usual)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.facts["classes"].texts()

    @cached_property
    def first_key(self) -> str:
        return f"{next(iter(self.facts['layers'].entries().values())).text()}.weight"

    @cached_property
    def modules(self) -> dict[str, tuple[list[str], Form]]:
        """By canonical name: torchvision's spellings of the module, and how it stores the weight."""
        layers = TimmBody.named(self.name).layers
        paths, stages = self._in_blocks() if "block" in self.facts else ({}, 0)
        for path, entry in self.facts["layers"].entries().items():
            (spellings,), form = read_right_side(entry)
            paths[path] = [Pattern.parse(text).fill({"stages": stages}) for text in spellings], form
        return {name: paths.get(layer.path, ([layer.path], PLAIN)) for name, layer in layers.items()}

    def _in_blocks(self) -> tuple[dict[str, tuple[list[str], Form]], int]:
        """torchvision's names for the layers in blocks, by timm's; and the number of stages."""
        layers = TimmBody.named(self.name).layers
        ((ours, theirs),) = self.facts["block"].entries().items()
        block, depth = Pattern.parse(ours), ours.count(".") + 1
        blocks = defaultdict(list)
        for layer in layers.values():
            if block.read(start := ".".join(layer.path.split(".")[:depth])) is not None:
                blocks[start].append(layer.path.removeprefix(f"{start}."))
        paths: dict[str, tuple[list[str], Form]] = {}
        choices, stages = [inside.entries() for inside in self.facts["insides"].items()], set()
        for count, (start, own) in enumerate(blocks.items()):
            numbers = (block.read(start) or {}) | {"n": count}
            stages.add(numbers["s"])
            place = Pattern.parse(theirs.text()).fill(numbers)
            inside = next(choice for choice in choices if choice.keys() >= set(own))
            paths |= {
                f"{start}.{x}": ([f"{place}.{y}" for y in inside[x].alternatives()], PLAIN) for x in own
            }
        return paths, len(stages)


@cache
def twins() -> dict[str, Twin]:
    """By timm's name."""
    families = read_document(Path(__file__).with_suffix(".yaml"), trusted=True).entries().values()
    return {
        name: Twin(name, model.text(), facts)
        for facts in (family.entries() for family in families)
        for name, model in facts["models"].entries().items()
    }


def twin_of(body: TimmBody) -> Twin | None:
    """A constructor's argument may change what a model computes."""
    return None if body.model_args else twins().get(body.name)
