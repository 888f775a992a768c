"""One small scene, and the files that each labelling tool would export for it."""

import json
import zlib

import numpy as np
from PIL import Image

from weightport.datasets.loading import check_dataset

WIDTH, HEIGHT = 200, 160
CLASSES = ["cat", "dog"]
# image: [(class, x1, y1, x2, y2)]
SCENE = {
    "a.jpg": [("cat", 10, 20, 60.5, 80), ("dog", 120, 70, 190, 150)],
    "b.jpg": [("dog", 110.25, 100, 150, 140), ("cat", 4, 6, 44, 50)],
    "c.jpg": [("cat", 140, 10, 196, 60)],
    "empty.jpg": [],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        text if isinstance(text, str) else json.dumps(text, indent=1), encoding="utf-8", newline=""
    )
    return path


def photo(path, size=(WIDTH, HEIGHT), orientation=None):
    """Different for each file name and folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    exif = Image.Exif()
    if orientation:
        exif[274] = orientation
    Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize(size).save(path, exif=exif)
    return path


def photos(folder, scene=SCENE):
    for name in scene:
        photo(folder / name)


def outline(x1, y1, x2, y2):
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def coco_document(scene=SCENE, *, masks=False):
    objects = [(image, *found) for image, name in enumerate(scene, 1) for found in scene[name]]
    return {
        "images": [
            {"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT} for n, name in enumerate(scene, 1)
        ],
        "categories": [{"id": k, "name": name} for k, name in enumerate(CLASSES, 1)],
        "annotations": [
            {
                "id": n,
                "image_id": image,
                "category_id": CLASSES.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "iscrowd": 0,
                **({"segmentation": [outline(x1, y1, x2, y2)]} if masks else {}),
            }
            for n, (image, name, x1, y1, x2, y2) in enumerate(objects, 1)
        ],
    }


def coco(root, document=None):
    photos(root / "images")
    return write(root / "annotations" / "instances.json", document or coco_document())


def voc(root, scene=SCENE):
    photos(root / "JPEGImages", scene)
    for name, found in scene.items():
        objects = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for label, x1, y1, x2, y2 in found
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation>\n<filename>{name}</filename>\n{size}\n{objects}</annotation>\n"
        write(root / "Annotations" / name.replace(".jpg", ".xml"), text)
    return root / "Annotations" / "a.xml"


def yolo_line(label, x1, y1, x2, y2):
    numbers = ((x1 + x2) / 2 / WIDTH, (y1 + y2) / 2 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT)
    return " ".join(map(str, (CLASSES.index(label), *(round(number, 8) for number in numbers))))


def yolo(root, images="images/train", labels="labels/train", line=yolo_line, config="train: images/train\n"):
    photos(root / images)
    for name, found in SCENE.items():
        if found:
            write(root / labels / name.replace(".jpg", ".txt"), "".join(line(*one) + "\n" for one in found))
    if config is not None:
        write(root / "data.yaml", config + "names: [cat, dog]\n")
    return root / labels / "a.txt"


def csv(root):
    photos(root / "images")
    rows = [
        ",".join(map(str, (name, WIDTH, HEIGHT, *one)))
        for name, found in SCENE.items()
        for one in found or [[""] * 5]
    ]
    return write(
        root / "labels.csv", "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows, ""])
    )


def cvat(root, extra=""):
    photos(root / "images")
    images = "".join(
        f'<image id="{n}" name="{name}" width="{WIDTH}" height="{HEIGHT}">\n'
        + "".join(
            f'<box label="{c}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n' for c, x1, y1, x2, y2 in found
        )
        + ("" if found else extra)
        + "</image>\n"
        for n, (name, found) in enumerate(SCENE.items())
    )
    text = f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{images}</annotations>\n'
    return write(root / "annotations.xml", text)


def labelme(root, extra=()):
    photos(root)
    for name, found in SCENE.items():
        shapes = [
            {"label": label, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle", "group_id": None}
            for label, x1, y1, x2, y2 in found
        ]
        document = {
            "shapes": shapes or list(extra),
            "imagePath": name,
            "imageWidth": WIDTH,
            "imageHeight": HEIGHT,
        }
        write(root / name.replace(".jpg", ".json"), document)
    return root / "a.json"


def via_regions(found):
    return [
        {
            "shape_attributes": {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1},
            "region_attributes": {"animal": label},
        }
        for label, x1, y1, x2, y2 in found
    ]


def via(root):
    photos(root)
    document = {
        f"{name}123": {"filename": name, "regions": via_regions(found)} for name, found in SCENE.items()
    }
    return write(root / "via_region_data.json", document)


def via_csv(root):
    photos(root)
    rows = ["filename,file_size,region_shape_attributes,region_attributes"]
    for name, found in SCENE.items():
        for region in via_regions(found) or [{"shape": {}, "attributes": {}}]:
            cells = ('"' + json.dumps(part).replace('"', '""') + '"' for part in region.values())
            rows.append(",".join([name, "123", *cells]))
    return write(root / "via_export.csv", "\n".join(rows) + "\n")


# Each writes the scene under a folder, and returns one of its annotation files.
EXPORTS = [coco, voc, yolo, csv, cvat, labelme, via, via_csv]


def scene_of(dataset):
    return {
        image.path.rpartition("/")[2]: [
            (dataset.classes[label], *box.round(3).tolist())
            for label, box in zip(dataset.objects_of(n).labels, dataset.objects_of(n).boxes, strict=True)
        ]
        for n, image in enumerate(dataset.images)
    }


def alarms(checked):
    return {finding.rule: finding.severity for finding in checked.findings if finding.severity != "note"}


def finding(checked, rule):
    (found,) = (finding for finding in checked.findings if finding.rule == rule)
    return found


def assert_reads_as_the_scene(path):
    checked = check_dataset(path)
    assert alarms(checked) == {}, checked.findings
    assert scene_of(checked.dataset) == SCENE
    return checked
