"""Lower an exported file's precision, and measure on the user's images what that costs and gains."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper
from torch import Tensor

from weightport.detector.agreement import partners
from weightport.detector.structures import Detections
from weightport.export.float16 import to_float16
from weightport.export.int8 import to_int8
from weightport.export.runtime import RUNTIME_ERRORS, Session, as_stored, session_options
from weightport.export.samples import Samples
from weightport.export.self_check import generated_pictures, relative_error
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.results import Progress, Step
from weightport.model.thresholds import USUAL_THRESHOLD
from weightport.model.words import counted

_FEW_TO_CALIBRATE, _PEAK_IMAGES = 8, 8
_BEST = 5  # detections of each image that are compared where none reaches the threshold
_SAME_IOU, _SAME_SCORE = 0.75, 0.15
_LEAST_AGREEMENT, _LARGEST_ERROR = 0.85, 0.25


@dataclass(frozen=True)
class Reduction:
    """A file of lower precision against the float32 one.

    Attributes:
        agreement: the share of both files' detections that the other gives too. None if there are none.
        compared: how many those are.
        relative_error: a backbone's, in its worst output.
        speed: images per second over the float32 file's, in onnxruntime on this CPU.
    """

    precision: str
    images: int
    bytes: int
    float32_bytes: int
    speed: float
    agreement: float | None = None
    compared: int = 0
    mean_iou: float | None = None
    mean_score_change: float | None = None
    relative_error: float | None = None


def lower_precision(
    path: Path, precision: str, checkpoint: Checkpoint, samples: Samples | None, progress: Progress
) -> tuple[Reduction, Finding]:
    """Replace the float32 file at `path`. int8 needs `samples`."""
    conventions, notes = checkpoint.conventions, []
    fitting, measuring = samples.split() if samples else (generated_pictures(conventions.bands),) * 2

    def inputs(task: str, images: Any) -> Iterator[Tensor]:
        for done, image in enumerate(images):
            progress(Step(task, done, len(images)))
            yield image
        progress(Step(task, len(images), len(images)))

    try:
        model = _simplified(path)
        if precision == "int8":
            model = to_int8(model, (as_stored(x[None], conventions) for x in inputs("Calibrating", fitting)))
            notes.append(f"calibrated on {counted(len(fitting), 'image')}")
        else:
            tried = fitting.spread(_PEAK_IMAGES) if isinstance(fitting, Samples) else fitting
            pixels = (as_stored(x[None], conventions) for x in inputs("Measuring value ranges", tried))
            if left := to_float16(model, pixels):
                notes.append(
                    f"{counted(left, 'layer', 'stays/stay')} in float32, being too large for float16"
                )
        metadata = {entry.key: entry.value for entry in model.metadata_props if "onnx." not in entry.key}
        helper.set_model_props(model, metadata | {"precision": precision})
        _finish(model)
        written = model.SerializeToString()
        del model
        measured = _compared(Session(path), Session(written), checkpoint, inputs("Comparing", measuring))
    except RUNTIME_ERRORS as error:
        cause = str(error).partition("\n")[0][:300]
        message = f"onnxruntime cannot run a {checkpoint.architecture} in {precision}: {cause}"
        raise WeightportError(message, "Leave out --precision.") from error
    reduction = Reduction(precision, len(measuring), len(written), path.stat().st_size, **measured)
    path.write_bytes(written)
    return reduction, _onnx_precision(reduction, samples, notes)


def _simplified(path: Path) -> onnx.ModelProto:
    """With norms folded into their convolutions. This level of onnxruntime's keeps to standard operators."""
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "simplified.onnx"))
        # Sharing would merge the cut-off on scores with any other constant of its value.
        kept_apart = ["ConstantSharing", "CommonSubexpressionElimination"]
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=kept_apart)
        model = onnx.load(options.optimized_model_filepath)
    _finish(model)
    return model


def _finish(model: onnx.ModelProto) -> None:
    """onnxruntime declares all the operator sets that it knows, its own name, and each value's type."""
    standard = [entry for entry in model.opset_import if not entry.domain]
    del model.opset_import[:], model.graph.value_info[:]
    model.opset_import.extend(standard)
    model.producer_name, model.producer_version = "weightport", ""


