"""Each planted fault raises its own rule and no other, and names its image and annotation."""

import math
import shutil

import numpy as np
import pytest

from tests.datasets import scenes
from tests.datasets.scenes import (
    HEIGHT,
    SCENE,
    WIDTH,
    alarms,
    coco_document,
    finding,
    outline,
    photo,
    scene_of,
    write,
)
from weightport.datasets.keypoints import Skeleton
from weightport.datasets.loading import check_dataset


def check_with(root, changes, *, masks=False, document=None):
    """The scene, with annotation 3 (the dog in b.jpg) changed."""
    document = document or coco_document(masks=masks)
    document["annotations"][2] |= changes
    return check_dataset(scenes.coco(root, document))


def with_keypoints(names=("nose", "left ear", "right ear")):
    document = coco_document()
    for category in document["categories"]:
        category["keypoints"] = list(names)
    for entry in document["annotations"]:
        entry["keypoints"] = [*entry["bbox"][:2], 2] * len(names)
    return document


@pytest.mark.parametrize(
    ("box", "rule", "words"),
    [
        ([110, 100, 0, 40], "degenerate-box", "zero width"),
        ([110, 100, -30, 40], "degenerate-box", "inverted"),
        ([110, math.nan, 30, 40], "degenerate-box", "not finite"),
        ([110, 100, math.inf, 40], "degenerate-box", "not finite"),
        ([110, None, 30, 40], "degenerate-box", "not finite"),
        ([300, 100, 30, 40], "box-outside-image", "wholly outside"),
        ([], "missing-box", "no box"),
    ],
)
def test_an_unusable_box_is_dropped_with_a_warning(tmp_path, box, rule, words):
    checked = check_with(tmp_path, {"bbox": box})
    assert alarms(checked) == {rule: "warning"}
    assert words in finding(checked, rule).message
    assert finding(checked, rule).items[0].startswith("b.jpg, annotation 3 (dog) in instances.json")
    assert scene_of(checked.dataset) == SCENE | {"b.jpg": SCENE["b.jpg"][1:]}


def test_a_box_that_overhangs_is_clipped_and_rounding_is_not_reported(tmp_path):
    checked = check_with(tmp_path, {"bbox": [150, 100, 70, 40]})
    assert alarms(checked) == {"box-outside-image": "warning"}
    assert scene_of(checked.dataset)["b.jpg"][0] == ("dog", 150, 100, 200, 140)
    assert alarms(check_with(tmp_path, {"bbox": [-0.4, 100, 201, 40]})) == {}


@pytest.mark.parametrize("blank", ["", "  ", None])
def test_a_coco_class_without_a_name_is_reported_if_it_has_objects(tmp_path, blank):
    document = coco_document()
    document["categories"][1]["name"] = blank
    document["categories"].append({"id": 7, "name": blank})
    checked = check_dataset(scenes.coco(tmp_path, document))
    assert checked.dataset.classes == ("cat", "2", "7")
    assert alarms(checked) == {"unnamed-class": "warning"}
    assert finding(checked, "unnamed-class").items == ("category 2 in instances.json",)


@pytest.mark.parametrize("names", ["['', dog, '']", "{1: dog, 2: ' '}"])
def test_a_yolo_class_without_a_name_is_reported_if_it_has_objects(tmp_path, names):
    scenes.yolo(tmp_path)
    write(tmp_path / "data.yaml", f"train: images/train\nnames: {names}\n")
    checked = check_dataset(tmp_path)
    assert checked.dataset.classes == ("0", "dog", "2")
    assert alarms(checked) == {"unnamed-class": "warning"}
    assert finding(checked, "unnamed-class").items == ("class 0 in data.yaml",)


def test_a_blank_line_that_may_shift_the_class_names_is_reported(tmp_path):
    scenes.yolo(tmp_path, config=None)
    write(tmp_path / "classes.txt", "cat\n\ndog\n")
    items = finding(check_dataset(tmp_path), "unnamed-class").items
    assert items == ("line 2 of classes.txt: 'dog' is taken for class 1",)
    for harmless in ("cat\ndog\n\n\n", "cat\n\ndog\n\nbird\n\n", "cat\n# big\ndog\n"):
        write(tmp_path / "classes.txt", harmless)
        assert alarms(check_dataset(tmp_path)) == {}


