"""Write, into the current folder, what a user of a release would have on disk."""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

import weightport
from tests.released.networks import RESNET18, RESNET50, Network
from tests.released.replaying import read_tensors
from tests.released.tables import OWN, all_tables
from tests.support.runs import KEYPOINTS, write_dataset
from tests.support.solids import write_solids

CLASSES = ("cat", "dog", "oiseau à tête noire")
_QUICK = {"min_size": 64, "max_size": 128, "proposals_after_nms": 20, "max_detections": 4}
_CAFFE = {"order": "BGR", "range": 255, "mean": [102.9801, 115.9465, 122.7717], "std": [57, 58, 59]}
# Every convention of a detector that the others leave at its default.
_UNUSUAL = {
    "padding": "same",
    "norm_eps": 1e-3,
    "resize": "bilinear",
    "size_rounding": "down",
    "boxes": "inclusive",
    "box_weights": [8, 8, 4, 4],
    "delta_cap": 30,
    "anchor_sizes": [16, 24, 40, 64, 96],
    "anchor_ratios": [0.4, 1, 2.5],
    "anchor_rounding": "cell",
    "anchor_offset": 0.5,
    "anchor_stride": "measured",
    "proposals_before_nms": 200,
    "proposal_nms": 0.6,
    "proposal_min_size": 2,
    "pooling": "unaligned",
    "pooling_samples": 2,
    "detection_nms": 0.4,
    "mask_pasting": "integer",
    "keypoint_upsampling": "zero-padded",
}
# The stored name of each converted file, its source, and its format.
CONVERTED = {
    "detectron2.pkl": ("mask", "detectron2-pkl"),
    "torch.pth": ("keypoint", "detectron2-pth"),
    "torch-legacy.pth": ("vgg-faster", "detectron-pth-legacy"),
    "safetensors.safetensors": ("vgg-faster", "detectron-safetensors"),
    "numpy.npz": ("vgg-faster", "detectron-npz"),
    "meshrcnn.pth": ("mesh", "meshrcnn-pth"),
    "detectron.pkl": ("vgg-faster", "detectron-pkl"),
    "mxrcnn.params": ("vgg-faster", "mxrcnn-params"),
    "keras.h5": ("vgg", "keras-h5"),
    "onnx.onnx": ("resnet", "onnx"),
    "torchvision.pth": ("stock-keypoint", "torchvision-pth"),
    "mmdet.pth": ("stock-mask", "mmdet-pth"),
    "tensorpack.npz": ("stock-mask", "tensorpack-npz"),
    "gluon.params": ("stock-resnet18", "mxnet-params"),
    "timm/": ("stock-resnet18", "timm-safetensors"),
    "transformers/": ("stock-resnet18", "transformers-safetensors"),
}
# Also stored without their configs, so that the stamp inside is all that speaks.
ALONE = (
    "detectron2.pkl",
    "torch.pth",
    "torch-legacy.pth",
    "safetensors.safetensors",
    "detectron.pkl",
    "keras.h5",
)
_TRAINING = {"batch_size": 2, "image_size": 64, "rois": 8, "device": "cpu", "verify": False}
# Each run's data, the step after which it stops, and its settings.
RUNS = {
    "adamw": ("boxes", 3, {"task": "mask", "steps": 6, "val_every": 2, "lr": 2e-4}),
    "sgd": ("boxes", 2, {"steps": 5, "recipe": "sgd", "norms": "trained", "val_every": 5}),
    "mesh": ("solids", 2, {"steps": 4, "batch_size": 1, "rois": 4, "val_every": 4}),
    "float16": (
        "boxes",
        7,
        {"task": "box", "steps": 10, "val_every": 10, "lr": 1e-8, "recipe": "sgd", "precision": "float16"},
    ),
}


