"""Finding images and splits, and dividing them for training."""

import json
import shutil

import pytest

from tests.datasets import scenes
from tests.datasets.scenes import (
    SCENE,
    alarms,
    assert_reads_as_the_scene,
    coco_document,
    finding,
    photo,
    photos,
    write,
)
from weightport import WeightportError
from weightport.datasets.loading import check_dataset, evaluation_data, training_data
from weightport.datasets.parsing.splits import split_of

MANY = {f"{n}.jpg": [(scenes.CLASSES[n % 2], 10, 10, 60 + n, 70)] for n in range(20)}


def part(first, last):
    return dict(list(MANY.items())[first:last])


def names(dataset):
    return [image.name for image in dataset.images]


def write_splits(root, **splits):
    photos(root / "images", MANY)
    for split, scene in splits.items():
        write(root / "annotations" / f"instances_{split}.json", coco_document(scene))
    return root


@pytest.mark.parametrize(
    "spell",
    [
        "C:\\Users\\someone\\pets\\images\\{}.jpg",
        "/home/someone/other/{}.jpg",
        "..\\images\\{}.jpg",
        "images/{}.jpg",
        "{}.png",
        "{}.JPG",
        "{}",
    ],
)
def test_images_are_found_however_they_are_spelt(tmp_path, spell):
    document = coco_document()
    for image in document["images"]:
        image["file_name"] = spell.format(image["file_name"][:-4])
    path = scenes.coco(tmp_path, document)
    for dataset in (tmp_path, path, path.parent):
        assert_reads_as_the_scene(dataset)


def test_images_may_be_spread_over_folders_beside_masks_of_the_same_names(tmp_path):
    for n, name in enumerate(SCENE):
        photo(tmp_path / "photos" / f"day {n}" / name)
        photo(tmp_path / "masks" / name)
    checked = assert_reads_as_the_scene(write(tmp_path / "labels.json", coco_document()))
    assert all("photos" in image.path for image in checked.dataset.images)


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    for split in ("train", "val"):
        photos(tmp_path / f"{split}2017")
        write(tmp_path / "annotations" / f"instances_{split}2017.json", coco_document())
    (tmp_path / "val2017" / "b.jpg").unlink()
    checked = check_dataset(tmp_path)
    assert finding(checked, "missing-image").items == ("b.jpg in annotations/instances_val2017.json",)
    assert all(image.split in image.path.split("/")[-2] for image in checked.dataset.images)
    assert checked.annotations.counts() == (8, 10)


def test_images_of_a_neighbouring_dataset_are_not_taken(tmp_path):
    photos(tmp_path / "theirs" / "images")
    checked = check_dataset(write(tmp_path / "ours" / "labels.json", coco_document()))
    assert alarms(checked) == {"missing-image": "error"}
    assert checked.not_checked[0].reason == "no image was found"


def test_two_equally_likely_folders_of_different_pictures_are_refused(tmp_path):
    photos(tmp_path / "left")
    photos(tmp_path / "right")
    with pytest.raises(WeightportError, match="could be those in left or those in right"):
        check_dataset(write(tmp_path / "labels.json", coco_document()))


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("annotations/instances_val2017.json", "val"),
        ("valid/_annotations.coco.json", "val"),
        ("train/test_export.json", "train"),
        ("pix3d_s1_test.json", "test"),
        ("image_info_test-dev2017.json", "test"),
        ("train_val.csv", "trainval"),
        ("myTrainSet/labels.csv", "train"),
        ("interval/latest.json", "all"),
        ("dev/labels.json", "val"),
    ],
)
def test_splits_are_told_by_whole_words(path, split):
    assert split_of(path) == split


def test_of_several_formats_one_is_taken_and_named(tmp_path):
    scenes.coco(tmp_path / "as coco")
    scenes.voc(tmp_path / "as voc")
    shutil.copytree(tmp_path / "as coco" / "images", tmp_path / "as voc" / "JPEGImages", dirs_exist_ok=True)
    checked = assert_reads_as_the_scene(tmp_path)
    note = finding(checked, "annotation-source")
    assert "instances.json (COCO" in note.message
    assert note.items == ("as voc/Annotations (Pascal VOC, 5 objects)",)
    assert checked.annotations.counts() == (4, 5)


def test_the_task_chooses_between_files_on_the_same_images(tmp_path):
    scenes.coco(tmp_path)
    write(tmp_path / "annotations" / "outlines.json", coco_document(masks=True))
    assert training_data(tmp_path).train.tasks == ("box",)
    assert training_data(tmp_path, task="mask").train.tasks == ("box", "mask")


