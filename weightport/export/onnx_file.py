"""A backbone or a whole detector as one ONNX file, checked before it is delivered."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.export import timm_graph, traced_body
from weightport.export.cascade import CascadeGraph
from weightport.export.dense import DenseGraph
from weightport.export.fcos import FcosGraph
from weightport.export.graph import FLOAT, OPSET, GraphBuilder, Shape
from weightport.export.image import image_graph
from weightport.export.layers import Layers
from weightport.export.metadata import metadata_of
from weightport.export.plain_resize import without_antialias
from weightport.export.rcnn import RcnnGraph
from weightport.export.runtime import RUNTIME_ERRORS
from weightport.export.samples import Samples
from weightport.export.self_check import USERS_IMAGES, Trial, backbone_trials, detector_trials
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.model.families.mesh_rcnn import SHAPE_COMPONENTS
from weightport.model.findings import Finding, rule
from weightport.model.results import Progress, silent
from weightport.model.tiles import with_tiles

# By the family's name.
HEAD_GRAPHS: dict[str, Any] = {
    "retinanet": DenseGraph,
    "fcos": FcosGraph,
    "rcnn": RcnnGraph,
    "cascade": CascadeGraph,
}
# torch traces these. Any other body's own code runs on a graph's values.
TRACED_BODIES: dict[str, Any] = {
    "timm": lambda network: timm_graph.writing(network.body_part),
    **dict.fromkeys(("vit", "swin", "convnext"), traced_body.writing),
}
_IR_VERSION = 8
_MOST_BYTES = 2**31  # of one protobuf message


def export_onnx(
    checkpoint: Checkpoint,
    path: Path,
    *,
    samples: Samples | None = None,
    plain_resize: bool = False,
    progress: Progress = silent,
) -> list[Finding]:
    """Write to `path`, which the caller delivers only if this returns.

    Raises:
        ChecksFailed: onnxruntime does not compute from the file what the network does.
    """
    head = checkpoint.architecture.head
    if head and head.NAME not in HEAD_GRAPHS:
        raise WeightportError(f"A {head} cannot be written as ONNX.", "Convert with --only backbone.")
    absent = set(map(names.component_of, checkpoint.architecture.slots.keys() - checkpoint.modules.keys()))
    exported = (
        checkpoint.without("classifier", *SHAPE_COMPONENTS) if head or "classifier" in absent else checkpoint
    )
    if (size := 4 * sum(tensor.size for _, tensor in exported.tensors())) >= _MOST_BYTES:
        raise WeightportError(
            f"These weights take {size / 2**30:.1f} GiB in float32, and one ONNX file holds at most 2 GiB.",
            "Use a smaller network, or convert --to safetensors.",
        )
    exported, images = with_tiles(exported, 0), list(samples.spread(USERS_IMAGES)) if samples else []
    network = Detector(exported) if head else Backbone(exported)
    layers = Layers(network)
    with TRACED_BODIES.get(exported.architecture.body.NAME, nullcontext)(network), layers.writing():
        graph = (
            _detector_graph(network, layers)
            if isinstance(network, Detector)
            else _backbone_graph(network, layers)
        )
    if plain_resize:
        without_antialias(graph)
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="weightport",
    )
    helper.set_model_props(model, metadata_of(exported, checkpoint.conventions.tile))
    path.write_bytes(model.SerializeToString())
    del model, graph

    try:
        if isinstance(network, Detector):
            trials = list(detector_trials(network, path, images, progress))
        else:
            trials = list(backbone_trials(network, path, images, progress))
    except RUNTIME_ERRORS as error:
        trials = [Trial(False, str(error).partition("\n")[0][:300])]
    is_foreign = "timm" in exported.architecture.traits
    findings = [
        _onnx_self_check(trials, is_foreign),
        *_not_exported(checkpoint, exported),
        *_without_tiles(checkpoint),
    ]
    stop_on_errors(findings)
    return findings


def _detector_graph(detector: Detector, layers: Layers) -> onnx.GraphProto:
    graph, head = GraphBuilder(), detector.architecture.head
    assert head is not None
    shape: Shape = [1, detector.conventions.bands, "height", "width"]
    image = image_graph(detector, layers, graph.input("image", FLOAT, shape))
    return graph.finished(
        str(detector.architecture), HEAD_GRAPHS[head.NAME](detector.head_part, image).outputs()
    )


def _backbone_graph(backbone: Backbone, layers: Layers) -> onnx.GraphProto:
    graph, architecture = GraphBuilder(), backbone.architecture
    image = graph.input("image", FLOAT, ["batch", backbone.conventions.bands, "height", "width"])
    pixels: Any = layers.normalised(layers.scaled(image))
    stages: Any = backbone.stages(pixels)
    outputs: dict[str, tuple[Any, int, Shape]] = {
        name: (stages[name], FLOAT, ["batch", width, f"{name}_height", f"{name}_width"])
        for name, _, width in architecture.body.features()
    }
    if architecture.classifier_outputs:
        outputs["logits"] = (
            backbone.body_part.logits(stages),
            FLOAT,
            ["batch", architecture.classifier_outputs],
        )
    return graph.finished(str(architecture), outputs)


@rule("onnx-self-check")
def _onnx_self_check(trials: list[Trial], is_foreign: bool) -> Finding:
    """An exported ONNX file was run in onnxruntime and compared with the network that it was made from.

    It is run at two sizes, on four of the images of `--calib`, and a detector also on an image with no
    detections. When the two agree this is a note. It is a warning when the detector finds nothing in your
    images, or nothing anywhere, since two empty answers agree whatever the file computes.

    When they differ it is an error and no file is delivered. The usual cause is weights whose activations
    overflow, so that rounding decides the result; `verify` finds those. The code of some of timm's models
    fixes the image size when it is traced, and those cannot be exported.
    """
    evidence = tuple(trial.measured for trial in trials)
    if all(trial.agreed for trial in trials):
        message = "onnxruntime computes from the file what the network does."
        if all(trial.compared == 0 for trial in trials):
            message = "The check saw no detection, so it cannot tell whether the file's boxes are right."
            remedy = "Give --calib images in which the detector finds something."
            return Finding("onnx-self-check", "warning", "", message, remedy, evidence=evidence)
        if any(trial.saw_nothing for trial in trials):
            message += " But neither detects anything in your images."
            remedy = "Look at what `weightport predict` finds in them with the checkpoint."
            return Finding("onnx-self-check", "warning", "", message, remedy, evidence=evidence)
        return Finding.note("onnx-self-check", where="", message=message, evidence=evidence)
    return Finding.error(
        "onnx-self-check",
        where="",
        message="onnxruntime does not compute from the file what the network does. Nothing was written.",
        evidence=evidence,
        remedy="Run `weightport verify` on the weights. If they are healthy, "
        + (
            "timm's code for this model fixes the image size when traced: run it with `weightport predict`."
            if is_foreign
            else "please report this as a bug."
        ),
    )


@rule("not-exported")
def _not_exported(whole: Checkpoint, exported: Checkpoint) -> list[Finding]:
    """Part of the network has no place in an ONNX file.

    The depth, voxel and mesh heads are left out, and what remains computes the same as before. The cutting
    of an image into tiles is left out too: the file takes one tile at a time.
    """
    absent = (names.component_of(name) for name in whole.modules if name not in exported.modules)
    parts = ", ".join(part for part in dict.fromkeys(absent) if part != "classifier")
    message = f"The ONNX file leaves out these parts of the network: {parts}."
    remedy = "To keep them, convert --to safetensors and run `weightport predict`."
    return [Finding.warning("not-exported", where=parts, message=message, remedy=remedy)] if parts else []


def _without_tiles(checkpoint: Checkpoint) -> list[Finding]:
    tile = checkpoint.conventions.tile
    message = f"These weights run on tiles of {tile} pixels. The ONNX file cuts none, and does not resize."
    remedy = "Give it one tile at a time and merge the detections, as `weightport predict` does with it."
    return [Finding.warning("not-exported", where="tile", message=message, remedy=remedy)] if tile else []
