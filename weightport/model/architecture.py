"""A network's architecture, inferred from its shapes: a body and, in a detector, a neck and a head."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from weightport.model.conventions import Conventions
from weightport.model.families import BODIES, HEADS, NECKS
from weightport.model.families.fpn import Fpn
from weightport.model.families.rcnn import Rcnn
from weightport.model.family import Body, Family, Head, Neck, Stated
from weightport.model.modules import Module
from weightport.model.names import component_of
from weightport.model.shapes import Shapes, layer_of
from weightport.model.slots import Slot
from weightport.model.words import counted

NormKind = Literal["batch", "affine", "group", "layer", "none"]
Traits = frozenset[str]
FAMILIES: list[type[Family]] = [*BODIES, *NECKS, *HEADS]
_NORM_KINDS: dict[str, NormKind] = {
    "batchnorm": "batch",
    "affine": "affine",
    "groupnorm": "group",
    "layernorm": "layer",
}
PARTS = ("body", "neck", "head")


@dataclass(frozen=True)
class Architecture:
    """`norm` is the kind of the body's first norm."""

    body: Body
    neck: Neck | None = None
    head: Head | None = None
    norm: NormKind = "none"

    @property
    def parts(self) -> list[Family]:
        return [part for part in (self.body, self.neck, self.head) if part]

    @cached_property
    def slots(self) -> Mapping[str, Slot]:
        """By name, in computing order."""
        return {slot.name: slot for part in self.parts for slot in part.slots()}

    def slot_with(self, **roles: Any) -> Slot | None:
        """The first that has these roles."""
        wanted = roles.items()
        return next((s for s in self.slots.values() if all(getattr(s, r) == v for r, v in wanted)), None)

    def in_order(self, names: Collection[str]) -> list[str]:
        """In computing order, and then those that have no slot."""
        ranked = (name for slot in self.slots for name in (slot, layer_of(slot)) if name in names)
        return list(dict.fromkeys((*ranked, *names)))

    def stages_among(self, names: Collection[str]) -> set[str]:
        """The stages with a feature map of their own to which any of these modules belongs."""
        stages = {self.slots[name].stage for name in names if name in self.slots}
        return stages & {feature.name for feature in self.body.features()}

    @cached_property
    def traits(self) -> Traits:
        """The conditions of a table's `when:` that hold."""
        own = {"detector" if self.neck else "backbone", *({"classifier"} & self.slots.keys())}
        return frozenset(own.union(*({part.NAME, *part.traits()} for part in self.parts)))

    @property
    def heads(self) -> tuple[str, ...]:
        """What it predicts: "box", "mask" and so on."""
        return self.head.outputs if self.head else ()

    @property
    def classes(self) -> int | None:
        return self.head.classes if self.head else None

    @property
    def keypoints(self) -> int | None:
        return slot.outputs if (slot := self.slot_with(rows="keypoint")) else None

    @property
    def classifier_outputs(self) -> int:
        return self.slots["classifier"].outputs if "classifier" in self.slots else 0

    @property
    def has_pyramid(self) -> bool:
        """For a bare backbone, whether a new detector on it would."""
        return len((self.neck or _new_neck(self.body)).levels()) > 1

    def neck_for(self, head: type[Head]) -> Neck:
        """The neck that a new head of that family stands on: this network's own, if it is of that kind."""
        new = head.new_neck(self.body) or _new_neck(self.body)
        return self.neck if self.neck and (type(self.head) is head or self.neck.NAME == new.NAME) else new

    def for_task(
        self, head: type[Head], conventions: Conventions, outputs: Sequence[str], classes: int, keypoints: int
    ) -> "Architecture":
        """The detector that predicts these, with as much of this network as serves."""
        neck = self.neck_for(head)
        start = self.head if self.head and type(self.head) is head else head.new(neck, conventions)
        return replace(self, neck=neck, head=start.for_task(outputs, classes, keypoints))

    def settled(self, conventions: Conventions) -> Conventions:
        """With a value for each convention that nothing has stated, and that the shapes suggest."""
        is_open = (n for n in self.body.assumed() if getattr(conventions, n) == getattr(Conventions, n))
        names = [name for name in is_open if conventions.source_of(name) == "assumed"]
        return conventions.updated({n: self.body.assumed()[n] for n in names}) if names else conventions

    def record(self) -> dict[str, Any]:
        """As stamps store it: {"body": "resnet", "body.blocks": [3, 4, 6, 3], ...}."""
        return dict(pair for name in PARTS if (part := getattr(self, name)) for pair in _recorded(name, part))

    @property
    def body_name(self) -> str:
        return f"{self.body} GroupNorm" if self.norm == "group" else str(self.body)

    def __str__(self) -> str:
        if self.head is None:
            return self.body_name
        classes = f", {counted(self.classes, 'class')}" if self.classes else ""
        return f"{self.head}, {self.body_name} {self.neck}".rstrip() + classes


@lru_cache(maxsize=32)  # every pass makes a new checkpoint, and few change a shape
def infer(
    weights: tuple[tuple[str, tuple[int, ...]], ...],
    stated: Stated = (),
    norm: NormKind = "none",
    *,
    is_whole: bool = True,
) -> Architecture:
    """From each module's name and weight shape. `stated` names its fields as "body.blocks"."""
    shapes = Shapes(dict(weights), is_whole=is_whole)
    of_body, of_neck, of_head = (
        tuple((path.partition(".")[2], value) for path, value in stated if path.startswith(f"{part}."))
        for part in PARTS
    )

    def head_on(neck: Neck) -> Head | None:
        return next(filter(None, (family.infer(shapes, of_head, neck) for family in HEADS)), None)

    body = next(filter(None, (family.infer(shapes, of_body) for family in BODIES)))
    neck = next(filter(None, (family.infer(shapes, of_neck, body) for family in NECKS)))
    head = head_on(neck)
    if head is None and not any(neck.slots()):
        return Architecture(body, norm=norm)
    if not is_whole and head is None:
        head = Rcnn.new(neck, Conventions())
    elif not is_whole and head and head.lacks_pyramid():
        neck = Fpn.new(body)
        head = head_on(neck)
    return Architecture(body, neck, head, norm)


def architecture_of(modules: Mapping[str, Module], stated: Stated = ()) -> Architecture:
    """Of a whole network."""
    norms = (
        m.kind for name, m in modules.items() if m.kind in _NORM_KINDS and component_of(name) == "backbone"
    )
    weights = tuple((name, module.weight.shape) for name, module in modules.items())
    return infer(weights, stated, _NORM_KINDS.get(next(norms, ""), "none"))


def from_names(names: Collection[str]) -> Architecture:
    """As far as names alone tell it. Its widths are 0."""
    return infer(tuple((name, ()) for name in sorted(names)))


def _new_neck(body: Body) -> Neck:
    return next(family for family in NECKS if body.NECK == family.NAME).new(body)


def _recorded(path: str, part: Any) -> Iterator[tuple[str, Any]]:
    """A field that holds parts of its own, such as branches, gives their names, and each is then recorded."""
    yield path, part.NAME
    for name, value in ((item.name, getattr(part, item.name)) for item in fields(part) if item.compare):
        if isinstance(value, tuple) and any(map(is_dataclass, value)):
            yield f"{path}.{name}", [one.NAME for one in value]
            yield from (pair for one in value for pair in [*_recorded(f"{path}.{one.NAME}", one)][1:])
        else:
            yield f"{path}.{name}", list(value) if isinstance(value, tuple) else value