def test_finetune_ignores_trainval_and_neither_uses_nor_checks_test(tmp_path):
    write_splits(tmp_path, train=part(0, 10), val=part(10, 15), trainval=part(0, 15), test=part(15, 20))
    assert check_dataset(tmp_path).annotations.counts() == (20, 20)
    (tmp_path / "images" / "17.jpg").write_bytes(b"")
    data = training_data(tmp_path)
    assert (names(data.train), names(data.val), alarms(data)) == (list(part(0, 10)), list(part(10, 15)), {})
    assert alarms(evaluation_data(tmp_path, "test")) == {"corrupt-image": "error"}


def test_trainval_beside_val_gives_up_the_validation_images(tmp_path):
    data = training_data(write_splits(tmp_path, trainval=MANY, val=part(15, 20)))
    assert (names(data.train), names(data.val), alarms(data)) == (list(part(0, 15)), list(part(15, 20)), {})


def test_voc_lists_give_the_splits(tmp_path):
    scenes.voc(tmp_path, part(0, 6))
    for split, text in {
        "train": "0\n1\n2\n",
        "val": "3\r\n4\r\n",
        "trainval": "0\n1\n2\n3\n4",
        "cat_val": "0 -1",
    }.items():
        write(tmp_path / "ImageSets" / "Main" / f"{split}.txt", text)
    data = training_data(tmp_path)
    assert (names(data.train), names(data.val)) == (["0.jpg", "1.jpg", "2.jpg"], ["3.jpg", "4.jpg"])
    assert finding(data, "validation-split").items == ("5.jpg",)


def test_an_image_in_two_splits_counts_once_and_is_a_leak(tmp_path):
    checked = check_dataset(write_splits(tmp_path, train=part(0, 12), val=part(10, 15)))
    assert checked.annotations.counts() == (15, 15)
    assert [item.split()[0] for item in finding(checked, "split-leak").items] == ["10.jpg", "11.jpg"]


def test_the_hold_out_is_seeded_announced_and_found_again_by_evaluate(tmp_path):
    write_splits(tmp_path, train=MANY)
    data = training_data(tmp_path, seed=3)
    assert len(data.val) == 3
    assert sorted(names(data.train) + names(data.val)) == sorted(MANY)
    assert "3 of 20 training images are held out (seed 3)" in finding(data, "validation-split").message
    assert names(evaluation_data(tmp_path, "val", seed=3).dataset) == names(data.val)
    assert names(training_data(tmp_path, seed=4).val) != names(data.val)


@pytest.mark.parametrize("seed", range(6))
def test_the_hold_out_keeps_copies_together_and_every_class_in_train(tmp_path, seed):
    scene = {name: [("dog" if name == "4.jpg" else "cat", 10, 10, 60, 70)] for name in part(0, 5)}
    write_splits(tmp_path, train=scene)
    shutil.copy(tmp_path / "images" / "0.jpg", tmp_path / "images" / "1.jpg")
    held = names(training_data(tmp_path, seed=seed).val)
    assert held in (["0.jpg", "1.jpg"], ["2.jpg"], ["3.jpg"])


def test_val_from_another_dataset_is_matched_by_class_name(tmp_path):
    document = coco_document()
    document["categories"] = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    data = training_data(write_splits(tmp_path / "a", train=MANY), scenes.coco(tmp_path / "b", document))
    assert data.train.classes == data.val.classes == ("cat", "dog")
    assert [found[0] for found in scenes.scene_of(data.val)["a.jpg"]] == ["dog", "cat"]
    assert len(data.train) == 20


def test_evaluation_keeps_the_ids_of_its_own_file(tmp_path):
    write_splits(tmp_path, train=part(0, 10))
    document = coco_document(part(10, 20))
    document["categories"] = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    write(tmp_path / "annotations" / "instances_val.json", document)
    dataset = evaluation_data(tmp_path).dataset
    assert dict(zip(dataset.classes, dataset.class_ids, strict=True)) == {"cat": 2, "dog": 1}


def test_a_test_split_is_trained_on_only_when_it_is_pointed_at(tmp_path):
    photos(tmp_path / "test", MANY)
    path = write(tmp_path / "test" / "_annotations.coco.json", coco_document(MANY))
    with pytest.raises(WeightportError, match="no training split, only test"):
        training_data(tmp_path)
    assert len(training_data(path).train) == len(training_data(path.parent).train) == 17


def test_an_unknown_split_lists_the_real_ones(tmp_path):
    with pytest.raises(WeightportError, match="Choose among: train, val"):
        evaluation_data(write_splits(tmp_path, train=part(0, 10), val=part(10, 20)), "test")


def test_images_that_nothing_lists_are_noted(tmp_path):
    scenes.voc(tmp_path).unlink()
    assert finding(check_dataset(tmp_path), "unlisted-image").items == ("JPEGImages/a.jpg",)


