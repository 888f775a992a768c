"""A backbone or a whole detector as one ONNX file, checked before it is delivered."""

import json
from pathlib import Path

import onnx
from onnx import helper

from weightport.detector.backbone import Backbone
from weightport.detector.bodies import stage_widths
from weightport.detector.network import Detector
from weightport.export.detection import DetectionGraph
from weightport.export.graph import FLOAT, GraphBuilder, Shape, Value
from weightport.export.layers import Layers
from weightport.export.self_check import Trial, backbone_trials, detector_trials
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import stop_on_errors
from weightport.model.findings import Finding, rule
from weightport.model.results import Progress, silent

FORMAT_VERSION = 1
_OPSET, _IR_VERSION = 18, 8  # the first with antialiased resizing


def export_onnx(checkpoint: Checkpoint, path: Path, *, progress: Progress = silent) -> list[Finding]:
    """Write to `path`, which the caller delivers only if this returns.

    Raises:
        ChecksFailed: onnxruntime does not compute from the file what the network does.
    """
    is_detector = "box" in checkpoint.architecture.heads
    parts = ("fpn", "rpn", "box", "mask", "keypoint") if is_detector else ("classifier",)
    exported = checkpoint.only("backbone", *parts)
    network = Detector(exported) if is_detector else Backbone(exported)
    model = helper.make_model(
        _detector_graph(network) if isinstance(network, Detector) else _backbone_graph(network, exported),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="weightport",
    )
    helper.set_model_props(model, _metadata(exported))
    path.write_bytes(model.SerializeToString())
    del model

    if isinstance(network, Detector):
        trials = list(detector_trials(network, path, progress))
    else:
        trials = list(backbone_trials(network, path, progress))
    findings = [_onnx_self_check(trials), *_not_exported(checkpoint, exported)]
    stop_on_errors(findings)
    return findings


def _detector_graph(detector: Detector) -> onnx.GraphProto:
    graph = GraphBuilder()
    image = graph.input("image", FLOAT, [1, 3, "height", "width"])
    return graph.finished(str(detector.architecture), DetectionGraph(detector, image).outputs())


def _backbone_graph(backbone: Backbone, checkpoint: Checkpoint) -> onnx.GraphProto:
    graph, layers = GraphBuilder(), Layers(backbone)
    stages = layers.stages(layers.normalised(graph.input("image", FLOAT, ["batch", 3, "height", "width"])))
    widths = stage_widths(checkpoint)
    outputs: dict[str, tuple[Value, int, Shape]] = {
        name: (x, FLOAT, ["batch", widths[name], f"{name}_height", f"{name}_width"])
        for name, x in stages.items()
    }
    if backbone.classifier is not None:
        logits = layers.logits(stages[backbone.stage_names[-1]])
        outputs["logits"] = logits, FLOAT, ["batch", len(backbone.classifier.weight)]
    return graph.finished(str(backbone.architecture), outputs)


def _metadata(checkpoint: Checkpoint) -> dict[str, str]:
    metadata = {
        "weightport_onnx_version": str(FORMAT_VERSION),
        "input": "RGB from 0 to 255; preprocessing is inside",
    }
    if checkpoint.architecture.heads:
        metadata["boxes"] = checkpoint.conventions.boxes
    for key, values in (
        ("class_names", checkpoint.class_names),
        ("keypoint_names", checkpoint.keypoint_names),
    ):
        if values:
            metadata[key] = json.dumps(values)
    return metadata


@rule("onnx-self-check")
def _onnx_self_check(trials: list[Trial]) -> Finding:
    """An exported ONNX file was run in onnxruntime and compared with the network that it was made from.

    It is run at two sizes, and a detector also on an image with no detections. When the two agree this is a
    note. When they differ it is an error and no file is delivered. The usual cause is weights whose
    activations overflow, so that rounding decides the result; `verify` finds those.
    """
    evidence = tuple(measured for _, measured in trials)
    if all(agreed for agreed, _ in trials):
        message = "onnxruntime computes from the file what the network does."
        return Finding.note("onnx-self-check", where="", message=message, evidence=evidence)
    return Finding.error(
        "onnx-self-check",
        where="",
        message="onnxruntime does not compute from the file what the network does. Nothing was written.",
        evidence=evidence,
        remedy="Run `weightport verify` on the weights. If they are healthy, please report this as a bug.",
    )


@rule("not-exported")
def _not_exported(whole: Checkpoint, exported: Checkpoint) -> list[Finding]:
    """Part of the network has no place in an ONNX file.

    The depth, voxel and mesh heads are left out, and so are an FPN and an RPN that no box head follows.
    What remains computes the same as before.
    """
    absent = (names.component_of(name) for name in whole.modules if name not in exported.modules)
    parts = ", ".join(part for part in dict.fromkeys(absent) if part != "classifier")
    message = f"The ONNX file leaves out these parts of the network: {parts}."
    remedy = "To keep them, convert --to safetensors and run `weightport predict`."
    return [Finding.warning("not-exported", where=parts, message=message, remedy=remedy)] if parts else []
