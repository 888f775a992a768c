"""Large and crowded images: what --tile gains, and what memory and time the jobs take.

python -m benchmarks.large_images [predict | finetune | tiled | accuracy] [--steps N] [--narrow]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import weightport
from weightport.detector.new_heads import with_heads
from weightport.model.families.fpn import Fpn
from weightport.model.tiles import tile_starts
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

BODY = "hf://timm/resnet18.a1_in1k"
SIDE, OBJECT, TILE = 3000, 12, 256


def scene(side, count, rng):
    """Discs, which are the objects, among as many squares of their size and colours, on uneven ground."""
    coarse = rng.integers(50, 130, (side // 40, side // 40, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((side, side), Image.Resampling.BILINEAR)
    pen, pitch = ImageDraw.Draw(picture), OBJECT + 2
    across = side // pitch
    cells = rng.choice(across**2, min(2 * count, across**2), replace=False)
    corners = np.stack(np.divmod(cells, across), 1) * pitch + rng.integers(0, 2, (len(cells), 2))
    for number, (x, y) in enumerate(corners.tolist()):
        draw = pen.ellipse if number < count else pen.rectangle
        draw([x, y, x + OBJECT - 1, y + OBJECT - 1], tuple(rng.integers(150, 256, 3).tolist()))
    return picture, corners[:count]


def write_scenes(folder, splits, side, count):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 12, endpoint=False)
    outline = (np.stack([np.cos(angles), np.sin(angles)], 1) + 1) * OBJECT / 2
    for split, images in splits.items():
        (folder / split).mkdir(parents=True)
        document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "disc"}]}
        for number in range(images):
            picture, corners = scene(side, count, rng)
            picture.save(folder / split / f"{number}.jpg", quality=95)
            document["images"].append({"id": number, "file_name": f"{split}/{number}.jpg"})
            document["annotations"] += [
                {"image_id": number, "category_id": 1, "bbox": [*corner, OBJECT, OBJECT]}
                | {"segmentation": [(outline + corner).ravel().tolist()]}
                for corner in corners.tolist()
            ]
        (folder / f"{split}.json").write_text(json.dumps(document))
    return folder


def measured(*arguments):
    """The peak GiB and the CPU seconds of a command."""
    command = [sys.executable, "-m", "weightport", *map(str, arguments), "--device", "cpu", "--json"]
    with tempfile.TemporaryFile() as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        log.seek(0)
        assert status == 0, log.read()[-3000:]
    return usage.ru_maxrss / 2**20, usage.ru_utime + usage.ru_stime


def report(job, figures):
    print(f"{job}: {figures[0]:.2f} GiB, {figures[1]:.0f} CPU-seconds", flush=True)


def finetune(scratch, options):
    for count in (3000, 300):
        data = write_scenes(scratch / f"crowd{count}", {"train": 2, "val": 1}, 800, count)
        flags = ["--data", data, "--steps", options.steps or 2, "--image-size", 800, "--no-verify"]
        report(
            f"finetune with masks, {count} objects an image",
            measured("finetune", BODY, *flags, "-o", data / "run"),
        )


def prediction_inputs(scratch):
    """A Mask R-CNN with fresh heads, which fills its limit of 100 detections, and a 12,000-pixel square."""
    fresh = with_heads(open_checkpoint(BODY).checkpoint, classes=1, heads=("box", "mask")).checkpoint
    save_checkpoint(fresh, "safetensors", scratch / "fresh.safetensors")
    scene(12_000, 5000, np.random.default_rng(0))[0].save(scratch / "square.jpg")
    return scratch / "fresh.safetensors", scratch / "square.jpg"


def predict(scratch, options):
    weights, square = prediction_inputs(scratch)
    scene(4000, 500, np.random.default_rng(0))[0].crop((0, 0, 4000, 3000)).save(
        photo := scratch / "photo.jpg"
    )
    report(
        "100 masks on 12 megapixels",
        measured("predict", weights, photo, "--min-score", 0, "-o", scratch / "a"),
    )
    report("a 12,000-pixel square, resized", measured("predict", weights, square, "-o", scratch / "b"))


def tiled(scratch, options):
    flags = ["--tile", 800, "--overlap", 0, "-o", scratch / "a"]
    # Fewer regions than usual shorten the run, and leave the feature maps as large as they are.
    flags += ["--set", "proposals_after_nms=50", "--set", "max_detections=2"]
    report("a 12,000-pixel square in tiles of 800", measured("predict", *prediction_inputs(scratch), *flags))


def accuracy(scratch, options):
    data, steps = write_scenes(scratch / "discs", {"train": 8, "test": 1}, SIDE, 300), options.steps or 120
    small = write_scenes(scratch / "small", {"val": 1}, 256, 5)  # with one evaluation, it chooses nothing
    common = {
        "val": small,
        "task": "box",
        "steps": steps,
        "val_every": steps,
        "verify": False,
        "device": "cpu",
    }
    if options.narrow:
        Fpn.new = classmethod(lambda cls, body: cls(body.features()[-4:], channels=32))
        common |= {"frozen_stages": 5, "rois": 64, "recipe": "adamw", "lr": 0.002}
    for name, flags in (
        ("tiled", {"tile": TILE, "conventions": {"proposals_after_nms": 100}}),
        ("resized", {"image_size": 800}),
    ):
        run = weightport.finetune(BODY, data, output=scratch / name, **common, **flags)
        scores = weightport.evaluate(run.best, data, output=scratch / f"{name}-scores", device="cpu")
        box = scores.metrics["box"]
        print(f"{name}: AP50 {box['AP50']:.1f}, AP {box['AP']:.1f}", flush=True)
        if name == "tiled":
            on_seams(data / "test.json", scores.folder / "coco_results.json")


def on_seams(truth, results):
    """How often each object that the edge of some tile cuts is found, with a score of 0.5."""
    objects, found = json.loads(truth.read_text())["annotations"], json.loads(results.read_text())
    starts = np.array(tile_starts(SIDE, TILE, 0.2))
    edges = np.concatenate([starts, starts + TILE])
    sure = np.array([[one["image_id"], *one["bbox"]] for one in found if one["score"] >= 0.5]).reshape(-1, 5)
    times = []
    for one in objects:
        corner = np.array(one["bbox"][:2])
        if ((corner[:, None] < edges) & (edges < corner[:, None] + OBJECT)).any():
            offsets = sure[:, 1:3] + sure[:, 3:] / 2 - corner
            times.append(
                ((sure[:, 0] == one["image_id"]) & ((offsets > 0) & (offsets < OBJECT)).all(1)).sum()
            )
    missed, once, more = np.bincount(np.minimum(times, 2), minlength=3)
    print(
        f"  of {len(times)} objects on seams: {once} found once, {more} more often, {missed} missed",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (predict, finetune, tiled, accuracy)}
    parser.add_argument("part", nargs="?", choices=list(parts), help="default: all")
    parser.add_argument("--steps", type=int)
    parser.add_argument(
        "--narrow", action="store_true", help="accuracy with a frozen body and an FPN of 32 channels"
    )
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)
