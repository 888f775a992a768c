"""Fields that change what a label means: splits, angles, notations, and images or masks in other places."""

import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask

import weightport
from tests.support.cli import run
from weightport.datasets.loading import check_dataset, evaluation_data, training_data
from weightport.datasets.masks import Patch, decode_patch, encode_patch

NAMES = [f"im{n}" for n in range(6)]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(folder / name)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def photo(shade=0, size=(320, 240)):
    return np.full((*size[::-1], 3), shade, np.uint8)


def photos(place=""):
    return {f"{place}{name}.png": photo(n) for n, name in enumerate(NAMES)}


def voc(name, inside="<bndbox><xmin>60</xmin><ymin>110</ymin><xmax>260</xmax><ymax>130</ymax></bndbox>"):
    return f"<annotation><filename>{name}</filename><object><name>pen</name>{inside}</object></annotation>"


def coco(names, **fields):
    return {
        "images": [{"id": n, "file_name": name, "width": 320, "height": 240} for n, name in enumerate(names)],
        "annotations": [
            {"id": n + 1, "image_id": n, "category_id": 1, "bbox": [60, 110, 200, 20], **fields}
            for n in range(len(names))
        ],
        "categories": [{"id": 1, "name": "pen"}],
    }


def table(names):
    return "filename,class,xmin,ymin,xmax,ymax\n" + "".join(
        f"{name}.png,pen,60,110,260,130\n" for name in names
    )


def rules(checked, *severities):
    return {f.rule for f in checked.findings if f.severity in (severities or ("error", "warning"))}


VOC = photos() | {f"{name}.xml": voc(f"{name}.png") for name in NAMES}
COCO = photos("images/") | {"annotations.json": coco([f"{name}.png" for name in NAMES])}
IN_FOLDERS = [f"{'train' if n < 4 else 'test'}/{name}.png" for n, name in enumerate(NAMES)]
SPLIT_OF = {name: "train" if n < 4 else "test" for n, name in enumerate(NAMES)}
SPLITS = {
    "CSVs beside VOC files": VOC
    | {"train_labels.csv": table(NAMES[:4]), "test_labels.csv": table(NAMES[4:])},
    "CSVs beside COCO": COCO | {"train.csv": table(NAMES[:4]), "test.csv": table(NAMES[4:])},
    "lists beside COCO": COCO
    | {"splits/train.txt": "\n".join(NAMES[:4]), "splits/test_list.txt": "im4.png\nx/im5.png"},
    "tables of names": VOC
    | {"train.csv": "\n".join(["filename", *NAMES[:4]]), "test.csv": "filename\nim4\nim5"},
    "a column": COCO | {"splits.csv": "id;split\n" + "".join(f"{n};{s}\n" for n, s in SPLIT_OF.items())},
    "json lists": VOC | {"split.json": {"train": NAMES[:4], "test": NAMES[4:]}},
    "full-width letters": COCO | {"splits.json": SPLIT_OF | {"im5": "\uff54\uff45\uff53\uff54"}},
    "json values": COCO | {"splits.json": SPLIT_OF},
    "image folders": {name: photo(n) for n, name in enumerate(IN_FOLDERS)} | {"all.json": coco(IN_FOLDERS)},
    "VIA attributes": photos()
    | {
        "via.json": [
            {
                "filename": f"{name}.png",
                "file_attributes": {"split": split},
                "regions": [
                    {"shape_attributes": {"name": "rect", "x": 9, "y": 9, "width": 90, "height": 90}}
                ],
            }
            for name, split in SPLIT_OF.items()
        ]
    },
}


@pytest.mark.parametrize("how", SPLITS)
def test_a_split_is_kept_however_it_is_stated(tmp_path, how):
    checked = check_dataset(write(tmp_path, SPLITS[how]))
    assert {image.path[-7:-4]: image.split for image in checked.dataset.images} == SPLIT_OF
    assert (len(checked.dataset.objects), rules(checked)) == (6, set())


