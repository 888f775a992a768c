"""The 3-D losses, on a tiny detector."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from tests.support.networks import scene, tiny_detector
from weightport.detector.mesh.losses import shape_losses
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.structures import LossOptions, Regions
from weightport.detector.training import Trainable
from weightport.model.errors import WeightportError
from weightport.model.meshes import Mesh, ShapeTarget

LOSSES = ("depth", "voxel", "chamfer", "normal", "edge")
SHAPE_HEADS = ("depth", "voxel", "mesh")
BOX = (20.0, 10.0, 80.0, 50.0)


@pytest.fixture(scope="module")
def checkpoint():
    return with_heads(
        tiny_detector(heads=("mask",)), classes=3, heads=("box", "mask", *SHAPE_HEADS)
    ).checkpoint


def block(box, thickness=40.0):
    """A shape that fills the box's frustum."""
    x1, y1, x2, y2 = map(float, box)
    mesh = trimesh.creation.box(bounds=[[x1, y1, 2], [x2, y2, 3]])
    points = np.random.default_rng(0).uniform([x1, y1, 2], [x2, y2, 3], (2000, 3))
    return ShapeTarget(Mesh(np.float32(mesh.vertices), np.array(mesh.faces)), np.float32(points), thickness)


def losses_of(detector, shapes, seeds=None):
    """One image for each shape, with one region at BOX and the same features."""
    count = len(shapes)
    zeros = torch.zeros(count, dtype=torch.long)
    regions = Regions(
        torch.tensor([BOX] * count),
        zeros,
        torch.arange(count),
        zeros,
        lambda boxes, images, side: torch.full((len(boxes), 16, side, side), 0.1),
    )
    targets = [replace(scene(0, objects=1)[1], extras={"shapes": [shape]}) for shape in shapes]
    return shape_losses(detector.head_part.shapes, regions, targets, seeds or range(count))


def test_new_heads_start_at_the_losses_that_arithmetic_gives(checkpoint):
    losses = losses_of(Detector(checkpoint), [block(BOX, thickness=40 * math.exp(0.5))])

    assert losses["depth"].mean.item() == pytest.approx(0.5 * 0.5**2, abs=0.01)
    assert losses["voxel"].mean.item() == pytest.approx(3 * math.log(2), abs=0.01)
    # Every cell is occupied and no stage moves it. Of a cube's edges, a third are diagonals of a cell.
    assert losses["edge"].mean.item() == pytest.approx(3 * (2 / 23) ** 2 * 4 / 3, rel=1e-4)
    # Three of the six sides lie one cell outside the target's: both ways, in three stages.
    assert losses["chamfer"].mean.item() == pytest.approx(3 * 2 * ((2 / 23) ** 2 / 2 + 0.0016), rel=0.1)


def test_a_far_off_target_costs_only_its_own_mesh_losses(checkpoint):
    detector = Detector(checkpoint)

    both = losses_of(detector, [block(BOX), block((20, 10, 800, 50))])

    assert (both["voxel"].count, both["chamfer"].count) == (2, 1)
    assert both["chamfer"].mean.item() == pytest.approx(
        losses_of(detector, [block(BOX)])["chamfer"].mean.item()
    )


def test_images_give_the_same_losses_together_as_apart(checkpoint):
    detector, shapes = Detector(checkpoint), [block(BOX), block((30, 20, 70, 60), 10)]

    together = losses_of(detector, shapes, [5, 6])

    apart = losses_of(detector, shapes[:1], [5]), losses_of(detector, shapes[1:], [6])
    for name in LOSSES:
        assert together[name].total.item() == pytest.approx(
            sum(one[name].total.item() for one in apart), 1e-4
        )


@pytest.mark.parametrize("case", ["posed", "no pose", "no object", "no cube"])
def test_every_parameter_gets_a_finite_gradient(checkpoint, case):
    model = Trainable(Detector(checkpoint), LossOptions(rois_per_image=4))
    image, target = scene(0, objects=0 if case == "no object" else 1)
    shapes = [None if case == "no pose" else block(box) for box in target.boxes]
    if case == "no cube":
        torch.nn.init.constant_(model.detector.voxel.logits.bias, -9)

    losses = model([image], [replace(target, extras={"shapes": shapes})], [0])
    sum(term.mean for term in losses.values()).backward()

    assert set(LOSSES) <= set(losses)
    assert (losses["chamfer"].count > 0) == (case == "posed")
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model.detector.get_submodule("mesh.0.offset").weight.grad.any() == (case == "posed")


def test_trained_weights_come_back_under_their_canonical_names(checkpoint):
    assert list(Detector(checkpoint).to_checkpoint().modules) == list(checkpoint.modules)


@pytest.mark.parametrize("bias", [9, -9])
def test_without_a_mesh_head_the_cubes_are_the_shape(checkpoint, bias):
    kept = checkpoint.only("backbone", "fpn", "rpn", "box", "depth", "voxel")
    detector = Detector(replace(kept, conventions=replace(kept.conventions, max_detections=5)))
    torch.nn.init.constant_(detector.voxel.logits.bias, bias)

    (found,) = detector.detect([scene(0)[0]])

    corners = 25**3 - 23**3 if bias > 0 else 0
    assert [len(shape.mesh.vertices) for shape in found.extras["shapes"]] == [corners] * 5


def test_an_image_without_detections_has_no_shapes(checkpoint):
    (found,) = Detector(checkpoint).detect([scene(0)[0]], min_score=1)
    assert found.extras["shapes"] == []


def test_a_variant_that_deforms_a_sphere_is_refused_by_name(checkpoint):
    with pytest.raises(WeightportError, match="mesh head but no voxel head"):
        Detector(checkpoint.only("backbone", "fpn", "rpn", "box", "depth", "mesh"))
