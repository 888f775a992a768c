"""The metadata of our ONNX files: written at export, and read to run them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import convention_value
from weightport.model.conventions import ALL_FIELDS, Conventions
from weightport.model.errors import error_about
from weightport.model.seen_images import marks_as_text, marks_in
from weightport.model.thresholds import threshold_in
from weightport.model.words import counted

FORMAT_VERSION = 1
VERSION_KEY = "weightport_onnx_version"
MIN_SCORE_NAME = "min_score"  # of the constant in the graph
_HEAD_OUTPUTS = {"box": "boxes", "mask": "mask_probabilities", "keypoint": "keypoints"}


@dataclass(frozen=True)
class Outputs:
    """As much of an `Architecture` as can be seen from outside. `classes` is None if the file is silent."""

    name: str
    heads: tuple[str, ...]
    classes: int | None
    keypoints: int | None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Exported:
    """A detector's ONNX file. The attributes that a `Checkpoint` has too mean the same.

    Attributes:
        source: as the user named it.
        conventions: those in use, which may add tiles or an intensity range to the `built_in` ones.
        states_conventions: the first release's files state only their boxes and their intensity range.
    """

    source: str
    path: Path
    architecture: Outputs
    conventions: Conventions
    built_in: Conventions
    states_conventions: bool
    class_names: tuple[str, ...]
    keypoint_names: tuple[str, ...]
    threshold: float | None
    seen_images: frozenset[bytes] = field(repr=False)


def metadata_of(checkpoint: Checkpoint, tile: int) -> dict[str, str]:
    """`tile` is the side of the tiles on which the file is meant to be run."""
    conventions = checkpoint.conventions
    bands, (black, white) = conventions.bands, conventions.intensity_range
    values = (
        "from 0 to 255" if black == white else f"as stored, of which {black:g} is black and {white:g} white"
    )
    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        "input": f"{'RGB' if bands == 3 else counted(bands, 'band')} {values}; preprocessing is inside",
        "precision": "float32",
        "intensity_range": f"{black!r},{white!r}" if black != white else "",
        "class_names": json.dumps(checkpoint.class_names) if checkpoint.class_names else "",
        "keypoint_names": json.dumps(checkpoint.keypoint_names) if checkpoint.keypoint_names else "",
    }
    if checkpoint.architecture.heads:
        metadata |= {
            "boxes": conventions.boxes,
            "classes": str(checkpoint.architecture.classes),
            "threshold": str(checkpoint.threshold or ""),
            "conventions": json.dumps({n: getattr(conventions, n) for n in ALL_FIELDS} | {"tile": tile}),
            "seen_images": marks_as_text(checkpoint.seen_images),
        }
    return {key: value for key, value in metadata.items() if value}


def check_is_our_detector(source: str, metadata: Mapping[str, str]) -> None:
    if VERSION_KEY not in metadata:
        maker = f" (its producer is {metadata['producer_name']:.60})" if metadata.get("producer_name") else ""
        raise error_about(
            source,
            f"is an ONNX file that weightport did not write{maker}, so what it takes and gives is unknown.",
            "Give the checkpoint that it was exported from, or export that with `weightport convert CKPT "
            "--to onnx`. `weightport inspect` lists this file's tensors.",
        )
    if metadata[VERSION_KEY] != str(FORMAT_VERSION):
        fault = f"has format version {metadata[VERSION_KEY]:.20}, which this release cannot run."
        raise error_about(source, fault, "Upgrade weightport.")
    if "boxes" not in metadata:
        fault = "is a backbone with no box head, so it detects nothing."
        raise error_about(source, fault, "Train a detector from it with `weightport finetune`.")


def exported_from(
    source: str, path: Path, name: str, metadata: Mapping[str, str], shapes: Mapping[str, list[int]]
) -> Exported:
    """`shapes` are those of the graph's input and outputs. Raises ValueError, TypeError or LookupError."""
    stated = dict(json.loads(metadata.get("conventions", "{}")))
    stated |= {key: metadata[key] for key in ("boxes", "intensity_range") if key in metadata}
    values = {key: convention_value(key, value) for key, value in stated.items() if key in ALL_FIELDS}
    conventions = Conventions().updated(values, "embedded").for_bands(shapes["image"][1])
    class_names, keypoint_names = (
        tuple(map(str, json.loads(metadata.get(key, "[]")))) for key in ("class_names", "keypoint_names")
    )
    if absent := {"boxes", "scores", "classes"} - shapes.keys():
        raise ValueError(f"it has no output named {min(absent)}")
    outputs = Outputs(
        f"{name}, as {metadata.get('precision', 'float32')} ONNX",
        tuple(head for head, output in _HEAD_OUTPUTS.items() if output in shapes),
        len(class_names) or int(metadata.get("classes", 0)) or None,
        shapes["keypoints"][1] if "keypoints" in shapes else None,
    )
    return Exported(
        source,
        path,
        outputs,
        conventions,
        conventions,
        "conventions" in metadata,
        class_names,
        keypoint_names,
        threshold_in(metadata.get("threshold")),
        marks_in(metadata.get("seen_images", "")),
    )
