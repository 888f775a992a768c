"""From Mesh R-CNN's own file, the detector computes what Mesh R-CNN did, and the file is written again."""

import json

import numpy as np
import pytest
import torch
import trimesh
import yaml
from PIL import Image

from tests.support.cli import rules_of, run_json
from tests.support.places import DATA
from tests.support.recordings import PROBE, Recording, probe
from weightport.detector.masks import paste_masks
from weightport.detector.network import Detector
from weightport.detector.structures import Regions
from weightport.model.errors import WeightportError
from weightport.reading.config_check import check_config
from weightport.reading.opening import open_checkpoint

RECORDING = Recording("meshrcnn-pix3d")
recorded = RECORDING.outputs


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return RECORDING.save(tmp_path_factory.mktemp("meshrcnn"))


@pytest.fixture(scope="module")
def detector(saved):
    opened = open_checkpoint(saved, {"conventions": {"max_detections": 5}})
    assert (opened.layout, [f for f in opened.findings if f.severity != "note"]) == ("meshrcnn", [])
    return Detector(opened.checkpoint, fast=True)


@pytest.fixture(scope="module")
def found(detector):
    return detector.detect([probe()], "native")[0]


def test_boxes_scores_and_masks_match(detector, found):
    assert found.classes.tolist() == recorded["classes"].tolist()
    np.testing.assert_allclose(found.boxes, recorded["boxes"], atol=0.1)
    np.testing.assert_allclose(found.scores, recorded["scores"], atol=1e-3)
    np.testing.assert_allclose(found.mask_probabilities, recorded["mask_probs"], atol=1e-3)
    masks = np.unpackbits(recorded["masks"], axis=-1).astype(bool)
    assert np.count_nonzero(paste_masks(found, detector.conventions).numpy() ^ masks) <= 22


def test_depths_and_voxels_match(found):
    depths = [shape.relative_depth for shape in found.extras["shapes"]]
    np.testing.assert_allclose(depths, recorded["dz"], atol=1e-3)
    np.testing.assert_allclose(found.extras["voxel_probabilities"][0], recorded["voxel_probs"], atol=1e-3)


@torch.no_grad()
def test_every_stage_of_the_mesh_matches_from_the_recorded_voxels(detector, found):
    levels = detector.levels(detector.stages(detector.prepare([probe()], "native").pixels))
    zeros = torch.zeros(2, dtype=torch.long)
    # The recorded mesh is the first detection's. It goes second, to show that meshes do not mix.
    regions = Regions(found.boxes[[1, 0]], zeros, zeros, zeros, detector.head_part.pooler(levels))
    occupied = torch.from_numpy(np.unpackbits(recorded["voxels"][[1, 0]], axis=-1)).bool()

    stages, _ = detector.head_part.shapes.meshes(regions, occupied)

    assert len(stages) == 4
    for stage, meshes in enumerate(stages):
        _, (vertices, faces) = meshes
        np.testing.assert_allclose(vertices, recorded[f"mesh_verts{stage}"], atol=1e-3)
    assert sorted(np.sort(faces).tolist()) == sorted(np.sort(recorded["mesh_faces"]).tolist())


def test_converting_there_and_back_gives_the_same_tensors_and_a_pix3d_config(saved, tmp_path):
    canonical, back = tmp_path / "canonical.safetensors", tmp_path / "back.pth"
    assert run_json("convert", saved, "--to", "safetensors", "-o", canonical)[0] == 0
    assert run_json("convert", canonical, "--to", "meshrcnn-pth", "-o", back)[0] == 0

    written, original = torch.load(back, weights_only=True)["model"], RECORDING.weights()
    assert written.keys() == original.keys()
    assert [key for key in original if not np.array_equal(written[key], original[key])] == []
    keys = (DATA / "keys" / "meshrcnn-pix3d_R50_FPN.tsv").read_text().splitlines()
    assert {line.split("\t")[0] for line in keys} == set(written)

    model = yaml.safe_load(back.with_suffix(".yaml").read_text())["MODEL"]
    assert model["ROI_HEADS"]["NAME"] == "MeshRCNNROIHeads"
    assert model["ZPRED_ON"] and model["VOXEL_ON"] and model["MESH_ON"]
    pooling = {"POOLER_TYPE": "ROIAlign", "POOLER_SAMPLING_RATIO": 2}
    voxel = {"POOLER_RESOLUTION": 12, "NUM_CONV": 4, "NUM_DEPTH": 24, "CLS_AGNOSTIC_VOXEL": True}
    mesh = {"POOLER_RESOLUTION": 14, "NUM_STAGES": 3, "NUM_GRAPH_CONVS": 3, "GRAPH_CONV_DIM": 128}
    assert model["ROI_VOXEL_HEAD"].items() >= (pooling | voxel | {"CUBIFY_THRESH": 0.2}).items()
    assert model["ROI_MESH_HEAD"].items() >= (pooling | mesh).items()


def test_a_config_for_fewer_stages_is_an_error(saved, tmp_path):
    run_json("convert", saved, "--to", "meshrcnn-pth", "-o", tmp_path / "model.pth")
    config = yaml.safe_load((tmp_path / "model.yaml").read_text())
    config["MODEL"]["ROI_MESH_HEAD"]["NUM_STAGES"] = 2
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))

    (finding,) = check_config(open_checkpoint(saved, {"config": tmp_path / "mine.yaml"}))

    assert (finding.rule, finding.severity) == ("config-mismatch", "error")
    assert "NUM_STAGES: 3" in finding.remedy


def test_a_config_with_another_cube_threshold_is_refused_by_name(saved, tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text("MODEL:\n  VOXEL_ON: True\n  ROI_VOXEL_HEAD:\n    CUBIFY_THRESH: 0.5\n")
    with pytest.raises(WeightportError, match="CUBIFY_THRESH"):
        open_checkpoint(saved, {"config": config})


def test_predict_writes_each_mesh_where_its_box_is(saved, tmp_path):
    options = "--image-size", "native", "--set", "max_detections=2", "--min-score", 0.05, "--focal-length", 40

    status, report = run_json("predict", saved, PROBE, "-o", tmp_path, *options)

    assert status == 0 and "empty-mesh" not in rules_of(report)
    first, second = json.loads((tmp_path / "predictions.json").read_text())["predictions"][0]["detections"]
    assert [first["mesh"], second["mesh"]] == [str(tmp_path / f"probe.mesh{n}.obj") for n in (1, 2)]
    assert Image.open(tmp_path / "probe.mesh1.png").width > 1000
    x, y, z = trimesh.load(first["mesh"], process=False, maintain_order=True).vertices.T
    pixels = np.stack([127 - 320 * x / z, 95 - 320 * y / z], 1)
    corner, far_corner = recorded["boxes"][0].reshape(2, 2)
    expected = corner + (recorded["mesh_verts3"][:, :2] + 1) / 2 * (far_corner - corner)
    np.testing.assert_allclose([pixels.min(0), pixels.max(0)], [expected.min(0), expected.max(0)], atol=0.5)