def test_labels_made_on_larger_images_are_an_error(tmp_path):
    scenes.via(tmp_path)
    for name in SCENE:
        photo(tmp_path / name, (20, 16))
    assert alarms(check_dataset(tmp_path)) == {"box-outside-image": "error"}


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize(
    ("rewrite", "reading"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], "(xyxy) in pixels"),
        (lambda x, y, w, h: [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT], "(xywh) normalised"),
        (
            lambda x, y, w, h: [(x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT],
            "(cxcywh) normalised",
        ),
    ],
)
def test_a_file_in_the_wrong_convention_is_recognised_and_converted(tmp_path, rewrite, reading, masks):
    document = coco_document(masks=masks)
    for entry in document["annotations"]:
        entry["bbox"] = rewrite(*entry["bbox"])
    checked = check_dataset(scenes.coco(tmp_path, document))
    assert alarms(checked) == {"box-convention": "error"}
    assert reading in finding(checked, "box-convention").message
    assert scene_of(checked.dataset) == SCENE


def test_corners_that_stay_inside_the_image_are_betrayed_by_the_stated_areas(tmp_path):
    scene = {"a.jpg": [("cat", 10, 20, 60, 70), ("dog", 30, 10, 80, 50)]}
    document = coco_document(scene)
    for entry, (_, *corners) in zip(document["annotations"], scene["a.jpg"], strict=True):
        entry |= {"area": entry["bbox"][2] * entry["bbox"][3], "bbox": corners}
    checked = check_dataset(scenes.coco(tmp_path, document))
    assert (alarms(checked), scene_of(checked.dataset)) == ({"box-convention": "error"}, scene)


def test_yolo_in_pixels_and_a_table_with_sizes_for_corners(tmp_path):
    def in_pixels(label, x1, y1, x2, y2):
        return f"{scenes.CLASSES.index(label)} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}"

    scenes.yolo(tmp_path / "yolo", line=in_pixels)
    rows = [
        f"{name},{c},{x1},{y1},{x2 - x1},{y2 - y1}\n" for name in SCENE for c, x1, y1, x2, y2 in SCENE[name]
    ]
    write(scenes.csv(tmp_path / "csv"), "file,class,xmin,ymin,xmax,ymax\nempty.jpg\n" + "".join(rows))
    for folder in ("yolo", "csv"):
        checked = check_dataset(tmp_path / folder)
        assert (alarms(checked), scene_of(checked.dataset)) == ({"box-convention": "error"}, SCENE)


def test_a_convention_that_cannot_be_told_is_not_guessed(tmp_path):
    document = coco_document()
    for n, entry in enumerate(document["annotations"]):
        entry["bbox"] = [0.3 + n / 50, 0.4, 0.2, 0.2]
    checked = check_dataset(scenes.coco(tmp_path, document))
    assert alarms(checked) == {"box-convention": "error"}
    assert checked.halted
    assert "tiny-object" in checked.not_checked[0].check


def test_one_box_away_from_its_mask_is_reported_and_left(tmp_path):
    checked = check_with(tmp_path, {"bbox": [20, 100, 40, 40]}, masks=True)
    assert alarms(checked) == {"box-mask-mismatch": "warning"}
    assert scene_of(checked.dataset)["b.jpg"][0] == ("dog", 20, 100, 60, 140)


