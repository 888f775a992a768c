"""A generated dataset of posed solids, in Mesh R-CNN's COCO-style format.

It shares no geometry with weightport: Pillow draws the faces, and voxels come from each solid's equation.
"""

import json
from dataclasses import dataclass

import numpy as np
import trimesh
from PIL import Image, ImageDraw, ImageFilter
from scipy.io import savemat
from scipy.spatial.transform import Rotation

CLASSES = ("block", "cylinder", "cone", "seat")
_VOXEL_SIDE = 56
_SUPERSAMPLING = 4


@dataclass
class Solid:
    """Convex parts, with Y up, centred and scaled as Pix3D's models are."""

    parts: list

    @classmethod
    def random(cls, name, rng):
        width, height, depth = rng.uniform(0.6, 1.2, 3)
        upright = trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])
        if name == "block":
            parts = [trimesh.creation.box([width, height, depth])]
        elif name == "cylinder":
            parts = [trimesh.creation.cylinder(width / 2, height * 1.3, sections=24, transform=upright)]
        elif name == "cone":
            parts = [trimesh.creation.cone(width / 2, height * 1.3, sections=24, transform=upright)]
        else:  # a base, a back, and one arm, so that it has no symmetry
            corners = [[[0, 0, 0], [1, 0.45, 1]], [[0, 0.45, 0], [1, 1.2, 0.3]]]
            corners.append([[0, 0.45, 0.3], [0.3, 0.8, 1]])
            parts = [trimesh.creation.box(bounds=np.multiply(c, [width, height, depth])) for c in corners]
        whole = trimesh.util.concatenate(parts)
        centre = whole.bounds.mean(0)
        scale = 0.5 / np.linalg.norm(whole.vertices - centre, axis=1).max()
        return cls([part.apply_translation(-centre).apply_scale(scale) for part in parts])

    def voxels(self):
        """As Pix3D stores them: a quarter turn from x, y, z."""
        centres = (np.indices((_VOXEL_SIDE,) * 3).reshape(3, -1).T + 0.5) / _VOXEL_SIDE - 0.5
        inside = np.zeros(len(centres), bool)
        for part in self.parts:
            offsets = (part.face_normals * part.triangles[:, 0]).sum(1)
            inside |= (centres @ part.face_normals.T <= offsets + 1e-9).all(1)
        return np.rot90(inside.reshape((_VOXEL_SIDE,) * 3), k=1, axes=(1, 2)).astype(np.uint8)

    def save(self, folder):
        folder.mkdir(parents=True)
        trimesh.util.concatenate(self.parts).export(folder / "model.obj")
        savemat(folder / "voxel.mat", {"voxel": self.voxels()}, do_compression=True)


def write_solids(folder, split, count, *, seed, size=(128, 96), models_per_class=8, classes=CLASSES):
    """Write `count` images of one solid each, from models of the split's own. Returns their JSON's path."""
    rng = np.random.default_rng(seed)
    solids, images, annotations = {}, [], []
    for kind in ("img", "mask"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        label = number % len(classes)
        model = f"model/{split}_{classes[label]}{rng.integers(models_per_class)}"
        if model not in solids:
            solids[model] = Solid.random(classes[label], rng)
            solids[model].save(folder / model)
        rotation, translation, focal = _random_view(rng, size)
        picture, mask = _render(solids[model], rotation, translation, focal, size, rng)
        name = f"{split}{number:04d}.png"
        picture.save(folder / "img" / name)
        mask.save(folder / "mask" / name)
        x1, y1, x2, y2 = mask.getbbox()
        images.append({"id": number, "file_name": f"img/{name}", "width": size[0], "height": size[1]})
        annotations.append(
            {
                "id": number,
                "image_id": number,
                "category_id": label + 1,
                "iscrowd": 0,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "segmentation": f"mask/{name}",
                "model": f"{model}/model.obj",
                "voxel": f"{model}/voxel.mat",
                "rot_mat": rotation.tolist(),
                "trans_mat": translation.tolist(),
                "K": [focal, size[0] / 2, size[1] / 2],
            }
        )
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(classes)]
    path = folder / f"solids_{split}.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def _random_view(rng, size):
    """From any side and somewhat above, with the whole solid in the picture."""
    angles = [rng.uniform(0, 360), rng.uniform(-40, -10), rng.uniform(-10, 10)]
    focal = size[0] * rng.uniform(0.9, 1.2)
    diameter = min(size) * rng.uniform(0.6, 0.9)
    distance = float(np.hypot(focal / diameter, 0.5))
    shift = rng.uniform(-1, 1, 2) * (np.array(size) - diameter) * 0.4 * distance / focal
    return Rotation.from_euler("yxz", angles, degrees=True).as_matrix(), np.append(shift, distance), focal


def _render(solid, rotation, translation, focal, size, rng):
    large = tuple(side * _SUPERSAMPLING for side in size)
    blotches = Image.fromarray(rng.integers(20, 140, (5, 6, 3), dtype=np.uint8))
    picture = blotches.resize(size, Image.Resampling.BICUBIC).filter(ImageFilter.SMOOTH).resize(large)
    mask = Image.new("L", large)
    colour, light = rng.uniform(140, 255, 3), np.array([0.45, 0.7, -0.55])
    eye = -rotation.T @ translation
    for part in _far_to_near(solid.parts, eye):
        for corners, normal in zip(part.triangles, part.face_normals, strict=True):
            if normal @ (eye - corners[0]) <= 0:
                continue
            x, y, z = (corners @ rotation.T + translation).T
            pixels = np.stack([size[0] / 2 - focal * x / z, size[1] / 2 - focal * y / z], 1)
            outline = (pixels * _SUPERSAMPLING).ravel().tolist()
            shade = 0.6 + 0.4 * (rotation @ normal) @ light
            ImageDraw.Draw(picture).polygon(outline, tuple(int(value) for value in colour * shade))
            ImageDraw.Draw(mask).polygon(outline, 255)
    return picture.reduce(_SUPERSAMPLING), mask.reduce(_SUPERSAMPLING).point(lambda v: 255 * (v > 127))


def _far_to_near(parts, eye):
    """The base lies under the others, and a plane of constant Z parts the back from the arm."""
    if len(parts) == 1:
        return parts
    base, back, arm = parts
    upper = [back, arm] if eye[2] > back.bounds[1, 2] else [arm, back]
    return [base, *upper] if eye[1] > base.bounds[1, 1] else [*upper, base]
