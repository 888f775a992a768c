"""Measure what is wrong with each object's pose. `rules.poses` turns that into findings."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from weightport.datasets.dataset import Dataset
from weightport.datasets.masks import decode_mask
from weightport.datasets.meshes import pose_mix_ups
from weightport.datasets.meshes.files import read_mesh, read_voxels
from weightport.datasets.meshes.pose_fields import BrokenPose
from weightport.datasets.meshes.pose_fit import PLAUSIBLE, Fit, ObjectView, rotation_fault
from weightport.datasets.meshes.pose_mix_ups import Explanation
from weightport.datasets.meshes.voxel_fit import VoxelFault, voxel_fault
from weightport.datasets.meshes.voxels import surface_points, voxel_points
from weightport.model.errors import WeightportError
from weightport.model.meshes import MAX_ROI_COORDINATE, Mesh, Pose, to_view
from weightport.model.results import Progress, Step

# What a mix-up must reach. Among hundreds, one may lift a rough but sound pose a little by chance.
_EXPLAINS_WRONG, _EXPLAINS_PLAUSIBLE = 0.9, 0.99
# Of the wrong and of the plausible poses, how many try every mix-up. The rest try those that these found.
_FULL_SEARCHES = (24, 6)
_SAMPLES = 2000
_FLAT = 1e-5  # a depth range under this share of the distance is lost in float32


@dataclass
class PoseCheck:
    """One object. Each text is empty where there is no such fault.

    Attributes:
        unreadable: why nothing else could be checked.
        fit: None where the pose cannot be projected.
        mix_ups: those that make the projection fit, with the overlap that each gives.
    """

    row: int
    unreadable: str = ""
    behind: str = ""
    rotation: str = ""
    focal: str = ""
    empty: str = ""
    overhang: str = ""
    voxels: VoxelFault | None = None
    fit: Fit | None = None
    mix_ups: dict[Explanation, float] = field(default_factory=dict)

    @property
    def is_plausible(self) -> bool:
        return not self.rotation and self.fit is not None and self.fit.is_plausible

    @property
    def is_right(self) -> bool:
        return not self.rotation and self.fit is not None and self.fit.is_right


@dataclass(frozen=True)
class _Model:
    """What the objects that share a mesh file and a voxel file have in common."""

    mesh: Mesh
    surface: np.ndarray
    volume: np.ndarray | None
    voxel_fault: VoxelFault | None

    @classmethod
    def of(cls, pose: Pose) -> "_Model":
        mesh = read_mesh(pose.model)
        surface = np.vstack([surface_points(mesh, _SAMPLES), mesh.vertices])
        if pose.voxels is None:
            return cls(mesh, surface, None, None)
        volume = voxel_points(pose)
        if not len(volume):
            return cls(mesh, surface, volume, None)
        volume = volume[np.random.default_rng(0).integers(len(volume), size=_SAMPLES)]
        return cls(mesh, surface, volume, voxel_fault(mesh, read_voxels(pose.voxels)))


def check_poses(dataset: Dataset, progress: Progress) -> list[PoseCheck]:
    """For each object that has a pose and is no crowd, in order. Each model is read once."""
    rows = np.flatnonzero(dataset.objects.has_pose & ~dataset.objects.crowd).tolist()
    checks = {row: PoseCheck(row) for row in rows}
    users: dict[tuple[Path, Path | None], list[int]] = defaultdict(list)
    for row in rows:
        pose = dataset.objects.poses[row]
        if isinstance(pose, BrokenPose):
            checks[row].unreadable = pose.cause
        else:
            users[pose.model, pose.voxels].append(row)

    done, total = 0, sum(map(len, users.values()))
    for group in users.values():
        try:
            model = _Model.of(dataset.objects.poses[group[0]])
        except WeightportError as error:
            for row in group:
                checks[row].unreadable = error.message.rstrip(".")
        else:
            for row in group:
                _measure(checks[row], dataset, model)
        done += len(group)
        progress(Step("Checking poses", done, total))

    by_model = [checks[row] for group in users.values() for row in group]
    doubted = [check for check in by_model if not (check.unreadable or check.is_right)]
    _find_mix_ups(doubted, dataset, progress)
    _apply_majority_mix_up(by_model, dataset)
    return list(checks.values())


def _object_view(dataset: Dataset, row: int) -> ObjectView:
    objects = dataset.objects
    size = dataset.images[objects.image[row]].size
    mask = None if objects.masks[row] is None else decode_mask(objects.masks[row], *size)
    if mask is not None and not mask.any():
        mask = None
    return ObjectView(read_mesh(objects.poses[row].model), size, objects.boxes[row], mask)


def _measure(check: PoseCheck, dataset: Dataset, model: _Model) -> None:
    pose: Pose = dataset.objects.poses[check.row]
    check.voxels = model.voxel_fault
    check.rotation = rotation_fault(pose.rotation)
    surface = pose.to_camera(model.surface)
    near, far = surface[:, 2].min(), surface[:, 2].max()
    if near <= 0:
        check.behind = f"Z runs from {near:.3g} to {far:.3g}"
    if pose.focal <= 0:
        check.focal = f"the focal length is {pose.focal:.4g} pixels"
    if check.behind or check.focal:
        return
    object_view = _object_view(dataset, check.row)
    check.fit = object_view.fit(pose)

    def from_box_centre(points: np.ndarray) -> np.ndarray:
        """(N,) 1 on the box's outline."""
        corner, far_corner = object_view.box.reshape(2, 2)
        pixels = to_view(points, pose.focal, object_view.image_size)[:, :2]
        return np.abs((2 * pixels - corner - far_corner) / (far_corner - corner)).max(1)

    reach = from_box_centre(surface)
    volume = None if model.volume is None else pose.to_camera(model.volume)
    if far - near < _FLAT * far:
        check.empty = "the mesh has no thickness along Z"
    elif reach.min() > 1:
        check.empty = "no part of the mesh falls in its box"
    elif volume is not None and not len(volume):
        check.empty = "its voxel file has no occupied cell"
    elif volume is not None and volume[:, 2].min() <= 0:
        check.empty = "its voxels reach behind the camera"
    elif volume is not None and from_box_centre(volume).min() > 1:
        check.empty = "no voxel falls in its box"
    elif reach.max() > MAX_ROI_COORDINATE:
        check.overhang = f"the mesh reaches {reach.max():.3g} half-boxes from its box's centre"


