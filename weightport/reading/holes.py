"""What a complete network of this shape would hold, and the file does not."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from weightport.model import names
from weightport.model.modules import GroupNorm
from weightport.reading.assembling import Assembly
from weightport.reading.matching import layer_type
from weightport.tables.spelling import KINDS
from weightport.tables.table import Traits

RESNET_DEPTHS = ((1, 1, 1, 1), (2, 2, 2, 2), (3, 4, 6, 3), (3, 4, 23, 3), (3, 8, 36, 3), (3, 24, 36, 3))
VGG16 = (2, 2, 3, 3, 3)
# Per component: layers that it always has, and runs of numbered layers with the fewest that it may have.
_ALWAYS = {
    "fpn": [f"fpn.{kind}{level}" for kind in ("lateral", "output") for level in range(2, 6)],
    "rpn": ["rpn.objectness", "rpn.deltas"],
    "box": ["box.scores", "box.deltas"],
    "mask": ["mask.deconv", "mask.logits"],
    "keypoint": ["keypoint.logits"],
    "depth": ["depth.output"],
    "voxel": ["voxel.deconv", "voxel.logits"],
}
_RUNS = {
    "rpn.conv": 1,
    "box.conv": 0,
    "box.fc": 0,
    "mask.conv": 0,
    "keypoint.conv": 1,
    "depth.fc": 1,
    "voxel.conv": 0,
}
# Heads that every framework builds this deep. One layer fewer has the same shapes, so it loads unnoticed.
_USUAL_RUNS = {"box.fc": 2, "box.conv": 4, "mask.conv": 4, "keypoint.conv": 8}


class Hole(NamedTuple):
    module: str
    kind: str
    field: str


def stage_lengths(
    found: Collection[str], traits: Traits, stated: Collection[tuple[int, ...]]
) -> tuple[int, ...]:
    """Blocks per stage. One that stops short of a known depth has lost its last blocks, unless `stated`."""
    body, stages = ("vgg", range(1, 6)) if "vgg" in traits else ("res", range(2, 6))
    numbers = [parsed[1] for n in found if n.startswith(body) and (parsed := names.parse(names.layer_of(n)))]
    seen = tuple(max((number[1] + 1 for number in numbers if number[0] == s), default=0) for s in stages)
    if "vgg" in traits:
        return tuple(map(max, seen, VGG16))
    if seen not in RESNET_DEPTHS and seen not in stated:
        for known in RESNET_DEPTHS:
            differences = [whole - have for have, whole in zip(seen, known, strict=True) if have != whole]
            if len(differences) == 1 and differences[0] > 0:
                return known
    return tuple(max(length, 1) for length in seen)


def find_holes(assembly: Assembly, traits: Traits, blocks: tuple[int, ...]) -> list[Hole]:
    found = assembly.found
    layers = [*_body_layers(assembly, traits, blocks), *_head_layers(found, traits)]
    norms = set(_norms(layers, found, traits)) | {name for name in found if names.is_norm(name)}
    holes = []
    for name in layers:
        has_norm = f"{name}.norm" in norms or name.startswith(("res", "stem"))
        needed = ("weight",) if has_norm or name == "classifier" else ("weight", "bias")
        holes += [Hole(name, KINDS[layer_type(name)], f) for f in needed if f not in found.get(name, ())]
    for name in norms - set(assembly.modules):
        kind = _kind_of_neighbours(assembly, name)
        needed_by_norm = ("weight", "bias", "mean", "var") if kind == "batchnorm" else ("weight", "bias")
        holes += [Hole(name, kind, f) for f in needed_by_norm if f not in found.get(name, ())]
    return sorted(holes, key=lambda hole: names.computing_order(hole.module))


def short_heads(found: Collection[str]) -> Iterator[tuple[str, int, int]]:
    """Runs of layers that are one shorter than usual: the run, its length, and the usual length."""
    for run, usual in _USUAL_RUNS.items():
        length = _run_length(found, run)
        if length == usual - 1 and not (run == "box.fc" and "box.conv1" in found):
            yield run, length, usual


def _kind_of_neighbours(assembly: Assembly, name: str) -> str:
    if {"mean", "var"} & set(assembly.found.get(name, ())):
        return "batchnorm"
    norms = [(other, module) for other, module in assembly.modules.items() if names.is_norm(other)]
    near = [module for other, module in norms if names.component_of(other) == names.component_of(name)]
    if near and not getattr(near[0], "statistics_missing", False):
        return KINDS[type(near[0])]
    return "groupnorm" if norms and isinstance(norms[0][1], GroupNorm) else "batchnorm"


def _body_layers(assembly: Assembly, traits: Traits, blocks: tuple[int, ...]) -> Iterator[str]:
    found = assembly.found
    if "vgg" in traits:
        yield from (
            f"vgg{stage}.{block}" for stage, length in enumerate(blocks, 1) for block in range(length)
        )
        if traits & {"detector", "classifier"} or any(name.startswith("top.") for name in found):
            yield from ("top.fc1", "top.fc2")
    else:
        yield "stem"
        convs = (1, 2, 3) if "bottleneck" in traits else (1, 2)
        for stage, length in enumerate(blocks, 2):
            yield from (f"res{stage}.{block}.conv{conv}" for block in range(length) for conv in convs)
            shortcut = f"res{stage}.0.shortcut"
            if stage > 2 or "bottleneck" in traits or shortcut in found or f"{shortcut}.norm" in found:
                yield shortcut
    if "classifier" in traits:
        yield "classifier"


def _run_length(found: Collection[str], run: str) -> int:
    return max((int(names.layer_of(n).removeprefix(run)) for n in found if n.startswith(run)), default=0)


def _head_layers(found: Collection[str], traits: Traits) -> Iterator[str]:
    components = {names.component_of(name) for name in found} - {"backbone", "classifier"}
    if components:
        components |= {"rpn", "box"}
    if "fpn" not in traits and "box.fc1" in found and "vgg" not in traits and _reads_pyramid(found):
        components.add("fpn")
    for component in components:
        yield from _ALWAYS.get(component, ())
    for run, fewest in _RUNS.items():
        if names.component_of(run) in components:
            length = max(_run_length(found, run), fewest, run == "box.fc" and "fpn" in traits)
            yield from (f"{run}{number}" for number in range(1, length + 1))
    yield from _mesh_layers(found)


def _reads_pyramid(found: Collection[str]) -> bool:
    return "box.fc2" in found or "box.conv1" in found


def _mesh_layers(found: Collection[str]) -> Iterator[str]:
    numbers = [parsed[1] for name in found if name.startswith("mesh.") and (parsed := names.parse(name))]
    graphs = max((number[1] for number in numbers if len(number) > 1), default=1)
    for stage in range(max((number[0] + 1 for number in numbers), default=0)):
        yield from (f"mesh.{stage}.bottleneck", f"mesh.{stage}.offset")
        yield from (f"mesh.{stage}.graph{g}.{w}" for g in range(1, graphs + 1) for w in ("own", "neighbours"))


def _norms(layers: list[str], found: Mapping[str, object], traits: Traits) -> Iterator[str]:
    """A body's norms, and a head's wherever its other convolutions have them."""
    normed = {names.component_of(name) for name in found if name.endswith(".norm")}
    for name in layers:
        if "preact" in traits and name.startswith("res"):
            if not name.endswith("shortcut"):
                yield f"{name}.prenorm"
        elif name.startswith(("stem", "res")) or (
            names.component_of(name) in normed and (".conv" in name or name.startswith(("fpn.", "vgg")))
        ):
            yield f"{name}.norm"
    if "preact" in traits:
        yield names.FINAL_NORM