@pytest.mark.parametrize("how", ["CSVs beside COCO", "lists beside COCO", "image folders"])
def test_lost_labels_stop_training_and_scoring_where_the_split_is_stated_elsewhere(tmp_path, how):
    file = "all.json" if how == "image folders" else "annotations.json"
    document = json.loads(json.dumps(SPLITS[how][file]))
    document["annotations"] += [document["annotations"][n] | {"id": 10 + n, "category_id": 2} for n in (0, 5)]
    write(tmp_path, SPLITS[how] | {file: document})
    assert rules(training_data(tmp_path), "error") == {"unknown-id"}
    assert rules(evaluation_data(tmp_path, "test"), "error") == {"unknown-id"}


def test_a_fault_of_a_whole_coco_file_concerns_each_split_that_it_states(tmp_path):
    document = coco([f"{name}.png" for name in NAMES])
    for image, split in zip(document["images"], SPLIT_OF.values(), strict=True):
        image["split"] = split
    document["images"][1]["id"] = document["annotations"][1]["image_id"] = 0
    write(tmp_path, COCO | {"annotations.json": document})
    assert rules(training_data(tmp_path), "error") == {"unknown-id"}


def test_a_damaged_list_of_splits_is_an_error(tmp_path):
    checked = check_dataset(write(tmp_path, COCO | {"split.json": '{"val": ["im0",]}'}))
    assert rules(checked) == {"unreadable-annotations"}


def test_an_image_that_two_tables_claim_is_a_leak(tmp_path):
    files = VOC | {"train.csv": table(NAMES[:5]), "test.csv": table(NAMES[4:])}
    result = weightport.check_data(write(tmp_path, files))
    assert (result.images, result.objects, rules(result)) == (6, 6, {"split-leak"})


ANGLE = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
CORNERS = np.array([[160, 20], [170, 30], [160, 220], [150, 210]]) / (320, 240)
ROTATED = {
    "CVAT's COCO": {"a.json": coco(["a.png"], segmentation=[], area=4000, attributes={"rotation": 90.0})},
    "CVAT's VOC": {"a.xml": voc("a.png").replace("</object>", ANGLE + "</object>")},
    "CVAT's XML": {
        "a.xml": '<annotations><image name="a.png"><box label="pen" xtl="60" ytl="110" xbr="260" ybr="130" '
        'rotation="90"/></image></annotations>'
    },
    "roLabelImg": {
        "a.xml": voc(
            "a.png",
            "<robndbox><cx>160</cx><cy>120</cy><w>200</w><h>20</h><angle>1.5707963</angle></robndbox>",
        )
    },
    "Detectron2": {"a.json": coco(["a.png"], bbox=[160, 120, 200, 20, -90], bbox_mode=4)},
    "YOLO": {"a.txt": "0 " + " ".join(map(str, CORNERS.ravel()))},
}


@pytest.mark.parametrize("tool", ROTATED)
def test_a_rotated_box_is_enclosed_and_is_no_mask(tmp_path, tool):
    checked = check_dataset(write(tmp_path, {"a.png": photo()} | ROTATED[tool]))
    np.testing.assert_allclose(checked.dataset.objects.boxes, [[150, 20, 170, 220]], atol=1e-3)
    assert (checked.dataset.tasks, rules(checked)) == (("box",), set())
    assert "rotated-box" in rules(checked, "note")


@pytest.mark.parametrize(
    ("line", "task"),
    [
        ("0 .1 .1 .5 .1 .5 .6 .1 .6", ""),
        ("0 .1 .1 .5 .2 .9 .9 .2 .4", ""),
        (ROTATED["YOLO"]["a.txt"], "segment"),
    ],
)
def test_other_polygons_of_four_corners_stay_masks(tmp_path, line, task):
    files = {
        "images/a.png": photo(),
        "labels/a.txt": line,
        "data.yaml": f"train: images\nnames: [a]\ntask: {task}",
    }
    assert check_dataset(write(tmp_path, files)).dataset.tasks == ("box", "mask")


