import json
import threading

import pytest
from pycocotools.coco import COCO

from tests.datasets import scenes
from tests.datasets.scenes import SCENE, assert_reads_as_the_scene, coco_document, write
from tests.support.cli import rules_of, run, run_json
from tests.support.places import shared
from weightport import check_data
from weightport.datasets.loading import check_dataset, training_data
from weightport.datasets.rules.image_scan import in_parallel
from weightport.model.results import Step, silent


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "images", "objects", "classes", "rules"),
    [
        ("bccd", 364, 4888, 3, {"degenerate-box"}),
        ("coco_person", 101, 428, 1, set()),
        ("glue_tubes", 134, 226, 1, set()),
        ("glue_tubes/derived/keypoints_test.json", 23, 41, 1, set()),
        ("exports/roboflow_coco", 20, 28, 2, set()),
        ("exports/roboflow_yolo", 11, 495, 25, set()),
        ("exports/via", 8, 12, 1, set()),
        ("exports/via/val/car-damage-val.json", 8, 12, 1, set()),
        ("exports/via/val/via_region_data.csv", 8, 12, 1, set()),
        ("exports/via/val/val_multiclass.json", 8, 24, 5, set()),
        ("exports/cvat_xml_points", 19, 19, 1, {"missing-image", "missing-box"}),
        (
            "exports/coco_script_bad_boxes",
            6,
            29,
            23,
            {"box-mask-mismatch", "degenerate-box", "box-outside-image"},
        ),
    ],
)
def test_real_datasets_load_with_their_published_counts(name, images, objects, classes, rules):
    _, report = run_json("check-data", shared("data") / name)
    assert (report["images"], report["objects"], len(report["classes"])) == (images, objects, classes)
    assert rules_of(report) == rules


def test_the_faults_of_real_datasets_are_named():
    (degenerate,) = check_data(shared("data/bccd")).findings
    assert [item[:16] for item in degenerate.items] == ["BloodImage_00338", "BloodImage_00343"]
    mismatch = check_data(shared("data/exports/coco_script_bad_boxes")).findings[0]
    assert [len(finding.items) for finding in (mismatch, *mismatch.consequences)] == [29, 1, 11]
    assert "annotation 20 " in mismatch.consequences[0].items[0]


def test_exit_status_and_three_examples(tmp_path):
    document = coco_document()
    assert run("check-data", scenes.coco(tmp_path, document), "--strict").exit_code == 0
    document["annotations"] += [
        {"id": n, "image_id": 1, "category_id": 1, "bbox": [n, n, 0, 0]} for n in range(6, 11)
    ]
    path = scenes.coco(tmp_path, document)
    shown = run("check-data", path)
    assert (shown.exit_code, shown.stdout.count("a.jpg, annotation")) == (0, 3)
    status, report = run_json("check-data", path, "--strict")
    assert (status, len(report["findings"][0]["items"])) == (1, 5)
    assert run_json("check-data", tmp_path / "nowhere")[0] == 2


def test_image_checks_report_progress(tmp_path):
    events = []
    check_data(scenes.coco(tmp_path), progress=events.append)
    assert Step("Checking images", 4, 4) in events


@pytest.mark.parametrize("export", scenes.EXPORTS)
def test_the_cleaned_copy_of_any_format_is_coco_and_finds_its_images(tmp_path, export):
    export(tmp_path / "pets")
    output = check_data(tmp_path / "pets", fix=True, output=tmp_path / "elsewhere" / "clean.json").fixed
    assert_reads_as_the_scene(output)
    boxes = [entry["bbox"] for entry in COCO(str(output)).anns.values()]
    assert boxes == [entry["bbox"] for entry in coco_document()["annotations"]]


def test_fix_repairs_lists_each_change_and_leaves_the_original(tmp_path):
    document = coco_document()
    document["annotations"].append({"id": 6, "image_id": 1, "category_id": 1, "bbox": [5, 5, 0, 0]})
    document["annotations"][0]["id"] = 0
    document["images"].append({"id": 9, "file_name": "gone.jpg", "width": 5, "height": 5})
    scenes.coco(tmp_path / "pets", document)
    before, output = contents(tmp_path / "pets"), tmp_path / "clean.json"
    assert run("check-data", tmp_path / "pets").exit_code == 1

    status, report = run_json("check-data", tmp_path / "pets", "--fix", "-o", output)

    assert status == 0
    assert [change["rule"] for change in report["changes"]] == [
        "missing-image",
        "degenerate-box",
        "annotation-ids",
    ]
    assert json.loads(output.read_text())["info"]["weightport"]["changes"] == report["changes"]
    assert assert_reads_as_the_scene(output).findings == []
    assert contents(tmp_path / "pets") == before


