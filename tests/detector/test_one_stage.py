"""One-stage heads compute what their frameworks do: outputs, detections, training labels and losses."""

from functools import cache

import numpy as np
import pytest
import timm
import torch

from tests.support.networks import scene, tiny_backbone, tiny_detector
from tests.support.one_stage import found_by, tiny_one_stage, torchvision_detector
from tests.support.recordings import (
    FOLDER,
    Recording,
    as_arrays,
    assert_same_detections,
    probe,
    relative_error,
)
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.sampling import BACKGROUND, FOREGROUND
from weightport.detector.structures import Target
from weightport.detector.training import Trainable
from weightport.export.onnx_file import export_onnx
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

HEADS = ["retinanet", "fcos"]
RECORDINGS = ["detectron2-retinanet", "mmdet-retinanet", "mmdet-fcos"]
LIVE = ["retinanet_resnet50_fpn", "retinanet_resnet50_fpn_v2", "fcos_resnet50_fpn"]


@pytest.fixture(scope="module", params=RECORDINGS)
def recorded(request, tmp_path_factory):
    """The recording, its detector, and the batch and levels of the probe."""
    recording = Recording(request.param)
    path = recording.save(tmp_path_factory.mktemp("recorded"))
    config = next((FOLDER / request.param).glob("config.*"), None)
    opened = open_checkpoint(path, {"config": config, "conventions": {"max_detections": 100}})
    assert [finding for finding in opened.findings if finding.severity != "note"] == []
    detector = Detector(opened.checkpoint, fast=True)
    with torch.no_grad():
        batch = detector.prepare([probe()], "native")
        return recording, detector, batch, detector.levels(detector.stages(batch.pixels))


def by_size(recording, values, axis):
    """MMDetection's RetinaNet has the ratio as the outer loop of its nine anchors."""
    if recording.name != "mmdet-retinanet":
        return values
    before = values.shape[:axis]
    return values.reshape(*before, 3, 3, -1).swapaxes(axis, axis + 1).reshape(values.shape)


@torch.no_grad()
def test_a_head_matches_its_recording(recorded):
    recording, detector, batch, levels = recorded
    theirs, head = recording.outputs, detector.head_part
    errors = {name: relative_error(level[0, :4], theirs[name]) for name, level in levels.items()}
    for number, level in enumerate(levels.values()):
        maps = dict(zip(("logits", "deltas", "centerness"), head.on_level(level, number), strict=False))
        for kind, output in {**maps, "distances": maps["deltas"].exp()}.items():
            if (key := f"{kind}{number + 3}") in theirs:
                errors[key] = relative_error(output[0], by_size(recording, theirs[key], 0))
    assert len(errors) > 9 and max(errors.values()) <= 1e-4, errors
    found = as_arrays(head.detections(levels, batch, 0.05)[0], detector.conventions)
    print(f"{recording.name}: features {max(errors.values()):.1e}, {assert_same_detections(found, theirs)}")
    if "boxes100" in theirs:  # only so many show on which side of NMS the boxes are clipped
        assert len(found["boxes"]) == len(theirs["boxes100"])
        assert np.abs(theirs["boxes100"][:, None] - found["boxes"]).max(2).min(1).max() <= 0.1


@torch.no_grad()
def test_training_labels_and_losses_match_the_recording(recorded):
    recording, detector, batch, levels = recorded
    theirs, head = recording.outputs, detector.head_part
    target = Target(torch.tensor(theirs["true_boxes"]), torch.tensor(theirs["true_classes"]).long())
    samples = head.labelled(torch.cat(head.anchors(levels, batch)), [target])
    labels = samples.true_classes.where(samples.labels == FOREGROUND, -1).where(
        samples.labels != BACKGROUND, 3
    )
    wanted = by_size(recording, theirs["labels"].reshape(-1, head.family.anchors), 1)
    np.testing.assert_array_equal(labels[0], wanted.ravel())

    terms = head.losses(levels, batch, [target], [0], None).values()
    is_running = recording.about["framework"] == "detectron2"  # its count is a running mean, from 100
    losses = [float(term.total / (90 + term.count / 10) if is_running else term.mean) for term in terms]
    np.testing.assert_allclose(losses, theirs["losses"], rtol=1e-5, atol=1e-4)
    print(f"{recording.name}: losses {losses} differ by {np.abs(losses - theirs['losses']).max():.1e}")


@cache
def live(name, body="resnet18"):
    model = torchvision_detector(name, body)
    return model, open_checkpoint(model.state_dict(), {"conventions": {"min_size": 192}}).checkpoint


