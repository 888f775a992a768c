"""The detector as `predict`'s result shows it: plain values, which stay as the families change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from weightport.export.metadata import Exported
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.modules import Module


@dataclass(frozen=True)
class Summary:
    """`body` and `neck` name families."""

    body: str
    block: str
    blocks: tuple[int, ...]
    depth: int
    groups: int
    width_per_group: int
    norm: str
    neck: str | None
    heads: tuple[str, ...]
    classes: int | None
    keypoints: int | None
    body_name: str
    _text: str = field(repr=False)

    @classmethod
    def of(cls, modules: Mapping[str, Module]) -> "Summary":
        return _summary(Checkpoint(modules))

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class PredictedWith:
    modules: Mapping[str, Module] = field(repr=False)
    architecture: Summary
    conventions: Conventions
    class_names: tuple[str, ...]
    keypoint_names: tuple[str, ...]


def predicted_with(checkpoint: Checkpoint | Exported) -> PredictedWith:
    """An ONNX file shows no modules, and nothing of its body."""
    names = checkpoint.class_names, checkpoint.keypoint_names
    if isinstance(checkpoint, Exported):
        seen = checkpoint.architecture
        summary = Summary(
            "onnx", "", (), 0, 0, 0, "", None, seen.heads, seen.classes, seen.keypoints, "", seen.name
        )
        return PredictedWith({}, summary, checkpoint.conventions, *names)
    return PredictedWith(checkpoint.modules, _summary(checkpoint), checkpoint.conventions, *names)


def _summary(checkpoint: Checkpoint) -> Summary:
    whole, body = checkpoint.architecture, checkpoint.architecture.body
    usual: dict[str, Any] = {
        "block": "plain",
        "blocks": (),
        "depth": sum(body.blocks),
        "groups": 1,
        "width_per_group": 64,
    }
    fields = {name: getattr(body, name, value) for name, value in usual.items()}
    fields |= {name: getattr(whole, name) for name in ("norm", "heads", "classes", "keypoints", "body_name")}
    return Summary(body.NAME, neck=whole.neck.NAME if whole.neck else None, _text=str(whole), **fields)
