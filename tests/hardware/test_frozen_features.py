"""A frozen body computes each image once, and that changes no result."""

import pytest
import torch

import weightport
from tests.support.networks import tiny_detector
from tests.support.places import DATA
from tests.support.runs import CPU, assert_same_weights, job_for
from tests.training.test_resume import OPTIONS, stopped
from weightport.detector.bodies.resnet import ResNetBody
from weightport.detector.freezing import freeze
from weightport.detector.frozen_features import FrozenFeatures, has_frozen_body
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.reading.opening import open_checkpoint
from weightport.training.learner import Learner
from weightport.training.ranks import Ranks

FROZEN = {"frozen_stages": 5, "steps": 8, "val_every": 4}


@pytest.mark.usefixtures("no_plots")
def test_each_image_is_computed_once_and_a_resumed_run_has_the_same_bits(
    weights, data, tmp_path, monkeypatch
):
    seen, stages = [], ResNetBody.stages

    def watched(body, pixels, last=""):
        seen.extend(
            (body.layers["stem"].training, image.numpy().tobytes()) for image in pixels if image.any()
        )
        return stages(body, pixels, last)

    with monkeypatch.context() as patch:
        patch.setattr(ResNetBody, "stages", watched)
        whole = weightport.finetune(weights, data, output=tmp_path / "whole", **OPTIONS | FROZEN)
    resumed = weightport.finetune(resume=stopped(weights, data, tmp_path / "run", done=5, **FROZEN))

    assert 0 < len(seen) == len(set(seen)) < 2 * FROZEN["steps"]
    assert_same_weights(resumed.last, whole.last)


def test_the_gradient_is_the_usual_one(data):
    job, gradients = job_for(data, task="box", frozen_stages=5), []
    for keeps in (False, True):
        learner = Learner(job.checkpoint, job.settings, Ranks(CPU))
        if keeps:
            learner.keep_frozen_features()
        for _ in range(2):
            learner.compute_gradient(job.local_batch(0, Ranks(CPU)))
        gradients.append(torch.cat([gradient.flatten() for gradient in learner.optimizer.gradients()]))

    assert isinstance(learner.detector.stages, FrozenFeatures)
    assert (gradients[1] - gradients[0]).norm() < 1e-4 * gradients[0].norm()


def test_nothing_is_kept_beyond_the_room():
    detector, pixels = Detector(tiny_detector()), torch.rand(3, 3, 32, 32)
    freeze(detector, stages=5)
    of_one = sum(stage.nbytes for stage in detector.stages(pixels[:1]).values())
    features, computed = FrozenFeatures(detector, 2 * of_one, in_training=True), []
    detector.stem.register_forward_hook(lambda *_: computed.append(1))

    features(pixels), features(pixels)

    assert len(computed) == 4


@pytest.mark.parametrize(("body", "head"), [("swin", "retinanet"), ("vit", "faster"), ("convnext", "faster")])
def test_a_modern_body_counts_as_frozen_only_as_a_whole_and_gives_the_same_levels(body, head):
    start = open_checkpoint(DATA / "version2" / f"{body}.safetensors").checkpoint
    detector, pixels = Detector(with_heads(start, classes=2, head=head).checkpoint), torch.rand(1, 3, 32, 32)
    freeze(detector, stages=4)
    assert not has_frozen_body(detector)
    freeze(detector, stages=5)
    assert has_frozen_body(detector)

    kept = FrozenFeatures(detector, 2**30, in_training=True)(pixels)
    torch.testing.assert_close(
        detector.levels(kept), detector.levels(detector.stages(pixels)), atol=1e-4, rtol=1e-4
    )
