"""torchvision's Faster R-CNN on MobileNetV3, against the live model."""

import pytest
import torch
from torchvision import models
from torchvision.models import detection

import weightport
from tests.detector.test_against_torchvision import give_lively_weights
from tests.support.frameworks import detect_in
from tests.support.listings import hollow, open_arrays, torch_shapes
from tests.support.recordings import PROBE, as_arrays, assert_same_detections, probe
from weightport.detector.network import Detector
from weightport.reading.opening import open_checkpoint

UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": 4}


@pytest.fixture(scope="module")
def live():
    """With a threshold that few proposals pass, and what it finds."""
    torch.manual_seed(0)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        **UNTRAINED, min_size=192, rpn_score_thresh=0.85
    ).eval()
    give_lively_weights(model)
    with torch.no_grad():
        found = {name: values.numpy() for name, values in model([probe() / 255])[0].items()}
    return model, found | {"classes": found["labels"] - 1}


def test_a_module_gives_up_its_settings_and_its_threshold_counts(live):
    model, theirs = live
    opened = open_checkpoint(model)
    conventions = opened.checkpoint.conventions
    assert opened.findings == ()
    assert (conventions.max_size, conventions.proposals_before_nms, conventions.norm_eps) == (640, 150, 1e-5)
    ours = Detector(opened.checkpoint).detect([probe()])[0]
    assert_same_detections(as_arrays(ours, conventions), theirs)
    unfiltered = open_checkpoint(model, {"conventions": {"proposal_min_score": 0}}).checkpoint
    assert len(ours) == len(theirs["scores"]) < len(Detector(unfiltered).detect([probe()])[0])


def test_it_returns_to_torchvision_through_our_own_format(live, tmp_path):
    model, theirs = live
    ours = weightport.convert(model, "safetensors", tmp_path / "ours.safetensors").outputs[0]
    weights, builder = weightport.convert(ours, "torchvision-pth", tmp_path / "back.pth").outputs
    assert torch.load(weights).keys() == model.state_dict().keys()
    assert_same_detections(detect_in("torchvision-pth", builder, [PROBE])[0], theirs)
    assert open_checkpoint(weights).checkpoint.conventions == open_checkpoint(model).checkpoint.conventions


@pytest.mark.slow
def test_it_is_written_as_onnx(live, tmp_path):
    findings = weightport.convert(live[0], "onnx", tmp_path / "model.onnx").findings
    assert ("onnx-self-check", "note") in [(finding.rule, finding.severity) for finding in findings]


def test_a_state_dict_names_the_flags_of_the_320_model():
    arrays = hollow(torch_shapes(lambda: detection.fasterrcnn_mobilenet_v3_large_fpn(**UNTRAINED)))
    (note,) = open_arrays(arrays).findings
    assert (note.severity, "--set min_size=320" in note.message) == ("note", True)
    assert (
        str(open_arrays(arrays, only_backbone=True).checkpoint.architecture) == "timm mobilenetv3_large_100"
    )


@pytest.mark.parametrize("returned", [[3, 4], [1, 2, 3, 4]])
def test_an_fpn_on_other_blocks_is_refused(returned):
    def build():
        body = detection.backbone_utils._mobilenet_extractor(models.mobilenet_v3_large(), True, 3, returned)
        return detection.FasterRCNN(body, 4)

    with pytest.raises(weightport.WeightportError, match="MobileNetV3") as refusal:
        open_arrays(hollow(torch_shapes(build)))
    assert not isinstance(refusal.value, weightport.ChecksFailed)
