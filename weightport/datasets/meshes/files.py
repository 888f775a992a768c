"""Read mesh and voxel files. Many images share one, so the latest are cached."""

import io
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from weightport.documents import decode
from weightport.model.errors import WeightportError
from weightport.model.meshes import Mesh

MAX_FILE_BYTES = 1 << 30
MAX_VOXEL_SIDE = 512
_OTHER_MESH_FORMATS = (".ply", ".stl", ".off", ".glb")
_KEPT_FILES = 64

_Content = TypeVar("_Content")


def read_mesh(path: Path) -> Mesh:
    """The triangles of an OBJ, PLY, STL, OFF or GLB file, and the vertices that they use."""
    return _read(path, _parse_mesh, "Export the model again, as a triangle mesh in OBJ format.")


def read_voxels(path: Path) -> np.ndarray:
    """The occupancy grid of a Pix3D .mat file, as booleans with axes x, y, z of the object frame."""
    remedy = "Save a 3-D array named `voxel` there, or remove the `voxel` field: the mesh is then filled."
    return _read(path, _parse_voxels, remedy)


def obj_text(mesh: Mesh) -> str:
    vertices = (f"v {x:.6g} {y:.6g} {z:.6g}\n" for x, y, z in mesh.vertices.tolist())
    faces = (f"f {a} {b} {c}\n" for a, b, c in (mesh.faces + 1).tolist())
    return "".join([*vertices, *faces])


def _read(path: Path, parse: Callable[[Path], _Content], remedy: str) -> _Content:
    try:
        status = path.stat()
        if not path.is_file():
            raise ValueError("it is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        return _parse_once(parse, path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        remedy = "Paths in the annotations are relative to the folder that holds the images."
        raise WeightportError(f"Cannot read {path}: {error.strerror}.", remedy, str(path)) from error
    except ValueError as error:
        raise WeightportError(f"Cannot read {path}: {error}.", remedy, str(path)) from error


@lru_cache(maxsize=_KEPT_FILES)
def _parse_once(parse: Callable[[Path], Any], path: Path, *version: int) -> Any:
    return parse(path)


def _parse_mesh(path: Path) -> Mesh:
    suffix = path.suffix.lower()
    if suffix == ".obj":
        vertices, faces = _parse_obj(path.read_bytes())
    elif suffix in _OTHER_MESH_FORMATS:
        vertices, faces = _parse_with_trimesh(path.read_bytes(), suffix[1:])
    else:
        raise ValueError(f"a mesh's name must end in .obj, {', '.join(_OTHER_MESH_FORMATS)}")
    if not len(faces):
        raise ValueError("it holds no faces")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(f"a face uses a vertex that is not among its {len(vertices)}")
    used, faces = np.unique(faces, return_inverse=True)
    mesh = Mesh(vertices[used], faces.reshape(-1, 3))
    if not (np.abs(mesh.vertices) < 1e15).all():
        raise ValueError("a vertex is NaN or too large")
    first, second, third = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    if not np.cross(second - first, third - first).any():
        raise ValueError("its faces have no area")
    return mesh


def _parse_obj(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """trimesh is not used here: without a word, it misreads indices that count from the end or from 0."""
    vertices: list[tuple[float, float, float]] = []
    faces: list[tuple[int, int, int]] = []
    for line in decode(data).text.replace("\\\n", " ").split("\n"):
        kind, *fields = line.partition("#")[0].split() or [""]
        try:
            if kind == "v":
                vertices.append((float(fields[0]), float(fields[1]), float(fields[2])))
            elif kind == "f":
                numbers = [int(field.partition("/")[0]) for field in fields]
                if len(numbers) < 3 or 0 in numbers or max(map(abs, numbers)) > MAX_FILE_BYTES:
                    raise ValueError
                corners = [number - 1 if number > 0 else len(vertices) + number for number in numbers]
                faces.extend((corners[0], corners[i], corners[i + 1]) for i in range(1, len(corners) - 1))
        except (ValueError, IndexError):
            wanted = "three coordinates" if kind == "v" else "three or more vertices, counted from 1"
            raise ValueError(f"the line {line[:60]!r} does not give {wanted}") from None
    return np.array(vertices, np.float64).reshape(-1, 3), np.array(faces, np.int64).reshape(-1, 3)


def _parse_with_trimesh(data: bytes, kind: str) -> tuple[np.ndarray, np.ndarray]:
    import trimesh

    try:
        # Given bytes and no folder, it opens no other file that the model may name.
        mesh = trimesh.load_mesh(io.BytesIO(data), file_type=kind, process=False, skip_materials=True)
        return np.array(mesh.vertices, np.float64).reshape(-1, 3), np.array(mesh.faces, np.int64)
    except Exception as error:
        raise ValueError(f"it is not a valid {kind.upper()} file ({error})") from error


def _parse_voxels(path: Path) -> np.ndarray:
    import h5py
    from scipy.io import loadmat, whosmat

    with path.open("rb") as stream:
        try:
            if h5py.is_hdf5(path):  # MATLAB's -v7.3, which stores the axes in reverse
                with h5py.File(stream) as file:
                    _check_grid({name: getattr(item, "shape", ()) for name, item in file.items()})
                    grid = file["voxel"][()].T > 0
            else:
                _check_grid({name: shape for name, shape, _ in whosmat(stream)})
                grid = loadmat(stream, variable_names=["voxel"])["voxel"] > 0
        except _NoGrid:
            raise
        except Exception as error:  # damage surfaces as errors of many types
            raise ValueError(f"it is not a valid MATLAB file ({error})") from error
    return np.rot90(grid, k=3, axes=(1, 2))


class _NoGrid(ValueError):
    """The file is sound, but its content is not an occupancy grid."""


def _check_grid(shapes: dict[str, tuple[int, ...]]) -> None:
    if "voxel" not in shapes:
        raise _NoGrid(f"it holds no array named `voxel`, only {sorted(shapes)[:5]}")
    if len(shapes["voxel"]) != 3 or max(shapes["voxel"]) > MAX_VOXEL_SIDE:
        raise _NoGrid(f"`voxel` has shape {shapes['voxel']}, not three axes of at most {MAX_VOXEL_SIDE}")