@pytest.mark.parametrize(
    ("mode", "box"),
    [
        (0, [64, 48, 160, 120]),
        ("BoxMode.XYXY_ABS", [64, 48, 160, 120]),
        (1, [64, 48, 96, 72]),
        (2, [0.2, 0.2, 0.5, 0.5]),
        (3, [0.2, 0.2, 0.3, 0.3]),
    ],
)
def test_bbox_mode_is_followed_in_coco_and_in_dataset_dicts(tmp_path, mode, box):
    entry = {"bbox": box, "bbox_mode": mode, "category_id": 1}
    dicts = [{"file_name": "a.png", "width": 320, "height": 240, "annotations": [entry]}]
    write(tmp_path, {"a.png": photo(), "coco.json": coco(["a.png"], **entry), "dicts.json": dicts})
    for name in ("coco.json", "dicts.json"):
        checked = check_dataset(tmp_path / name)
        np.testing.assert_allclose(checked.dataset.objects.boxes, [[64, 48, 160, 120]])
        assert rules(checked) == set()


def test_an_unknown_bbox_mode_is_an_error(tmp_path):
    write(tmp_path, {"a.png": photo(), "a.json": coco(["a.png"], bbox_mode=7)})
    assert "unreadable-annotations" in rules(check_dataset(tmp_path), "error")


def test_a_cvat_video_project_keeps_its_subsets_and_sizes(tmp_path):
    files, tasks, tracks = {}, "", ""
    for task, (subset, size, frames) in enumerate(
        [("Train", (200, 160), range(4)), ("Validation", (400, 240), range(4, 8))], 1
    ):
        files |= {f"images/{subset}/frame_{frame:06d}.PNG": photo(frame, size) for frame in frames}
        sides = "<width>{}</width><height>{}</height>".format(*size)
        tasks += (
            f"<task><id>{task}</id><subset>{subset}</subset><original_size>{sides}</original_size></task>"
        )
        boxes = "".join(
            f'<box frame="{n}" outside="0" xtl="20" ytl="20" xbr="120" ybr="100"/>' for n in frames
        )
        tracks += f'<track id="{task}" label="car" task_id="{task}" subset="{subset}">{boxes}</track>'
    files["annotations.xml"] = (
        f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{tracks}</annotations>"
    )
    checked = check_dataset(write(tmp_path, files))
    assert [(i.split, i.width) for i in checked.dataset.images] == [("train", 200)] * 4 + [("val", 400)] * 4
    assert (len(checked.dataset.objects), rules(checked)) == (8, set())


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_skeleton_track_gives_keypoints_until_it_leaves(tmp_path, is_nested):
    places = {"head": "40,30", "tail": "140,130"}

    def point(name, frame):
        return f'<points label="{name}" frame="{frame}" outside="{frame // 2}" points="{places[name]}"/>'

    parts = [
        f'<skeleton frame="{n}">{"".join(point(name, n) for name in places)}</skeleton>' for n in range(3)
    ]
    if is_nested:
        parts = [
            f'<track label="{name}">{"".join(point(name, n) for n in range(3))}</track>' for name in places
        ]
    files = {f"images/frame_{n:06d}.png": photo(n) for n in range(3)}
    files["annotations.xml"] = f'<annotations><track label="fish">{"".join(parts)}</track></annotations>'
    checked = check_dataset(write(tmp_path, files))
    assert checked.dataset.objects.keypoints.tolist() == [[[40, 30, 2], [140, 130, 2]]] * 2
    assert (checked.dataset.classes, rules(checked)) == (("fish",), set())


def test_totals_agree_when_train_and_val_are_one_folder(tmp_path):
    files = photos("images/train/") | {f"labels/train/{name}.txt": "0 .5 .5 .3 .3" for name in NAMES}
    write(tmp_path, files | {"data.yaml": "train: images/train\nval: images/train\nnames: [ship]\n"})
    output = run("check-data", tmp_path).output
    assert all(text in output for text in ("6 images, 6 objects", "ship (6)", "split-leak", "6 duplicates"))


@pytest.mark.parametrize(
    "lines", ["train: other\ntrain: images\nnames: [a]", "train: images\nnames:\n  0: a\n  0: b"]
)
def test_a_key_that_stands_twice_is_reported(tmp_path, lines):
    write(tmp_path, {"images/a.png": photo(), "labels/a.txt": "0 .5 .5 .3 .3", "data.yaml": lines})
    assert rules(check_dataset(tmp_path)) == {"duplicate-key"}


