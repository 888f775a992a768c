"""Each body and head, in each precision, has the losses and the gradient that it has on a CPU in float32."""

from dataclasses import replace
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support.networks import scene, tiny_detector
from tests.support.one_stage import tiny_one_stage
from tests.support.variants import deformed, tiny_cascade, tiny_dc5, with_path
from weightport.detector.agreement import agreement
from weightport.detector.freezing import freeze
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.structures import LossOptions
from weightport.detector.tf32 import full_precision
from weightport.detector.training import Trainable
from weightport.reading.opening import open_checkpoint
from weightport.training.precision import PRECISIONS, autocast, choose_precision

CPU = torch.device("cpu")
# Every anchor and proposal is sampled, so the losses do not depend on a device's random numbers.
_EVERYTHING = LossOptions(
    anchors_per_image=10_000, proposals_after_nms=12, rois_per_image=16, roi_foreground=1
)
# The most that the total loss and the gradient may differ, relatively. In 16 bits other proposals are chosen.
_LIMITS = {"float32": (1e-3, 0.02), "bfloat16": (0.1, 0.4), "float16": (0.1, 0.4)}
_LOSS_SCALE = 64


def _modern(source, folder):
    from tests.support.modern import saved

    return with_heads(open_checkpoint(saved(source, folder / "body")[1]).checkpoint, classes=3).checkpoint


def _of_timm(name, folder):
    from tests.support.timm_models import drawn, model_folder

    return with_heads(
        open_checkpoint(model_folder(folder / "body", drawn(name))).checkpoint, classes=3
    ).checkpoint


def _one_stage(head, folder):
    """With scores well below 1, where they would tie and rounding would choose among them."""
    checkpoint = tiny_one_stage(head)
    checkpoint.modules["dense.scores"].weight.load()[:] *= 0.1
    return checkpoint


def _mesh(folder):
    """With a batch of its own, since its targets are solids."""
    from tests.support.runs import job_for
    from tests.support.solids import write_solids

    write_solids(folder, "train", 5, seed=0, models_per_class=1, classes=("block", "cone"))
    job = job_for(folder, tiny_detector(heads=("mask",)), task="mesh")
    job.checkpoint.modules["voxel.logits"].bias.load()[
        1:
    ] = -5  # one slice is occupied: the meshes stay small
    example = job.example(job.sampler.picks(0)[0])
    return job.checkpoint, [(example.image, example.target)]


NETWORKS = {
    "ResNet, masks and keypoints": lambda folder: tiny_detector(heads=("mask", "keypoint")),
    "ResNet with group norms": lambda folder: tiny_detector(heads=("mask",), norm="group"),
    "pre-activation C4, RoIPool": lambda folder: tiny_detector("preact", "c4", ("mask",), pooling="max"),
    "VGG": lambda folder: tiny_detector("vgg", "c4"),
    "DC5": lambda folder: tiny_dc5(),
    "deformable ResNet": lambda folder: deformed(tiny_detector(), modulated=True),
    "PAFPN": lambda folder: with_path(tiny_detector()),
    "Cascade": lambda folder: tiny_cascade(heads=("mask",)),
    "RetinaNet": partial(_one_stage, "retinanet"),
    "FCOS": partial(_one_stage, "fcos"),
    "Swin": partial(_modern, "timm/swin"),
    "ViT": partial(_modern, "timm/vit"),
    "DINOv2": partial(_modern, "timm/registers"),
    "ConvNeXt": partial(_modern, "timm/convnext-v2"),
    "timm's MobileNetV3": partial(_of_timm, "mobilenetv3_small_050"),
    "Mesh R-CNN": _mesh,
}


def cases(setup):
    has_bfloat16 = setup.device.type != "cuda" or choose_precision(setup.device)[0] == "bfloat16"
    precisions = [precision for precision in PRECISIONS if has_bfloat16 or precision != "bfloat16"]
    names, references = list(NETWORKS)[: 1 if setup.small else None], {}
    checks = {
        f"{name} in {precision}": partial(_check, setup, name, precision, references)
        for name in names
        for precision in precisions
    }
    return checks | {
        f"fused attention in {name}": partial(_fused, setup, name)
        for name in names
        if name in ("Swin", "ViT")
    }


def _built(name, folder):
    built = NETWORKS[name](folder)
    return built if isinstance(built, tuple) else (built, [scene(seed, (64, 96)) for seed in range(2)])


@full_precision()
def _step(checkpoint, batch, device, precision):
    """The total loss and the whole gradient, on the CPU."""
    detector = Detector(checkpoint, fast=True).to(device)
    freeze(detector, stages=1)
    images, targets = [image.to(device) for image, _ in batch], [target.to(device) for _, target in batch]
    with autocast(precision, device):
        terms = Trainable(detector, _EVERYTHING)(images, targets, range(len(batch)))
    total = sum(term.mean for term in terms.values())
    (total * _LOSS_SCALE).backward()
    return total.item(), torch.cat([p.grad.flatten() for p in detector.parameters() if p.requires_grad]).cpu()


def _check(setup, name, precision, references, folder):
    checkpoint, batch = _built(name, folder)
    if name not in references:
        references[name] = _step(checkpoint, batch, CPU, "float32")
    with setup.as_a_gpu():
        loss, gradient = _step(checkpoint, batch, setup.device, precision)
    true_loss, true_gradient = references[name]
    errors = abs(loss / true_loss - 1), float((gradient - true_gradient).norm() / true_gradient.norm())
    line = "loss {:.1e}, gradient {:.1e}".format(*errors)
    assert all(error <= limit for error, limit in zip(errors, _LIMITS[precision], strict=True)), line
    if precision != "float32":
        assert errors[1] > 1e-5, f"it seems not to have computed in {precision}: {line}"
        return line
    return f"{line}, {_same_detections(setup, checkpoint, batch[0][0])}"


def _same_detections(setup, checkpoint, image):
    few = checkpoint.conventions.updated({"max_detections": 12, "proposals_after_nms": 50})
    checkpoint = replace(checkpoint, conventions=few)
    expected = Detector(checkpoint, fast=True).detect([image], "native", 0.001)
    with setup.as_a_gpu():
        found = Detector(checkpoint, fast=True).to(setup.device).detect([image], "native", 0.001)[0].cpu()
    same = agreement([found], expected, best=5)
    line = f"{same.matched} of {same.total} detections within {same.max_box_shift:.1e} px"
    assert same.matched == same.total > 0 and same.max_box_shift <= 0.1, line
    return line


def _fused(setup, name, folder):
    """Without the unfused kernel to fall back on, torch raises an error that says what stands in the way."""
    checkpoint, batch = _built(name, folder)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        Detector(checkpoint, fast=True).to(setup.device).detect([batch[0][0]], "native")
        if setup.device.type != "cuda":  # only there has a fused kernel the gradient of Swin's bias
            return "in prediction"
        _step(checkpoint, batch, setup.device, choose_precision(setup.device)[0])
    return "in prediction and training"
