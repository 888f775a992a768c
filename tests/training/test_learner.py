from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.networks import tiny_detector
from tests.support.runs import CPU, job_for, write_dataset
from weightport.model.tensors import Tensor
from weightport.training.learner import Learner
from weightport.training.ranks import Ranks

ALONE = Ranks(CPU)


def learner_of(job):
    return Learner(job.checkpoint, job.settings, ALONE)


def take_steps(job, steps, lr):
    learner = learner_of(job)
    for step in range(steps):
        learner.update(learner.compute_gradient(job.local_batch(step, ALONE)), lr)
    return learner


def gradient_of(learner):
    return torch.cat([gradient.flatten() for gradient in learner.optimizer.gradients()])


def test_the_sgd_recipe_steps_as_torch_s_own_sgd(data):
    job = job_for(data, task="box", recipe="sgd")
    learner = learner_of(job)
    twins = {name: deepcopy(p) for name, p in learner.optimizer.parameters.items()}
    plain = torch.optim.SGD(twins.values(), lr=0.01, momentum=0.9, weight_decay=1e-4)

    for step in range(3):
        outcome = learner.compute_gradient(job.local_batch(step, ALONE))
        for name, twin in twins.items():
            twin.grad = learner.optimizer.parameters[name].grad.clone()
        learner.update(outcome, 0.01)
        plain.step()

    torch.testing.assert_close(learner.optimizer.parameters, twins)


def test_adam_trains_a_filter_alike_whether_its_size_is_in_the_weights_or_in_the_norm(data):
    checkpoint = tiny_detector()
    conv, norm = checkpoint.modules["res4.0.conv2"], checkpoint.modules["res4.0.conv2.norm"]
    factors = np.geomspace(0.1, 10, 16, dtype=np.float32)
    rescaled = checkpoint.with_modules(
        {
            "res4.0.conv2": replace(
                conv, weight=Tensor.of(conv.weight.load() * factors[:, None, None, None])
            ),
            "res4.0.conv2.norm": replace(
                norm,
                weight=Tensor.of(norm.weight.load() / factors),
                mean=Tensor.of(norm.mean.load() * factors),
            ),
        }
    )

    plain, other = (
        take_steps(job_for(data, start, task="box"), 1, 1e-3)
        .detector.get_parameter("res4.0.conv2.weight")
        .detach()
        for start in (checkpoint, rescaled)
    )

    moved = plain.numpy() - conv.weight.load()
    moved_too = other.numpy() / factors[:, None, None, None] - conv.weight.load()
    assert np.linalg.norm(moved_too - moved) < 0.01 * np.linalg.norm(moved)


@pytest.mark.parametrize("norms", ["frozen", "trained"])
def test_the_stem_never_moves_so_a_folded_std_is_safe(data, norms):
    job = job_for(data, task="box", frozen_stages=1, norms=norms)

    after = take_steps(job, 2, 1e-3).detector.to_checkpoint()

    pairs = zip(job.checkpoint.tensors(), after.tensors(), strict=True)
    moved = {name for (name, old), (_, new) in pairs if not np.array_equal(old.load(), new.load())}
    assert not moved & {"stem", "stem.norm"}
    assert "res2.0.conv1" in moved
    assert ("res2.0.conv1.norm" in moved) == (norms == "trained")


def test_accumulated_passes_give_the_gradient_of_one_pass(data):
    gradients = []
    for accumulate in (1, 2):
        job = job_for(data, task="box", batch_size=5, accumulate=accumulate)
        learner = learner_of(job)
        learner.compute_gradient(job.local_batch(0, ALONE))
        gradients.append(gradient_of(learner))

    assert (gradients[1] - gradients[0]).norm() < 1e-5 * gradients[0].norm()


@pytest.mark.parametrize("task", ["mask", "keypoint"])
def test_a_batch_without_objects_teaches_background_and_nothing_else(tmp_path, task):
    job = job_for(write_dataset(tmp_path, {"train": 3, "val": 3}, empty=(0, 1)), task=task, batch_size=1)
    empty = next(
        share for step in range(3) if not len((share := job.local_batch(step, ALONE)).passes[0][0].rows)
    )

    outcome = learner_of(job).compute_gradient(empty)

    assert outcome.is_finite
    assert {name for name, loss in outcome.losses.items() if loss > 0} == {"rpn_score", "class"}


@pytest.mark.parametrize("delta", [-1e4, 1e4])
def test_collapsed_and_boundless_proposals_leave_the_heads_losses_finite(data, delta):
    checkpoint = tiny_detector()
    deltas = replace(checkpoint.modules["rpn.deltas"], bias=Tensor.of(np.full(12, delta, np.float32)))
    job = job_for(data, checkpoint.with_modules({"rpn.deltas": deltas}), task="box")

    outcome = learner_of(job).compute_gradient(job.local_batch(0, ALONE))

    assert outcome.is_finite
    assert 0 < outcome.losses["class"] < 20


@pytest.mark.parametrize("body", ["resnet", "preact", "vgg"])
def test_a_detector_on_a_single_map_trains_too(data, body):
    job = job_for(data, tiny_detector(body, "c4"), task="box")
    share = job.local_batch(0, ALONE)

    before, after = (take_steps(job, steps, 1e-3).compute_gradient(share).total for steps in (0, 3))

    assert after < before


@pytest.mark.parametrize(("good_steps", "after"), [(3, [512, 4]), (1999, [1024, 0])])
def test_the_loss_scale_of_a_released_run_goes_on_where_it_was(data, good_steps, after):
    """Version 0.1.0 saved the scale and all the good steps since an overflow, and doubled at each 1,000."""
    job = job_for(data, task="box", precision="float16")
    learner = learner_of(job)
    learner.restore(learner.state() | {"loss_scale": torch.tensor([512, good_steps], dtype=torch.float64)})

    assert learner.compute_gradient(job.local_batch(0, ALONE)).is_finite
    assert learner.state()["loss_scale"].tolist() == after


@pytest.mark.slow
def test_compiling_changes_no_gradient(data):
    gradients = []
    for compiled in (False, True):
        job = job_for(data, task="box", compile=compiled)
        learner = learner_of(job)
        learner.compute_gradient(job.local_batch(0, ALONE))
        gradients.append(gradient_of(learner))

    assert (gradients[1] - gradients[0]).norm() < 1e-4 * gradients[0].norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_gpu_gets_pinned_batches_and_a_finite_gradient(data, precision):
    job, gpu = job_for(data, task="mask", precision=precision), Ranks(torch.device("cuda"))
    share = job.local_batch(0, gpu)

    outcome = Learner(job.checkpoint, job.settings, gpu).compute_gradient(share)

    assert all(e.image.is_pinned() and e.target.masks.is_pinned() for e in share.passes[0])
    assert outcome.is_finite
