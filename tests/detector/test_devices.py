"""Choosing a device, and computing the same on each. See also tests/training/test_gpu_path.py."""

import pytest
import torch

from tests.support.networks import scene, tiny_detector
from weightport.detector.agreement import agreement
from weightport.detector.devices import choose_device
from weightport.detector.freezing import freeze
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions
from weightport.detector.tf32 import full_precision
from weightport.detector.training import Trainable
from weightport.model.errors import WeightportError

ACCELERATORS = [
    pytest.param(name, marks=pytest.mark.skipif(not is_there, reason=f"needs a {name} device"))
    for name, is_there in (("cuda", torch.cuda.is_available()), ("mps", torch.backends.mps.is_available()))
]


@pytest.fixture
def hardware(monkeypatch):
    def pretend(gpus, apple):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)

    return pretend


@pytest.mark.parametrize(
    ("gpus", "apple", "chosen"), [(1, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_takes_cuda_then_mps_then_the_cpu(hardware, gpus, apple, chosen):
    hardware(gpus, apple)
    assert choose_device("auto") == torch.device(chosen)


@pytest.mark.parametrize(
    ("gpus", "name", "cause"),
    [
        (0, "cuda", "CUDA"),
        (0, "mps", "no Apple GPU"),
        (2, "cuda:2", "last CUDA device is cuda:1"),
        (1, "gpu", "not a"),
    ],
)
def test_a_device_that_is_not_there_is_explained(hardware, gpus, name, cause):
    hardware(gpus, False)
    with pytest.raises(WeightportError, match=cause):
        choose_device(name)


def step(count, device="cpu"):
    """Every anchor and proposal is sampled, so the losses do not depend on a device's random numbers."""
    detector = Detector(tiny_detector(heads=("mask", "keypoint")), fast=True).to(device)
    freeze(detector)
    everything = {"anchors_per_image": 10_000, "roi_foreground": 1, "proposals_after_nms": 20}
    model = Trainable(detector, LossOptions(rois_per_image=32, **everything))
    images, targets = zip(*(scene(i, (64, 96)) for i in range(count)), strict=True)
    terms = model([image.to(device) for image in images], [t.to(device) for t in targets], range(count))
    sum(term.mean for term in terms.values()).backward()
    return torch.stack([term.mean for term in terms.values()]).detach().cpu()


@pytest.mark.parametrize("device", ACCELERATORS)
def test_an_accelerator_has_the_losses_and_detections_of_the_cpu(device):
    with full_precision():  # as finetune has it. Detecting gets no help, since users give none.
        torch.testing.assert_close(step(2, device), step(2), rtol=1e-3, atol=1e-4)
    checkpoint = tiny_detector(heads=("mask", "keypoint"))
    found = [Detector(checkpoint, fast=True).to(d).detect([scene(0)[0]]) for d in (device, "cpu")]
    measured = agreement(*found)
    assert (measured.share, measured.total) == (1, 20)
    assert measured.max_box_shift < 0.1