def _find_mix_ups(doubted: list[PoseCheck], dataset: Dataset, progress: Progress) -> None:
    searched: set[int] = set()
    for plausible, count in enumerate(_FULL_SEARCHES):
        rows = [check.row for check in doubted if check.is_plausible == plausible]
        searched.update(rows[:: max(-(-len(rows) // count), 1)])

    found: set[Explanation] = set()
    for done, check in enumerate(sorted(doubted, key=lambda check: check.row not in searched), 1):
        among = [one for one in pose_mix_ups.EXPLANATIONS if check.row in searched or one in found]
        if among:
            object_view = _object_view(dataset, check.row)
            least = _EXPLAINS_PLAUSIBLE if check.is_plausible else _EXPLAINS_WRONG
            check.mix_ups = pose_mix_ups.search(object_view, dataset.objects.poses[check.row], least, among)
            found.update(check.mix_ups)
        progress(Step("Trying pose mix-ups", done, len(doubted)))


def _apply_majority_mix_up(checks: list[PoseCheck], dataset: Dataset) -> None:
    """A mix-up that most objects show is also in those whose outline happens to fit with or without it."""
    chosen = Counter(filter(None, pose_mix_ups.agree([check.mix_ups for check in checks])))
    for majority in (explanation for explanation, count in chosen.items() if count > len(checks) / 2):
        for check in checks:
            if check.fit and not check.mix_ups:
                object_view, pose = _object_view(dataset, check.row), dataset.objects.poses[check.row]
                least = max(PLAUSIBLE, check.fit.overlap)
                check.mix_ups = pose_mix_ups.search(object_view, pose, least, [majority])