def test_files_of_one_name_for_train_and_val_are_told_apart(tmp_path):
    train, val = (scenes.coco(tmp_path / split) for split in ("train", "valid"))
    assert alarms(training_data(train, val)) == {}


def test_darknets_lists_outweigh_a_word_in_the_folders_name(tmp_path):
    scenes.yolo(tmp_path, "obj_train_data", "obj_train_data", config=None)
    write(tmp_path / "train.txt", "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg\n")
    write(tmp_path / "valid.txt", "data\\obj_train_data\\c.jpg\n")
    assert names(training_data(tmp_path).val) == ["c.jpg"]


@pytest.mark.parametrize(
    ("split", "expected"), [("test", {}), ("val", {"unreadable-annotations": "warning"})]
)
def test_a_split_that_the_yaml_lists_in_vain(tmp_path, split, expected):
    scenes.yolo(tmp_path, config=f"train: images/train\n{split}: ../{split}/images\n")
    assert alarms(check_dataset(tmp_path)) == expected
    assert alarms(training_data(tmp_path)) == expected


def test_bitmaps_of_one_name_and_size_in_two_folders_are_not_copies(tmp_path):
    for video in ("morning", "evening"):
        photo(tmp_path / video / "frame1.bmp")
        write(tmp_path / video / "labels.csv", "frame1.bmp,10,20,60,80,cat\n")
    checked = check_dataset(tmp_path)
    assert (checked.annotations.counts(), checked.findings) == ((2, 2), [])


def test_labels_that_a_second_file_gives_for_the_same_images_are_named(tmp_path):
    photos(tmp_path / "images", part(0, 8))
    write(tmp_path / "first.json", coco_document(part(0, 5)))
    write(tmp_path / "second.json", coco_document(part(4, 8)))
    checked = check_dataset(tmp_path)
    assert checked.annotations.counts() == (8, 8)
    assert finding(checked, "annotation-source").items == ("part of second.json (COCO, 1 object)",)


def test_one_file_for_all_splits_finds_namesakes_in_the_folder_of_each(tmp_path):
    listed = [("train", "1.jpg"), ("train", "2.jpg"), ("train", "3.jpg"), ("val", "1.jpg"), ("val", "2.jpg")]
    for split, name in listed[:-1]:
        photo(tmp_path / "images" / split / name)
    rows = "".join(f"{split},{name},cat,10,20,60,80\n" for split, name in listed)
    checked = check_dataset(write(tmp_path / "labels.csv", "split,file,class,xmin,ymin,xmax,ymax\n" + rows))
    assert [tuple(image.path.split("/")[-2:]) for image in checked.dataset.images] == listed[:-1]
    assert alarms(checked) == {"missing-image": "error"}


def test_one_coco_file_for_all_splits_finds_namesakes_in_the_folder_of_each(tmp_path):
    listed = [("train", "1.jpg"), ("train", "2.jpg"), ("val", "1.jpg")]
    for split, name in listed:
        photo(tmp_path / "images" / split / name)
    images = [{"id": n, "file_name": name, "split": split} for n, (split, name) in enumerate(listed)]
    objects = [{"id": n, "image_id": n, "category_id": 1, "bbox": [10, 20, 50, 60]} for n in range(3)]
    document = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "cat"}]}
    checked = check_dataset(write(tmp_path / "labels.json", json.dumps(document)))
    assert [tuple(image.path.split("/")[-2:]) for image in checked.dataset.images] == listed


def test_a_validation_split_may_be_drawn_from_the_training_folder(tmp_path):
    for path in ("train/1.jpg", "train/2.jpg", "test/1.jpg", "test/2.jpg"):
        photo(tmp_path / path)
    text = "split,file,class,xmin,ymin,xmax,ymax\ntrain,1.jpg,cat,10,20,60,80\nval,2.jpg,cat,10,20,60,80\n"
    write(tmp_path / "train.csv", text)
    assert training_data(tmp_path).val.images[0].path.endswith("train/2.jpg")


@pytest.mark.parametrize(
    ("split", "load"), [("train", training_data), ("test", lambda data: evaluation_data(data, "test"))]
)
def test_a_split_whose_file_is_damaged_is_not_merely_called_absent(tmp_path, split, load):
    write_splits(tmp_path, val=MANY)
    write(tmp_path / "annotations" / f"instances_{split}.json", '{"images": [')
    with pytest.raises(WeightportError, match=f"instances_{split}.json ends too early"):
        load(tmp_path)


def test_trainval_images_that_train_lacks_are_not_left_out_in_silence(tmp_path):
    data = training_data(write_splits(tmp_path, train=part(0, 5), val=part(5, 10), trainval=part(10, 20)))
    assert finding(data, "validation-split").items == tuple(part(10, 20))
