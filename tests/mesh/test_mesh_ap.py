"""Mesh AP, on cases small enough to work out by hand."""

import json

import numpy as np
import pytest
import torch
import trimesh

from tests.support.solids import write_solids
from weightport.datasets.loading import evaluation_data
from weightport.detector.structures import Detections
from weightport.evaluation.mesh_ap import compare_shapes, mesh_ap_by_class, mesh_metrics, surface_f1
from weightport.model.meshes import Mesh, PredictedShape

EMPTY = PredictedShape(Mesh(np.zeros((0, 3)), np.zeros((0, 3), int)), 1)


def square(z=0.0, x=(0, 10)):
    corners = [[x[0], 0, z], [x[1], 0, z], [x[1], 10, z], [x[0], 10, z]]
    return Mesh(np.array(corners, float), np.array([[0, 1, 2], [0, 2, 3]]))


@pytest.mark.parametrize("scale", [1, 0.01])
@pytest.mark.parametrize(
    ("predicted", "f1"),
    [
        (square(), 1),
        (square(z=0.2), 1),
        (square(z=0.31), 0),
        (square(x=(0, 5)), 2 * 0.53 / 1.53),  # precise throughout, and it recalls 5.3 of the 10
        (EMPTY.mesh, 0),
    ],
)
def test_f1_counts_points_within_three_hundredths_of_the_longest_side(predicted, f1, scale):
    scaled = [Mesh(mesh.vertices * scale, mesh.faces) for mesh in (predicted, square())]
    assert surface_f1(*scaled) == pytest.approx(f1, abs=0.01)


@pytest.fixture(scope="module")
def annotations(tmp_path_factory):
    """A cone, a block, a cone, a block."""
    folder = tmp_path_factory.mktemp("solids")
    return write_solids(folder, "val", 4, seed=0, models_per_class=1, classes=("block", "cone"))


def perfect(annotations, index):
    """An image's box and shape, by Mesh R-CNN's formulas."""
    entry = json.loads(annotations.read_text())["annotations"][index]
    model = trimesh.load(annotations.parent / entry["model"])
    x, y, z = (model.vertices @ np.transpose(entry["rot_mat"]) + entry["trans_mat"]).T
    (left, top, width, height), (focal, px, py) = entry["bbox"], entry["K"]
    across, down = (px - 1 - focal * x / z - left) / width, (py - 1 - focal * y / z - top) / height
    away = (1 / z - 1 / z.min()) / (1 / z.max() - 1 / z.min())
    thickness = focal * np.ptp(z) / ((z.max() + z.min()) / 2)
    mesh = Mesh(np.stack([across, down, away], 1) * 2 - 1, np.array(model.faces))
    return [left, top, left + width, top + height], PredictedShape(mesh, thickness / height)


def detections(*rows):
    """Each row is (score, class, box, shape)."""
    scores, classes, boxes, shapes = ([row[n] for row in rows] for n in range(4))
    boxes = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    return Detections(
        boxes, torch.tensor(scores), torch.tensor(classes), (96, 128), extras={"shapes": shapes}
    )


def scored(annotations, per_image):
    dataset = evaluation_data(annotations).dataset
    compared = [compare_shapes(dataset, index, found) for index, found in enumerate(per_image)]
    return mesh_metrics(dataset, compared), mesh_ap_by_class(dataset, compared)


def test_perfect_shapes_score_100_and_none_score_0(annotations):
    right = [detections((0.9, (n + 1) % 2, *perfect(annotations, n))) for n in range(4)]
    assert scored(annotations, right)[0] == pytest.approx({"AP": 100, "F1": 100}, abs=0.5)
    assert scored(annotations, [detections()] * 4)[0] == {"AP": 0, "F1": 0}


def test_duplicates_wrong_classes_and_wrong_shapes_count_against_but_unlabelled_objects_do_not(annotations):
    truths = [perfect(annotations, n) for n in range(4)]
    per_image = [
        detections((0.9, 1, *truths[0]), (0.8, 1, *truths[0]), (0.99, 1, [0, 0, 4, 4], EMPTY)),
        detections((0.7, 1, *truths[1]), (0.5, 0, *truths[1])),
        detections((0.6, 1, *truths[2])),
        detections((0.9, 0, truths[3][0], EMPTY)),
    ]

    metrics, by_class = scored(annotations, per_image)

    # Cones: right, duplicate, a block, right. Blocks: no shape, right.
    assert by_class == {"cone": 100 * (1 + 2 / 4) / 2, "block": 100 * (1 / 2) / 2}
    assert metrics == pytest.approx({"AP": 50, "F1": 75}, abs=0.5)
