"""check-data on poses: sound ones pass, and each planted fault is named, with its object."""

import json
import re
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.io import loadmat, savemat
from scipy.spatial.transform import Rotation

from tests.support.cli import rules_of, run, run_json
from tests.support.places import shared
from tests.support.solids import write_solids

BEHIND, MISSES, NO_ROTATION = "behind-camera", "projection-misses-mask", "not-a-rotation"
OPENCV, OPENGL = np.diag([-1, -1, 1]), np.diag([-1, 1, -1])
Z_UP = Rotation.from_euler("x", 90, degrees=True).as_matrix()

# name: (what is written in place of the true R and t, the rule, words of the cause)
POSE_FAULTS = {
    "transposed": (lambda R, t: (R.T, t), MISSES, "rot_mat is transposed"),
    "inverse": (lambda R, t: (R.T, -R.T @ t), None, "inverse"),
    "camera position": (lambda R, t: (R, -R.T @ t), None, "camera's position"),
    "opencv": (lambda R, t: (OPENCV @ R, OPENCV @ t), MISSES, "OpenCV"),
    "opengl": (lambda R, t: (OPENGL @ R, OPENGL @ t), BEHIND, "OpenGL"),
    "blender's camera matrix": (lambda R, t: ((OPENGL @ R).T, -R.T @ t), None, "inverse.*Blender"),
    "y down": (lambda R, t: (R * [[1], [-1], [1]], t * [1, -1, 1]), NO_ROTATION, "camera's Y axis"),
    "negated z": (lambda R, t: (R, t * [1, 1, -1]), BEHIND, "Z of trans_mat"),
    "millimetres": (lambda R, t: (R, t * 1000), MISSES, "trans_mat is in millimetres"),
    "z up": (lambda R, t: (R @ Z_UP.T, t), MISSES, "model with Z up"),
    "scaled": (lambda R, t: (R * 0.8, t), NO_ROTATION, "scaled rotation"),
    "sheared": (lambda R, t: (R @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]], t), NO_ROTATION, "rotation.$"),
    "inside the object": (lambda R, t: (R, t * 0.1), BEHIND, "NaN.$"),
    "elsewhere": (lambda R, t: (R, t + np.array([0.4, 0.25, 0.1])), MISSES, "mask.$"),
}


class Annotations:
    """A copy of a dataset that a test may spoil. `entries` are the objects of its JSON."""

    def __init__(self, original, folder, name):
        shutil.copytree(original, folder, copy_function=shutil.copyfile)
        for part in (folder, *folder.rglob("*/")):
            part.chmod(0o755)
        self.folder, self.path = folder, folder / name
        self.document = json.loads(self.path.read_text())
        self.is_pix3d = isinstance(self.document, list)
        self.entries = self.document if self.is_pix3d else self.document["annotations"]

    def plant(self, fault, entries):
        for entry in entries:
            pose = fault(np.array(entry["rot_mat"]), np.array(entry["trans_mat"]))
            entry["rot_mat"], entry["trans_mat"] = (part.tolist() for part in pose)

    def check(self, *options):
        self.path.write_text(json.dumps(self.document))
        return run_json("check-data", self.path, *options)

    def only_finding(self, severity="error"):
        status, report = self.check()
        (finding,) = (f for f in report["findings"] if f["severity"] != "note" and not f["caused_by"])
        assert (finding["severity"], status) == (severity, int(severity == "error"))
        return finding


@pytest.fixture(scope="module")
def seats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seats")
    write_solids(folder, "train", 3, seed=3, size=(256, 192), models_per_class=1, classes=("seat",))
    return folder


@pytest.fixture
def generated(seats, tmp_path):
    return Annotations(seats, tmp_path / "data", "solids_train.json")


@pytest.fixture
def pix3d(tmp_path):
    return Annotations(shared("data/pix3d"), tmp_path / "data", "pix3d.json")


