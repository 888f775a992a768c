"""Faster R-CNN: a region proposal network, a box head, and any further branches on each region."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS, DENSE_FIELDS, Conventions
from weightport.model.families.anchors import anchor_misfit, anchors_per_cell, sizes_in_full
from weightport.model.families.fpn_p7 import FpnP7
from weightport.model.families.mesh_rcnn import Depth, MeshRefinement, Voxel
from weightport.model.families.rcnn_branches import Branch, Keypoint, Mask, class_rows
from weightport.model.family import Body, Head, Name, Neck, Stated
from weightport.model.shapes import Shapes
from weightport.model.slots import Slot, conv, convs, last_width, linear, linears
from weightport.model.words import counted

_Branch = TypeVar("_Branch", bound=Branch)
BRANCHES: tuple[type[Branch], ...] = (Mask, Keypoint, Depth, Voxel, MeshRefinement)
# Every framework builds them this deep. One layer fewer has the same shapes, so it loads unnoticed.
_USUAL_RUNS = {"box.fc": 2, "box.conv": 4, "mask.conv": 4, "keypoint.conv": 8}


@dataclass(frozen=True)
class Rcnn(Head):
    """
    Attributes:
        anchors: per cell, ordered by size and then by ratio.
        rpn_convs, box_convs, box_fcs: the widths of these layers.
        box_side: of the map that the first of `box_fcs` reads.
        shared_deltas: the boxes are class-agnostic. Some layouts can only store a copy for each class.
    """

    NAME = "rcnn"
    NAMES = (
        *(
            Name(pattern, "conv")
            for pattern in ("rpn.conv{i}", "rpn.objectness", "rpn.deltas", "box.conv{i}")
        ),
        *(Name(pattern, "linear") for pattern in ("box.fc{i}", "box.scores", "box.deltas")),
        *(name for branch in BRANCHES for name in branch.NAMES),
    )
    CHOICE = "faster"
    LEARNS = ("box", *(branch.NAME for branch in BRANCHES))
    TRAITS = ("conv-head", "deep-rpn", *(branch.NAME for branch in BRANCHES))

    neck: Neck = field(compare=False, repr=False)
    classes: int
    anchors: int
    rpn_convs: tuple[int, ...]
    box_fcs: tuple[int, ...]
    box_convs: tuple[int, ...] = ()
    box_side: int = 7
    rpn_normed: bool = False
    box_normed: bool = False
    shared_deltas: bool = field(default=False, compare=False)
    branches: tuple[Branch, ...] = ()

    @classmethod
    def infer(cls, shapes: Shapes, stated: Stated, neck: Neck) -> Self | None:
        parts = ("rpn", "box", *(branch.NAME for branch in BRANCHES))
        return cls.of_shapes(shapes, neck, "box") if any(shapes.has(f"{part}.") for part in parts) else None

    @classmethod
    def of_shapes(cls, shapes: Shapes, neck: Neck, box: str) -> Self:
        """`box` starts the names of a box head's layers."""
        classes = max(shapes.size(f"{box}.scores", 0) - 1, 0)
        branches = tuple(b.infer(shapes, neck, classes) for b in BRANCHES if shapes.has(f"{b.NAME}."))
        box_convs = shapes.run(f"{box}.conv")
        return cls(
            neck,
            classes,
            anchors=shapes.size("rpn.objectness", 0),
            rpn_convs=shapes.run("rpn.conv", 1),
            box_fcs=shapes.run(f"{box}.fc", 0 if neck.tail else 1),
            box_convs=box_convs,
            box_side=shapes.side(f"{box}.fc1", last_width(_region_width(neck), box_convs)),
            rpn_normed=shapes.has("rpn.", ".norm"),
            box_normed=shapes.has("box.", ".norm"),
            shared_deltas=classes > 1 and shapes.size(f"{box}.deltas", 0) == 4,
            branches=branches,
        )

    @classmethod
    def new(cls, neck: Neck, conventions: Conventions) -> Self:
        fcs = () if neck.tail else (1024, 1024)
        return cls(neck, 1, anchors_per_cell(neck, conventions), (min(neck.width, 512),), fcs)

    def for_task(self, outputs: Sequence[str], classes: int, keypoints: int) -> Self:
        wanted = (self.branch(kind) or kind.new(self.neck) for kind in BRANCHES if kind.NAME in outputs)
        branches = tuple(replace(b, keypoints=keypoints) if isinstance(b, Keypoint) else b for b in wanted)
        return replace(self, classes=classes, branches=branches)

    def slots(self) -> Iterator[Slot]:
        yield from convs("rpn.conv", self.neck.width, self.rpn_convs, self.rpn_normed, 0.01)
        for name, per_row in (("rpn.objectness", 1), ("rpn.deltas", 4)):
            outputs = per_row * self.anchors
            yield conv(name, self.rpn_convs[-1], outputs, 1, rows="anchor", per_row=per_row, spread=0.01)
        for box in self.box_heads:
            width = _region_width(self.neck)
            yield from convs(f"{box}.conv", width, self.box_convs, self.box_normed, "fan-out")
            width = last_width(width, self.box_convs)
            yield from linears(f"{box}.fc", width, self.box_side, self.box_fcs)
            width = last_width(width, self.box_fcs)
            yield linear(f"{box}.scores", width, self.classes + 1, rows="class", background=True, spread=0.01)
            yield linear(f"{box}.deltas", width, **class_rows(self.classes, self.shared_deltas, 4))
        for branch in self.branches:
            yield from branch.slots(self.neck, self.classes)

    def branch(self, kind: type[_Branch]) -> _Branch | None:
        return next((branch for branch in self.branches if isinstance(branch, kind)), None)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("box", *(branch.NAME for branch in self.branches))

    @property
    def box_heads(self) -> tuple[str, ...]:
        """What the names of each one's layers start with."""
        return ("box",)

    @property
    def pooled_side(self) -> int:
        """Of the features that are pooled for the box head."""
        return self.neck.tail.side if self.neck.tail else self.box_side

    def traits(self) -> set[str]:
        holding = {"conv-head": bool(self.box_convs), "deep-rpn": len(self.rpn_convs) > 1}
        return {*self.outputs[1:], *(trait for trait, holds in holding.items() if holds)}

    def conventions(self, values: Conventions) -> set[str]:
        matters = dict.fromkeys(DENSE_FIELDS, False) | {
            "anchor_stride": False,  # the neck knows whether its strides can be other than nominal
            "proposal_min_score": values.proposal_min_score > 0,
            "res5_dilation": False,
            "score_fusion": False,
            "stage_masks": False,  # it acts on reading
            "pad_to": self.neck.size_multiple % values.pad_to != 0,
            "pooling_samples": values.pooling != "max",
            "head_order": self.box_normed or any(branch.normed for branch in self.branches),
            "mask_side": "mask" in self.outputs and not Mask.reads_tail(self.neck),
            "keypoint_side": "keypoint" in self.outputs,
            "mask_pasting": "mask" in self.outputs,
            "keypoint_upsampling": "keypoint" in self.outputs,
        }
        return {name for name in ALL_FIELDS if name not in BODY_FIELDS and matters.get(name, True)}

    def lacks_pyramid(self) -> bool:
        tail = self.neck.tail
        return bool(tail and tail.is_map and self.box_fcs and (self.box_fcs[1:] or self.box_convs))

    def unsupported(self, shapes: Shapes, body: Body) -> str:
        if isinstance(self.neck, FpnP7):
            return "an R-CNN on the levels P3 to P7"
        is_rotated = self.anchors and shapes.size("rpn.deltas", 0) == 5 * self.anchors
        return "a detector of rotated boxes" if is_rotated else ""

    def partial(self, shapes: Shapes) -> str:
        if any(shapes.has(f"{branch.NAME}.") for branch in BRANCHES) and not shapes.has("box."):
            return ""
        return {
            (False, True): "a Fast R-CNN (a detector without an RPN)",
            (True, False): "a proposal network (an RPN without a box head)",
            (False, False): "a backbone with a neck and no head",
        }.get((shapes.has("rpn."), shapes.has("box.")), "")

    def in_full(self, conventions: Conventions) -> dict[str, Any]:
        return sizes_in_full(self.anchors, self.neck, conventions)

    def misfits(self, conventions: Conventions) -> Iterator[tuple[str, str, str]]:
        yield from anchor_misfit("rpn.objectness", self.anchors, self.neck, conventions)
        if (given := len(conventions.box_weights)) != 4 * (heads := len(self.box_heads)):
            yield (
                f"{self.box_heads[-1]}.deltas",
                f"the last of {counted(heads, 'box head')}, but box_weights has {given} numbers",
                "Give the model's own --config, or --set box_weights=... with four for each box head.",
            )

    def short_runs(self) -> Iterator[tuple[str, int, int]]:
        # Of a cascade, the first stage.
        layers = [slot.name.replace(".stage1", "") for slot in self.slots() if slot.kind != "norm"]
        for run, usual in _USUAL_RUNS.items():
            length = sum(name.startswith(run) for name in layers)
            if length == usual - 1 and not (run == "box.fc" and self.box_convs):
                yield run, length, usual

    def __str__(self) -> str:
        kind = next((output for output in ("mesh", "keypoint", "mask") if output in self.outputs), "faster")
        return f"{kind.title()} R-CNN"


def _region_width(neck: Neck) -> int:
    return neck.tail.width if neck.tail else neck.width
