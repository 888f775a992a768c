"""Common pose mistakes (flipped axes, wrong units), and a search for those that explain a bad overlap."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from weightport.datasets.meshes.pose_fit import ObjectView, rotation_fault
from weightport.model.meshes import SENSOR_WIDTH_MM, Pose

_TIE = 0.015

Size = tuple[int, int]


@dataclass(frozen=True, eq=False)
class MixUp:
    """
    Attributes:
        cause: completes "The projection fits if ...".
        remedy: the change to the annotation.
        undo: takes the annotated pose and the image's (width, height).
        exact: whether `undo` gives the true pose, and not only one that looks like it.
    """

    cause: str
    remedy: str
    undo: Callable[[Pose, Size], Pose]
    exact: bool = True


# Mix-ups that happened together, in the order in which they are undone.
Explanation = tuple[MixUp, ...]


def _moved(pose: Pose, rotation: np.ndarray, translation: np.ndarray) -> Pose:
    return replace(pose, rotation=rotation, translation=translation)


def _camera_axes(signs: tuple[int, int, int], cause: str) -> MixUp:
    rows = " and ".join(axis for axis, sign in zip("XYZ", signs, strict=True) if sign < 0)
    return MixUp(
        cause,
        f"negate the {rows} of trans_mat, and the same rows of rot_mat",
        lambda pose, size: _moved(pose, np.diag(signs) @ pose.rotation, pose.translation * signs),
    )


def _model_axes(matrix: np.ndarray, cause: str) -> MixUp:
    return MixUp(
        cause,
        f"replace rot_mat with rot_mat @ {matrix.tolist()}",
        lambda pose, size: replace(pose, rotation=pose.rotation @ matrix),
    )


def _translation(factors: tuple[float, float, float], cause: str) -> MixUp:
    return MixUp(
        cause,
        f"multiply trans_mat by {factors[0] if len(set(factors)) == 1 else list(factors)}",
        lambda pose, size: replace(pose, translation=pose.translation * factors),
    )


def _focal(cause: str, formula: str, in_pixels: Callable[[float, Size], float]) -> MixUp:
    return MixUp(
        f"the focal length is {cause}",
        f"replace the focal length f with {formula}",
        lambda pose, size: replace(pose, focal=in_pixels(pose.focal, size)),
    )


def _from_angle(degrees: float, side: int) -> float:
    return side / 2 / math.tan(math.radians(degrees) / 2) if 1 < degrees < 179 else 0


def _without_scale(pose: Pose, size: Size) -> Pose:
    return replace(pose, rotation=pose.rotation / (np.cbrt(abs(np.linalg.det(pose.rotation))) or 1))


def _about_principal_point(pose: Pose, size: Size) -> Pose:
    """Turn the camera so that its axis passes through the image's centre, which nearly undoes the offset."""
    from scipy.spatial.transform import Rotation

    x, y = (np.array(pose.principal_point) - np.array(size) / 2) / (pose.focal or 1)
    turn = Rotation.from_rotvec([np.arctan(y), -np.arctan(x), 0]).as_matrix()
    return _moved(pose, turn @ pose.rotation, turn @ pose.translation)


_QUARTER_TURN = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])