def labelme(**fields):
    shape = {"label": "pen", "shape_type": "rectangle", "points": [[60, 60], [200, 130]]}
    return {"imagePath": "a.png", "shapes": [shape, shape | {"points": [[9, 9], [90, 90]], **fields}]}


def test_a_labelme_file_may_hold_its_image(tmp_path):
    Image.fromarray(photo(77)).save(content := io.BytesIO(), "PNG")
    write(tmp_path, {"data/a.json": labelme() | {"imageData": base64.b64encode(content.getvalue()).decode()}})
    weightport.check_data(tmp_path / "data", fix=True, output=tmp_path / "cleaned.json")
    for name in ("data", "cleaned.json"):
        checked = check_dataset(tmp_path / name)
        assert rules(checked, "error", "warning", "note") == set()
        np.testing.assert_array_equal(checked.dataset.images[0].open(), photo(77))
    write(tmp_path, {"data/a.json": labelme() | {"imageData": "AAAA"}})
    assert "corrupt-image" in rules(check_dataset(tmp_path / "data"))


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": labelme(flags={"iscrowd": True})},
        {"a.json": coco(["a.png"], ignore=1)},
        {"a.json": coco(["a.png"], attributes={"ignore": True})},
        {"a.xml": voc("a.png").replace("</object>", "<iscrowd>1</iscrowd></object>")},
        {
            "a.json": '[{"filename": "a.png", "regions": [{"region_attributes": {"ignore": "yes"},'
            '"shape_attributes": {"name": "rect", "x": 9, "y": 9, "width": 90, "height": 90}}]}]'
        },
        {
            "a.xml": '<annotations><image name="a.png">'
            '<box label="a" group_id="1" xtl="6" ytl="6" xbr="90" ybr="90"/>'
            '<polygon label="a" group_id="1" points="6,6;90,6;90,90">'
            '<attribute name="ignore">true</attribute></polygon></image></annotations>'
        },
        {
            "a.xml": voc("a.png").replace(
                "</object>", ANGLE.replace("rotation", "is_crowd").replace("90.0", "True") + "</object>"
            )
        },
        {
            "a.xml": '<annotations><image name="a.png"><box label="a" xtl="6" ytl="6" xbr="90" ybr="90">'
            '<attribute name="is_crowd">true</attribute></box></image></annotations>'
        },
    ],
)
def test_a_region_to_ignore_is_a_crowd(tmp_path, files):
    assert check_dataset(write(tmp_path, {"a.png": photo()} | files)).dataset.objects.crowd[-1]


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": labelme(label="__ignore__")},
        {"a.csv": "filename,class,cx,cy,w,h,angle\na.png,pen,160,120,200,40,30"},
        {"a.json": coco(["a.png"]) | {"images": [{"id": 0, "file_name": "a.png", "neg_category_ids": [3]}]}},
    ],
)
def test_a_field_that_is_not_followed_is_reported(tmp_path, files):
    checked = check_dataset(write(tmp_path, {"a.png": photo()} | files))
    assert (rules(checked), checked.dataset.classes) == ({"label-meaning"}, ("pen",))


def label_map(first=1, second=2, dtype=np.uint8):
    labels = np.zeros((240, 320, *np.shape(first)), dtype)
    labels[20:80, 30:90], labels[20:120, 90:150] = first, second  # they touch
    return labels


MASKS = {
    "numbers": {"images/a.png": photo(), "masks/a.png": label_map()},
    "16 bits": {"img/a.jpg": photo(), "PedMasks/a_mask.png": label_map(256, 1000, np.uint16)},
    "colours": {"train/images/a.png": photo(), "train/labels/a.png": label_map((0, 0, 9), (9, 0, 0))},
    "side by side": {"a.tif": photo(), "a_masks.tif": label_map()},
    "a file each": {
        "a/images/a.png": photo(),
        "a/masks/1.png": label_map(255, 0),
        "a/masks/2.png": label_map(0, 255),
    },
    "a folder each": {
        "images/a.png": photo(),
        "masks/a/1.png": label_map(1, 0),
        "masks/a/2.png": label_map(0, 1),
    },
}