def networks():
    """The arrays and the stated conventions of each canonical checkpoint."""
    group = {"norm_groups": 2, "head_order": "relu-norm"}
    half = {key: array.astype(np.float16) for key, array in Network(2).vgg().classifier().items()}
    return {
        "resnet": (Network(1).resnet((2, 1, 1, 1)).classifier(), _CAFFE | {"stride_in": "1x1"}),
        "vgg": (half, {"order": "BGR", "range": 255, "mean": [103.939, 116.779, 123.68], "std": [1, 1, 1]}),
        "preact": (Network(3).resnet(preact=True).classifier(), {"norm_eps": 2e-5}),
        "box": (Network(4, "group").resnet().fpn(4, normed=True).boxes(True, 2), _QUICK | group),
        "mask": (Network(37).resnet(RESNET50).fpn().boxes().masks(), _QUICK | _CAFFE | {"stride_in": "1x1"}),
        "keypoint": (Network(6).resnet(RESNET50).fpn().boxes().keypoints(), _QUICK | _UNUSUAL),
        "mesh": (Network(7).resnet(RESNET50).fpn().boxes().masks().meshes(), _QUICK | {"max_detections": 2}),
        "c4": (Network(8, "folded").resnet().boxes().masks(agnostic=True), _QUICK | _UNUSUAL),
        "vgg-faster": (Network(9).vgg().boxes(), _QUICK | {"pooling": "max"}),
        "stock-resnet18": (Network(10, stock=True).resnet(RESNET18, basic=True).classifier(), {}),
        "stock-keypoint": (
            Network(11, stock=True).resnet(RESNET18, basic=True).fpn().boxes().keypoints(),
            _QUICK,
        ),
        "stock-c4": (Network(13, stock=True).resnet(RESNET18, basic=True).boxes().masks(), _QUICK),
        "stock-mask": (Network(12, stock=True).resnet(RESNET50).fpn().boxes().masks(), _QUICK | _CAFFE),
    }


def write_everything():
    for folder in ("canonical", "converted", "alone", "tables", "own", "faulty", "images"):
        Path(folder).mkdir()
    _write_datasets()
    for name, (arrays, conventions) in networks().items():
        _write_canonical(f"canonical/{name}.safetensors", arrays, conventions)
    for name, (source, format) in CONVERTED.items():
        weightport.convert(f"canonical/{source}.safetensors", format, f"converted/{name}")
        if name in ALONE:
            shutil.copy(f"converted/{name}", "alone")
    _write_echo()
    _write_tables()
    _write_faulty_files()
    _write_runs()


def _write_canonical(path, arrays, conventions):
    """No flag states class names, so they go into a draft's stamp. The release writes the file itself."""
    body = [key.split(".")[:2] for key in arrays if key.startswith(("res", "vgg"))]
    blocks = [len({b for s, b in body if s == stage}) for stage in sorted({stage for stage, _ in body})]
    record = {"version": 1, "layout": "canonical", "conventions": conventions, "blocks": blocks}
    record |= {"class_names": CLASSES} if "box.scores.weight" in arrays else {}
    record |= {"keypoint_names": KEYPOINTS} if "keypoint.logits.weight" in arrays else {}
    save_file(dict(arrays), "draft.safetensors", {"weightport": json.dumps(record)})
    weightport.convert("draft.safetensors", "safetensors", path)
    os.remove("draft.safetensors")


def _write_datasets():
    boxes = write_dataset(
        Path("datasets/boxes"), {"train": 4, "val": 2}, classes=dict(zip(CLASSES, (3, 7, 40), strict=True))
    )
    for number, image in enumerate(sorted(boxes.glob("val/*.png"))):
        shutil.copy(image, f"images/{number}.png")
    for seed, split in enumerate(("train", "val")):
        write_solids(
            Path("datasets/solids"),
            split,
            3,
            seed=seed,
            models_per_class=1,
            classes=("block", "cone", "seat"),
        )

    faulty = write_dataset(Path("datasets/faulty"), {"train": 3, "val": 1}, seed=1)
    document = json.loads((faulty / "train.json").read_text())
    first, second, *_ = document["annotations"]
    document["annotations"] += [
        first | {"id": 1},
        second | {"id": 2, "bbox": [5, 5, 0, 0], "segmentation": []},
    ]
    document["images"].append({"id": 9, "file_name": "train/lost.png", "width": 120, "height": 80})
    (faulty / "train.json").write_text(json.dumps(document))
    Path("cleaned").mkdir()
    for name in ("faulty", "solids"):
        assert weightport.check_data(f"datasets/{name}", fix=True, output=f"cleaned/{name}.json").ok


