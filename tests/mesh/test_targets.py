"""Training targets against those that Mesh R-CNN made for a Pix3D item."""

import numpy as np
import pytest
import torch
from scipy.io import savemat

from tests.support.places import shared
from weightport.datasets.meshes.files import obj_text
from weightport.datasets.meshes.pose_fields import read_pose
from weightport.datasets.meshes.targets import shape_target
from weightport.detector.mesh.targets import depth_target, to_roi_frame, voxel_target
from weightport.model.meshes import Mesh, PredictedShape


@pytest.fixture(scope="module")
def recorded():
    return dict(np.load(shared("recordings/meshrcnn-pix3d/targets.npz")))


@pytest.fixture(scope="module")
def pose(recorded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "model.obj").write_text(obj_text(Mesh(recorded["model_verts"], recorded["model_faces"])))
    savemat(folder / "voxel.mat", {"voxel": np.unpackbits(recorded["model_voxels"], axis=-1)})
    fields = {name: recorded[name].tolist() for name in ("rot_mat", "trans_mat", "K")}
    return read_pose({"model": "model.obj", "voxel": "voxel.mat", **fields}, folder)


@pytest.mark.parametrize("view", ["", "flipped_"])
def test_targets_match_mesh_rcnns(recorded, pose, view):
    sizes = tuple(recorded["image_size"].tolist()), tuple(recorded[f"{view}image_size"].tolist())
    box = torch.from_numpy(recorded[f"{view}proposal"])[None]

    target = shape_target(pose, *sizes, flipped=bool(view))

    assert target.thickness == pytest.approx(recorded[f"{view}dz"], rel=1e-5)
    depth = depth_target(torch.tensor([target.thickness]), box)
    assert depth.item() == pytest.approx(recorded[f"{view}z_target"], abs=1e-5)
    vertices = to_roi_frame(torch.from_numpy(target.mesh.vertices), box)[0]
    np.testing.assert_allclose(vertices, recorded[f"{view}mesh_target"], atol=1e-4)
    voxels = voxel_target(torch.from_numpy(target.voxel_points), box.tolist(), 24, 24)[0]
    assert np.count_nonzero(voxels.numpy() != recorded[f"{view}voxel_target"]) <= 1


def test_a_perfect_prediction_lands_on_the_posed_model(recorded):
    box, posed = recorded["proposal"], recorded["camera_verts"]
    shape = PredictedShape(
        Mesh(recorded["mesh_target"], recorded["model_faces"]), np.exp(recorded["z_target"])
    )
    distance = (posed[:, 2].min() + posed[:, 2].max()) / 2

    mesh = shape.in_camera(box, tuple(recorded["image_size"]), recorded["K"][0], distance)

    np.testing.assert_allclose(mesh.vertices, posed, atol=1e-4)