@pytest.mark.parametrize("body", ["resnet18", pytest.param("resnet50", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LIVE)
def test_torchvisions_detections_are_ours(name, body):
    model, checkpoint = live(name, body)
    image = probe()[:, :150, :170]  # resized and padded, and with a measured stride that is not the nominal
    ours = as_arrays(Detector(checkpoint, fast=True).detect([image])[0], checkpoint.conventions)
    print(f"{name}: {assert_same_detections(ours, found_by(model, image))}")


@pytest.mark.parametrize("name", [name for name in LIVE if not name.endswith("v2")])  # whose box loss is GIoU
@torch.no_grad()
def test_torchvisions_losses_are_ours(name):
    (model, checkpoint), (image, target) = live(name), scene(0, (192, 224), objects=6)
    model.training = True  # and not its norms
    theirs = model([image / 255], [{"boxes": target.boxes, "labels": target.classes}])
    model.training = False
    ours = Trainable(Detector(checkpoint))([image], [target], [0])
    np.testing.assert_allclose([term.mean for term in ours.values()], list(theirs.values()), atol=1e-4)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("objects", [0, 3])
def test_every_parameter_has_a_finite_gradient(head, objects):
    detector, (image, target) = Detector(tiny_one_stage(head)), scene(0, objects=objects)
    sum(term.mean for term in Trainable(detector)([image], [target], [0]).values()).backward()
    assert [n for n, p in detector.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize("head", HEADS)
@torch.no_grad()
def test_nothing_is_taught_as_background_inside_a_crowd(head):
    model, (image, target) = Trainable(Detector(tiny_one_stage(head))), scene(0, objects=0)
    crowded = Target(target.boxes, target.classes, ignored=torch.tensor([[-1e4, -1e4, 1e4, 1e4]]))
    plain, spared = (model([image], [one], [0])["class"].total for one in (target, crowded))
    assert plain > 1 and spared == 0


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("body", ["resnet", "preact", "vgg"])
@torch.no_grad()
def test_a_new_head_starts_at_its_chance_losses_on_any_body(head, body):
    detector = Detector(with_heads(tiny_backbone(body), classes=3, head=head).checkpoint)
    image, target = scene(0)
    losses = Trainable(detector)([image], [target], [0])
    for name, expected in detector.head_part.chance_losses(3).items():
        assert float(losses[name].mean) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("head", "body", "arguments"),
    [
        ("fcos", "vit_tiny_patch16_224", {"depth": 2}),
        pytest.param("fcos", "convnext_atto", {}, marks=pytest.mark.slow),
        pytest.param("retinanet", "swin_tiny_patch4_window7_224", {}, marks=pytest.mark.slow),
        pytest.param("fcos", "mobilenetv3_small_050", {}, marks=pytest.mark.slow),
    ],
)
def test_a_head_on_a_modern_body_is_saved_and_read_as_it_was(head, body, arguments, tmp_path):
    source = open_checkpoint(timm.create_model(body, **arguments).state_dict()).checkpoint
    built = with_heads(source, classes=2, head=head).checkpoint
    opened = open_checkpoint(save_checkpoint(built, "safetensors", tmp_path / "model.safetensors").outputs[0])
    assert opened.findings == ()
    kinds = [
        {name: module.kind for name, module in one.modules.items()} for one in (built, opened.checkpoint)
    ]
    assert kinds[0] == kinds[1]
    before, after = (
        Detector(one).detect([scene(0, (70, 90))[0]], "native", 0)[0] for one in (built, opened.checkpoint)
    )
    assert len(before) and before.boxes.equal(after.boxes) and before.scores.equal(after.scores)


@pytest.mark.parametrize("head", HEADS)
@torch.no_grad()
def test_classes_keep_their_scores_by_name(head):
    old = tiny_one_stage(head)
    new = with_heads(old, classes=("Bird", "fish", "cat", "ant"))
    assert (new.new, new.carried_classes) == (("dense.scores",), ("Bird", "cat"))

    def logits(checkpoint):
        detector = Detector(checkpoint)
        pixels = detector.prepare([scene(0)[0]], "native").pixels
        return detector.head_part.outputs(detector.levels(detector.stages(pixels)))[0][0]

    before, after = logits(old), logits(new.checkpoint)
    torch.testing.assert_close(after[..., [0, 2]], before[..., [2, 0]])
    assert float(after[..., [1, 3]].sigmoid().mean()) == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("head", HEADS)
def test_another_head_takes_the_body_alone_from_an_rcnn_and_back(head):
    rcnn = tiny_detector()
    changed = with_heads(rcnn, classes=2, head=head)
    assert changed.dropped == ("fpn", "rpn", "box")
    assert changed.checkpoint.modules["stem"] is rcnn.modules["stem"]
    back = with_heads(changed.checkpoint, classes=2, head="faster").checkpoint
    assert str(back.architecture).startswith("Faster R-CNN")
    assert (back.conventions.anchor_sizes, back.conventions.box_weights) == (
        (32, 64, 128, 256, 512),
        (10, 10, 5, 5),
    )


@pytest.mark.parametrize(
    ("head", "conventions"),
    [
        ("retinanet", {"clipping": "after-nms", "p7_reads": "p6", "anchor_stride": "measured"}),
        (
            "retinanet",
            {"boxes": "inclusive", "anchor_offset": 0.5, "box_weights": (2, 2, 1, 1), "pad_to": 128},
        ),
        ("fcos", {"clipping": "after-nms"}),
        ("fcos", {"distances": "exp", "centerness_reads": "class", "centerness_score": "product"}),
    ],
)
def test_onnxruntime_finds_what_the_detector_does(head, conventions, tmp_path):
    (finding,) = export_onnx(tiny_one_stage(head, **conventions), tmp_path / "model.onnx")
    assert finding.severity == "note" and all("10 of the 10" in line for line in finding.evidence[:2])
