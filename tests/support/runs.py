"""Small datasets and jobs for training tests. The networks come from `networks`."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file

from tests.support.networks import tiny_detector
from weightport.datasets.loading import training_data
from weightport.training.defaults import plan
from weightport.training.initial_weights import initial_weights
from weightport.training.job import Job
from weightport.training.run_folder import RunFolder
from weightport.writing.saving import save_checkpoint

CPU = torch.device("cpu")
CLASS_IDS = {"cat": 3, "dog": 7, "bird": 40}
KEYPOINTS = ("nose", "left_eye", "right_eye", "left_ear", "right_ear")
# Where each lies in its box.
_PLACES = np.array([(0.5, 0.7), (0.7, 0.4), (0.3, 0.4), (0.9, 0.1), (0.1, 0.1)])
FIRST_IMAGE_ID = 500
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
# Keywords of `finetune` under which a step of a tiny network takes milliseconds.
QUICK = {"steps": 6, "batch_size": 2, "image_size": 64, "rois": 16, "device": "cpu", "verify": False}


def write_dataset(folder, splits=None, *, empty=(), classes=CLASS_IDS, seed=0):
    """Bright rectangles on noise, with masks and keypoints, as `<split>.json`. Every third image is upright.

    `empty` numbers the images of each split that hold no object.
    """
    rng, image_id = np.random.default_rng(seed), FIRST_IMAGE_ID
    for split, count in (splits or {"train": 5, "val": 2}).items():
        (folder / split).mkdir(parents=True)
        images, annotations = [], []
        for number in range(count):
            width, height = (80, 112) if number % 3 == 2 else (120, 80)
            pixels = rng.integers(0, 90, (height, width, 3), np.uint8)
            for half in range(0 if number in empty else 1 + number % 2):
                label = (number + half) % min(len(classes), 2)  # a third class has no examples
                x, y = int(half * width / 2 + rng.integers(2, 8)), int(rng.integers(2, 30))
                w, h = int(rng.integers(22, 32)), int(rng.integers(24, 44))
                pixels[y : y + h, x : x + w, label] = 255
                points = np.hstack([(x, y) + _PLACES * (w, h), np.full((len(_PLACES), 1), 2)])
                annotations.append(
                    {
                        "id": 10 * image_id + half,
                        "image_id": image_id,
                        "category_id": list(classes.values())[label],
                        "bbox": [x, y, w, h],
                        "area": w * h,
                        "iscrowd": 0,
                        "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
                        "keypoints": points.round(2).ravel().tolist(),
                        "num_keypoints": len(points),
                    }
                )
            name = f"{split}/{image_id}.png"
            Image.fromarray(pixels).save(folder / name)
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            image_id += 1
        categories = [{"id": own, "name": name, "keypoints": KEYPOINTS} for name, own in classes.items()]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"{split}.json").write_text(json.dumps(document))
    return folder


def write_detector(path, checkpoint=None):
    usual = tiny_detector(heads=("mask", "keypoint"), proposals_after_nms=50, max_detections=5)
    save_checkpoint(checkpoint or replace(usual, keypoint_names=KEYPOINTS), "safetensors", path)
    return path


def settings_for(dataset, checkpoint=None, devices=1, **wishes):
    return plan(wishes, checkpoint or tiny_detector(), dataset, 2, CPU, devices)


def job_for(data, checkpoint=None, devices=1, **wishes):
    """A job that is never run, only asked for its batches."""
    checkpoint = checkpoint or tiny_detector(heads=("mask", "keypoint"))
    opened = training_data(data)
    settings = settings_for(opened.train, checkpoint, devices, **{"image_size": 64, "rois": 16, **wishes})
    start = initial_weights(checkpoint, opened.train, settings, CPU).checkpoint
    return Job(settings, RunFolder(data / "run"), start, opened.train, opened.val, True)


def torchrun(*arguments, cwd=None):
    """On a free port of the loopback. Returns what was printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--master-port={port}", *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_same_weights(ours, theirs):
    ours, theirs = load_file(ours), load_file(theirs)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []
