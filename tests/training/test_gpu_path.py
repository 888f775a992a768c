"""What a CPU can prove of training and detecting on a GPU."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tests.support.networks import scene, tiny_detector
from tests.support.pretend_gpu import pretend_gpu
from tests.support.runs import CPU, job_for
from tests.support.solids import write_solids
from weightport.detector.agreement import agreement
from weightport.detector.mesh import losses as mesh_losses
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.structures import Target
from weightport.detector.training import Trainable
from weightport.training.learner import Learner
from weightport.training.ranks import Ranks
from weightport.training.settings import TASK_HEADS

ALONE, LOADING_FOR_A_GPU = Ranks(CPU), Ranks(torch.device("cuda"))
TASKS = ["box", "mask", "keypoint", "mesh"]


@pytest.fixture(scope="module")
def job_of(data, tmp_path_factory):
    solids = tmp_path_factory.mktemp("solids")
    write_solids(solids, "train", 5, seed=0, models_per_class=1, classes=("block", "cone"))

    def job_of(task, checkpoint=None, **wishes):
        if task != "mesh":
            return job_for(data, checkpoint, task=task, **wishes)
        job = job_for(solids, tiny_detector(heads=("mask",)), task=task, rois=4, **wishes)
        return replace(job, checkpoint=with_few_voxels(job.checkpoint))

    return job_of


@pytest.fixture(autouse=True)
def few_points(monkeypatch):
    monkeypatch.setattr(mesh_losses, "_POINTS", 200)


def with_few_voxels(checkpoint):
    """One slice of each grid is occupied, which keeps the meshes small."""
    checkpoint.modules["voxel.logits"].bias.load()[1:] = -5
    return checkpoint


def step_on_a_gpu(job):
    """The outcome, and the waits from the loaded batch to the update."""
    with pretend_gpu() as waits:
        learner = Learner(job.checkpoint, job.settings, ALONE)
        share = job.local_batch(0, LOADING_FOR_A_GPU)
        waits.clear()
        outcome = learner.compute_gradient(share)
        learner.update(outcome, 1e-4)
    return outcome, +waits


@pytest.mark.parametrize("task", TASKS)
def test_a_step_has_the_cpu_s_losses_and_waits_no_more_often_with_more_images(job_of, task):
    job = job_of(task, batch_size=4)
    expected = Learner(job.checkpoint, job.settings, ALONE).compute_gradient(job.local_batch(0, ALONE))

    (_, of_one), (outcome, of_four) = step_on_a_gpu(job_of(task, batch_size=1)), step_on_a_gpu(job)

    assert outcome.losses == pytest.approx(expected.losses, rel=1e-4)
    assert outcome.gradient_norm == pytest.approx(expected.gradient_norm, rel=1e-3)
    assert of_one == of_four
    assert "to" not in of_four, "every copy to the GPU is from pinned memory"


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        *((task, {}) for task in TASKS[1:]),
        ("mask", {"norm": "group"}),
        ("mask", {"body": "preact", "neck": "c4", "pooling": "max"}),
    ],
)
def test_a_step_in_bfloat16_is_near_the_step_in_float32(job_of, task, kind):
    checkpoint = tiny_detector(heads=("mask", "keypoint"), **kind)
    exact, mixed = (
        step_on_a_gpu(job_of(task, checkpoint, batch_size=1, precision=precision))[0]
        for precision in ("float32", "bfloat16")
    )

    assert mixed.is_finite and mixed.losses != exact.losses
    assert mixed.total == pytest.approx(exact.total, rel=0.1)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of PyTorch, but no GPU")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_under_cuda_s_own_autocast_the_layers_are_in_16_bits_and_the_losses_in_32(monkeypatch):
    """Fake tensors have a device, a type and a shape, and no values. No shape may depend on one."""
    detector, (image, target), seen = Detector(tiny_detector(), fast=True), scene(0), set()
    detector.box.register_forward_hook(
        lambda _, inputs, outputs: seen.update(t.dtype for t in (*inputs, *outputs))
    )
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch, "Generator", lambda device: SimpleNamespace(manual_seed=lambda seed: None))

    def fake(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")

    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        model = Trainable(detector)
        state = {name: fake(tensor).requires_grad_() for name, tensor in model.state_dict().items()}
        batch = [fake(image)], [Target(fake(target.boxes), fake(target.classes))], [0]
        with torch.no_grad(), cuda_autocast():
            terms = torch.func.functional_call(model, state, batch)

    assert seen == {torch.float16}
    assert {(term.total.device.type, term.total.dtype) for term in terms.values()} == {
        ("cuda", torch.float32)
    }


@contextmanager
def cuda_autocast():
    """`torch.autocast` switches itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_every_convolution_of_a_step_is_channels_last(job_of, monkeypatch):
    layouts, convolve = [], torch.nn.functional.conv2d

    def watched(*arguments, **options):
        output = convolve(*arguments, **options)
        layouts.append(output.is_contiguous(memory_format=torch.channels_last))
        return output

    job = job_of("mask")
    monkeypatch.setattr(torch.nn.functional, "conv2d", watched)
    step_on_a_gpu(job)

    assert len(layouts) > 40 and all(layouts)


def test_the_body_and_the_fpn_each_compile_to_one_graph_for_all_image_sizes(job_of, monkeypatch):
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=keep, fullgraph=True))
    job = job_of("box", compile=True)
    learner = Learner(job.checkpoint, job.settings, ALONE)
    share = job.local_batch(0, ALONE)

    # torch takes sizes that are equal at first for the same size, so the first canvas avoids such chances.
    for canvas in ((160, 224), (192, 288), (288, 160)):
        assert learner.compute_gradient(replace(share, canvas=canvas)).is_finite

    assert len(graphs) == 2


def test_detecting_finds_what_the_cpu_finds_and_waits_no_more_often_with_more_classes():
    start, image, counts = tiny_detector(max_detections=4, proposals_after_nms=20), scene(0)[0], []
    for classes, heads in ((2, ()), (12, ()), (2, (*TASK_HEADS["mesh"], "keypoint"))):
        checkpoint = with_heads(start, classes=classes, heads=heads, keypoints=3).checkpoint
        detector = Detector(with_few_voxels(checkpoint) if heads else checkpoint, fast=True)
        expected = Detector(checkpoint).detect([image])
        with pretend_gpu() as waits:
            detector.to(CPU)
            waits.clear()
            found = detector.detect([image])[0].cpu()
        counts.append(+waits)

        assert agreement([found], expected).matched == 8
    assert counts[0] == counts[1]