# At most one of each kind applies. Within a kind the likelier come first, and win a tie.
_KINDS: tuple[tuple[MixUp, ...], ...] = (
    (
        MixUp(
            "rot_mat is transposed",
            "transpose rot_mat",
            lambda pose, size: replace(pose, rotation=pose.rotation.T),
        ),
        MixUp(
            "the pose is the inverse one, from camera to object",
            "replace rot_mat R and trans_mat t with R.T and -R.T @ t",
            lambda pose, size: _moved(pose, pose.rotation.T, -pose.rotation.T @ pose.translation),
        ),
        MixUp(
            "trans_mat is the camera's position",
            "replace trans_mat with -rot_mat @ trans_mat",
            lambda pose, size: replace(pose, translation=-pose.rotation @ pose.translation),
        ),
        MixUp("rot_mat is a scaled rotation", "divide rot_mat by its scale", _without_scale),
    ),
    (
        _camera_axes((-1, -1, 1), "the camera's X and Y axes are flipped, as OpenCV's are"),
        _camera_axes((-1, 1, -1), "the camera's X and Z axes are flipped, as OpenGL's and Blender's are"),
        _camera_axes((1, -1, -1), "the camera's Y and Z axes are flipped"),
        _camera_axes((-1, 1, 1), "the camera's X axis is flipped, as Unity's is"),
        _camera_axes((1, -1, 1), "the camera's Y axis is flipped"),
        _camera_axes((1, 1, -1), "the camera's Z axis is flipped"),
        _camera_axes((-1, -1, -1), "all three of the camera's axes are flipped"),
    ),
    (
        _focal("in millimetres on a 32 mm sensor", "f * width / 32", lambda f, s: f * s[0] / SENSOR_WIDTH_MM),
        _focal("in millimetres on a 36 mm sensor", "f * width / 36", lambda f, s: f * s[0] / 36),
        _focal(
            "in pixels where millimetres belong", "f * 32 / width", lambda f, s: f * SENSOR_WIDTH_MM / s[0]
        ),
        _focal("negated", "-f", lambda f, s: -f),
        _focal("in image widths", "f * width", lambda f, s: f * s[0]),
        _focal("in half short sides (PyTorch3D's NDC)", "f * short side / 2", lambda f, s: f * min(s) / 2),
        _focal("a horizontal field of view", "width / 2 / tan(f / 2)", lambda f, s: _from_angle(f, s[0])),
        _focal("a vertical field of view", "height / 2 / tan(f / 2)", lambda f, s: _from_angle(f, s[1])),
    ),
    (
        _translation((1, 1, -1), "the Z of trans_mat is negated"),
        _translation((-1, -1, -1), "trans_mat is negated"),
        _translation((-1, -1, 1), "the X and Y of trans_mat are negated"),
        _translation((-1, 1, 1), "the X of trans_mat is negated"),
        _translation((1, -1, 1), "the Y of trans_mat is negated"),
        _translation((0.001, 0.001, 0.001), "trans_mat is in millimetres and the model in metres"),
        _translation((0.01, 0.01, 0.01), "trans_mat is in centimetres and the model in metres"),
    ),
    (
        _model_axes(_QUARTER_TURN.T, "the pose is for a model with Z up, and the file has Y up"),
        _model_axes(_QUARTER_TURN, "the pose is for a model with Y up, and the file has Z up"),
        _model_axes(np.diag([-1, 1, -1]), "the model's X and Z axes are flipped"),
        _model_axes(np.diag([1, -1, -1]), "the model's Y and Z axes are flipped"),
        _model_axes(np.diag([-1, -1, 1]), "the model's X and Y axes are flipped"),
        _model_axes(np.diag([-1, 1, 1]), "the model's X axis is flipped"),
        _model_axes(np.diag([1, -1, 1]), "the model's Y axis is flipped"),
        _model_axes(np.diag([1, 1, -1]), "the model's Z axis is flipped"),
    ),
    (
        MixUp(
            "the principal point is where K says, off the image's centre",
            "crop or pad each image and its mask so that the principal point is the centre",
            _about_principal_point,
            exact=False,
        ),
    ),
)
EXPLANATIONS: tuple[Explanation, ...] = (
    *((mix_up,) for kind in _KINDS for mix_up in kind),
    *(pair for first, second in combinations(_KINDS, 2) for pair in product(first, second)),
    # A renderer's own camera, written out as it is, differs in all of the first three kinds.
    *product(*_KINDS[:3]),
)


def undone(pose: Pose, explanation: Explanation, size: Size) -> Pose:
    for mix_up in explanation:
        pose = mix_up.undo(pose, size)
    return pose


def search(
    object_view: ObjectView, pose: Pose, least: float, among: Iterable[Explanation]
) -> dict[Explanation, float]:
    """The explanations that give a valid pose with an overlap of `least` or more, and their overlaps.

    A symmetric object has several. Only those that tie with the best are returned.
    """
    overlaps = {}
    for explanation in among:
        mended = undone(pose, explanation, object_view.image_size)
        if object_view.may_fit(mended) and not rotation_fault(mended.rotation):
            overlaps[explanation] = object_view.fit(mended).overlap
    least = max(least, max(overlaps.values(), default=0) - _TIE)
    return {explanation: overlap for explanation, overlap in overlaps.items() if overlap >= least}


def agree(candidates: Sequence[dict[Explanation, float]]) -> list[Explanation]:
    """One explanation for each object, or () for none: the one that most objects share, then the simplest."""
    shared = Counter(explanation for own in candidates for explanation in own)
    return [max(own, key=lambda explanation: shared[explanation], default=()) for own in candidates]