def test_boxes_are_not_taken_from_masks_of_another_scale(tmp_path):
    document = coco_document(masks=True)
    for entry in document["annotations"]:
        entry["segmentation"] = [[value / 2 for value in entry["segmentation"][0]]]
    checked = check_dataset(scenes.coco(tmp_path, document))
    assert (alarms(checked), scene_of(checked.dataset)) == ({"box-mask-mismatch": "error"}, SCENE)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        ([[110, 100, 150, 140]], "only 2 points"),
        ([[110, 100, 150, 100, 150, 140, 110]], "odd number"),
        ([[110, 100, 150, math.nan, 150, 140]], "not finite"),
        ([[110, 100, 150, 100, 130, 100]], "without area"),
        ([[110, 100, 1e12, 100, 150, 140]], "far outside"),
        ([["a", "b"]], "not a list of numbers"),
        ({"size": [HEIGHT, WIDTH], "counts": [10, 20]}, "do not add up"),
        ({"size": [HEIGHT, WIDTH], "counts": "~~~"}, "cannot be decoded"),
        ({"size": [HEIGHT, WIDTH], "counts": [HEIGHT * WIDTH]}, "is empty"),
        ({"size": [WIDTH, HEIGHT], "counts": [5, HEIGHT * WIDTH - 5]}, "is 160x200, on an image of 200x160"),
        ({"counts": [1]}, "neither"),
        ("nowhere.png", "does not exist"),
    ],
)
def test_a_bad_mask_is_removed_and_its_box_kept(tmp_path, mask, words):
    checked = check_with(tmp_path, {"segmentation": mask}, masks=True)
    assert alarms(checked) == {"bad-mask": "warning", "missing-mask": "warning"}
    assert words in finding(checked, "bad-mask").items[0]
    assert scene_of(checked.dataset) == SCENE
    assert checked.dataset.objects.has_mask.tolist() == [True, True, False, True, True]


def test_the_sound_parts_of_a_mask_are_kept(tmp_path):
    checked = check_with(tmp_path, {"segmentation": [[1, 2, 3, 4], outline(110, 100, 150, 140)]}, masks=True)
    assert alarms(checked) == {"bad-mask": "warning"}
    assert checked.dataset.masks_of(1)[0].sum() == 1600


@pytest.mark.parametrize(
    ("damage", "rule", "words"),
    [
        (lambda path: path.unlink(), "missing-image", ""),
        (lambda path: path.write_bytes(path.read_bytes()[:-300]), "corrupt-image", "truncated"),
        (lambda path: path.write_text("<html>404</html>"), "corrupt-image", "web page"),
    ],
)
def test_an_image_that_cannot_be_opened_is_an_error(tmp_path, damage, rule, words):
    scenes.coco(tmp_path)
    damage(tmp_path / "images" / "b.jpg")
    checked = check_dataset(tmp_path)
    assert alarms(checked) == {rule: "error"}
    assert finding(checked, rule).items[0].startswith("b.jpg")
    assert words in finding(checked, rule).items[0]
    assert checked.annotations.counts() == (4, 5)
    assert list(scene_of(checked.dataset)) == ["a.jpg", "c.jpg", "empty.jpg"]


@pytest.mark.parametrize(
    ("stated", "real", "box", "repaired"),
    [
        ((200, 160), (100, 80), (70, 5, 98, 30), True),
        ((100, 80), (200, 160), (140, 10, 196, 60), True),
        ((200, 160), (400, 320), (140, 10, 196, 60), False),
    ],
)
def test_a_wrong_size_is_repaired_only_when_the_labels_fit_one_frame(tmp_path, stated, real, box, repaired):
    document = coco_document()
    document["images"][2] |= {"width": stated[0], "height": stated[1]}
    scenes.coco(tmp_path, document)
    photo(tmp_path / "images" / "c.jpg", real)
    checked = check_dataset(tmp_path)
    assert alarms(checked) == {"image-size": "error"}
    assert scene_of(checked.dataset)["c.jpg"] == [("cat", *box)]
    assert checked.outcomes[0].repaired == repaired


