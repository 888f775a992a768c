"""Meshes drawn over photographs, and on their own."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from weightport.datasets.dataset import Dataset
from weightport.datasets.meshes.files import read_mesh
from weightport.datasets.meshes.raster import visible_faces
from weightport.model.errors import WeightportError
from weightport.model.meshes import Mesh, Pose, to_view
from weightport.report.drawing import Colour, class_colour, contact_sheet, draw_objects

_LIGHT = np.array([0.35, 0.6, -0.72])  # in the camera frame: from above, behind the viewer's left shoulder
_OPACITY = 0.75
_PAPER = (244, 245, 247)
_MESH_COLOUR, _MASK_COLOUR = (70, 160, 255), (255, 214, 0)
_TURNS_DEGREES = (0, 50, -50)


def draw_meshes(
    picture: Image.Image,
    meshes: Sequence[Mesh],
    colours: Sequence[Colour],
    focal: float,
    opacity: float = _OPACITY,
) -> Image.Image:
    """A copy of `picture` with shaded meshes on it, the first on top. Faces behind the camera are left out.

    Args:
        meshes: in the camera frame.
        focal: in pixels of `picture`.
    """
    pixels = np.array(picture.convert("RGB"))
    free = np.ones(pixels.shape[:2], bool)
    for mesh, colour in zip(meshes, colours, strict=True):
        corners = mesh.vertices[mesh.faces].astype(np.float64)
        corners = corners[(corners[:, :, 2] > 1e-9).all(1) & np.isfinite(corners).all((1, 2))]
        view = to_view(corners.reshape(-1, 3), focal, picture.size).reshape(-1, 3, 3)
        faces = visible_faces(view[:, :, :2], 1 / view[:, :, 2], *picture.size)
        drawn = free & (faces >= 0)
        paint = _shades(corners)[faces[drawn], None] * np.array(colour)
        pixels[drawn] = pixels[drawn] * (1 - opacity) + paint * opacity
        free &= ~drawn
    return Image.fromarray(pixels)


def _shades(corners: np.ndarray) -> np.ndarray:
    """(F,) brightness. Models wind their faces either way, so each is lit on the side that is seen."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    normals *= -np.sign((normals * corners[:, 0]).sum(1, keepdims=True))
    return 0.35 + 0.65 * (normals @ _LIGHT).clip(0, 1)


def pose_picture(dataset: Dataset, row: int, longest_side: int = 480) -> Image.Image:
    """An object's photograph, with its posed mesh in blue, and its box and its mask's outline in yellow."""
    from scipy.ndimage import binary_erosion

    index = int(dataset.objects.image[row])
    photo = dataset.images[index].open()
    scale = longest_side / max(photo.size)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    picture = photo.resize(size, Image.Resampling.BILINEAR)

    label = dataset.classes[dataset.objects.labels[row]]
    if posed := _posed_mesh(pose := dataset.objects.poses[row]):
        with_mesh = draw_meshes(picture, [posed], [_MESH_COLOUR], pose.focal * scale)
        if with_mesh == picture:
            label += ": mesh out of view" if posed.vertices[:, 2].max() > 0 else ": mesh behind the camera"
        picture = with_mesh
    else:
        label += ": no mesh"

    mask = dataset.masks_of(index)[row - dataset.rows_of(index).start]
    mask = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
    pixels = np.array(picture)
    pixels[mask & ~binary_erosion(mask, iterations=2)] = _MASK_COLOUR
    box = dataset.objects.boxes[row] * scale
    return draw_objects(Image.fromarray(pixels), box, texts=[label], colours=[_MASK_COLOUR])


def _posed_mesh(pose: object) -> Mesh | None:
    if not isinstance(pose, Pose):
        return None
    try:
        mesh = read_mesh(pose.model)
    except WeightportError:  # the pose rules have said why
        return None
    return Mesh(pose.to_camera(mesh.vertices), mesh.faces)


def shape_picture(photo: Image.Image, mesh: Mesh, label: int, focal: float, side: int = 360) -> Image.Image:
    """A predicted mesh over its photograph, then alone: as the camera sees it, and turned to either side.

    Args:
        mesh: in the camera frame.
        focal: in pixels of `photo`.
        side: the length of each view's longer side.
    """
    from scipy.spatial.transform import Rotation

    colour = class_colour(label)
    scale = side / max(photo.size)
    small = photo.resize((max(1, round(photo.width * scale)), max(1, round(photo.height * scale))))
    first = Image.new("RGB", (side, side), _PAPER)
    corner = (side - small.width) // 2, (side - small.height) // 2
    first.paste(draw_meshes(small, [mesh], [colour], focal * scale), corner)

    centred = mesh.vertices - (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
    centred /= np.linalg.norm(centred, axis=1).max() or 1
    views = [first]
    for degrees in _TURNS_DEGREES:
        turned = Rotation.from_euler("y", degrees, degrees=True).apply(centred) + np.array([0, 0, 4])
        paper = Image.new("RGB", (side, side), _PAPER)
        views.append(draw_meshes(paper, [Mesh(turned, mesh.faces)], [colour], 1.85 * side, opacity=1))
    return contact_sheet(views, columns=len(views))
