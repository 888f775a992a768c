"""The record that travels with converted weights: inside the file where there is room, and in the config."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightport.model.architecture import FAMILIES, PARTS
from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import convention_value
from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS
from weightport.model.errors import WeightportError
from weightport.model.seen_images import marks_as_text, marks_in
from weightport.model.thresholds import threshold_in

VERSION = 2


@dataclass(frozen=True)
class Stamp:
    """
    Attributes:
        assumed: the conventions that were only a layout's default where the weights came from.
        architecture: as `Architecture.record` gives it. Version 1 stored only the body's blocks.
        sha256: of the weights file. Only a config's stamp has it.
        seen_images: as text. Only the stamp inside the weights has it.
    """

    layout: str
    conventions: Mapping[str, Any]
    assumed: tuple[str, ...]
    architecture: Mapping[str, Any]
    class_names: tuple[str, ...] = ()
    keypoint_names: tuple[str, ...] = ()
    sha256: str = ""
    seen_images: str = ""
    threshold: float | None = None
    repaired: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint, layout: str) -> "Stamp":
        conventions = checkpoint.conventions
        fields = [
            name for name in (ALL_FIELDS if checkpoint.architecture.neck else BODY_FIELDS) if name != "norm"
        ]
        norm = checkpoint.architecture.norm
        if norm == "layer":  # then it is the neck's and the head's norms that their names leave open
            kinds = {module.kind for module in checkpoint.modules.values()}
            norm = "group" if "groupnorm" in kinds else "batch" if "batchnorm" in kinds else "layer"
        return cls(
            layout,
            {name: getattr(conventions, name) for name in fields}
            | {"norm": {"affine": "folded", "none": "batch"}.get(norm, norm)},
            tuple(name for name in fields if conventions.source_of(name) == "assumed"),
            checkpoint.architecture.record(),
            checkpoint.class_names,
            checkpoint.keypoint_names,
            seen_images=marks_as_text(checkpoint.seen_images),
            threshold=checkpoint.threshold,
            repaired=checkpoint.is_repaired,
        )

    def to_text(self) -> str:
        stated = {name: value for name, value in vars(self).items() if value}
        # MMEngine substitutes {{...}} even in comments. JSON's own braces never stand in such a pair.
        return json.dumps({"version": VERSION, **stated}).replace("{{", r"\u007b\u007b")

    @classmethod
    def parse(cls, text: Any, origin: str) -> "Stamp":
        try:
            record = json.loads(text)
            if record["version"] not in range(1, VERSION + 1):
                raise WeightportError(
                    f"{origin} has format version {record['version']}, which this release cannot read.",
                    "Upgrade weightport.",
                    origin,
                )
            return cls(
                str(record["layout"]),
                {name: convention_value(name, value) for name, value in record["conventions"].items()},
                tuple(map(str, record.get("assumed", ()))),
                _architecture(record, origin),
                tuple(map(str, record.get("class_names", ()))),
                tuple(map(str, record.get("keypoint_names", ()))),
                str(record.get("sha256", "")),
                marks_as_text(marks_in(record.get("seen_images", ""))),
                threshold_in(record.get("threshold")),
                record.get("repaired") is True,
            )
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
            raise WeightportError(
                f"weightport's record in {origin} is damaged ({error}).",
                "Convert again from the source, or remove the record and state the conventions with flags.",
                origin,
            ) from error


def _architecture(record: dict[str, Any], origin: str) -> dict[str, Any]:
    if record["version"] == 1:
        return {"body.blocks": list(map(int, record["blocks"]))}
    for part in PARTS:
        if (name := record["architecture"].get(part)) not in [None, *(family.NAME for family in FAMILIES)]:
            raise WeightportError(
                f"{origin} holds a {part} of the family {name}, which this release lacks.",
                "Upgrade weightport.",
                origin,
            )
    return record["architecture"]


def fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
