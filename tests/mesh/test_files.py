"""Mesh and voxel files as people save them, and the volume and pixels made from them."""

import h5py
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Outline
from scipy.io import savemat

from weightport.datasets.meshes.files import obj_text, read_mesh, read_voxels
from weightport.datasets.meshes.raster import silhouette, visible_faces
from weightport.datasets.meshes.voxels import voxel_points
from weightport.model.errors import WeightportError
from weightport.model.meshes import Mesh, Pose

SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3\nf 1 3 4\n"
TRIANGLES = [[[0, 0, 0], [1, 0, 0], [1, 1, 0]], [[0, 0, 0], [1, 1, 0], [0, 1, 0]]]
SPELLINGS = {
    "quad": b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1/1/1 2//1 3/2 4",
    "from the end": b"v 0 0 0\nv 1 0 0\nv 1 1 0\nf -3 -2 -1\nv 0 1 0\nf -4 -2 -1\n",
    "colours and strays": b"v 9 9 9\nv 0 0 0 1 0 0\nv 1 0 0\n\tv\t1 1 0 # x\nv 0 1 0\nf 2 3 \\\n4 5\nl 1 2\n",
    "materials": b"mtllib absent.mtl\nusemtl caf\xe9\nvn 0 0 1\nvt 0 0\n" + SQUARE.encode(),
    "windows": SQUARE.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": SQUARE.encode("utf-16"),
    "old mac": SQUARE.replace("\n", "\r").encode(),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_an_obj_gives_the_same_triangles(tmp_path, spelling):
    mesh = read_mesh(saved(tmp_path, "model.OBJ", SPELLINGS[spelling]))
    assert mesh.vertices[mesh.faces].tolist() == TRIANGLES
    assert len(mesh.vertices) == 4


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "off", "glb"])
def test_trimeshs_exports_are_read(tmp_path, suffix):
    trimesh.creation.box([1, 2, 3]).export(tmp_path / f"model.{suffix}")
    mesh = read_mesh(tmp_path / f"model.{suffix}")
    assert np.linalg.det(mesh.vertices[mesh.faces]).sum() / 6 == pytest.approx(6)


def test_trimesh_reads_our_obj(tmp_path):
    box = trimesh.creation.box([1, 2, 3])
    path = saved(tmp_path, "box.obj", obj_text(Mesh(box.vertices, box.faces)).encode())
    assert trimesh.load(path).volume == pytest.approx(6)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", b"", "no faces"),
        ("a.obj", SQUARE.replace("f 1 2 3", "f 0 1 2").encode(), "counted from 1"),
        ("a.obj", SQUARE.replace("3 4", "3 5").encode(), "not among its 4"),
        ("a.obj", SQUARE.replace("3 4", "3 -9").encode(), "not among its 4"),
        ("a.obj", SQUARE.replace("v 1 1 0", "v 1,0 1,0 0,0").encode(), "three coordinates"),
        ("a.obj", SQUARE.replace("v 1 1 0", "v nan 1 0").encode(), "NaN"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3", "no area"),
        ("a.ply", b"not a mesh", "not a valid PLY"),
        ("a.blend", SQUARE.encode(), "must end in"),
    ],
)
def test_a_bad_mesh_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(WeightportError, match=f"{name}: .*{cause}"):
        read_mesh(saved(tmp_path, name, content))


@given(
    st.lists(st.sampled_from([*SQUARE.split("\n"), "f", "v", "-1", "1e999", "/", "\\", "9" * 30, "\0"])),
    st.randoms(),
)
def test_any_obj_text_is_a_sound_mesh_or_a_clear_error(tmp_path_factory, words, random):
    text = "".join(word + random.choice("\n\n\n ") for word in words)
    try:
        mesh = read_mesh(saved(tmp_path_factory.mktemp("obj"), "a.obj", text.encode()))
    except WeightportError as error:
        assert "a.obj" in error.message
    else:
        assert np.isfinite(mesh.vertices[mesh.faces]).all()


def test_both_kinds_of_matlab_file_give_the_same_grid(tmp_path, rng):
    grid = rng.integers(0, 2, (3, 4, 5), np.uint8)
    savemat(tmp_path / "old.mat", {"voxel": grid})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["voxel"] = grid.T
    np.testing.assert_array_equal(read_voxels(tmp_path / "new.mat"), read_voxels(tmp_path / "old.mat"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"input": np.ones((2, 2, 2))}, "only \\['input'\\]"),
        ({"voxel": np.ones((2, 2))}, "not three axes"),
        ({"voxel": np.ones((513, 2, 2))}, "at most 512"),
        (None, "not a valid MATLAB file"),
    ],
)
def test_a_bad_voxel_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = saved(tmp_path, "voxel.mat", b"#binvox 1\n")
    if content:
        savemat(path, content)
    with pytest.raises(WeightportError, match=cause):
        read_voxels(path)


def test_without_voxels_the_mesh_is_filled_where_it_stands(tmp_path):
    trimesh.creation.icosphere(radius=2).apply_translation([5, 0, 0]).export(tmp_path / "ball.obj")

    points = voxel_points(Pose(tmp_path / "ball.obj", None, np.eye(3), np.zeros(3), 1, (0, 0)))

    distances = np.linalg.norm(points - [5, 0, 0], axis=1)
    assert distances.max() == pytest.approx(2, abs=0.07)
    assert np.mean(distances < 1) == pytest.approx(1 / 8, abs=0.015)


@given(arrays(int, (3, 3, 2), elements=st.integers(-8, 24)))
def test_a_silhouette_is_the_pixels_whose_centres_matplotlib_finds_inside(corners):
    triangles = corners + np.random.default_rng(0).random(corners.shape)  # so that no centre is on an edge
    centres = np.stack(np.meshgrid(np.arange(16), np.arange(12)), -1).reshape(-1, 2) + 0.5
    inside = np.any([Outline(triangle).contains_points(centres) for triangle in triangles], 0).reshape(12, 16)

    np.testing.assert_array_equal(silhouette(triangles, 16, 12), inside)
    np.testing.assert_array_equal(visible_faces(triangles, np.ones((3, 3)), 16, 12) >= 0, inside)


def test_crossing_faces_are_each_seen_where_they_are_nearer():
    triangle = np.array([[0.0, 0], [8, 0], [0, 80]])
    seen = visible_faces(np.array([triangle, triangle]), np.array([[0.0, 2, 0], [1, 1, 1]]), 8, 1)
    assert seen.tolist() == [[1, 1, 1, 1, 0, 0, 0, 0]]
