"""Runs our ONNX files in onnxruntime, on the CPU."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from torch import Tensor

from weightport.detector.backbone import checked_input_size
from weightport.detector.boxes import corner_shift
from weightport.detector.preprocessing import ImageSize
from weightport.detector.structures import Detections, Size
from weightport.export.metadata import MIN_SCORE_NAME, Exported, exported_from
from weightport.model.conventions import Conventions
from weightport.model.errors import WeightportError, error_about

RUNTIME_ERRORS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.InvalidProtobuf,
    errors.NotImplemented,
    errors.RuntimeException,
)
_EXPORT_AGAIN = "Export it again with `weightport convert CKPT --to onnx`."


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failure is raised, and need not be printed too
    options.intra_op_num_threads = torch.get_num_threads()
    # Waiting threads would take the cores from whatever runs between two images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


class Session:
    """`min_score` replaces the cut-off that is built into a detector's file."""

    def __init__(self, model: Path | bytes, min_score: float | None = None) -> None:
        options = session_options()
        # onnxruntime reads this value for as long as the session lives.
        self._cut_off = onnxruntime.OrtValue.ortvalue_from_numpy(np.array(min_score or 0, np.float32))
        if min_score is not None:
            options.add_initializer(MIN_SCORE_NAME, self._cut_off)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        values = self._session.run(None, {"image": images.float().contiguous().numpy()})
        return {o.name: torch.from_numpy(v) for o, v in zip(self._session.get_outputs(), values, strict=True)}

    def detect(self, image: Tensor, conventions: Conventions) -> Detections:
        """`image` is (bands, H, W) from 0 to 255."""
        outputs = self(as_stored(image[None], conventions))
        return Detections(
            outputs["boxes"] + torch.tensor(corner_shift(conventions)),
            outputs["scores"],
            outputs["classes"],
            (image.shape[1], image.shape[2]),
            outputs.get("mask_probabilities"),
            outputs.get("keypoints"),
        )


def as_stored(pixels: Tensor, conventions: Conventions) -> Tensor:
    """From 0-255 to the values of an image's file, which the graph scales again."""
    black, white = conventions.intensity_range
    return pixels if black == white else pixels * ((white - black) / 255) + black


def read_exported(source: str, path: Path) -> Exported:
    """Read a file whose metadata says that it is a detector of ours."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        _check_self_contained(model)
        shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*model.graph.input, *model.graph.output)
        }
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        return exported_from(source, path, model.graph.name, metadata, shapes)
    except (DecodeError, ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        fault = f"is damaged, or was changed after weightport wrote it ({str(error).rstrip('.'):.200})."
        raise error_about(source, fault, _EXPORT_AGAIN) from error


def _check_self_contained(model: onnx.ModelProto) -> None:
    """Ours name no other file, and have only standard operators."""
    nodes = list(all_nodes(model.graph))
    graphs = [model.graph, *(attribute.g for node in nodes for attribute in node.attribute)]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    sparse = [
        *(s for graph in graphs for s in graph.sparse_initializer),
        *(a.sparse_tensor for a in attributes),
    ]
    tensors = [
        *(tensor for graph in graphs for tensor in graph.initializer),
        *(attribute.t for attribute in attributes),
        *(part for tensor in sparse for part in (tensor.values, tensor.indices)),
    ]
    if any(tensor.external_data for tensor in tensors):
        raise ValueError("it reads tensors from other files")
    if model.functions or any(node.domain for node in nodes):
        raise ValueError("it has operators that are not standard")


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those in the bodies of loops too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


class OnnxDetector:
    """An exported file, with as much of a `Detector` as `predict` and `evaluate` use."""

    device = torch.device("cpu")

    def __init__(self, exported: Exported) -> None:
        self.conventions, self._exported = exported.conventions, exported
        self._sessions: dict[float | None, Session] = {}

    def input_size(self, original: Size, size: ImageSize = None) -> Size:
        return checked_input_size(original, size, self.conventions)

    def padded_size(self, *sizes: Size) -> Size:
        """The file takes one image at a time, so no image is padded for another."""
        return sizes[0]

    def detect(
        self, images: Sequence[Tensor], size: ImageSize = None, min_score: float | None = None
    ) -> list[Detections]:
        """The file resizes as it was built to, whatever `size` is."""
        exported, built_in = self._exported, self._exported.built_in
        # Weights whose mean is that of raw 16-bit values get a wider range from `with_usual_range`.
        gain = self.conventions.range / built_in.range
        try:
            if min_score not in self._sessions:
                self._sessions[min_score] = Session(exported.path, min_score)
            found = [self._sessions[min_score].detect(image * gain, built_in) for image in images]
        except RUNTIME_ERRORS as error:
            cause = str(error).partition("\n")[0][:300]
            raise WeightportError(
                f"onnxruntime cannot run {exported.source}: {cause}", _EXPORT_AGAIN, exported.source
            ) from error
        named = exported.architecture.classes
        if named and any((one.classes >= named).any() for one in found):
            fault = f"detects more classes than the {named} that its metadata states."
            raise error_about(exported.source, fault, _EXPORT_AGAIN)
        return found
