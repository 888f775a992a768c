"""The rules on 3-D annotations. An object is reported under its first fault, and the rest follow from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from weightport.datasets.dataset import Dataset, object_column
from weightport.datasets.meshes.pose_checks import PoseCheck, check_poses
from weightport.datasets.meshes.pose_mix_ups import Explanation, agree, undone
from weightport.datasets.rules.faults import Fault
from weightport.model.findings import SEVERITIES, Severity, rule
from weightport.model.results import Progress
from weightport.model.words import counted

_MISSES = 0.5  # an overlap under this cannot be a rough annotation
_VOXELS_WRONG = 0.5


@dataclass(frozen=True)
class _Verdict:
    """What one rule says of an object. `predicate` follows "3 objects" and the verb."""

    rule: str
    severity: Severity
    predicate: str
    remedy: str
    measured: str = field(compare=False)  # on this object; empty if it does not have the fault
    verb: str = "has/have"


@rule("unreadable-pose")
def _unreadable(check: PoseCheck) -> _Verdict:
    """An object's 3-D fields are incomplete or malformed, or its mesh or voxel file cannot be read.

    It needs `model`, `rot_mat`, `trans_mat` and a focal length. `voxel` is optional.
    """
    remedy = "Mend the field or the file. Paths are relative to the same folder as the images' names."
    return _Verdict("unreadable-pose", "error", "a pose that cannot be read.", remedy, check.unreadable)


@rule("behind-camera")
def _behind(check: PoseCheck) -> _Verdict:
    """Part or all of a posed mesh lies at Z <= 0, behind the camera.

    The depth target is the logarithm of the object's thickness over its distance, so this is what makes
    Mesh R-CNN's `loss_z_reg` NaN at any learning rate. The usual cause is a pose for a camera that looks
    along -Z, as Blender's and OpenGL's do.
    """
    remedy = "rot_mat @ v + trans_mat must have Z > 0: the camera looks along +Z, with +X left and +Y up."
    predicate = "behind the camera, which makes the depth loss NaN."
    return _Verdict("behind-camera", "error", predicate, remedy, check.behind, verb="reaches/reach")


@rule("not-a-rotation")
def _not_a_rotation(check: PoseCheck) -> _Verdict:
    """An object's `rot_mat` scales, shears or mirrors.

    Flipping one axis to change a convention gives a mirror, and a scene graph's world matrix often holds the
    object's scale. Rounding to two decimals is not reported.
    """
    remedy = "rot_mat must be orthonormal, with determinant +1. Apply any scale to the model or to trans_mat."
    return _Verdict("not-a-rotation", "error", "a rot_mat that is not a rotation.", remedy, check.rotation)


@rule("bad-focal-length")
def _bad_focal(check: PoseCheck) -> _Verdict:
    """A focal length is zero or negative, which makes the depth loss NaN.

    A positive one in the wrong unit is reported as `projection-misses-mask`.
    """
    remedy = "K starts with the focal length in pixels. In pix3d.json it is in millimetres, for 32 across."
    predicate = "a focal length that is not positive, which makes the depth loss NaN."
    return _Verdict("bad-focal-length", "error", predicate, remedy, check.focal)


@rule("projection-misses-mask")
def _misses(check: PoseCheck) -> _Verdict | None:
    """A posed mesh, seen by the camera, does not lie on its object's mask (or box, if it has no mask).

    The usual mix-ups are tried: a transposed or inverse pose, flipped axes, and other units for the focal
    length or the translation. If one makes the projection fit, it is named. Otherwise an overlap under 50%
    is an error, and one under 85% a warning. A rough fit, or a mask of only the visible part of an occluded
    object, is a note. A wrong pose that gives the same outline, as a symmetric object can, is not seen.
    """
    if check.fit is None or (check.fit.is_right and not check.mix_ups):
        return None
    overlap = f"overlap {check.fit.overlap:.0%}"
    if check.fit.is_plausible and not check.mix_ups:
        predicate = "a mesh that fits its mask roughly, or in part, as an occluded object's does."
        return _Verdict("projection-misses-mask", "note", predicate, "", overlap)
    severity: Severity = "error" if check.mix_ups or check.fit.overlap < _MISSES else "warning"
    remedy = "None of the usual mix-ups explains it. See the mesh on the photo: check-data --report data.html"
    predicate = "a mesh whose projection misses its mask."
    return _Verdict("projection-misses-mask", severity, predicate, remedy, overlap)


@rule("empty-shape-target")
def _empty(check: PoseCheck) -> _Verdict:
    """Cropped to its box, an object's voxels or mesh leave nothing to learn.

    Mesh R-CNN then teaches an empty grid, and its chamfer, normal and edge losses are exactly 0. It is a
    warning where the box shows so small a part of the mesh that the mesh losses pass the object over.
    """
    if check.empty:
        remedy = "Check that the pose, the box and the model belong together, and that the voxels are filled."
        return _Verdict("empty-shape-target", "error", "an empty 3-D target.", remedy, check.empty)
    predicate = "a mesh that reaches too far outside its box for the mesh losses to use."
    remedy = "Nothing, if the object is mostly out of view. Otherwise check its pose and its box."
    return _Verdict("empty-shape-target", "warning", predicate, remedy, check.overhang)


@rule("voxels-disagree")
def _voxels_disagree(check: PoseCheck) -> _Verdict | None:
    """An object's voxels and its mesh are not the same shape in the same place.

    Voxels are always centred and scaled to radius 0.5, and the mesh is used as it is, so it must be
    normalised in the same way. The voxel and mesh heads would otherwise learn two different objects.
    """
    if check.voxels is None:
        return None
    agreement, cause = check.voxels.agreement, check.voxels.cause
    severity: Severity = "error" if cause or agreement < _VOXELS_WRONG else "warning"
    remedy = (
        "Remove the `voxel` field, and the mesh is filled instead; or voxelise the normalised mesh again."
    )
    measured = f"{agreement:.0%} of their surfaces meet" + (f"; {cause}" if cause else "")
    return _Verdict("voxels-disagree", severity, "voxels that disagree with the mesh.", remedy, measured)


@rule("missing-pose")
def _missing(dataset: Dataset) -> Iterator[Fault]:
    """Some objects have a 3-D pose and others have none.

    Those without one teach the box and mask heads only, and mesh AP leaves them out.
    """
    objects = dataset.objects
    rows = np.flatnonzero(~objects.has_pose & ~objects.crowd)
    if len(rows):
        message = f"{counted(len(rows), 'object', 'has/have')} no 3-D pose, though others do."
        remedy = "They teach the box and mask heads only. Add their model, rot_mat, trans_mat and K."
        yield Fault("missing-pose", "warning", message, remedy, objects=rows)


_POSE_JUDGES = (_unreadable, _behind, _not_a_rotation, _bad_focal, _misses, _empty)


def pose_faults(dataset: Dataset, progress: Progress) -> Iterator[Fault]:
    """Every rule on poses. Images must have been probed, and unusable boxes and masks removed."""
    if "mesh" not in dataset.tasks:
        return
    checks = check_poses(dataset, progress)
    groups: dict[tuple[_Verdict, Explanation], list[PoseCheck]] = defaultdict(list)
    for check, explanation in zip(checks, agree([check.mix_ups for check in checks]), strict=True):
        if verdicts := [one for judge in _POSE_JUDGES if (one := judge(check)) and one.measured]:
            groups[min(verdicts, key=lambda one: SEVERITIES.index(one.severity)), explanation].append(check)

    for (verdict, explanation), group in groups.items():
        faults = [fault for judge in _POSE_JUDGES for fault in _faults(group, judge)]
        own = next(fault for fault in faults if fault.rule == verdict.rule)
        fault = replace(own, consequences=[other for other in faults if other is not own])
        if explanation:
            yield _explained(fault, group, explanation)
        else:
            yield replace(fault, drop=verdict.severity == "error")
    yield from _faults(checks, _voxels_disagree)
    yield from _missing(dataset)


def _faults(checks: list[PoseCheck], judge: Callable[[PoseCheck], _Verdict | None]) -> Iterator[Fault]:
    measured: dict[_Verdict, dict[int, str]] = defaultdict(dict)
    for check in checks:
        if (verdict := judge(check)) and verdict.measured:
            measured[verdict][check.row] = verdict.measured
    for verdict, by_row in measured.items():
        rows, details = list(by_row), list(by_row.values())
        message = f"{counted(len(rows), 'object', verdict.verb)} {verdict.predicate}"
        yield Fault(verdict.rule, verdict.severity, message, verdict.remedy, objects=rows, details=details)


def _explained(fault: Fault, group: list[PoseCheck], explanation: Explanation) -> Fault:
    """The fault with its cause named. It can be mended unless another cause, as simple, fits as well."""
    rivals = [
        other
        for other in group[0].mix_ups
        if other != explanation
        and len(other) <= len(explanation)
        and all(other in check.mix_ups for check in group)
    ]
    overlap = np.mean([check.mix_ups[explanation] for check in group])
    change = ", then ".join(mix_up.remedy for mix_up in explanation)
    fault = replace(
        fault,
        message=f"{fault.message} The projection fits if {_cause(explanation)}.",
        remedy=f"In the annotations, {change}.",
        evidence=(
            f"With that undone, the overlap is {overlap:.0%}.",
            *(f"It fits as well if {_cause(rival)}." for rival in rivals[:3]),
        ),
    )
    if rivals or not all(mix_up.exact for mix_up in explanation):
        return fault
    mend = partial(_mended, rows=np.array(fault.objects), explanation=explanation)
    return replace(fault, mend=mend, change=f"mended: {change}")


def _cause(explanation: Explanation) -> str:
    return ", and ".join(mix_up.cause for mix_up in explanation)


def _mended(dataset: Dataset, rows: np.ndarray, explanation: Explanation) -> Dataset:
    objects = dataset.objects[rows]
    sizes = [dataset.images[index].size for index in objects.image]
    poses = (undone(pose, explanation, size) for pose, size in zip(objects.poses, sizes, strict=True))
    return dataset.with_values("poses", rows, object_column(poses))
