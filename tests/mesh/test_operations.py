"""The mesh operations against what PyTorch3D computed."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from tests.support.places import DATA
from weightport.detector.mesh import operations
from weightport.detector.mesh.heads import GraphConv
from weightport.detector.mesh.operations import Adjacency, Meshes
from weightport.model.checkpoint import Checkpoint
from weightport.model.modules import Linear
from weightport.model.tensors import Tensor

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


@pytest.fixture(params=DEVICES)
def recorded(request):
    with np.load(DATA / "recordings" / "mesh-ops" / "outputs.npz") as file:
        return {name: torch.from_numpy(values).to(request.param) for name, values in file.items()}


@pytest.fixture
def meshes(recorded):
    cubes = operations.cubify(recorded["cubify_probs"] >= 0.2)
    return Meshes(recorded["verts"].requires_grad_(), cubes.faces, cubes.vertex_counts, cubes.face_counts)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def oriented(faces):
    """Triangles without regard to their order or their first corner, but with their winding."""
    return sorted(tuple(np.roll(face, -np.argmin(face))) for face in faces.tolist())


def test_cubify_gives_pytorch3ds_vertices_and_triangles(recorded):
    cubes = operations.cubify(recorded["cubify_probs"] >= 0.2)

    assert cubes.vertex_counts == recorded["cubify_num_verts"].tolist()
    assert_close(cubes.vertices, recorded["cubify_verts"])
    theirs = recorded["cubify_faces"].split(recorded["cubify_num_faces"].tolist())
    assert [oriented(faces) for _, faces in cubes] == [oriented(faces) for faces in theirs]


@given(arrays(bool, array_shapes(min_dims=4, max_dims=4, min_side=2, max_side=4)))
def test_cubes_enclose_exactly_the_occupied_volume(grids):
    cell = np.prod([2 / (side - 1) for side in grids.shape[1:]])
    for grid, (vertices, faces) in zip(grids, operations.cubify(torch.from_numpy(grids)), strict=True):
        volume = torch.linalg.det(vertices[faces].double()).sum().item() / 6
        assert volume == pytest.approx(grid.sum() * cell, abs=1e-4)


def test_graph_has_each_recorded_edge_both_ways(recorded, meshes):
    graph = Adjacency.of(meshes)
    edges = recorded["edges"].tolist()
    assert torch.stack([graph.starts, graph.ends], 1).tolist() == sorted(edges + [e[::-1] for e in edges])


def test_vertex_alignment_matches(recorded, meshes):
    assert_close(
        operations.align_vertices(recorded["vert_align_features"], meshes), recorded["vert_align_out"]
    )


def test_neighbour_sums_have_the_gradient_of_the_adjacency_matrix(recorded, meshes):
    values = recorded["graph_conv_in"].requires_grad_()
    adjacency = values.new_zeros(len(values), len(values))
    adjacency[tuple(recorded["edges"].long().T)] = 1

    (ours,) = torch.autograd.grad(Adjacency.of(meshes).sum_neighbours(values).sin().sum(), values)

    (expected,) = torch.autograd.grad(((adjacency + adjacency.T) @ values).sin().sum(), values)
    assert_close(ours, expected)


def test_edge_loss_and_its_gradient_match(recorded, meshes):
    loss = operations.mean_squared_edges(meshes, Adjacency.of(meshes)).mean()

    assert_close(loss, recorded["edge_loss"])
    assert_close(torch.autograd.grad(loss, meshes.vertices)[0], recorded["edge_loss_grad"])


def test_chamfer_and_normal_losses_and_their_gradients_match(recorded):
    x, x_normals = recorded["chamfer_x"].requires_grad_(), recorded["chamfer_x_normals"].requires_grad_()
    y, y_normals = recorded["chamfer_y"], recorded["chamfer_y_normals"]
    pairs = [operations.surface_distances((x[i], x_normals[i]), (y[i], y_normals[i])) for i in (0, 2)]
    chamfer, normal = (sum(values) / 2 for values in zip(*pairs, strict=True))

    assert_close(chamfer, recorded["chamfer_loss"])
    assert_close(normal, recorded["normals_loss"])
    assert_close(torch.autograd.grad(chamfer, x)[0], recorded["chamfer_loss_grad"])
    assert_close(torch.autograd.grad(normal, x_normals)[0], recorded["normals_loss_grad"])


def test_points_are_spread_evenly_by_area():
    small, large = [[0.0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0.0, 0, 5], [0, 3, 5], [1, 0, 5]]
    faces = torch.tensor([[0, 1, 2], [0, 0, 1], [3, 4, 5]])  # the second has no area

    points, normals = operations.sample_surface(
        torch.tensor(small + large), faces, 20_000, torch.Generator().manual_seed(0)
    )

    on_large = points[:, 2] > 1
    assert on_large.float().mean().item() == pytest.approx(0.75, abs=0.01)
    assert points[on_large].mean(0).tolist() == pytest.approx([1 / 3, 1, 5], abs=0.02)
    assert normals[on_large].unique(dim=0).tolist() == [[0, 0, -1]]
    assert normals[~on_large].unique(dim=0).tolist() == [[0, 0, 1]]


def test_graph_convolution_matches(recorded, meshes):
    def linear(name):
        arrays = (recorded[f"graph_conv_{name}_{field}"].cpu().numpy() for field in ("weight", "bias"))
        return Linear(*map(Tensor.of, arrays))

    checkpoint = Checkpoint({"mesh.0.graph1.own": linear("w0"), "mesh.0.graph1.neighbours": linear("w1")})
    convolution = GraphConv(checkpoint, "mesh.0.graph1").to(meshes.vertices.device)

    assert_close(convolution(recorded["graph_conv_in"], Adjacency.of(meshes)), recorded["graph_conv_out"])
