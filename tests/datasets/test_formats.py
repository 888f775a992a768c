import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from tests.datasets import scenes
from tests.datasets.scenes import (
    EXPORTS,
    HEIGHT,
    SCENE,
    WIDTH,
    alarms,
    assert_reads_as_the_scene,
    finding,
    outline,
    scene_of,
    write,
    yolo_line,
)
from weightport import WeightportError
from weightport.datasets.ground_truth import own_image_ids
from weightport.datasets.keypoints import COCO_KEYPOINTS
from weightport.datasets.loading import check_dataset

RESAVED = {
    "as it is": str.encode,
    "byte-order mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "old Mac line ends, blank lines": lambda text: ("\n" + text + "\n\n").replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("export", EXPORTS)
def test_every_format_gives_the_same_scene_however_it_is_saved(tmp_path, export, resave):
    export(tmp_path)
    for path in [path for path in tmp_path.rglob("*.*") if path.suffix != ".jpg"]:
        path.write_bytes(RESAVED[resave](path.read_text()))
        path.with_name("._" + path.name).write_bytes(b"\0\5\26\7")
    write(tmp_path / "__MACOSX" / "annotations.json", "not json")
    write(tmp_path / "README.txt", "Photos of pets.")
    write(tmp_path / "tool" / "settings.json", '{"theme": ')

    checked = assert_reads_as_the_scene(tmp_path)

    assert checked.annotations.counts() == (4, 5)
    assert checked.dataset.classes == ("cat", "dog")


@pytest.mark.parametrize("export", EXPORTS)
def test_a_file_means_that_file_alone(tmp_path, export):
    scene = scene_of(check_dataset(export(tmp_path)).dataset)
    one_file_an_image = export in (scenes.voc, scenes.yolo, scenes.labelme)
    assert scene == ({"a.jpg": SCENE["a.jpg"]} if one_file_an_image else SCENE)


@pytest.mark.parametrize("export", [scenes.coco, scenes.voc, scenes.cvat, scenes.labelme, scenes.via])
def test_a_file_cut_short_is_named(tmp_path, export):
    path = export(tmp_path)
    path.write_text(path.read_text()[:-40])
    with pytest.raises(WeightportError, match=f"{path.name} (ends too early|is not valid)"):
        check_dataset(path)


def test_one_damaged_file_among_many_is_an_error(tmp_path):
    scenes.voc(tmp_path).write_text("")
    unreadable = finding(check_dataset(tmp_path), "unreadable-annotations")
    assert (unreadable.severity, unreadable.items) == ("error", ("Annotations/a.xml is empty",))


def test_xml_entities_are_refused(tmp_path):
    path = write(tmp_path / "a.xml", '<!DOCTYPE a [<!ENTITY e "cat">]><annotation>&e;</annotation>')
    with pytest.raises(WeightportError, match="declares XML entities"):
        check_dataset(path)


def test_coco_ids_may_be_text_and_have_gaps_and_numbers_may_be_quoted(tmp_path):
    document = scenes.coco_document()
    for image in document["images"]:
        image["id"] = (image["id"] - 1) * 7
    document["categories"] = [{"id": 90, "name": "dog"}, {"id": "0", "name": "cat"}]
    for entry in document["annotations"]:
        entry |= {
            "image_id": str((entry["image_id"] - 1) * 7),
            "category_id": (entry["category_id"] - 1) * 90.0,
        }
        entry |= {"bbox": [str(value).replace(".", ",") for value in entry["bbox"]], "iscrowd": "0"}
    dataset = assert_reads_as_the_scene(scenes.coco(tmp_path, document)).dataset
    assert dataset.class_ids == (0, 90)
    assert [image.id for image in dataset.images] == [0, 7, 14, 21]
    assert not dataset.objects.crowd.any()


def test_coco_masks_of_every_kind_decode_to_the_same_pixels(tmp_path):
    from pycocotools import mask as coco_mask

    plane = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    plane[20:50, 10:40] = 1
    runs = [10 * HEIGHT + 20, *[30, HEIGHT - 30] * 29, 30, (WIDTH - 40) * HEIGHT + HEIGHT - 50]
    Image.fromarray(plane * 255).save(scenes.photo(tmp_path / "images" / "masks" / "m.png"))
    kinds = [
        [outline(10, 20, 40, 50)],
        outline(10, 20, 40, 50),
        {"size": [HEIGHT, WIDTH], "counts": runs},
        {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(plane)["counts"].decode()},
        "masks\\m.png",
    ]
    for kind in kinds:
        document = scenes.coco_document()
        document["annotations"] = [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": kind}]
        dataset = check_dataset(scenes.coco(tmp_path, document)).dataset
        assert dataset.objects.boxes.tolist() == [[10, 20, 40, 50]]
        np.testing.assert_array_equal(dataset.masks_of(0), plane[None])


def test_voc_corners_count_from_one_and_parts_are_not_objects(tmp_path):
    path = scenes.voc(tmp_path)
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    part = f"<part><name>head</name>{corners(5, 5, 9, 9)}</part>"
    whole, from_zero = corners(1, 1, WIDTH, HEIGHT), corners(0, 0, 30, 40)
    objects = f"<object><name>cat</name>{part}{whole}</object><object><name>dog</name>{from_zero}</object>"
    write(path, f"<annotation><filename>renamed.jpg</filename>{objects}</annotation>")
    assert scene_of(check_dataset(path).dataset) == {
        "a.jpg": [("cat", 0, 0, 200, 160), ("dog", 0, 0, 30, 40)]
    }


@pytest.mark.parametrize(
    ("images", "labels", "config"),
    [
        ("train/images", "train/labels", "train: ../train/images\n"),
        ("train/images", "train/labels", "train: train\\images\n"),
        ("images/train", "labels/train", "path: /home/someone/pets\ntrain: images/train\ntest:\n"),
        ("images/train", "labels/train", "train: C:\\data\\pets\\images\\train\n"),
        ("pets/images/train", "pets/labels/train", "path: ../datasets/pets\ntrain: [images/train]\n"),
        ("images", "labels", "train: list.txt\n"),
        ("train", "train", "train: train\n"),
        ("images/train", "labels/train", ""),
        ("images", "labels", None),
        ("obj_train_data", "obj_train_data", None),
    ],
)
def test_yolo_folders_are_found_in_every_usual_layout(tmp_path, images, labels, config):
    scenes.yolo(tmp_path, images, labels, config=config)
    write(tmp_path / "list.txt", "".join(f"./images/{name}\n" for name in SCENE))
    if config is None:
        write(tmp_path / labels / "classes.txt", "cat\ndog\n")
    assert_reads_as_the_scene(tmp_path)
    if config:
        assert_reads_as_the_scene(tmp_path / "data.yaml")


def write_yolo_images(folder, names, config):
    for name in names:
        for path in (
            (image := folder / "images" / name),
            (labels := (folder / "labels" / name).with_suffix(".txt")),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((64, 64), 50).save(image)
        labels.write_text("0 0.5 0.5 0.5 0.5\n")
    if config:
        (folder / "data.yaml").write_text("train: images\nnames: [cat]\n")
    return check_dataset(folder)


@pytest.mark.parametrize("config", [False, True])
def test_a_yolo_image_may_have_two_extensions(tmp_path, config):
    checked = write_yolo_images(tmp_path, ["a.png.jpg", "b.jpg"], config)
    assert [len(checked.dataset.objects_of(index).boxes) for index in range(2)] == [1, 1]
    assert "missing-image" not in {finding.rule for finding in checked.findings}


def test_namesakes_in_two_folders_get_ids_of_their_own(tmp_path):
    ids = own_image_ids(write_yolo_images(tmp_path, ["x/1.jpg", "y/1.jpg", "y/2.jpg"], True).dataset)
    assert len(set(ids)) == 3 and "2" in ids


def test_yolo_classes_without_names_are_numbered(tmp_path):
    scenes.yolo(tmp_path, config=None)
    assert check_dataset(tmp_path).dataset.classes == ("0", "1")


def test_yolo_names_that_yaml_would_take_for_other_things_stay_text(tmp_path):
    scenes.yolo(tmp_path)
    write(tmp_path / "data.yaml", "train: images/train\nnames:\n  1: 1.10\n  0: no\n")
    assert check_dataset(tmp_path).dataset.classes == ("no", "1.10")


def test_yolo_polygons(tmp_path):
    def line(label, *box):
        points = np.array(outline(*box)) / ([WIDTH, HEIGHT] * 4)
        return " ".join(map(str, [scenes.CLASSES.index(label), *points]))

    scenes.yolo(tmp_path, line=line)
    dataset = assert_reads_as_the_scene(tmp_path).dataset
    assert dataset.tasks == ("box", "mask")
    assert dataset.masks_of(0)[1].sum() == 70 * 80


@pytest.mark.parametrize(
    "config", ["kpt_shape: [2, 3]\nflip_idx: [1, 0]\n", "kpt_shape: [2, 2]\n", "", "# 2, 2\n"]
)
def test_yolo_poses(tmp_path, config):
    def line(label, x1, y1, x2, y2):
        point = f"{x1 / WIDTH} {y2 / HEIGHT}"
        return yolo_line(label, x1, y1, x2, y2) + (
            f" {point} 0 0" if "2, 2" in config else f" {point} 2 0 0 0"
        )

    scenes.yolo(tmp_path, line=line, config="train: images/train\n" + config)
    dataset = assert_reads_as_the_scene(tmp_path).dataset
    np.testing.assert_allclose(dataset.objects.keypoints[0], [[10, 80, 2], [0, 0, 0]])
    assert dataset.skeleton.flip == ((1, 0) if "flip_idx" in config else (0, 1))


def test_yolo_people_get_cocos_names_and_sigmas(tmp_path):
    flip = "[0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]"
    config = f"train: images/train\nkpt_shape: [17, 3]\nflip_idx: {flip}\n"
    scenes.yolo(tmp_path, line=lambda *one: yolo_line(*one) + " 0.5 0.5 2" * 17, config=config)
    assert check_dataset(tmp_path).dataset.skeleton.names == COCO_KEYPOINTS


@pytest.mark.parametrize(
    ("line", "rule", "cause"),
    [
        ("0 0.5 0.5 0.2", "unreadable-annotations", "4 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.93", "unreadable-annotations", "score"),
        ("cat 0.5 0.5 0.2 0.2", "unreadable-annotations", "'cat' is not a number"),
        ("2 0.5 0.5 0.2 0.2", "unknown-id", "class 2"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, rule, cause):
    path = scenes.yolo(tmp_path)
    write(path, path.read_text() + line)
    checked = check_dataset(tmp_path)
    assert alarms(checked) == {rule: "error"}
    assert re.search(f"a.jpg, line 3 in labels/train/a.txt: .*{cause}", finding(checked, rule).items[0])
    assert checked.annotations.counts() == (4, 6)


def test_cvat_shapes(tmp_path):
    shapes = """
        <polygon label="cat" points="10,10;30,10;30,30;10,30" group_id="4"/>
        <polygon label="cat" points="50,10;70,10;70,30;50,30" group_id="4"/>
        <box label="dog" xtl="100" ytl="60" xbr="160" ybr="80" rotation="90"/>
        <ellipse label="dog" cx="40" cy="100" rx="20" ry="10"/>
        <mask label="cat" rle="1, 4, 1" left="150" top="120" width="3" height="2"/>
        <points label="dog" points="130,50;131,90"/>
        <tag label="outdoors"/>"""
    dataset = check_dataset(scenes.cvat(tmp_path, shapes)).dataset
    assert scene_of(dataset)["empty.jpg"] == [
        ("cat", 10, 10, 70, 30),
        ("dog", 120, 40, 140, 100),
        ("dog", 20, 90, 60, 110),
        ("cat", 150, 120, 153, 122),
    ]
    masks = dataset.masks_of(3)
    assert masks[0].sum() == 800
    assert masks[3, 120:122, 150:153].tolist() == [[0, 1, 1], [1, 1, 0]]
    assert dataset.objects_of(3).keypoints[1].tolist() == [[130, 50, 2], [131, 90, 2]]


def test_cvat_skeletons_and_tracks(tmp_path):
    scenes.photo(tmp_path / "images" / "frame_000007.PNG")
    points = (
        '<points label="left_ear" points="10,20" occluded="1"/><points label="right_ear" points="50,70"/>'
    )
    frames = f'<skeleton frame="7">{points}</skeleton><skeleton frame="8" outside="1">{points}</skeleton>'
    write(
        tmp_path / "annotations.xml", f'<annotations><track id="0" label="cat">{frames}</track></annotations>'
    )
    dataset = check_dataset(tmp_path).dataset
    assert scene_of(dataset) == {"frame_000007.PNG": [("cat", 10, 20, 50, 70)]}
    assert dataset.objects.keypoints.tolist() == [[[10, 20, 1], [50, 70, 2]]]
    assert dataset.skeleton.flip == (1, 0)


def test_labelme_shapes(tmp_path):
    patch = io.BytesIO()
    Image.new("L", (4, 3), 1).save(patch, "PNG")
    shapes = [
        {"label": "cat", "points": [[10, 10], [40, 10], [10, 50]], "group_id": 0},
        {"label": "nose", "points": [[150, 150]], "shape_type": "point", "group_id": 0},
        {"label": "dog", "points": [[100, 100], [103, 104]], "shape_type": "circle"},
        {
            "label": "dog",
            "points": [[7, 8], [10, 10]],
            "shape_type": "mask",
            "mask": base64.b64encode(patch.getvalue()).decode(),
        },
        {"label": "dog", "points": [[0, 0], [9, 9]], "shape_type": "line"},
    ]
    scenes.labelme(tmp_path, shapes)
    checked = check_dataset(tmp_path)
    assert scene_of(checked.dataset)["empty.jpg"] == [
        ("cat", 10, 10, 40, 50),
        ("dog", 95, 95, 105, 105),
        ("dog", 7, 8, 11, 11),
    ]
    assert checked.dataset.objects_of(3).keypoints[0].tolist() == [[150, 150, 2]]
    assert finding(checked, "unreadable-annotations").items == ("empty.jpg, shape 5 in empty.json: a line",)


def test_via_1_regions_and_the_attribute_taken_for_the_class(tmp_path):
    scenes.photos(tmp_path)
    shape = {"name": "polygon", "all_points_x": [10, 40, 10], "all_points_y": [10, 10, 50]}
    region = {"shape_attributes": shape, "region_attributes": {"quality": "good", "Label": {"cat": True}}}
    checked = check_dataset(
        write(tmp_path / "v.json", {"a.jpg1": {"filename": "a.jpg", "regions": {"0": region}}})
    )
    assert scene_of(checked.dataset) == {"a.jpg": [("cat", 10, 10, 40, 50)]}
    assert "`Label` was taken, and not `quality`" in finding(checked, "annotation-source").items[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.json", '[{"image_id": 1, "score": 0.5}]', "COCO results"),
        ("c.json", '{"images": [], "annotations": [{"image_id": 1, "caption": "a cat"}]}', "captions"),
        ("e.json", "", "is empty"),
        ("p.json", '[{"img": "a.jpg", "rot_mat": [], "category": ""}]', "entry 1 has no `category`"),
        ("t.json", '{"images": [1, ]}', "line 1.*comma"),
        ("n.json", "[" * 100_000, "nested too deeply"),
        ("t.csv", "name,age\nTom,3\n", "a table needs filename"),
        ("t.xlsx", "PK\3\4", "save it as CSV"),
        ("data.yaml", "nc: 3\nnames: [a, b]\n", "`nc: 3` and 2 names"),
        ("data.yaml", "train: nowhere\nnames: [a, b]\n", "no folder of images"),
    ],
)
def test_what_is_not_a_dataset_is_named_for_what_it_is(tmp_path, name, content, cause):
    with pytest.raises(WeightportError, match=cause):
        check_dataset(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "encoding", "read_as"),
    [
        ("Käse", "cp1252", "Käse"),
        ("Ka\u0308se ", "utf-8", "Käse"),
        ("кошка", "cp1251", None),
        ("Größe", "cp1252", "Größe"),
        ("熊猫", "gbk", None),
        ("狗", "gbk", None),
    ],
)
def test_class_names_are_decoded_or_refused(tmp_path, name, encoding, read_as):
    path = scenes.csv(tmp_path)
    path.write_bytes(path.read_text().replace("cat", name).encode(encoding))
    checked = check_dataset(path)
    assert alarms(checked) == ({} if read_as else {"similar-class-names": "error"})
    assert not read_as or read_as in checked.dataset.classes


@pytest.mark.parametrize("saved_as", ["gbk", "utf-8"])
@pytest.mark.parametrize("name", ["熊猫", "猫"])  # in GBK, the second is also valid UTF-8
def test_an_xml_declaration_names_the_encoding_unless_it_is_stale(tmp_path, name, saved_as):
    path = scenes.voc(tmp_path)
    text = '<?xml version="1.0" encoding="GBK"?>' + path.read_text().replace("cat", name)
    path.write_bytes(text.encode(saved_as))
    assert check_dataset(path).dataset.classes == ("dog", name)


def test_roboflows_parent_category_is_not_a_class(tmp_path):
    document = scenes.coco_document()
    document["categories"] = [{"id": 0, "name": "cat", "supercategory": "none"}] + [
        category | {"supercategory": "cat"} for category in document["categories"]
    ]
    assert assert_reads_as_the_scene(scenes.coco(tmp_path, document)).dataset.class_ids == (1, 2)


def test_a_yolo_name_list_may_be_in_capitals_and_hold_a_hash(tmp_path):
    scenes.yolo(tmp_path, config=None)
    write(tmp_path / "classes.TXT", "#\n@\n")
    assert check_dataset(tmp_path).dataset.classes == ("#", "@")


def test_yolo_labels_are_found_behind_many_negatives(tmp_path):
    labels = scenes.yolo(tmp_path, config=None).parent
    for n in range(201):
        write(labels / f"{n}.txt", "")
    assert check_dataset(tmp_path).annotations.counts() == (205, 5)


def test_a_yaml_that_is_a_broken_link_is_named(tmp_path):
    scenes.coco(tmp_path)
    (tmp_path / "data.yaml").symlink_to("nowhere")
    assert finding(check_dataset(tmp_path), "unreadable-annotations").items == (
        "data.yaml is not a regular file",
    )


def test_keypoints_are_matched_across_classes_however_an_accent_is_stored(tmp_path):
    document = scenes.coco_document()
    for category, name in zip(document["categories"], ("t\u00eate", "te\u0302te "), strict=True):
        category["keypoints"] = [name]
    for entry in document["annotations"]:
        entry["keypoints"] = [*entry["bbox"][:2], 2]
    assert check_dataset(scenes.coco(tmp_path, document)).dataset.skeleton.names == ("t\u00eate",)