def _compared(
    whole: Session, reduced: Session, checkpoint: Checkpoint, images: Iterator[Tensor]
) -> dict[str, Any]:
    conventions, is_detector = checkpoint.conventions, checkpoint.architecture.head is not None

    def run(session: Session, image: Tensor) -> Any:
        return (
            session.detect(image, conventions)
            if is_detector
            else session(as_stored(image[None], conventions))
        )

    pairs, speeds = list[Any](), []
    for image in images:
        if not pairs:  # a session's first run also prepares its kernels
            run(whole, image), run(reduced, image)
        (one, seconds), (other, reduced_seconds) = (
            _timed(run, session, image) for session in (whole, reduced)
        )
        speeds.append(seconds / reduced_seconds)
        pairs.append((one, other) if is_detector else max(relative_error(other[n], one[n]) for n in one))
    if not is_detector:
        return {"speed": median(speeds), "relative_error": float(torch.stack(pairs).max())}
    return {"speed": median(speeds), **_agreement(pairs, checkpoint.threshold or USUAL_THRESHOLD)}


def _timed(run: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return run(*arguments), time.perf_counter() - began


def _agreement(pairs: list[tuple[Detections, Detections]], threshold: float) -> dict[str, Any]:
    """Each side's sure detections against all of the other's, so that crossing the threshold is no loss."""
    is_any_sure = any((side.scores >= threshold).any() for pair in pairs for side in pair)
    compared, overlaps, changes = 0, [], []
    for first, second in (*pairs, *(pair[::-1] for pair in pairs)):
        sure = first.select(first.scores >= threshold if is_any_sure else slice(_BEST))
        rows, columns, iou = partners(sure, second)
        compared += len(sure)
        overlaps.append(torch.from_numpy(iou).float())
        changes.append((sure.scores[rows] - second.scores[columns]).abs())
    overlap, change = torch.cat(overlaps), torch.cat(changes)
    same = int(((overlap >= _SAME_IOU) & (change <= _SAME_SCORE)).sum())
    means = {"mean_iou": float(overlap.mean()), "mean_score_change": float(change.mean())}
    return {"compared": compared, "agreement": same / compared if compared else None} | (
        means if len(overlap) else {}
    )


@rule("onnx-precision")
def _onnx_precision(reduction: Reduction, samples: Samples | None, notes: list[str]) -> Finding:
    """A float16 or int8 file was compared with the float32 one, for what it finds and how fast it runs.

    Two detections agree if they share a class, an IoU of 0.75, and scores within 0.15. Those reaching the
    threshold in either file are compared, or the best five of each image where none does. It is a warning if
    under 85% agree, if a backbone's outputs change by over a quarter, if nothing was detected, if int8 is no
    faster, or if it was calibrated on under 8 images. Masks and keypoints are not compared: `evaluate`
    scores the file itself, on labelled images.
    """
    is_int8, agreement, error = reduction.precision == "int8", reduction.agreement, reduction.relative_error
    images = counted(reduction.images, "image" if samples else "generated picture")
    doubts = []
    if error is not None:
        cost = f"its outputs differ by {error:.2%} at most"
        doubts += ["Its outputs are far from the float32 file's."] * (not error <= _LARGEST_ERROR)
    elif agreement is None:
        cost = "neither file detects anything"
        doubts.append("The loss of accuracy is unknown. Give --calib images that hold objects.")
    else:
        cost = f"{agreement:.1%} of {counted(reduction.compared, 'detection')} agree"
        doubts += ["It loses or changes many detections."] * (agreement < _LEAST_AGREEMENT)
    if reduction.mean_iou is not None:
        notes.append(
            f"mean IoU {reduction.mean_iou:.3f}, mean change of score {reduction.mean_score_change:.3f}"
        )
    if is_int8 and samples and len(samples) < _FEW_TO_CALIBRATE:
        doubts.append("So few images may not show the range of values. Give --calib a few dozen.")
    doubts += ["It is no faster than float32 on this CPU."] * (is_int8 and reduction.speed <= 1)
    speed = f"{reduction.speed:.2f}x the speed, in onnxruntime on this CPU"
    return Finding(
        "onnx-precision",
        "warning" if doubts else "note",
        where="",
        message=" ".join([f"{reduction.precision} against float32, on {images}: {cost}.", *doubts]),
        evidence=(
            speed if is_int8 else f"{speed}; float16 is meant for GPUs",
            f"{reduction.bytes / 1e6:.1f} MB, and float32 takes {reduction.float32_bytes / 1e6:.1f}",
            *notes,
        ),
        remedy=""
        if error is not None
        else "To see what it costs in AP, give this file to `weightport evaluate`.",
    )