def test_the_cleaned_copy_keeps_splits_masks_and_flip_pairs(tmp_path):
    document = coco_document(masks=True)
    for category in document["categories"]:
        category |= {"keypoints": ["p", "q"], "flip_idx": [1, 0], "sigmas": [0.1, 0.2]}
    document["annotations"][0]["keypoints"] = [12, 22, 1, 0, 0, 0]
    for split in ("train", "valid", "test"):
        scenes.coco(tmp_path / "pets" / split, document)
    data = training_data(check_data(tmp_path / "pets", fix=True, output=tmp_path / "clean.json").fixed)
    assert {image.path.split("/")[-3] for image in data.train.images} == {"train"}
    assert {image.path.split("/")[-3] for image in data.val.images} == {"valid"}
    assert (data.train.skeleton.flip, data.train.skeleton.sigmas) == ((1, 0), (0.1, 0.2))
    assert data.train.objects.keypoints[0].tolist() == [[12, 22, 1], [0, 0, 0]]
    assert data.train.masks_of(0)[1].sum() == 70 * 80


def test_an_error_that_fix_cannot_repair_still_fails(tmp_path):
    document = coco_document()
    document["annotations"][0]["category_id"] = 7
    assert (
        run("check-data", scenes.coco(tmp_path, document), "--fix", "-o", tmp_path / "a.json").exit_code == 1
    )
    for entry in document["annotations"]:
        entry["bbox"] = [0.3, 0.4, 0.2, 0.2]
    result = run("check-data", scenes.coco(tmp_path, document), "--fix", "-o", tmp_path / "b.json")
    assert (result.exit_code, (tmp_path / "b.json").exists()) == (1, False)
    assert "was not written" in result.stdout


def test_no_cleaned_copy_is_written_while_two_images_share_an_id(tmp_path):
    document = coco_document()
    document["images"][3]["id"] = 1
    result = check_data(scenes.coco(tmp_path, document), fix=True, output=tmp_path / "clean.json")
    assert (result.ok, result.fixed, (tmp_path / "clean.json").exists()) == (False, None, False)


def test_poses_that_could_not_be_checked_are_said_not_to_be(tmp_path):
    document = coco_document()
    document["annotations"][0]["rot_mat"] = []
    for image in document["images"]:
        del image["width"]
    result = check_data(write(tmp_path / "labels.json", document))
    assert "poses" in result.not_checked[-1].check


def test_outputs_never_replace_inputs_nor_anything_unasked(tmp_path):
    path = scenes.coco(tmp_path / "pets")
    other, names = write(tmp_path / "mine.json", "mine"), write(tmp_path / "pets" / "classes.txt", "cat")
    before = contents(tmp_path)
    for options in (
        ["--fix", "-o", path, "--force"],
        ["--report", tmp_path / "pets" / "images" / "a.jpg", "--force"],
        ["--report", names, "--force"],
        ["--fix", "-o", other],
        ["--fix"],
    ):
        assert run("check-data", tmp_path / "pets", *options).exit_code == 2
    assert contents(tmp_path) == before


def test_a_cleaned_file_of_a_newer_version_is_refused(tmp_path):
    path = scenes.coco(tmp_path, coco_document() | {"info": {"weightport": {"version": 2}}})
    assert "version 2" in run("check-data", path).stderr


def test_the_report_has_counts_culprits_and_a_batch_and_names_stay_text(tmp_path):
    document = coco_document(masks=True)
    document["categories"][0]["name"] = "<script>cat</script>"
    document["annotations"][2]["bbox"] = [110, 100, 0, 0]
    page = check_data(
        scenes.coco(tmp_path, document), report=tmp_path / "r.html", image_size=160
    ).report.read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;cat" in page
    assert 'alt="b.jpg, annotation 3 (dog)' in page
    assert page.count("<img") == 1 + len(SCENE)


def test_the_report_is_written_when_nothing_can_be_shown(tmp_path):
    path = write(tmp_path / "labels.json", coco_document())
    assert run("check-data", path, "--report", tmp_path / "r.html").exit_code == 1
    assert "missing-image" in (tmp_path / "r.html").read_text()
    assert check_dataset(path).annotations.counts() == (4, 5)


def test_images_are_checked_in_parallel_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    both_at_work = threading.Barrier(2, timeout=60)

    def work(item):
        if item in (0, 99):
            both_at_work.wait()
        return -item

    assert in_parallel(work, range(100), "", silent) == [-item for item in range(100)]