@pytest.mark.parametrize("export", [scenes.coco, scenes.via])
@pytest.mark.parametrize(
    ("stored", "orientation", "severity", "upright"),
    [
        ((HEIGHT, WIDTH), 6, "note", True),
        ((WIDTH, HEIGHT), 8, "warning", False),
        ((WIDTH, HEIGHT), 3, "warning", True),
    ],
)
def test_a_rotated_photo_is_opened_in_the_frame_of_its_labels(
    tmp_path, export, stored, orientation, severity, upright
):
    export(tmp_path)
    photo(next(tmp_path.rglob("a.jpg")), stored, orientation)
    checked = check_dataset(tmp_path)
    assert [(f.rule, f.severity) for f in checked.findings] == [("exif-rotation", severity)]
    image = checked.dataset.images[0]
    assert (image.upright, image.open().size, image.width) == (upright, (WIDTH, HEIGHT), WIDTH)
    assert scene_of(checked.dataset) == SCENE


def test_copies_of_images_and_annotations(tmp_path):
    document = coco_document()
    document["annotations"].append(document["annotations"][0] | {"id": 6})
    document["annotations"].append(document["annotations"][0] | {"id": 7, "category_id": 2})
    scenes.coco(tmp_path, document)
    shutil.copy(tmp_path / "images" / "a.jpg", tmp_path / "images" / "c.jpg")
    checked = check_dataset(tmp_path)
    assert alarms(checked) == {"duplicate-image": "warning", "duplicate-annotation": "warning"}
    assert finding(checked, "duplicate-annotation").items[0].endswith("the same as annotation 1")
    assert checked.dataset.objects.ids.tolist() == [1, 2, 7, 3, 4, 5]


def test_a_leak_is_found_under_another_name(tmp_path):
    for split in ("train", "valid"):
        scenes.coco(tmp_path / split)
    shutil.copy(tmp_path / "train" / "images" / "a.jpg", tmp_path / "valid" / "images" / "b.jpg")
    checked = check_dataset(tmp_path)
    assert alarms(checked) == {"split-leak": "warning"}
    assert finding(checked, "split-leak").items == (
        "b.jpg in valid/annotations/instances.json: in train as a.jpg",
    )


@pytest.mark.parametrize(
    ("name", "classes"), [("dog ", ("cat", "dog")), ("dog", ("cat", "dog")), ("Dog", ("cat", "dog", "Dog"))]
)
def test_class_names_are_merged_over_spaces_but_not_over_case(tmp_path, name, classes):
    document = coco_document()
    document["categories"].append({"id": 3, "name": name})
    checked = check_with(tmp_path, {"category_id": 3}, document=document)
    assert (alarms(checked), checked.dataset.classes) == ({"similar-class-names": "warning"}, classes)


def test_a_class_without_examples_is_a_note_and_one_that_only_train_lacks_a_warning(tmp_path):
    cats = {"a.jpg": [("cat", 10, 10, 60, 60)]}
    dogs = {"b.jpg": [("dog", 10, 10, 60 + n, 60) for n in range(10)]}
    scenes.photos(tmp_path)
    assert finding(
        check_dataset(write(tmp_path / "train.json", coco_document(cats))), "empty-class"
    ).items == ("dog",)
    write(tmp_path / "val.json", coco_document(dogs))
    assert alarms(check_dataset(tmp_path)) == {"empty-class": "warning"}


@pytest.mark.parametrize(
    ("crowds", "expected"),
    [([0], {}), ([1, 2], {"all-crowd": "warning"}), (range(5), {"all-crowd": "error"})],
)
def test_crowds_are_fine_until_they_are_all_there_is(tmp_path, crowds, expected):
    document = coco_document()
    for row in crowds:
        document["annotations"][row]["iscrowd"] = 1
    assert alarms(check_dataset(scenes.coco(tmp_path, document))) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"category_id": 0}, {"unknown-id": "error"}),
        ({"image_id": 99}, {"unknown-id": "warning"}),
        ({"id": 1}, {"annotation-ids": "warning"}),
        ({"bbox": [1, 2, 3]}, {"unreadable-annotations": "error"}),
    ],
)
def test_broken_references(tmp_path, changes, expected):
    checked = check_with(tmp_path, changes)
    assert (alarms(checked), checked.annotations.counts()) == (expected, (4, 5))