def _write_echo():
    """A dataset labelled with some of a detector's own answers, on which its AP is neither 0 nor 100."""
    folder = Path(shutil.copytree("images", "datasets/echo/val")).parent
    found = weightport.predict("canonical/mask.safetensors", "images", output="found", device="cpu")
    images, annotations = [], []
    for number, one in enumerate(found.predictions, 1):
        images.append(
            {"id": number, "file_name": f"val/{one.image.name}", "width": one.width, "height": one.height}
        )
        for detection in one.detections[1::2]:
            x1, y1, x2, y2 = detection.box
            place = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": detection.mask}
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": detection.label + 1, **place}
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    (folder / "val.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    shutil.rmtree("found")


def _write_tables():
    for name, text in all_tables().items():
        Path(f"tables/{name}.yaml").write_text(text)
    for name, ending in zip(OWN, ("npz", "pth", "pkl"), strict=True):
        source = f"canonical/{OWN[name][1]}.safetensors"
        weightport.convert(source, name, f"own/{name}.{ending}", mapping=f"tables/{name}.yaml")

    # As the users' own code saves them: without a stamp, so that the table alone speaks.
    slim, extra = read_tensors(Path("own/slim-style.npz")), np.zeros(2, np.float32)
    spelt_otherwise = {
        key.replace("root/", "first/").removesuffix(":0"): value for key, value in slim.items()
    }
    np.savez("own/slim-style-bare.npz", **spelt_otherwise, **{"first/kernel/Slot": extra})
    np.savez("own/slim-style-gated.npz", **slim, **{"stage1/gate/kernel:0": extra})
    net = torch.load("own/own-detector.pth", weights_only=True)["net"] | {"head.steps": torch.zeros(2)}
    torch.save({"net": net, "labels": ["a", "b", "c"], "trainer": "ours"}, "own/own-detector-bare.pth")
    torch.save({"net": net | {"tracker.w": torch.zeros(2)}}, "own/own-detector-tracking.pth")
    fork = {key.removeprefix("model/"): v for key, v in read_tensors(Path("own/detectron2-fork.pkl")).items()}
    np.savez("own/detectron2-fork-bare.npz", **fork, **{"criterion.weight": extra})


def _write_faulty_files():
    weightport.convert("canonical/resnet.safetensors", "sequential-npz", "faulty/draft.npz")
    arrays = read_tensors(Path("faulty/draft.npz"))
    for draft in Path("faulty").iterdir():
        draft.unlink()
    np.savez("faulty/hole.npz", **{key: v for key, v in arrays.items() if key != "5.0.conv2.weight"})
    np.savez("faulty/no-statistics.npz", **{key: v for key, v in arrays.items() if "running_" not in key})
    np.savez("faulty/unknown.npz", embedding=np.ones((4, 4), np.float32))
    small = {key: torch.from_numpy(array) for key, array in arrays.items()}
    torch.save({"student": small, "teacher": small}, "faulty/two-networks.pth")


def _write_runs():
    # The scores' gradient overflows float16 until the loss scale has been halved a few times.
    loud = Network(23).resnet().fpn().boxes()
    for key, factor in (
        ("box.fc2.weight", 1024),
        ("box.fc2.bias", 1024),
        ("box.scores.weight", 2**-10),
        ("box.deltas.weight", 2**-10),
    ):
        loud[key] *= factor
    starts = {
        "adamw": Network(20).resnet().fpn().boxes().masks(),
        "sgd": Network(21).resnet().fpn().boxes().keypoints(),
        "mesh": Network(22).resnet().fpn().boxes().masks().meshes(),
        "float16": loud,
    }

    for name, (data, last_step, settings) in RUNS.items():

        def stop(event, last_step=last_step):
            if (getattr(event, "task", ""), getattr(event, "done", 0)) == ("training", last_step - 1):
                signal.raise_signal(signal.SIGINT)

        source, run = "start.safetensors", Path("paused", name)
        _write_canonical(source, starts[name], _QUICK)
        with suppress(KeyboardInterrupt):
            weightport.finetune(source, f"datasets/{data}", output=run, progress=stop, **_TRAINING | settings)
        (run / ".lock").unlink(missing_ok=True)
        (run / "train_batch.jpg").unlink()  # larger than all the rest, and never read
        (events,) = run.glob("events.*")
        events.rename(run / "events.out.tfevents.0.host")  # it is named after the machine
        os.remove(source)  # a run that has saved its state no longer needs it