@pytest.fixture(params=["generated", "pix3d"])
def data(request):
    return request.getfixturevalue(request.param)


def assert_passes(data):
    status, report = data.check()
    assert (status, rules_of(report)) == (0, set())


def test_sound_poses_pass_as_a_file_and_as_a_folder(data):
    for place in (data.path, data.folder):
        status, report = run_json("check-data", place)
        assert (status, rules_of(report), report["images"], report["objects"]) == (0, set(), 3, 3)


def test_every_kind_of_solid_passes(tmp_path):
    _, report = run_json("check-data", write_solids(tmp_path, "train", 16, seed=0, models_per_class=1))
    assert rules_of(report) == set()


def test_rounded_and_rough_poses_pass(data):
    nudge = Rotation.from_euler("xy", [3, -3], degrees=True).as_matrix()
    data.plant(lambda R, t: ((nudge @ R).round(2), (t * 1.03).round(2)), data.entries)
    assert_passes(data)


def test_masks_of_only_the_visible_half_pass(generated):
    for entry in generated.entries:
        mask = np.array(Image.open(generated.folder / entry["segmentation"]))
        x, _, width, _ = entry["bbox"]
        mask[:, x + width // 2 :] = 0
        Image.fromarray(mask).save(generated.folder / entry["segmentation"])
        x1, y1, x2, y2 = Image.fromarray(mask).getbbox()
        entry["bbox"] = [x1, y1, x2 - x1, y2 - y1]
    assert_passes(generated)


def test_a_camera_matrix_and_absent_voxels_are_accepted(generated):
    for entry in generated.entries:
        focal, x, y = entry["K"]
        entry["K"] = [[focal, 0, x], [0, focal, y], [0, 0, 1]]
        del entry["voxel"]
    assert_passes(generated)


@pytest.mark.parametrize("fault", POSE_FAULTS)
def test_a_fault_in_one_pose_is_named_with_its_object(data, fault):
    written, rule, cause = POSE_FAULTS[fault]
    data.plant(written, data.entries[1:2])

    finding = data.only_finding()

    assert finding["rule"] in ([rule] if rule else [BEHIND, MISSES])
    assert re.search(cause, finding["message"])
    (item,) = finding["items"]
    assert "0002.png, annotation 2" in item


@pytest.mark.parametrize(
    ("written", "rule", "cause"),
    [
        (lambda f: f * 32 / 256, MISSES, "millimetres on a 32 mm sensor"),
        (lambda f: f / 256, MISSES, "in image widths"),
        (lambda f: f / 96, MISSES, "NDC"),
        (lambda f: np.degrees(2 * np.arctan(96 / f)), MISSES, "vertical field of view"),
        (lambda f: -f, "bad-focal-length", "negated"),
    ],
)
def test_a_focal_length_in_the_wrong_unit_is_named(generated, written, rule, cause):
    for entry in generated.entries:
        entry["K"][0] = written(entry["K"][0])
    finding = generated.only_finding()
    assert (finding["rule"], len(finding["items"])) == (rule, 3)
    assert cause in finding["message"]


def test_pixels_in_pix3ds_millimetre_field_are_named(pix3d):
    for entry in pix3d.entries:
        entry["focal_length"] *= entry["img_size"][0] / 32
    assert "in pixels where millimetres belong" in pix3d.only_finding()["message"]


def test_a_principal_point_off_the_centre_is_named(generated):
    for image, entry in zip(generated.document["images"], generated.entries, strict=True):
        for name in (image["file_name"], entry["segmentation"]):
            Image.open(generated.folder / name).crop((0, 0, 310, 220)).save(generated.folder / name)
        image.update(width=310, height=220)
    assert "principal point" in generated.only_finding()["message"]


def test_a_mix_up_in_most_objects_is_also_named_where_it_leaves_the_outline_alone(generated):
    generated.plant(POSE_FAULTS["transposed"][0], generated.entries[:2])
    # The same view, from a model that is turned so that its rotation is symmetric.
    entry = generated.entries[2]
    turn = np.eye(4)
    turn[:3, :3] = entry["rot_mat"]
    trimesh.load(generated.folder / entry["model"]).apply_transform(turn).export(generated.folder / "a.obj")
    entry.update(model="a.obj", voxel=None, rot_mat=np.eye(3).tolist())
    assert len(generated.only_finding()["items"]) == 3


def test_fix_undoes_a_mix_up(generated, tmp_path):
    true = [entry["rot_mat"] for entry in generated.entries]
    generated.plant(POSE_FAULTS["opengl"][0], generated.entries)

    generated.check("--fix", "-o", tmp_path / "fixed.json")

    fixed = json.loads((tmp_path / "fixed.json").read_text())["annotations"]
    np.testing.assert_allclose([entry["rot_mat"] for entry in fixed], true)
    assert run("check-data", tmp_path / "fixed.json").exit_code == 0


def test_a_mesh_outside_its_box_leaves_an_empty_target(data):
    data.plant(lambda R, t: (R, t + np.array([5, 0, 0])), data.entries[:1])
    _, report = data.check()
    causes = {f["rule"]: f["caused_by"] for f in report["findings"] if f["severity"] == "error"}
    assert causes == {MISSES: None, "empty-shape-target": MISSES}


@pytest.mark.parametrize(
    ("spoil", "rule", "cause"),
    [
        (np.zeros_like, "empty-shape-target", "no occupied cell"),
        (lambda grid: np.rot90(grid, 3, (1, 2)), "voxels-disagree", "axes"),
        (np.ones_like, "voxels-disagree", "of their surfaces meet"),
    ],
)
def test_wrong_voxels_are_named(data, spoil, rule, cause):
    entry = data.entries[2]
    savemat(data.folder / "other.mat", {"voxel": spoil(loadmat(data.folder / entry["voxel"])["voxel"])})
    entry["voxel"] = "other.mat"

    _, report = data.check()

    (finding,) = (f for f in report["findings"] if f["severity"] != "note")
    assert finding["rule"] == rule
    assert "annotation 3" in finding["items"][0] and cause in finding["items"][0]


def test_a_mesh_at_its_real_size_disagrees_with_normalised_voxels(generated):
    entry = generated.entries[0]
    trimesh.load(generated.folder / entry["model"]).apply_scale(3).export(generated.folder / "large.obj")
    entry["model"] = "large.obj"
    generated.plant(lambda R, t: (R, t * 3), [entry])

    assert "radius 1.5, not 0 and 0.5" in generated.only_finding()["items"][0]
    del entry["voxel"]
    assert_passes(generated)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("rot_mat", [0.1, 0.2, 0.3], "`rot_mat` is not a 3x3 matrix"),
        ("trans_mat", [0, None, 1], "`trans_mat` holds a value that is NaN"),
        ("trans_mat", None, "`trans_mat` is missing"),
        ("model", "absent.obj", "absent.obj: No such file"),
        ("model", 7, "`model` is not the path"),
        ("voxel", "model", "not a regular file"),
    ],
)
def test_a_malformed_field_is_named(data, field, value, cause):
    data.entries[0][field] = value
    finding = data.only_finding()
    assert finding["rule"] == "unreadable-pose"
    assert "annotation 1" in finding["items"][0] and cause in finding["items"][0]


def test_the_report_is_written_when_no_photo_of_a_pose_opens(generated, tmp_path):
    for image in generated.document["images"]:
        (generated.folder / image["file_name"]).write_bytes(b"")
    status, _ = generated.check("--report", tmp_path / "r.html")
    assert status == 1
    assert "corrupt-image" in (tmp_path / "r.html").read_text()


def test_an_object_without_a_pose_is_a_warning(generated):
    del generated.entries[0]["rot_mat"], generated.entries[0]["trans_mat"]
    assert generated.only_finding("warning")["rule"] == "missing-pose"
