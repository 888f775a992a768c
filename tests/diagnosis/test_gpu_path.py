"""What a CPU can prove of `verify` on a GPU: no tensor is used on the wrong side."""

import torch

import weightport
from tests.support.networks import tiny_detector
from tests.support.pretend_gpu import pretend_gpu
from tests.support.runs import write_dataset
from weightport.datasets.loading import check_dataset
from weightport.diagnosis.first_step import first_step
from weightport.writing.saving import save_checkpoint

DETECTOR = tiny_detector(heads=("mask", "keypoint"))


def test_verify_finds_what_it_does_on_the_cpu(tmp_path, photos):
    path = save_checkpoint(DETECTOR, "safetensors", tmp_path / "net.safetensors").outputs[0]
    options = {"calib": photos, "images": 2, "against": path, "image_size": 64, "device": "cpu"}
    with pretend_gpu() as waits:
        there = weightport.verify(path, **options)
    assert waits["cpu"]
    assert (there.verdict, there.detections.agreement.share) == (
        weightport.verify(path, **options).verdict,
        1,
    )


def test_the_first_proposals_cover_what_they_do_on_the_cpu(tmp_path):
    arguments = DETECTOR, check_dataset(write_dataset(tmp_path)).dataset, {}, 64, torch.device("cpu")
    with pretend_gpu():
        there = first_step(*arguments)
    assert there.covered == first_step(*arguments).covered > 0