def test_a_dataset_of_negatives_alone_is_an_error(tmp_path):
    assert alarms(check_dataset(scenes.coco(tmp_path, coco_document({"a.jpg": []})))) == {
        "no-objects": "error"
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"keypoints": [0] * 9, "num_keypoints": 0}, {}),
        ({"keypoints": [120, 110, 2] * 2}, {"keypoint-count": "error"}),
        ({"num_keypoints": 0}, {"keypoint-count": "warning"}),
        ({"keypoints": [500, 110, 2, 120, 110, 7, math.nan, 110, 1]}, {"bad-keypoint": "warning"}),
    ],
)
def test_keypoint_faults(tmp_path, changes, expected):
    checked = check_with(tmp_path, changes, document=with_keypoints())
    assert alarms(checked) == expected
    assert checked.dataset.objects.has_keypoints[2] == ("keypoints" not in changes)


@pytest.mark.parametrize(
    ("names", "flip"),
    [
        (["nose", "left_eye", "right_eye"], (0, 2, 1)),
        (["EarRight", "tail", "EarLeft"], (2, 1, 0)),
        (["L_hip", "R_hip", "LKnee", "RKnee", "paw-l", "paw-r"], (1, 0, 3, 2, 5, 4)),
        (["topleft", "topright", "bottom left", "Bottom Right"], (1, 0, 3, 2)),
        (["leg", "reg", "bright spot", "cleft"], (0, 1, 2, 3)),
    ],
)
def test_flip_pairs_follow_from_the_names(names, flip):
    skeleton = Skeleton.named(names)
    assert (skeleton.flip, skeleton.unpaired) == (flip, ())


def test_a_side_without_a_partner_and_an_impossible_flip_order(tmp_path):
    checked = check_with(tmp_path, {}, document=with_keypoints(["left_ear", "rigth_ear"]))
    assert (alarms(checked), checked.findings[0].items) == ({"flip-pairs": "warning"}, ("left_ear",))
    for order in ([1, 2, 0], [0, 1, 2], [0, 1]):
        document = with_keypoints()
        document["categories"][0]["flip_idx"] = order
        assert alarms(check_with(tmp_path, {}, document=document)) == {"flip-pairs": "error"}


def test_what_is_too_small_depends_on_the_training_size(tmp_path):
    # A 17x17 box overlaps a 32x32 anchor by 0.28, and an 18x18 one by 0.32.
    document = coco_document({"a.jpg": [("cat", 0, 0, 17, 17), ("dog", 50, 50, 68, 68)]})
    path = scenes.coco(tmp_path, document)
    tiny = finding(check_dataset(path, image_size=HEIGHT), "tiny-object")
    assert (tiny.severity, len(tiny.items)) == ("warning", 1)
    assert check_dataset(path, image_size=2 * HEIGHT).findings == []


@pytest.mark.parametrize("seed", range(10))
def test_random_healthy_boxes_with_a_few_overhangs_are_never_taken_for_another_convention(tmp_path, seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, (120, 80), (rng.integers(3, 60), 2))
    boxes = np.hstack([low, low + rng.uniform(10, 80, low.shape)])
    boxes[: 1 + len(boxes) // 15, 2] = WIDTH + 5
    checked = check_dataset(
        scenes.coco(tmp_path, coco_document({"a.jpg": [("cat", *box) for box in boxes.tolist()]}))
    )
    assert alarms(checked) == {"box-outside-image": "warning"}


def test_an_image_whose_labels_fit_both_frames_follows_the_others_that_were_resized(tmp_path):
    scene = {"a.jpg": [("cat", 120, 70, 190, 150)], "b.jpg": [("dog", 10, 20, 60, 70)]}
    scenes.coco(tmp_path, coco_document(scene))
    for name in scene:
        photo(tmp_path / "images" / name, (100, 80))
    halved = {"a.jpg": [("cat", 60, 35, 95, 75)], "b.jpg": [("dog", 5, 10, 30, 35)]}
    assert scene_of(check_dataset(tmp_path).dataset) == halved
