"""How often the host waits for a GPU, and what else the pretend GPU must notice."""

import pytest
import torch
import torchvision
from torchvision.models.detection import FCOS, FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from benchmarks import detector_speed, device_waits
from tests.support.networks import scene, tiny_detector
from tests.support.one_stage import tiny_one_stage
from tests.support.pretend_gpu import is_on_gpu, pretend_gpu
from tests.support.runs import CPU
from tests.support.variants import tiny_cascade
from weightport.detector import boxes, pooling
from weightport.detector.agreement import agreement
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions
from weightport.detector.training import Trainable

# The waits and the most launches, of a step and of a prediction.
COUNTS = {
    "faster": (tiny_detector, (2, 750), (6, 270)),
    "mask": (lambda: tiny_detector(heads=("mask",)), (4, 870), (6, 320)),
    "cascade": (tiny_cascade, (2, 1200), (6, 390)),
    "retinanet": (lambda: tiny_one_stage("retinanet"), (1, 620), (4, 370)),
    "fcos": (lambda: tiny_one_stage("fcos"), (1, 890), (4, 420)),
}
WORK = detector_speed.make_work(48, 48, rois=8)


def counted(runner):
    counts = device_waits.count({"one": runner}, CPU)
    return counts["train"]["one"], counts["predict"]["one"]


@pytest.mark.parametrize("name", COUNTS)
def test_our_counts_do_not_grow(name):
    build, *expected = COUNTS[name]
    counts = counted(detector_speed.Weightport(build(), WORK, CPU))
    for found, (waits, most_launches) in zip(counts, expected, strict=True):
        assert found.waits == waits and 0 < found.launches <= most_launches


@pytest.mark.parametrize("name", ["faster", "fcos"])
def test_they_are_a_quarter_of_torchvision_s_waits_at_most(name):
    """The body makes no difference, as it never waits."""
    torch.manual_seed(0)
    levels = {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)} if name == "fcos" else {}
    body = resnet_fpn_backbone(backbone_name="resnet18", weights=None, **levels)
    model = FCOS(body, 3) if name == "fcos" else FasterRCNN(body, 4, rpn_post_nms_top_n_test=8)

    theirs = counted(detector_speed.Torchvision(model, WORK, CPU))

    for (ours, _), found in zip(COUNTS[name][1:], theirs, strict=True):
        assert ours <= device_waits.MOST_SHARE * found.waits


@pytest.mark.parametrize("boxes_in_one_nms", [boxes.BOXES_IN_ONE_NMS, 10])
@pytest.mark.parametrize("name", ["mask", "retinanet"])
def test_a_batch_on_a_gpu_has_the_detections_of_the_cpu(name, boxes_in_one_nms, monkeypatch):
    monkeypatch.setattr(boxes, "BOXES_IN_ONE_NMS", boxes_in_one_nms)
    checkpoint, images = COUNTS[name][0](), [scene(seed)[0] for seed in range(2)]
    expected = Detector(checkpoint, fast=True).detect(images, min_score=0.2)
    with pretend_gpu():
        found = [one.cpu() for one in Detector(checkpoint, fast=True).to(CPU).detect(images, min_score=0.2)]

    same = agreement(found, expected, best=100)
    assert same.matched == same.total > 20 and same.max_box_shift < 0.01


def test_the_pretend_gpu_notices_a_network_that_was_left_on_the_host():
    detector, (image, _) = Detector(tiny_detector(), fast=True), scene(0)
    with pretend_gpu():
        with pytest.raises(AssertionError, match="never sent to the GPU"):
            detector.detect([image])
        with pytest.raises(AssertionError, match="mixes tensors"):
            detector.stages(image[None].float().to(CPU))


@pytest.mark.parametrize(
    ("version", "kind", "on_gpu"),
    [("0.26.0", "aligned", False), ("0.29.1", "aligned", True), ("0.29.1", "max", False)],
)
def test_on_apple_s_gpu_no_gradient_comes_from_a_faulty_kernel(monkeypatch, version, kind, on_gpu):
    def gradient():
        detector = Detector(tiny_detector(pooling=kind), fast=True).to(CPU)
        image, target = scene(0, (64, 96))
        terms = Trainable(detector, LossOptions(rois_per_image=8))([image.to(CPU)], [target.to(CPU)], [0])
        terms["class"].mean.backward()
        return detector.stem.weight.grad.cpu()

    expected, places, name = gradient(), set(), "roi_pool" if kind == "max" else "roi_align"
    kernel = getattr(pooling, name)
    monkeypatch.setattr(pooling, name, lambda maps, *rest: places.add(is_on_gpu(maps)) or kernel(maps, *rest))
    monkeypatch.setattr(torchvision, "__version__", version)
    with pretend_gpu("mps"):
        found = gradient()

    assert places == {on_gpu}
    assert (found - expected).norm() < 1e-4 * expected.norm()
