"""From torchvision's own file, the detector has torchvision's features, detections and losses."""

import pytest
import torch
from torch import nn
from torchvision.models import detection

from tests.support.networks import scene
from tests.support.recordings import as_arrays, assert_same_detections, probe, relative_error
from weightport.detector import sampling
from weightport.detector.freezing import freeze
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions
from weightport.detector.training import Trainable
from weightport.reading.opening import open_checkpoint

MODELS = [
    "maskrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn_v2",
    "keypointrcnn_resnet50_fpn",
    "fasterrcnn_mobilenet_v3_large_fpn",
]
SHORT_SIDE, PROPOSALS, DETECTIONS, ROIS = 140, 60, 12, 16  # 140 takes resizing, padding and an odd p6
LOSS_NAMES = {
    "loss_objectness": "rpn_score",
    "loss_rpn_box_reg": "rpn_box",
    "loss_classifier": "class",
    "loss_box_reg": "box",
    "loss_mask": "mask",
    "loss_keypoint": "keypoint",
}


@torch.no_grad()
def give_lively_weights(model):
    """Random, and scaled layer by layer on the probe so that the outputs neither vanish nor tie."""

    def rescale(layer, inputs, output):
        if hook := hooks.pop(layer, None):
            hook.remove()
            gain = (0.3 if layer is model.rpn.head.bbox_pred else 1) / output.std()
            for parameter in layer.parameters():
                parameter.mul_(gain)
            return output * gain
        return output

    hooks = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.8, 1.2).mul_(0.3 if name.endswith("bn3") else 1)
            module.bias.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.8, 1.2)
        elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            hooks[module] = module.register_forward_hook(rescale)
    model([probe() / 255])


@pytest.fixture(scope="module", params=MODELS)
def pair(request, tmp_path_factory):
    """Their model, and our reading of its file."""
    torch.manual_seed(0)
    model = getattr(detection, request.param)(
        weights=None,
        weights_backbone=None,
        num_classes=4,
        min_size=SHORT_SIDE,
        rpn_post_nms_top_n_test=PROPOSALS,
        rpn_post_nms_top_n_train=PROPOSALS,
        box_detections_per_img=DETECTIONS,
        box_batch_size_per_image=ROIS,
    ).eval()
    give_lively_weights(model)
    path = tmp_path_factory.mktemp("torchvision") / "model.pth"
    torch.save(model.state_dict(), path)
    limits = {"min_size": SHORT_SIDE, "proposals_after_nms": PROPOSALS, "max_detections": DETECTIONS}
    opened = open_checkpoint(path, {"conventions": limits})
    yield model, Detector(opened.checkpoint, fast=True)
    path.unlink()


@torch.no_grad()
def test_features_and_detections_are_torchvision_s(pair):
    model, detector = (network.eval() for network in pair)
    features = model.backbone(model.transform([probe() / 255])[0].tensors)
    levels = detector.levels(detector.stages(detector.prepare([probe()]).pixels))
    error = max(map(relative_error, levels.values(), features.values()))
    assert error <= 1e-4

    theirs = {name: values.numpy() for name, values in model([probe() / 255])[0].items()}
    theirs["classes"] = theirs["labels"] - 1
    if "masks" in theirs:
        theirs["masks"] = theirs["masks"][:, 0] > 0.5
    measured = assert_same_detections(as_arrays(detector.detect([probe()])[0], detector.conventions), theirs)
    print(f"{detector.architecture}: features {error:.1e}, {measured}")


def sampler_with_our_lots(count, share, generators, sizes=0):
    """Stands in for torchvision's sampler: the labels are torchvision's, and only the luck is shared.

    With `sizes` to a cell, the candidates are anchors, which torchvision orders by ratio and we by size.
    """

    def sample(labels_per_image):
        positives, negatives = [], []
        for labels, generator in zip(labels_per_image, generators, strict=True):
            order = torch.arange(len(labels))
            order = order.view(-1, 3, sizes).mT.flatten() if sizes else order
            rows, drawn = sampling.draw(labels[order].clamp(max=1).long(), count, share, generator)
            rows = order[rows]
            for masks, label in ((positives, sampling.FOREGROUND), (negatives, sampling.BACKGROUND)):
                masks.append(
                    torch.zeros(len(labels), dtype=torch.uint8).index_fill(0, rows[drawn == label], 1)
                )
        return positives, negatives

    return sample


def test_losses_and_gradients_are_torchvision_s(pair):
    model, detector = pair
    images, targets = zip(
        *(scene(i, (SHORT_SIDE, 150 + 30 * i), keypoints=17) for i in range(2)), strict=True
    )
    generators = [torch.Generator().manual_seed(seed) for seed in (5, 6)]
    model.rpn.fg_bg_sampler = sampler_with_our_lots(
        256, 0.5, generators, len(model.rpn.anchor_generator.sizes[0])
    )
    model.roi_heads.fg_bg_sampler = sampler_with_our_lots(ROIS, 0.25, generators)
    model.train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
    truth = [
        {"boxes": t.boxes, "labels": t.classes + 1, "masks": t.masks, "keypoints": t.keypoints}
        for t in targets
    ]
    theirs = model([image / 255 for image in images], truth)

    freeze(detector)
    options = LossOptions(proposals_after_nms=PROPOSALS, rois_per_image=ROIS, rpn_beta=1 / 9, box_beta=1 / 9)
    ours = Trainable(detector, options)(images, targets, [5, 6])

    assert set(ours) == {LOSS_NAMES[name] for name in theirs}
    errors = {name: abs(ours[LOSS_NAMES[name]].mean / loss - 1).item() for name, loss in theirs.items()}
    assert max(errors.values()) <= 1e-5, errors
    names = (
        ("layer4.2.conv2", "res5.2.conv2")
        if "res5.2" in dict(detector.named_modules())
        else ("13.block.1.0", "timm.blocks.5.0.conv_dw")
    )
    their_layer, our_layer = model.backbone.body.get_submodule(names[0]), detector.get_submodule(names[1])
    (expected,) = torch.autograd.grad(sum(theirs.values()), their_layer.weight)
    (gradient,) = torch.autograd.grad(sum(term.mean for term in ours.values()), our_layer.weight)
    assert relative_error(gradient, expected) <= 3e-3  # rounding flips a few ReLUs
    print(f"losses {max(errors.values()):.1e}, gradient {relative_error(gradient, expected):.1e}")