@pytest.mark.parametrize("layout", MASKS)
def test_folders_of_instance_masks_are_read(tmp_path, layout):
    checked = check_dataset(write(tmp_path, MASKS[layout]))
    assert rules(checked) == set()
    np.testing.assert_array_equal(checked.dataset.masks_of(0), [label_map() == 1, label_map() == 2])
    assert checked.dataset.objects.boxes.tolist() == [[30, 20, 90, 80], [90, 20, 150, 120]]


def test_the_outline_in_a_palette_is_no_object(tmp_path):
    labels = label_map()
    labels[19, 29:151] = 255
    mask = Image.fromarray(labels)
    mask.putpalette(list(range(256)) * 3)
    (tmp_path / "SegmentationObject").mkdir()
    mask.save(tmp_path / "SegmentationObject/a.png")
    assert len(check_dataset(write(tmp_path, {"JPEGImages/a.jpg": photo()})).dataset.objects) == 2


@pytest.mark.parametrize(("values", "objects"), [((255, 255), 2), ((1, 2), 2)])
def test_masks_of_classes_are_not_silently_taken_for_objects(tmp_path, values, objects):
    labels = label_map(*values)
    labels[120:] = np.roll(labels[:120], 160, axis=1)
    checked = check_dataset(write(tmp_path, {"images/a.png": photo(), "masks/a.png": labels}))
    assert (rules(checked), len(checked.dataset.objects)) == ({"label-meaning"}, objects)


def test_a_mask_of_another_size_is_an_error(tmp_path):
    files = {"images/a.png": photo(size=(640, 480)), "masks/a.png": label_map()}
    assert "image-size" in rules(check_dataset(write(tmp_path, files)), "error")


@given(arrays(bool, st.tuples(st.integers(1, 5), st.integers(1, 5))), st.tuples(*[st.integers(0, 2)] * 4))
def test_a_patch_is_coded_as_pycocotools_codes_its_plane(pixels, margins):
    plane = np.pad(pixels, (margins[:2], margins[2:]))
    code = encode_patch(Patch(margins[2], margins[0], pixels), *plane.shape[::-1])
    assert code.counts == coco_mask.encode(np.asfortranarray(plane, np.uint8))["counts"].decode()
    patch = decode_patch(code, *plane.shape[::-1])
    left, top, right, bottom = patch.box
    assert patch.pixels.sum() == plane.sum() and (plane[top:bottom, left:right] == patch.pixels).all()


@pytest.mark.parametrize(("source", "corner"), [("Unknown", [60, 110]), ("PASCAL VOC2007", [59, 109])])
def test_cvats_voc_export_counts_from_0_and_vocs_own_from_1(tmp_path, source, corner):
    text = voc("a.png").replace("<object>", f"<source><annotation>{source}</annotation></source><object>")
    checked = check_dataset(write(tmp_path, {"a.png": photo(), "a.xml": text}))
    assert checked.dataset.objects.boxes.tolist() == [[*corner, 260, 130]]


@pytest.mark.parametrize(
    "second",
    [
        '<mask {} rle="0, 100" left="50" top="30" width="10" height="10"/>',
        '<polygon {} points="50,30;60,30;60,40;50,40"/>',
    ],
)
def test_painted_parts_of_one_group_are_one_object(tmp_path, second):
    parts = '<mask {} rle="0, 200" left="10" top="10" width="20" height="10"/>' + second
    shapes = parts.replace("{}", 'label="pen" group_id="4"')
    text = f'<annotations><image id="0" name="a.png" width="320" height="240">{shapes}</image></annotations>'

    objects = check_dataset(write(tmp_path, {"a.png": photo(), "annotations.xml": text})).dataset.objects

    assert objects.boxes.tolist() == [[10, 10, 60, 40]]
    assert decode_patch(objects.masks[0], 320, 240).pixels.sum() == 300
